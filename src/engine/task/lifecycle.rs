//! When a task starts, goes back, halts and ends.

use std::time::Duration;

use super::parts::lookback::Lookbacks;
use super::parts::partitions::TopicRole;
use super::parts::pipe::AfterDrain;
use super::parts::starting::Starting;
use super::state::State;
use super::{SharedTopic, Task};
use crate::engine::condition::{Condition, Halt, HaltCause, PauseCause};
use crate::engine::context::Context;
use crate::engine::events::Event;
use crate::engine::producer::Producer;
use crate::engine::rewind::Rewind;
use crate::mirror::Break;
use crate::protocol::Checkpoint;
use crate::record::Position;

/// An output topic that is at fault may be mended while we run.
const MENDABLE_HALT_BACKOFF: Duration = Duration::from_secs(15);
/// How long a partition that cannot write may keep memory that others need.
const STUCK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a partition that had to give its memory up waits before it fetches again.
const EVICTION_BACKOFF: Duration = Duration::from_secs(3);
pub(super) const AWAITS_SCHEMA: &str = "a reader is waiting for a schema";

impl Task {
    /// `shared` is `None` if the view lacks the topic.
    pub fn on_view(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        shared: Option<SharedTopic>,
        topic_condition: Condition,
    ) {
        let topic = shared.as_ref().map(|shared| &*shared.topic);
        let replaced = self.leaders.follow(context, topic, self.partition.number);
        self.shared = shared.or(self.shared.take());
        if let Some(halt) =
            topic_condition.halt().filter(|_| topic_condition != self.topic_condition)
        {
            context.observer.event(Event::Halted(&self.partition, halt));
        }
        self.topic_condition = topic_condition;
        if replaced.source || !self.has_source() {
            self.end.forget();
        }

        let are_outputs_unfit = self.are_outputs_unfit();
        match self.state.pipe_mut() {
            Some(pipe) if pipe.after_drain == Some(AfterDrain::Leave) => {}
            // Only the checkpoint tells whether a new mirror replaces one that had records.
            Some(_) if replaced.output => {
                self.rewind(context, producer, &Rewind::OutputChanged);
                self.start(context);
            }
            Some(pipe) => {
                if replaced.source || pipe.table.is_some() != self.leaders.has_readable_table() {
                    pipe.after_drain.get_or_insert(AfterDrain::Restart);
                }
                if are_outputs_unfit && !pipe.outflow.is_empty() {
                    self.rewind(context, producer, &Rewind::OutputChanged);
                }
            }
            None if replaced.source || replaced.output => self.start(context),
            None => {}
        }
    }

    /// Makes the changes of state that are due. `share` is the memory that it may keep for long.
    pub fn review(&mut self, context: &mut Context, producer: &mut Producer, share: usize) {
        if let State::Halted(_, Some(retry_at)) = self.state.get()
            && context.clock.is_past_or_wake(*retry_at)
        {
            return self.start(context);
        }
        self.keep_checkpoint_alive(context);
        self.follow_tombstones();
        let Some(pipe) = self.state.pipe_mut() else { return };
        if let Some((at, end)) = pipe.outflow.misplaced() {
            let halt = self.halt_for_misplaced_write(at, end);
            self.rewind(context, producer, &Rewind::OutputChanged);
            return self.halt(context, halt);
        }
        let leader = self.leaders.leader(TopicRole::Source);
        if leader.is_some_and(|now| now.epoch != pipe.intake.leader_epoch()) {
            pipe.after_drain.get_or_insert(AfterDrain::Restart);
        }
        if pipe.intake.is_holding() && pipe.intake.free_memory(context, share) {
            pipe.source_retry.pause_for(
                &context.clock,
                EVICTION_BACKOFF,
                PauseCause::Schema,
                AWAITS_SCHEMA,
            );
        }
        if !pipe.outflow.is_empty() || pipe.intake.has_inbox() {
            self.rewind_if_stuck(context, producer);
        } else if !self.end.is_past(pipe.intake.bookmark().position) {
            pipe.target_retry.clear();
        }
        self.end_if_drained(context);
    }

    /// Lets what has been sent be written, and fetches no more.
    pub fn begin_leaving(&mut self) {
        self.wind_down(AfterDrain::Leave);
    }

    /// Gives up all that is not acknowledged, so that it is fetched again.
    pub fn rewind(&mut self, context: &mut Context, producer: &mut Producer, why: &Rewind) {
        let Some(pipe) = self.state.pipe_mut() else { return };
        let current = self.positions.current().expect("a running partition has a position");
        self.next_timestamp = pipe.outflow.oldest_timestamp().or(self.next_timestamp);
        pipe.outflow.discard(context, producer, &mut self.build_state.rejections, why);
        pipe.intake.rewind_to(current.bookmark());
        pipe.lookbacks = Lookbacks::new(&self.leaders, current.floors);
        // The record that it halts at lies ahead again.
        pipe.after_drain.take_if(|after_drain| matches!(after_drain, AfterDrain::Halt(_)));
    }

    /// The next view tells which of the two it was, but the process may be stopped before that.
    fn halt_for_misplaced_write(&self, at: Position, end: Position) -> Halt {
        let shared = self.shared.as_ref().expect("a running partition has its topic");
        let current = self.positions.current().expect("a running partition has a position");
        let token = Break::mirror_token(&shared.topic, current);
        let detail = format!(
            "the mirror has put a record at offset {at} after it had reached {end}, so it lacks what was mirrored. If it was created again, add \"{token}\" to `accept_gaps` and restart. If it was cut back, stop the replicas, run `metamirror repair --apply`, and start them again"
        );
        Halt::new(HaltCause::MirrorRecreated, detail)
    }

