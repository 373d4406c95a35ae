//! Lets one topology go on in a mirror that another has filled.
//!
//! The successor waits for its predecessor's promotion, and then records in both state topics where
//! its stretch begins. The predecessor's copy tells its `run` to write no more. The successor's own
//! outlasts the predecessor's state topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::clock::{Instant, now_ms};
use crate::job::Job;
use crate::kafka::Cluster;
use crate::log;
use crate::mirror::{ClusterView, SourceTopic, Stretch};
use crate::protocol::KafkaError;
use crate::state::{Decisions, Entry, StateTopic, Succession};
use crate::throttle::warn_throttled;

/// How long a running topology may take to notice an entry in a state topic.
pub(crate) const TIME_TO_NOTICE: Duration = Duration::from_secs(3);
/// Mirroring does not depend on its own state topic, so one that does not answer must not slow each look.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

pub(crate) struct Successions {
    job: Arc<Job>,
    target: Arc<Cluster>,
    own: StateTopic,
    failed_at: Option<Instant>,
    /// By the topology's name.
    predecessors: BTreeMap<String, StateTopic>,
    /// Those that the last look has found ready to be recorded.
    due: Vec<Succession>,
}

enum Standing {
    Settled(Stretch),
    Due(Succession),
    Refused(String),
}

impl Successions {
    pub fn new(job: &Arc<Job>, target: &Arc<Cluster>) -> Self {
        let own = StateTopic::new(job, target);
        Self {
            job: Arc::clone(job),
            target: Arc::clone(target),
            own,
            failed_at: None,
            predecessors: BTreeMap::new(),
            due: Vec::new(),
        }
    }

