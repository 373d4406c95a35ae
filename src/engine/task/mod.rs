//! One assigned partition.
//!
//! A task sends nothing. Each file here answers the module that makes one kind of request for all
//! tasks together: it says what the task wants, and takes in the answer. A record passes through
//! `fetch`, `process`, `write` and `commit`.

mod parts;
mod state;

mod lifecycle;

mod commit;
mod fetch;
mod inquiry;
mod leaders;
mod lookback;
mod process;
mod start;
mod status;
mod write;

mod set;

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

pub(super) use self::commit::AbortedWhile;
pub(super) use self::fetch::FetchNeed;
pub(super) use self::lookback::share_page;
use self::parts::build::BuildState;
use self::parts::partitions::{Partitions, TopicRole};
use self::parts::positions::Positions;
use self::parts::retry::Retry;
use self::parts::source_end::SourceEnd;
pub(super) use self::parts::starting::Question;
use self::parts::starting::Starting;
pub(super) use self::set::Tasks;
pub(super) use self::start::{StartAnswer, StartRequest};
use self::state::TaskState;
pub(super) use self::status::WorkerHealth;
use super::condition::Condition;
use super::context::Context;
use crate::mirror::SourceTopic;
use crate::record::{Partition, Position};
use crate::topology::Processor;

/// What the partitions of one source topic share.
#[derive(Clone)]
pub(super) struct SharedTopic {
    pub topic: Rc<SourceTopic>,
    pub processor: Rc<RefCell<Processor>>,
    /// The topic's, kept here since every turn needs it.
    pub tombstones_kept_ms: Option<i64>,
}

pub(super) struct Task {
    partition: Partition,
    state: TaskState,
    /// `None` until a view has described the topic.
    shared: Option<SharedTopic>,
    /// Its source, mirror and dead-letter partitions, each with its leader.
    leaders: Partitions,
    /// What the latest metadata of its topics says about it by itself.
    topic_condition: Condition,
    positions: Positions,
    build_state: BuildState,
    end: SourceEnd,
    /// Transactions in a row that were aborted because its batches were not acknowledged.
    late_transactions: u32,
    /// The wait that follows such an abort. The next pipe takes it over.
    next_target_retry: Retry,
    /// The timestamp of the record that is next, or of one close before it.
    next_timestamp: Option<i64>,
    behind_since_ms: Option<i64>,
    /// While records wait, the position that is settled and since when it has been.
    standing_at: Option<(Position, Duration)>,
}

impl Task {
    pub fn new(context: &Context, partition: Partition) -> Self {
        Self {
            partition,
            state: TaskState::new(Starting::new(context, false)),
            shared: None,
            leaders: Partitions::default(),
            topic_condition: Condition::Flowing,
            positions: Positions::default(),
            build_state: BuildState::default(),
            end: SourceEnd::default(),
            late_transactions: 0,
            next_target_retry: Retry::default(),
            next_timestamp: None,
            behind_since_ms: None,
            standing_at: None,
        }
    }

    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    pub fn shared(&self) -> Option<&SharedTopic> {
        self.shared.as_ref()
    }

    pub fn has_source(&self) -> bool {
        self.leaders.get(TopicRole::Source).is_some()
    }

    /// Whether it has batches that are built and not yet acknowledged.
    pub fn is_busy(&self) -> bool {
        self.state.pipe().is_some_and(|pipe| !pipe.outflow.is_empty())
    }
}
