//! The engine itself: it hands each input to the part that it is for, and gives every part a turn.

use std::sync::Arc;
use std::time::Duration;

use super::assignment::Assignment;
use super::clock::Now;
use super::condition::PartitionStatus;
use super::context::{Context, Purpose};
use super::delivery::Delivery;
use super::events::{Event, Observer, Rebalance};
use super::io::{ClusterSide, Input, Output, RequestId};
use super::producer::Producer;
use super::requests::fetch::Fetcher;
use super::requests::lookback::PageFetcher;
use super::requests::metadata::LeaderFinder;
use super::requests::produce::Sender;
use super::requests::{ends, inquiry, start};
use super::rewind::Rewind;
use super::scheduler::Scheduler;
use super::task::{Task, Tasks};
use super::tuning::Tuning;
use crate::avro::Subjects;
use crate::batch::BatchReader;
use crate::protocol::{
    Call, Fetch, FindCoordinator, InitProducerId, KafkaError, ListOffsets, Metadata, Produce,
    Response, Transit,
};
use crate::record::Partition;

/// How often a turn visits the resting tasks too.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

enum Life {
    Working,
    /// With why something that was done could not be committed.
    Stopping(Result<(), Rewind>),
    Stopped,
}

pub(crate) struct Engine {
    context: Context,
    tasks: Tasks,
    assignment: Assignment,
    reader: BatchReader,
    leader_finders: [LeaderFinder; 2],
    fetcher: Fetcher,
    page_fetcher: PageFetcher,
    scheduler: Scheduler,
    sender: Sender,
    producer: Producer,
    delivery: Delivery,
    /// The group waits for [`Output::Released`].
    owes_release: bool,
    life: Life,
    next_sweep_at: Duration,
}

impl Engine {
    /// `unique_name` starts with the topology's name, and no other worker ever has the same.
    pub fn new(
        tuning: Tuning,
        unique_name: String,
        subjects: Arc<dyn Subjects>,
        observer: Box<dyn Observer>,
    ) -> Self {
        let mut context = Context::new(tuning, observer);
        Self {
            tasks: Tasks::default(),
            assignment: Assignment::new(subjects),
            reader: BatchReader::new(context.tuning.client.checks_checksums)
                .accepting(&context.tuning.accept_gaps),
            leader_finders: [ClusterSide::Source, ClusterSide::Target].map(LeaderFinder::new),
            fetcher: Fetcher::default(),
            page_fetcher: PageFetcher::default(),
            scheduler: Scheduler::new(&context.tuning),
            sender: Sender::default(),
            producer: Producer::new(&mut context, unique_name),
            delivery: Delivery::new(context.tuning.mode),
            owes_release: false,
            life: Life::Working,
            next_sweep_at: Duration::ZERO,
            context,
        }
    }

    /// Takes in one thing that has happened. [`Self::turn`] must follow the last.
    pub fn handle(&mut self, now: Now, input: Input) {
        self.context.clock.set(now);
        let (context, tasks) = (&mut self.context, &mut self.tasks);
        match input {
            Input::Transit(id, transit) => {
                if let Transit::Throttled(duration) = transit {
                    context.observer.event(Event::Throttled(duration));
                }
                context.requests.note_transit(&context.clock, id, transit)
            }
            Input::Response(id, response) => self.on_response(id, response),
            Input::Inquiry(id, answer) => inquiry::on_answer(context, tasks, id, answer),
            Input::View(view) => {
                self.assignment.set_view(context, view);
                self.assignment.inform(context, &mut self.producer, tasks);
            }
            Input::Membership(membership) => context.membership = membership,
            Input::Assigned(named) if matches!(self.life, Life::Working) => {
                let partitions = self.assignment.sources_of(named);
                context.observer.event(Event::Rebalance(Rebalance::Assigned, &partitions));
                self.assignment.add(context, tasks, partitions);
                self.assignment.inform(context, &mut self.producer, tasks);
            }
            Input::Assigned(_) => {}
            Input::Revoked(named) => {
                let partitions = self.assignment.sources_of(named);
                if matches!(self.life, Life::Working) {
                    context.observer.event(Event::Rebalance(Rebalance::Revoked, &partitions));
                }
                self.assignment.begin_leaving(context, tasks, &partitions);
                self.owes_release = true;
            }
            Input::Lost(named) => self.on_lost(&self.assignment.sources_of(named)),
            Input::Shutdown if matches!(self.life, Life::Working) => {
                let all: Vec<_> = tasks.all().map(|task| task.partition().clone()).collect();
                self.assignment.begin_leaving(context, tasks, &all);
                self.life = Life::Stopping(Ok(()));
            }
            Input::Shutdown => {}
        }
        self.abort_if_failed();
    }

