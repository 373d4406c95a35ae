//! The engine itself: it hands each input to the part that it is for, and gives every part a turn.

use std::sync::Arc;
use std::time::Duration;

use super::assignment::{Assignment, is_flushed};
use super::clock::Now;
use super::commit::Committer;
use super::context::Context;
use super::copy::Copier;
use super::events::{Event, Observer, Rebalance};
use super::fetch::Fetcher;
use super::io::{Input, Output, RequestId, Side};
use super::metadata::{self, LeaderFinder};
use super::probe::{self, Prober};
use super::process::Scheduler;
use super::produce::{self, Permit};
use super::producer::Producer;
use super::report::{self, Surroundings};
use super::requests::Purpose;
use super::resume::Resumer;
use super::start;
use super::stop::PartitionStatus;
use super::task::{State, Tasks};
use super::transaction::Transaction;
use super::tuning::Tuning;
use crate::avro::Subjects;
use crate::batch::BatchReader;
use crate::protocol::{
    Call, Fetch, FindCoordinator, InitProducerId, KafkaError, ListOffsets, Metadata, OffsetCommit,
    Produce, Response,
};
use crate::record::Partition;

/// How positions are committed.
enum Delivery {
    AtLeastOnce(Committer),
    ExactlyOnce(Box<Transaction>),
}

enum Life {
    Working,
    /// With why something that was done could not be committed.
    Stopping(Result<(), KafkaError>),
    Stopped,
}

