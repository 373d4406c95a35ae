//! Which partitions this worker has, and how it takes them on and gives them up.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::condition::{Condition, PartitionStatus};
use super::context::Context;
use super::io::Output;
use super::producer::Producer;
use super::rewind::Rewind;
use super::task::{SharedTopic, Tasks};
use crate::avro::Subjects;
use crate::mirror::ClusterView;
use crate::record::Partition;
use crate::topology::Processor;

/// How long a leaving partition waits out a throttle. Its last writes and its commit come after that,
/// and a process has 20 s to stop.
const MAX_THROTTLE_WAIT: Duration = Duration::from_secs(8);

pub(super) struct Assignment {
    view: Arc<ClusterView>,
    subjects: Arc<dyn Subjects>,
    subscription: BTreeMap<Arc<str>, i32>,
    /// Where the group shares out mirror partitions, the source that each topic stands for.
    sources: HashMap<Arc<str>, Arc<str>>,
    /// The partitions that are being given up, each with the time that this began.
    leaving: BTreeMap<Partition, Duration>,
    has_joined: bool,
}

impl Assignment {
    pub fn new(subjects: Arc<dyn Subjects>) -> Self {
        Self {
            view: Arc::default(),
            subjects,
            subscription: BTreeMap::new(),
            sources: HashMap::new(),
            leaving: BTreeMap::new(),
            has_joined: false,
        }
    }

    pub fn view(&self) -> &ClusterView {
        &self.view
    }

    pub fn has_joined(&self) -> bool {
        self.has_joined || self.subscription.is_empty()
    }

    pub fn has_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    pub fn is_leaving(&self, partition: &Partition) -> bool {
        self.leaving.contains_key(partition)
    }

    pub fn set_view(&mut self, context: &mut Context, view: Arc<ClusterView>) {
        let mut subscription = BTreeMap::new();
        for (name, topic) in &view.topics {
            if !context.tuning.mode.keeps_positions_on_target() {
                subscription.insert(Arc::clone(name), topic.source.partition_count());
            } else if let Some(mirror) = &topic.mirror {
                // A broker takes offsets only for topics that it has.
                subscription.insert(Arc::clone(&topic.route.mirror), mirror.info.partition_count());
                self.sources.insert(Arc::clone(&topic.route.mirror), Arc::clone(name));
            }
        }
        if subscription != self.subscription {
            context.requests.emit(Output::Subscribe(subscription.clone()));
            self.subscription = subscription;
        }
        self.view = view;
    }

    /// Tells every task what the view says about it.
    pub fn inform(&self, context: &mut Context, producer: &mut Producer, tasks: &mut Tasks) {
        let mut processors = HashMap::new();
        for shared in tasks.all().filter_map(|task| task.shared()) {
            processors.insert(Arc::clone(&shared.topic.route.source), Rc::clone(&shared.processor));
        }
        let mut last: Option<SharedTopic> = None;
        for task in tasks.all_mut() {
            let name = &task.partition().topic;
            if last.as_ref().is_none_or(|shared| shared.topic.route.source != *name) {
                last = self.view.topics.get(name).map(|topic| SharedTopic {
                    topic: Rc::new(topic.clone()),
                    tombstones_kept_ms: topic.source.config().tombstones_kept_ms(),
                    processor: processors.remove(name).unwrap_or_else(|| {
                        Rc::new(RefCell::new(Processor::new(&topic.route, &*self.subjects)))
                    }),
                });
            }
            let in_view = Condition::in_view(&self.view, task.partition());
            task.on_view(context, producer, last.clone(), in_view);
        }
    }

    /// A group does not take a partition back when its topic is created again with fewer, and a mirror
    /// may have more than its source.
    pub fn is_gone(&self, partition: &Partition) -> bool {
        let source =
            self.view.topics.get(&partition.topic).and_then(|topic| topic.source.described());
        source.is_some_and(|source| partition.number >= source.info.partition_count())
    }

    /// Where the group shares out mirror partitions, a source partition that lacks one is nobody's. So
    /// every worker reports it.
    pub fn add_unassignable(&self, statuses: &mut Vec<PartitionStatus>) {
        for topic in self.view.topics.values() {
            for number in topic.mirror_partition_count()..topic.source.partition_count() {
                let partition = topic.partition(number);
                statuses.push(PartitionStatus {
                    condition: Condition::in_view(&self.view, &partition),
                    partition,
                    is_checked: false,
                    is_backfill: false,
                    settled: None,
                    end: None,
                    oldest_ms: None,
                });
            }
        }
    }

    /// The source partitions behind those that the group names.
    pub fn sources_of(&self, named: Vec<Partition>) -> Vec<Partition> {
        let source_of = |partition: Partition| match self.sources.get(&partition.topic) {
            Some(source) => Partition::new(Arc::clone(source), partition.number),
            None => partition,
        };
        named.into_iter().map(source_of).collect()
    }

    pub fn add(&mut self, context: &Context, tasks: &mut Tasks, partitions: Vec<Partition>) {
        self.has_joined = true;
        for partition in partitions {
            tasks.add(context, partition);
        }
    }

    pub fn note_lost(&mut self, partitions: &[Partition]) {
        self.has_joined = false;
        for partition in partitions {
            self.leaving.remove(partition);
        }
    }

    pub fn begin_leaving(
        &mut self,
        context: &Context,
        tasks: &mut Tasks,
        partitions: &[Partition],
    ) {
        for partition in partitions {
            if let Some(task) = tasks.wake(partition) {
                task.begin_leaving();
                self.leaving.entry(partition.clone()).or_insert(context.clock.elapsed());
            }
        }
    }

    /// Takes the partitions that are drained and committed, or that have run out of time for it.
    pub fn take_finished(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
    ) -> Vec<Partition> {
        let timeout = context.tuning.step_timeout();
        let throttled_until = context.requests.writes_throttled_until();
        let mut finished = Vec::new();
        for (partition, since) in &self.leaving {
            let Some(task) = tasks.wake(partition) else { continue };
            // A batch that waits behind a throttle will be written, whether we wait for it or not.
            let since = throttled_until.clamp(*since, *since + MAX_THROTTLE_WAIT);
            // What is acknowledged is still worth committing.
            if task.is_busy() && context.clock.is_past_or_wake(since + timeout) {
                task.rewind(context, producer, &Rewind::Unacknowledged);
                context.clock.wake_at_once();
            }
            if task.is_flushed(context)
                || context.membership.is_none()
                || context.clock.is_past_or_wake(since + timeout * 2)
            {
                finished.push(partition.clone());
            }
        }
        for partition in &finished {
            self.leaving.remove(partition);
        }
        finished
    }
}