    /// Does all that can be done now. What comes of it is taken with [`Self::poll`].
    pub fn turn(&mut self, now: Now) {
        self.context.clock.set(now);
        self.context.clock.begin_turn();
        self.expire_requests();
        let is_sweep = self.begin_sweep_if_due();
        let share = self.context.memory.share_of(self.tasks.len());
        for task in self.tasks.awake_mut() {
            task.review(&mut self.context, &mut self.producer, share);
            task.track_lag(&self.context);
        }
        self.release_finished();
        self.abort_if_failed();

        let (context, tasks) = (&mut self.context, &mut self.tasks);
        if !self.assignment.view().topics.is_empty() {
            self.producer.initialize(context);
        }
        start::ask(context, tasks, |partition| self.assignment.is_leaving(partition));
        self.scheduler.process(context, &mut self.reader, tasks);
        self.write_and_commit();

        let (context, tasks) = (&mut self.context, &mut self.tasks);
        inquiry::ask(context, tasks);
        self.page_fetcher.ask(context, tasks);
        self.fetcher.ask(context, tasks);
        if is_sweep {
            ends::ask(context, tasks);
        }
        for finder in &mut self.leader_finders {
            finder.ask(context, tasks);
        }
        self.abort_if_failed();
        self.tasks.let_rest(&mut self.context);
    }

    pub fn poll(&mut self) -> Option<Output> {
        self.context.requests.next_output()
    }

    /// When the next turn is due even if nothing happens, on the clock of [`Now::elapsed`].
    pub fn next_timeout(&self) -> Option<Duration> {
        self.context.clock.next_timeout()
    }

    pub fn is_ready(&self) -> bool {
        self.assignment.view().topics.is_empty()
            || (self.assignment.has_joined() && self.producer.is_ready())
    }

    pub fn statuses(&self) -> Vec<PartitionStatus> {
        let health = self.delivery.health(&self.context, &self.producer);
        let existing = self.tasks.all().filter(|task| !self.assignment.is_gone(task.partition()));
        let mut statuses = existing.map(|task| task.status(&self.context, &health)).collect();
        if self.context.tuning.mode.keeps_positions_on_target() {
            self.assignment.add_unassignable(&mut statuses);
        }
        statuses
    }

    #[cfg(test)]
    pub fn awake_tasks(&self) -> usize {
        self.tasks.awake().count()
    }

