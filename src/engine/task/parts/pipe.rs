//! A partition that is running: records come in at one end and leave at the other.

use std::time::Duration;

use super::intake::Intake;
use super::lookback::Lookbacks;
use super::outflow::Outflow;
use super::partitions::{Partitions, TopicRole};
use super::retry::Retry;
use crate::engine::condition::Halt;
use crate::protocol::Floors;

/// What becomes of a pipe once all that is in it has been written.
#[derive(Clone, Debug, PartialEq)]
pub enum AfterDrain {
    /// Its position is checked against the source again.
    Restart,
    /// Its position is committed, and then read from the groups again.
    Reload,
    Halt(Halt),
    /// The partition is given up.
    Leave,
}

/// Its parts keep their own rules, and only the task reaches them.
pub struct Pipe {
    pub started_at: Duration,
    pub intake: Intake,
    pub lookbacks: Lookbacks,
    pub outflow: Outflow,
    pub source_retry: Retry,
    pub target_retry: Retry,
    /// The output that the last batch could not go to. Nothing is fetched until it is writable.
    pub blocked_on: Option<TopicRole>,
    /// Nothing is fetched once this is set.
    pub after_drain: Option<AfterDrain>,
}

impl Pipe {
    pub fn new(
        started_at: Duration,
        intake: Intake,
        partitions: &Partitions,
        floors: Floors,
    ) -> Self {
        Self {
            started_at,
            intake,
            lookbacks: Lookbacks::new(partitions, floors),
            outflow: Outflow::default(),
            source_retry: Retry::default(),
            target_retry: Retry::default(),
            blocked_on: None,
            after_drain: None,
        }
    }

    /// The first output that the pipe needs and that cannot take a batch now.
    pub fn unwritable(&self, partitions: &Partitions) -> Option<TopicRole> {
        let needed = [Some(TopicRole::Mirror), self.blocked_on];
        needed.into_iter().flatten().find(|output| !partitions.is_writable(*output))
    }
}
