//! A partition that is running: records come in at one end and leave at the other.

use std::time::Duration;

use super::intake::Intake;
use super::lookback::Lookbacks;
use super::outflow::Outflow;
use super::partitions::{Partitions, TopicRole};
use super::retry::Retry;
use super::table::Table;
use super::tombstones::TombstoneWatch;
use crate::engine::condition::Halt;
use crate::engine::io::RequestId;
use crate::protocol::{Checkpoint, MirrorUse, Witness};
use crate::record::Position;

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
    /// Only for a compacted mirror that may be read.
    pub table: Option<Table>,
    pub tombstones: TombstoneWatch,
    /// A record that was read since the checkpoint's witness, from a source without a topic id.
    pub next_witness: Option<Witness>,
    pub witnessed_at: Duration,
    pub inquiry: Option<(RequestId, Inquiring)>,
    pub source_retry: Retry,
    pub target_retry: Retry,
    pub inquiry_retry: Retry,
    /// The output that the last batch could not go to. Nothing is fetched until it is writable.
    pub blocked_on: Option<TopicRole>,
    /// Nothing is fetched once this is set.
    pub after_drain: Option<AfterDrain>,
}

/// What a running partition has asked to have read for it.
#[derive(Clone, Copy)]
pub enum Inquiring {
    Table,
    /// With the witness that then takes the place of the checkpoint's.
    Witness(Witness),
}

impl Pipe {
    /// `mirror_end` is there if the start has asked for it, as it does for a compacted mirror.
    pub fn new(
        started_at: Duration,
        intake: Intake,
        partitions: &Partitions,
        checkpoint: &Checkpoint,
        mirror_end: Option<Position>,
    ) -> Self {
        let Checkpoint { floors, shared_from, .. } = *checkpoint;
        let bounds = floors.mirror.zip(mirror_end).filter(|_| partitions.has_readable_table());
        let least_end = Position::before((checkpoint.topics.mirror_use == MirrorUse::Used).into());
        Self {
            started_at,
            intake,
            lookbacks: Lookbacks::new(partitions, floors),
            outflow: Outflow::behind(least_end.max(floors.mirror.unwrap_or_default())),
            table: bounds.map(|(floor, end)| Table::new(floor, shared_from, end)),
            tombstones: TombstoneWatch::new(checkpoint.tombstones.read_at_ms),
            next_witness: None,
            witnessed_at: started_at,
            inquiry: None,
            source_retry: Retry::default(),
            target_retry: Retry::default(),
            inquiry_retry: Retry::default(),
            blocked_on: None,
            after_drain: None,
        }
    }

    /// Processing waits while a survey is due.
    pub fn needs_survey(&self) -> bool {
        let (is_idle, waiting_since) = (self.outflow.is_empty(), self.intake.arrived_at());
        self.table.as_ref().is_some_and(|table| table.needs_survey(is_idle, waiting_since))
    }

    /// Whether it has nothing in hand, and awaits nothing but records.
    pub fn is_idle(&self) -> bool {
        self.outflow.is_empty()
            && !self.intake.is_holding()
            && self.after_drain.is_none()
            && self.inquiry.is_none()
            && self.lookbacks.awaited().is_none()
            && !self.lookbacks.dead_letters.is_asked()
            && !self.needs_survey()
            && !self.source_retry.is_failing()
            && !self.target_retry.is_failing()
    }

    pub fn may_inquire(&self) -> bool {
        let has_question = self.table.is_some() || self.next_witness.is_some();
        has_question && self.inquiry.is_none() && self.after_drain.is_none()
    }

    /// The first output that the pipe needs and that cannot take a batch now.
    pub fn unwritable(&self, partitions: &Partitions) -> Option<TopicRole> {
        let needed = [Some(TopicRole::Mirror), self.blocked_on];
        needed.into_iter().flatten().find(|output| !partitions.is_writable(*output))
    }
}