    fn on_response(&mut self, id: RequestId, response: Result<Response, KafkaError>) {
        let Self { context, tasks, reader, producer, delivery, .. } = self;
        let Some(purpose) = context.requests.finish(&context.clock, id) else { return };
        match purpose {
            Purpose::Metadata(side) => {
                let answer = response.map(Metadata::answer);
                self.leader_finders[side as usize].on_answer(context, tasks, answer);
            }
            Purpose::FindCoordinator(role) => {
                context.on_coordinator(role, id, response.map(FindCoordinator::answer));
            }
            Purpose::Start => start::on_answer(context, tasks, id, response),
            Purpose::Ends => {
                let answers = response.map(ListOffsets::answer);
                for task in tasks.all_mut() {
                    task.on_end(&context.clock, id, &answers);
                }
            }
            Purpose::Lookback => {
                let answers = response.map(|response| Fetch::answer(response).partitions);
                self.page_fetcher.on_answer(context, reader, tasks, id, &answers);
            }
            Purpose::Fetch => {
                self.fetcher.on_answer(context, reader, tasks, id, response.map(Fetch::answer));
            }
            Purpose::InitProducer => {
                producer.on_initialized(context, response.map(InitProducerId::answer))
            }
            Purpose::Produce => {
                let answers = response.map(Produce::answer);
                self.sender.on_answer(context, tasks, id, &answers, delivery.transaction());
            }
            Purpose::Commit => delivery.on_commit_answer(context, producer, tasks, id, response),
            Purpose::Copy => delivery.on_copy_answer(context, tasks, id, response),
        }
    }

    fn begin_sweep_if_due(&mut self) -> bool {
        let clock = &mut self.context.clock;
        if self.tasks.is_empty() || !clock.is_past_or_wake(self.next_sweep_at) {
            return false;
        }
        self.next_sweep_at = clock.elapsed() + SWEEP_INTERVAL;
        clock.wake_at(self.next_sweep_at);
        self.tasks.wake_all();
        self.fetcher.review(&self.tasks);
        true
    }

    fn expire_requests(&mut self) {
        for slow in self.context.requests.take_overdue(&mut self.context.clock) {
            for task in self.tasks.all_mut() {
                task.doubt_leaders(slow);
            }
        }
        let spans_clusters = self.context.tuning.mode.spans_clusters();
        for (id, endpoint) in self.context.requests.expire(&mut self.context.clock, spans_clusters)
        {
            let error =
                KafkaError::no_answer(format_args!("{} did not answer in time", endpoint.to));
            self.on_response(id, Err(error));
        }
    }

    fn write_and_commit(&mut self) {
        let Self { context, tasks, producer, delivery, .. } = self;
        let ends_backfill =
            context.tuning.stop_at.is_some() && tasks.all().all(Task::has_ended_backfill);
        let is_urgent = ends_backfill || self.assignment.has_leaving();
        self.sender.send(context, producer, tasks, delivery.permit());
        delivery.commit(context, producer, tasks, is_urgent);
    }

    fn abort_if_failed(&mut self) {
        self.delivery.abort_if_failed(&mut self.context, &mut self.producer, &mut self.tasks);
    }

    fn on_lost(&mut self, partitions: &[Partition]) {
        self.context.observer.event(Event::Rebalance(Rebalance::Lost, partitions));
        self.assignment.note_lost(partitions);
        self.delivery.on_partitions_lost();
        self.remove(partitions, &Rewind::PartitionsLost);
    }

    fn release_finished(&mut self) {
        let finished =
            self.assignment.take_finished(&mut self.context, &mut self.producer, &mut self.tasks);
        self.remove(&finished, &Rewind::Uncommitted);
        if self.assignment.has_leaving() {
            return;
        }
        if std::mem::take(&mut self.owes_release) {
            self.context.requests.emit(Output::Released);
        }
        if let Life::Stopping(result) = &self.life {
            self.context.requests.emit(Output::Stopped(result.clone()));
            self.life = Life::Stopped;
        }
    }

    /// `why` is the failure for whatever the partitions leave undone.
    fn remove(&mut self, partitions: &[Partition], why: &Rewind) {
        for partition in partitions {
            let Some(mut task) = self.tasks.remove(partition) else { continue };
            if let Life::Stopping(result) = &mut self.life
                && !task.is_flushed(&self.context)
            {
                *result = Err(why.clone());
            }
            task.rewind(&mut self.context, &mut self.producer, why);
            self.delivery.forget(&mut self.producer, &task, why);
        }
        if !partitions.is_empty() {
            self.fetcher.review(&self.tasks);
        }
    }
}
