//! How positions are committed. The worker's mode chooses the parts once.

mod commit;
mod copy;
mod parts;
mod transaction;

use std::fmt::Display;
use std::time::Duration;

use self::commit::Committer;
use self::copy::Copier;
use self::transaction::Transaction;
use super::context::Context;
use super::io::RequestId;
use super::mode::Mode;
use super::producer::Producer;
use super::rewind::Rewind;
use super::task::{Task, Tasks, WorkerHealth};
use crate::protocol::{Call, KafkaError, OffsetCommit, Response};

pub(super) enum Delivery {
    AtLeastOnce(Committer),
    /// With a copier where the positions are kept on the target.
    ExactlyOnce(Box<Transaction>, Option<Copier>),
}

/// What allows a worker to write.
pub(super) enum Permit<'a> {
    /// Until this moment, no other member can have been given its partitions.
    Lease(Duration),
    Transaction(&'a mut Transaction),
}

impl Delivery {
    pub fn new(mode: Mode) -> Self {
        match mode {
            Mode::AtLeastOnce | Mode::AtLeastOnceAcrossClusters => {
                Self::AtLeastOnce(Committer::default())
            }
            Mode::ExactlyOnce => Self::ExactlyOnce(Box::default(), None),
            Mode::ExactlyOnceAcrossClusters => {
                Self::ExactlyOnce(Box::default(), Some(Copier::default()))
            }
        }
    }

    pub fn permit(&mut self) -> Permit<'_> {
        match self {
            Self::AtLeastOnce(committer) => Permit::Lease(committer.lease_until()),
            Self::ExactlyOnce(transaction, _) => Permit::Transaction(transaction),
        }
    }

    /// The serial number of the open transaction.
    pub fn transaction(&self) -> Option<u64> {
        match self {
            Self::AtLeastOnce(_) => None,
            Self::ExactlyOnce(transaction, _) => Some(transaction.serial()),
        }
    }

    pub fn health<'a>(&'a self, context: &Context, producer: &'a Producer) -> WorkerHealth<'a> {
        match self {
            Self::AtLeastOnce(committer) => WorkerHealth {
                producer,
                is_confirmed_member: committer.lease_until() > context.clock.elapsed(),
                commit_error: committer.last_error().map(as_text),
            },
            Self::ExactlyOnce(transaction, copier) => {
                let copy_error = copier.as_ref().and_then(Copier::last_error).map(as_text);
                WorkerHealth {
                    producer,
                    is_confirmed_member: context.membership.is_some(),
                    commit_error: transaction.last_failure().map(as_text).or(copy_error),
                }
            }
        }
    }

    /// With `is_urgent`, it does not wait for the commit interval.
    pub fn commit(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &Tasks,
        is_urgent: bool,
    ) {
        match self {
            Self::AtLeastOnce(committer) => committer.commit(context, tasks, is_urgent),
            Self::ExactlyOnce(transaction, copier) => {
                transaction.advance(context, producer, tasks, is_urgent);
                if let Some(copier) = copier {
                    copier.copy(context, tasks, is_urgent);
                }
            }
        }
    }

    pub fn on_commit_answer(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
        id: RequestId,
        response: Result<Response, KafkaError>,
    ) {
        match self {
            Self::AtLeastOnce(committer) => {
                committer.on_answer(context, tasks, id, &response.map(OffsetCommit::answer));
            }
            Self::ExactlyOnce(transaction, _) => {
                transaction.on_answer(context, producer, tasks, id, response);
            }
        }
    }

    pub fn on_copy_answer(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        id: RequestId,
        response: Result<Response, KafkaError>,
    ) {
        let Self::ExactlyOnce(_, Some(copier)) = self else { unreachable!("only a copier copies") };
        copier.on_answer(context, tasks, id, &response.map(OffsetCommit::answer));
    }

    pub fn abort_if_failed(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
    ) {
        if let Self::ExactlyOnce(transaction, _) = self
            && let Some(why) = producer.take_failure()
        {
            transaction.abort(context, producer, tasks, &why);
            context.clock.wake_at_once();
        }
    }

    /// The group has given partitions to others without waiting for this worker.
    pub fn on_partitions_lost(&mut self) {
        if let Self::AtLeastOnce(committer) = self {
            committer.end_lease();
        }
    }

    /// Commits nothing more for a task that the worker has given up.
    pub fn forget(&mut self, producer: &mut Producer, task: &Task, why: &Rewind) {
        match self {
            Self::AtLeastOnce(committer) => committer.forget(task.partition()),
            Self::ExactlyOnce(transaction, copier) => {
                if let Some(copier) = copier {
                    copier.forget(task.partition());
                }
                // A broker would accept the offset of a partition that is no longer ours.
                if task.uncommitted().is_some() || transaction.has_position_of(task.partition()) {
                    producer.fail(why);
                }
            }
        }
    }
}

fn as_text(error: &impl Display) -> &dyn Display {
    error
}