    /// Has the position checked against the source, and first read from the groups if it is not known.
    pub(super) fn start(&mut self, context: &Context) {
        let has_position = self.positions.current().is_some();
        self.state.enter(State::Starting(Box::new(Starting::new(context, has_position))));
    }

    pub(super) fn halt(&mut self, context: &mut Context, halt: Halt) {
        context.observer.event(Event::Halted(&self.partition, &halt));
        let may_mend =
            matches!(halt.cause(), HaltCause::DeadLetterRefused | HaltCause::TargetUnwritable);
        let retry_at = may_mend.then(|| context.clock.elapsed() + MENDABLE_HALT_BACKOFF);
        if let Some(at) = retry_at {
            context.clock.wake_at(at);
        }
        self.state.enter(State::Halted(halt, retry_at));
    }

    pub(super) fn wind_down(&mut self, after_drain: AfterDrain) {
        if let Some(pipe) =
            self.state.pipe_mut().filter(|pipe| pipe.after_drain != Some(AfterDrain::Leave))
        {
            pipe.intake.drop_fetched();
            pipe.outflow.drop_unbegun();
            pipe.after_drain = Some(after_drain);
        }
    }

    /// Whether the view says that an output is absent, or must not be written as it is.
    pub(super) fn are_outputs_unfit(&self) -> bool {
        self.topic_condition.halt().is_some_and(|halt| halt.cause() == HaltCause::TargetUnwritable)
            || self.topic_condition.is_paused_by(PauseCause::Predecessor)
    }

    /// Whether there is no place to write its records to, by the view or by the leaders.
    pub(super) fn has_nowhere_to_write(&self) -> bool {
        !self.topic_condition.is_flowing()
            || self.state.pipe().is_some_and(|pipe| pipe.unwritable(&self.leaders).is_some())
    }

    fn keep_checkpoint_alive(&mut self, context: &Context) {
        let is_staying = match self.state.get() {
            State::Starting(_) => false,
            State::Running(pipe) => pipe.after_drain.is_none(),
            State::Halted(..) => true,
        };
        self.positions
            .review(context, is_staying && self.has_source() && self.topic_condition.is_flowing());
    }

    fn follow_tombstones(&mut self) {
        let is_compacted =
            self.shared.as_ref().is_some_and(|shared| shared.tombstones_kept_ms.is_some());
        let Some(pipe) = self.state.pipe_mut().filter(|_| is_compacted) else { return };
        let position =
            self.positions.current().expect("a running partition has a position").position;
        pipe.tombstones
            .follow(position, self.end.last_seen().map(|(end, at)| (end, at.epoch_millis())));
        self.positions.stamp_keep_alive(pipe.tombstones.read_at_ms());
    }

    /// Deals with a batch that was refused, and with one that is stuck while memory is short.
    fn rewind_if_stuck(&mut self, context: &mut Context, producer: &mut Producer) {
        let has_nowhere_to_write = self.has_nowhere_to_write();
        let Some(pipe) = self.state.pipe_mut() else { return };
        if let Some((error, output, contents)) = pipe.outflow.refusal() {
            let now_ms = context.clock.now().epoch_millis();
            let reached = self.positions.current().map(Checkpoint::mirrored_position);
            let is_repair = output == TopicRole::Mirror
                && reached.is_some_and(|reached| reached.has_passed(contents.last_offset));
            match error.rejection() {
                Some(_) if is_repair => pipe
                    .table
                    .iter_mut()
                    .for_each(|table| table.note_refused_repair(contents.last_offset)),
                Some(reason) => self.build_state.rejections.learn(output, contents, reason, now_ms),
                None => pipe.target_retry.note_error(
                    context,
                    &self.partition,
                    PauseCause::Target,
                    &error,
                ),
            }
            return self.rewind(context, producer, &Rewind::Failed(error));
        }
        // Left in place, a batch that keeps failing would hold its transaction up until that aborts.
        if context.tuning.mode.is_transactional() && pipe.outflow.has_failed_harmlessly() {
            return self.rewind(context, producer, &Rewind::NotAppended);
        }
        let since = pipe.outflow.waiting_since().or(pipe.intake.arrived_at()).unwrap_or_default();
        if (pipe.target_retry.is_failing() || has_nowhere_to_write)
            && context.memory.is_tight()
            && !pipe.outflow.has_in_flight()
            && context.clock.is_past_or_wake(since + STUCK_TIMEOUT)
        {
            pipe.target_retry.prolong(&context.clock, EVICTION_BACKOFF);
            self.rewind(context, producer, &Rewind::MemoryShort);
        }
    }

    fn end_if_drained(&mut self, context: &mut Context) {
        let Some(pipe) = self.state.pipe().filter(|pipe| pipe.outflow.is_empty()) else { return };
        match pipe.after_drain.clone() {
            // What was fetched of a source that has since gone is still worth mirroring.
            Some(AfterDrain::Restart)
                if !pipe.intake.has_inbox()
                    || pipe.needs_survey()
                    || !self.topic_condition.is_flowing() =>
            {
                self.start(context)
            }
            Some(AfterDrain::Reload) if !self.positions.is_ahead_of_group() => {
                self.positions.forget();
                self.start(context);
            }
            Some(AfterDrain::Halt(halt)) => self.halt(context, halt),
            _ => {}
        }
    }
}