    /// Gives each topic that comes after another topology its stretch.
    pub fn find_stretches<'t>(
        &mut self,
        topics: impl Iterator<Item = &'t mut SourceTopic>,
    ) -> Result<(), KafkaError> {
        let topics = Vec::from_iter(topics.filter(|topic| topic.route.predecessor().is_some()));
        for name in topics.iter().filter_map(|topic| topic.route.predecessor()) {
            self.predecessors
                .entry(name.into())
                .or_insert_with(|| StateTopic::of_topology(name, &self.job, &self.target));
        }
        if !topics.is_empty() {
            self.own.refresh()?;
            self.predecessors.values_mut().try_for_each(StateTopic::refresh)?;
        }
        self.due.clear();
        for topic in topics {
            let predecessor =
                topic.route.predecessor().expect("the others were left out").to_owned();
            topic.stretch = match self.standing(
                topic,
                &predecessor,
                self.predecessors[&predecessor].decisions(),
            ) {
                Standing::Settled(stretch) => stretch,
                Standing::Due(succession) => {
                    self.due.push(succession);
                    Stretch::Imminent
                }
                Standing::Refused(why) => {
                    topic.problem = Some(why.clone());
                    Stretch::Awaited(why)
                }
            };
        }
        Ok(())
    }

    /// Marks the topics whose mirrors another topology has taken over.
    pub fn find_successors(&mut self, view: &mut ClusterView) {
        if self.failed_at.is_none_or(|at| at.elapsed() > PAUSE_AFTER_FAILURE) {
            let refreshed = self
                .own
                .refresh()
                .inspect_err(|error| log::debug!("cannot look for successors: {error}"));
            self.failed_at = refreshed.is_err().then(Instant::now);
        }
        for topic in view.topics.values_mut() {
            let decisions = self.own.decisions();
            let Some(succession) = decisions.successor(topic, self.job.name()) else { continue };
            if decisions.promotion(topic).is_some() {
                topic.has_successor = true;
                // A promotion may be taken back at any moment, and that must be seen soon.
                self.failed_at = None;
            } else {
                // Its records may belong on the mirror again, and a dead letter would lose their order.
                topic.stretch = Stretch::Awaited(format!(
                    "its promotion is being taken back from the topology `{}`. If this lasts, run `metamirror promote --undo --apply` again",
                    succession.successor.escape_debug()
                ));
            }
        }
    }

    /// Every replica records the same, so they need no lock.
    pub fn record_due(&mut self, view: &mut ClusterView) {
        let due = std::mem::take(&mut self.due);
        if due.is_empty() {
            return;
        }
        let Err(error) = self.record(&due, view) else { return };
        let why =
            format!("cannot record where this topology's part of the mirror begins: {error:#}");
        warn_throttled!("state", "succession", "{why}");
        for topic in view
            .topics
            .values_mut()
            .filter(|topic| due.iter().any(|it| *it.mirror == *topic.route.mirror))
        {
            topic.stretch = Stretch::Awaited(why.clone());
        }
    }

    fn record(&self, due: &[Succession], view: &ClusterView) -> Result<()> {
        self.own.prepare_to_write(&Vec::from_iter(view.topics.values().cloned()))?;
        // Creating the state topic can take longer than the predecessor has to notice.
        let due =
            Vec::from_iter(due.iter().map(|due| Succession { at_ms: now_ms(), ..due.clone() }));
        self.own.write(due.iter().cloned().map(Entry::Succession).collect())?;
        for (name, state_topic) in &self.predecessors {
            let theirs = due.iter().filter(|succession| succession.predecessor == *name);
            state_topic.record(theirs.cloned().map(Entry::Succession).collect())?;
        }
        Ok(())
    }

    fn standing(&self, topic: &SourceTopic, predecessor: &str, theirs: &Decisions) -> Standing {
        let (name, mirror) = (self.job.name(), &topic.route.mirror);
        // This topology's own entry is ignored after an undo. It had written nothing then, so that start is out of date.
        let own = self
            .own
            .decisions()
            .succession(topic, name)
            .filter(|_| !theirs.has_undone_mirror(topic));
        let from = |succession: &Succession| Stretch::From(succession.mirror_starts.clone().into());
        match (theirs.promotion_of_mirror(topic), theirs.successor(topic, predecessor)) {
            (_, Some(other)) if other.successor != name => Standing::Refused(format!(
                "the topology `{}` already comes after `{predecessor}` in `{mirror}`. If that is this one's earlier name, go back to it",
                other.successor.escape_debug()
            )),
            (Some(_), Some(recorded))
                if now_ms() - recorded.at_ms < TIME_TO_NOTICE.as_millis() as i64 =>
            {
                Standing::Settled(Stretch::Imminent)
            }
            (Some(_), Some(recorded)) => Standing::Settled(from(recorded)),
            (None, _) if let Some(own) = own => Standing::Settled(from(own)),
            _ if topic.mirror.is_some()
                && topic.mirror_partition_count() != topic.source.partition_count()
                && own.is_none() =>
            {
                Standing::Refused(format!(
                    "`{}` has {} partition(s) and its mirror {}, so the records of one key would change partitions. Give the source as many as the mirror",
                    topic.route.source,
                    topic.source.partition_count(),
                    topic.mirror_partition_count()
                ))
            }
            (Some(promotion), None) => Standing::Due(Succession {
                topic: promotion.topic.clone(),
                at_ms: now_ms(),
                predecessor: predecessor.into(),
                successor: name.into(),
                mirror: mirror.to_string(),
                mirror_id: promotion.mirror_id.clone(),
                mirror_starts: own.map_or(&promotion.mirror_ends, |own| &own.mirror_starts).clone(),
            }),
            (None, _) => {
                Standing::Settled(Stretch::Awaited(match (theirs.refusal(), &topic.mirror) {
                    (Some(why), _) => {
                        format!("the promotions of `{predecessor}` cannot be seen: {why}")
                    }
                    (None, None) => format!(
                        "it comes after `{predecessor}`, whose mirror `{mirror}` does not exist"
                    ),
                    (None, Some(_)) => format!(
                        "it waits until the topology `{predecessor}` has promoted `{mirror}`"
                    ),
                }))
            }
        }
    }
}