pub(crate) struct Engine {
    context: Context,
    tasks: Tasks,
    assignment: Assignment,
    reader: BatchReader,
    leader_finders: [LeaderFinder; 2],
    prober: Prober,
    fetcher: Fetcher,
    resumer: Resumer,
    scheduler: Scheduler,
    producer: Producer,
    delivery: Delivery,
    copier: Copier,
    /// The group waits for [`Output::Released`].
    owes_release: bool,
    life: Life,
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
            tasks: Tasks::new(),
            assignment: Assignment::new(subjects),
            reader: BatchReader::new(context.tuning.client.checks_checksums),
            leader_finders: [Side::Source, Side::Target].map(LeaderFinder::new),
            prober: Prober::default(),
            fetcher: Fetcher::default(),
            resumer: Resumer::default(),
            scheduler: Scheduler::new(&context.tuning),
            producer: Producer::new(&mut context, unique_name),
            delivery: if context.tuning.mode.is_transactional() {
                Delivery::ExactlyOnce(Box::default())
            } else {
                Delivery::AtLeastOnce(Committer::default())
            },
            copier: Copier::default(),
            owes_release: false,
            life: Life::Working,
            context,
        }
    }

    /// Takes in one thing that has happened. [`Self::turn`] must follow the last.
    pub fn handle(&mut self, now: Now, input: Input) {
        self.context.clock.set(now);
        let (context, tasks) = (&mut self.context, &mut self.tasks);
        match input {
            Input::Response(id, response) => self.on_response(id, response),
            Input::History(id, history) => start::on_history(context, tasks, id, &history),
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
            Input::Stop if matches!(self.life, Life::Working) => {
                let all: Vec<_> = tasks.keys().cloned().collect();
                self.assignment.begin_leaving(context, tasks, &all);
                self.life = Life::Stopping(Ok(()));
            }
            Input::Stop => {}
        }
        self.abort_if_failed();
    }

    /// Does all that can be done now. What comes of it is taken with [`Self::poll`].
    pub fn turn(&mut self, now: Now) {
        self.context.clock.set(now);
        self.context.clock.begin_turn();
        self.expire_requests();
        let share = self.context.memory.share_of(self.tasks.len());
        for task in self.tasks.values_mut() {
            task.review(&mut self.context, &mut self.producer, share);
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
        self.resumer.ask(context, tasks);
        self.fetcher.ask(context, tasks);
        self.prober.ask(context, tasks);
        for finder in &mut self.leader_finders {
            finder.ask(context, tasks);
        }
        self.abort_if_failed();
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

    pub fn statuses(&mut self) -> Vec<PartitionStatus> {
        let (has_lease, commit_error) = match &self.delivery {
            Delivery::AtLeastOnce(committer) => {
                (committer.lease_until() > self.context.clock.elapsed(), committer.last_error())
            }
            Delivery::ExactlyOnce(transaction) => (
                self.context.membership.is_some(),
                transaction.last_error().or(self.copier.last_error()),
            ),
        };
        let around = Surroundings {
            context: &self.context,
            producer: &self.producer,
            has_lease,
            commit_error,
        };
        let mut statuses: Vec<_> =
            self.tasks.values_mut().map(|task| report::status(task, &around)).collect();
        if self.context.tuning.mode.keeps_positions_on_target() {
            report::match_sources(&mut statuses, self.assignment.view());
        }
        statuses
    }

    fn on_response(&mut self, id: RequestId, response: Result<Response, KafkaError>) {
        let (context, tasks) = (&mut self.context, &mut self.tasks);
        let Some(purpose) = context.requests.finish(id) else { return };
        match (purpose, &mut self.delivery) {
            (Purpose::Metadata(side), _) => {
                self.leader_finders[side as usize].on_answer(
                    context,
                    tasks,
                    response.map(Metadata::answer),
                );
            }
            (Purpose::FindCoordinator(role), _) => {
                context.on_coordinator(role, id, response.map(FindCoordinator::answer))
            }
            (Purpose::Start, _) => start::on_answer(context, tasks, id, response),
            (Purpose::Probe, _) => {
                probe::on_answer(context, tasks, id, &response.map(ListOffsets::answer))
            }
            (Purpose::Lookback, _) => {
                self.resumer.on_answer(
                    context,
                    &mut self.reader,
                    tasks,
                    id,
                    &response.map(Fetch::answer),
                );
            }
            (Purpose::Fetch, _) => {
                self.fetcher.on_answer(
                    context,
                    &mut self.reader,
                    tasks,
                    id,
                    &response.map(Fetch::answer),
                );
            }
            (Purpose::InitProducer, _) => {
                self.producer.on_initialized(context, response.map(InitProducerId::answer))
            }
            (Purpose::Produce, delivery) => {
                let serial = match delivery {
                    Delivery::ExactlyOnce(transaction) => Some(transaction.serial()),
                    Delivery::AtLeastOnce(_) => None,
                };
                produce::on_answer(context, tasks, id, &response.map(Produce::answer), serial);
            }
            (Purpose::Copy, _) => {
                self.copier.on_answer(context, tasks, &response.map(OffsetCommit::answer))
            }
            (Purpose::Commit | Purpose::Transaction, Delivery::AtLeastOnce(committer)) => {
                committer.on_answer(context, tasks, &response.map(OffsetCommit::answer));
            }
            (Purpose::Commit | Purpose::Transaction, Delivery::ExactlyOnce(transaction)) => {
                transaction.on_answer(context, &mut self.producer, tasks, id, response);
            }
        }
    }

    fn expire_requests(&mut self) {
        for slow in self.context.requests.take_overdue(&self.context.clock) {
            metadata::doubt(&mut self.tasks, slow);
        }
        for (id, endpoint) in self.context.requests.expire(&self.context.clock) {
            let error =
                KafkaError::no_answer(format_args!("{} did not answer in time", endpoint.to));
            self.on_response(id, Err(error));
        }
    }

    fn write_and_commit(&mut self) {
        let (context, tasks) = (&mut self.context, &mut self.tasks);
        let ends_backfill = context.tuning.stop_at.is_some()
            && tasks.values().all(|task| match &task.state {
                State::Running(pipe) => pipe.intake.is_finished() && pipe.outflow.is_empty(),
                State::Halted { .. } => true,
                State::Starting(_) => false,
            });
        let is_urgent = ends_backfill || self.assignment.has_leaving();
        match &mut self.delivery {
            Delivery::AtLeastOnce(committer) => {
                produce::send(
                    context,
                    &mut self.producer,
                    tasks,
                    Permit::Lease(committer.lease_until()),
                );
                committer.commit(context, tasks, is_urgent);
            }
            Delivery::ExactlyOnce(transaction) => {
                produce::send(context, &mut self.producer, tasks, Permit::Transaction(transaction));
                transaction.advance(context, &mut self.producer, tasks, is_urgent);
            }
        }
        if context.tuning.mode.keeps_positions_on_target() {
            self.copier.copy(context, tasks, is_urgent);
        }
    }

    fn abort_if_failed(&mut self) {
        if let Delivery::ExactlyOnce(transaction) = &mut self.delivery
            && let Some(why) = self.producer.take_failure()
        {
            transaction.abort(&mut self.context, &mut self.producer, &mut self.tasks, &why);
            self.context.clock.wake_at_once();
        }
    }

    fn on_lost(&mut self, partitions: &[Partition]) {
        self.context.observer.event(Event::Rebalance(Rebalance::Lost, partitions));
        self.assignment.note_lost(partitions);
        if let Delivery::AtLeastOnce(committer) = &mut self.delivery {
            committer.end_lease();
        }
        self.remove(partitions, &KafkaError::no_answer("the group has taken partitions away"));
    }

    fn release_finished(&mut self) {
        let finished =
            self.assignment.take_finished(&mut self.context, &mut self.producer, &mut self.tasks);
        self.remove(
            &finished,
            &KafkaError::no_answer("the last commit did not get through in time"),
        );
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
    fn remove(&mut self, partitions: &[Partition], why: &KafkaError) {
        for partition in partitions {
            let Some(mut task) = self.tasks.remove(partition) else { continue };
            if let Life::Stopping(result) = &mut self.life
                && !is_flushed(&self.context, &task)
            {
                *result = Err(why.clone());
            }
            task.rewind(&mut self.context, &mut self.producer, why);
            self.copier.forget(partition);
            match &mut self.delivery {
                Delivery::AtLeastOnce(committer) => committer.forget(partition),
                // A broker would accept the offset of a partition that is no longer ours.
                Delivery::ExactlyOnce(_) if task.progress.to_commit().is_some() => {
                    self.producer.fail(why)
                }
                Delivery::ExactlyOnce(_) => {}
            }
        }
    }
}
