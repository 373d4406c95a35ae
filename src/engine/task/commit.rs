//! What a task has to commit, and what it does when a commit or a transaction ends.

use super::Task;
use super::parts::pipe::AfterDrain;
use super::state::State;
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::memory::Traffic;
use crate::engine::producer::Producer;
use crate::engine::rewind::Rewind;
use crate::protocol::{Checkpoint, KafkaError};
use crate::record::Partition;

/// The longest pause after it has made transactions time out, in multiples of `step_timeout`.
const MAX_LATE_STEPS: u32 = 6;

/// What a transaction was doing when it was given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AbortedWhile {
    /// It had waited too long for acknowledgements.
    DrainingTooLong,
    /// It had asked to commit this task's position, so that may have gone through.
    Committing,
    Otherwise,
}

impl Task {
    /// Its position, if the group does not have that yet.
    pub fn uncommitted(&self) -> Option<&Checkpoint> {
        self.positions.to_commit()
    }

    pub fn committed(&self) -> Option<&Checkpoint> {
        self.positions.committed()
    }

    /// Whether it writes nothing until its starting point is committed.
    pub fn must_commit_first(&self) -> bool {
        self.positions.must_commit_first()
    }

    /// The name that the worker's own group knows it by.
    pub fn name_in_group(&self, context: &Context) -> Partition {
        match self.shared.as_ref().filter(|_| context.tuning.mode.keeps_positions_on_target()) {
            Some(shared) => {
                Partition::new(shared.topic.route.mirror.clone(), self.partition.number)
            }
            None => self.partition.clone(),
        }
    }

    /// Whether some of what it has sent is not acknowledged yet.
    pub fn has_begun_segment(&self) -> bool {
        self.state.pipe().is_some_and(|pipe| pipe.outflow.has_begun())
    }

    pub fn is_writing_backlog(&self) -> bool {
        self.has_begun_segment()
            && self.state.pipe().is_some_and(|pipe| pipe.intake.traffic() == Traffic::Backlog)
    }

    /// Whether it has written all that a backfill asks of it, or never will.
    pub fn has_ended_backfill(&self) -> bool {
        match self.state.get() {
            State::Starting(_) => false,
            State::Running(pipe) => {
                pipe.intake.is_finished() && pipe.outflow.is_empty() && !pipe.needs_survey()
            }
            State::Halted(..) => true,
        }
    }

    /// Whether the groups know all that it has done. Nothing can be committed for a source that is gone.
    pub fn is_flushed(&self, context: &Context) -> bool {
        let awaits_copy = context.tuning.mode.keeps_positions_on_target()
            && self.positions.has_been_copied()
            && self.positions.to_copy().is_some();
        let is_committed = !self.positions.is_ahead_of_group() && !awaits_copy;
        !self.is_busy() && (is_committed || !self.has_source())
    }

    pub fn on_committed(&mut self, context: &mut Context, checkpoint: Checkpoint) {
        // An acknowledgement would not do, since a dead letter can get one while the mirror keeps failing.
        if self.positions.has_uncommitted_records() {
            self.late_transactions = 0;
        }
        self.positions.note_committed(context, &self.partition, checkpoint);
    }

    /// It writes nothing more until a commit of its position alone has been accepted, so that it costs
    /// the other partitions at most one abort.
    pub fn on_commit_refused(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        error: KafkaError,
    ) {
        self.positions.note_refused(context, &self.partition, &error);
        if self.positions.has_uncommitted_records() {
            producer.fail(&Rewind::Failed(error));
        } else {
            self.rewind(context, producer, &Rewind::Failed(error));
        }
    }

    /// Goes back to its committed position, if the transaction held anything of it.
    pub fn on_aborted(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        why: &Rewind,
        aborted_while: AbortedWhile,
    ) {
        // Batches that were built before a quota showed are too large, and each would cost an abort.
        let has_large_batches = aborted_while == AbortedWhile::DrainingTooLong
            && context.requests.are_writes_throttled(&context.clock)
            && self.is_busy();
        if !self.has_begun_segment() && !self.positions.is_ahead_of_group() && !has_large_batches {
            if let Some(pipe) = self.state.pipe_mut() {
                pipe.outflow.doubt_producer_is_known();
            }
            return;
        }
        if aborted_while == AbortedWhile::DrainingTooLong && self.has_begun_segment() {
            // Each time that it holds a transaction up, it stays out of the next ones for longer. The
            // other partitions can then commit.
            let wait = context.tuning.step_timeout() * self.late_transactions.min(MAX_LATE_STEPS);
            self.next_target_retry.pause_for(&context.clock, wait, PauseCause::Target, why);
            self.late_transactions += 1;
        }
        self.rewind(context, producer, why);
        // Until the first copy, the source's group may know better than our own.
        let source_group_may_be_ahead =
            context.tuning.mode.keeps_positions_on_target() && !self.has_been_copied();
        if aborted_while == AbortedWhile::Committing || source_group_may_be_ahead {
            self.positions.forget();
        } else {
            self.positions.roll_back();
        }
        self.start(context);
    }

    pub fn has_been_copied(&self) -> bool {
        self.positions.has_been_copied()
    }

    /// The position to copy to the source's group. With `even_if_unchanged`, also one that it has.
    pub fn wanted_copy(&self, even_if_unchanged: bool) -> Option<&Checkpoint> {
        // Until the source's own position is on the target, a copy would overwrite it.
        let is_too_early = !self.has_been_copied() && self.positions.is_ahead_of_group();
        let is_reloading =
            self.state.pipe().is_some_and(|pipe| pipe.after_drain == Some(AfterDrain::Reload));
        if !self.has_source() || is_too_early || is_reloading {
            return None;
        }
        self.positions.to_copy().or(self.committed().filter(|_| even_if_unchanged))
    }

    pub fn on_copied(&mut self, checkpoint: Checkpoint) {
        if self.committed().is_some() {
            self.positions.note_copied(checkpoint);
        }
    }

    /// The source's group has members. They may move the position, so it must be read again.
    pub fn yield_to_other_guarantee(&mut self, context: &Context) {
        if self.state.pipe().is_some() {
            self.wind_down(AfterDrain::Reload);
        } else if self.positions.current().is_some() && !self.positions.is_ahead_of_group() {
            self.positions.forget();
            self.start(context);
        }
    }
}
