//! Says how far a task is, and names the cause of every wait.

use std::fmt::Display;
use std::time::Duration;

use super::Task;
use super::lifecycle::AWAITS_SCHEMA;
use super::parts::partitions::TopicRole;
use super::parts::pipe::Pipe;
use super::state::State;
use crate::engine::condition::{Condition, HaltCause, PartitionStatus, PauseCause};
use crate::engine::context::Context;
use crate::engine::io::CoordinatorRole;
use crate::engine::memory::Traffic;
use crate::engine::producer::Producer;
use crate::record::Position;

/// Shorter waits are part of ordinary work.
const SCHEMA_PAUSE_AFTER: Duration = Duration::from_millis(250);
const WRITE_PAUSE_AFTER: Duration = Duration::from_secs(3);
const TURN_PAUSE_AFTER: Duration = Duration::from_secs(30);
const STALL_AFTER: Duration = Duration::from_secs(30);

/// What holds up every partition of a worker alike.
pub struct WorkerHealth<'a> {
    pub producer: &'a Producer,
    /// Whether the group is known to count this worker as a member.
    pub is_confirmed_member: bool,
    pub commit_error: Option<&'a dyn Display>,
}

impl Task {
    pub fn status(&self, context: &Context, worker: &WorkerHealth) -> PartitionStatus {
        let in_outflow = self.state.pipe().and_then(|pipe| pipe.outflow.oldest_timestamp());
        let on_its_way = self.positions.oldest_timestamp().or(in_outflow);
        let is_backfill = self.positions.current().is_some_and(|checkpoint| {
            let live_from = self.build_state.live_from;
            checkpoint.is_backfill && live_from.is_none_or(|from| checkpoint.position < from)
        });
        // Live records came about when they were noticed. A backfill's may be days older.
        let noticed_ms = self.behind_since_ms.filter(|_| !is_backfill);
        PartitionStatus {
            partition: self.partition.clone(),
            condition: self.condition(context, worker),
            is_checked: self.state.pipe().is_some_and(|pipe| !pipe.needs_survey())
                && self.positions.may_write(context),
            is_backfill,
            settled: self.settled(context),
            end: self.end.last_seen().map(|(end, at)| (end, at.epoch_millis())),
            oldest_ms: on_its_way.or(self.next_timestamp).or(noticed_ms),
        }
    }

    /// Keeps what tells the age of its backlog current.
    pub fn track_lag(&mut self, context: &Context) {
        let behind_at = self.settled(context).filter(|settled| self.end.is_past(*settled));
        // The time that it waits for its turn does not count towards a stall.
        let awaits_turn = self.state.pipe().is_some_and(|pipe| awaits_turn(pipe, context));
        if awaits_turn || self.standing_at.map(|(position, _)| position) != behind_at {
            self.standing_at = behind_at.map(|position| (position, context.clock.elapsed()));
        }
        if behind_at.is_some() {
            self.behind_since_ms.get_or_insert(context.clock.now().epoch_millis());
            return;
        }
        self.behind_since_ms = None;
        if self.end.last_seen().is_some() {
            self.next_timestamp = None;
        }
    }

    /// `None` while the position is not known, or means nothing in the source as it is now.
    fn settled(&self, context: &Context) -> Option<Position> {
        let State::Halted(halt, _) = self.state.get() else {
            return self.positions.settled(context);
        };
        match (halt.cause(), halt.lost()) {
            (_, Some(lost)) => Some(lost.start),
            (
                HaltCause::SourceRecreated
                | HaltCause::SourceTruncated
                | HaltCause::MirrorRecreated,
                _,
            ) => None,
            _ => self.positions.settled(context),
        }
    }

    fn condition(&self, context: &Context, worker: &WorkerHealth) -> Condition {
        match self.state.get() {
            State::Halted(halt, _) => Condition::Halted(halt.clone()),
            _ if !self.topic_condition.is_flowing() => self.topic_condition.clone(),
            _ if self.positions.refusal().is_failing() => {
                self.positions.refusal().condition().clone()
            }
            State::Running(pipe) => self.condition_while_running(pipe, context, worker),
            State::Starting(starting) if starting.retry().is_failing() => {
                starting.retry().condition().clone()
            }
            State::Starting(_) => {
                let groups = [CoordinatorRole::SourceGroup, CoordinatorRole::PositionsGroup];
                match groups.into_iter().find_map(|role| context.why_no_coordinator(role)) {
                    Some(error) => Condition::paused(PauseCause::Group, error),
                    None => Condition::paused(PauseCause::Starting, "reading the group's offset"),
                }
            }
        }
    }

    fn condition_while_running(
        &self,
        pipe: &Pipe,
        context: &Context,
        worker: &WorkerHealth,
    ) -> Condition {
        use PauseCause::{
            Group, Memory, OpenTransaction, Schema, Source, Stalled, Starting, Target,
        };
        let clock = &context.clock;
        for retry in [&pipe.target_retry, &pipe.source_retry, &pipe.inquiry_retry] {
            if retry.is_failing() {
                return retry.condition().clone();
            }
        }
        if self.leaders.leader(TopicRole::Source).is_none() {
            return Condition::paused(Source, "the partition has no leader that answers");
        }
        if let Some(known) =
            pipe.unwritable(&self.leaders).and_then(|output| self.leaders.get(output))
        {
            return Condition::paused(Target, known.why_unwritable());
        }
        if pipe.intake.parked_since().is_some_and(|since| clock.since(since) > SCHEMA_PAUSE_AFTER) {
            return Condition::paused(Schema, AWAITS_SCHEMA);
        }

        let is_slow = |since: Duration| clock.since(since) > WRITE_PAUSE_AFTER;
        if pipe.needs_survey() && pipe.intake.arrived_at().is_some_and(is_slow) {
            return Condition::paused(
                Target,
                "reading what others have written to the compacted mirror",
            );
        }
        let awaits_writes = pipe.outflow.waiting_since().is_some_and(is_slow)
            || (pipe.lookbacks.awaited().is_some()
                && pipe.intake.arrived_at().is_some_and(is_slow));
        let awaits_commit = !self.positions.may_write(context);
        if (awaits_writes || awaits_commit) && !worker.producer.is_ready() {
            return Condition::paused(Target, worker.producer.why_not_ready(context));
        }
        let is_group_in_doubt = !worker.is_confirmed_member || worker.commit_error.is_some();
        if awaits_commit || (awaits_writes && is_group_in_doubt) {
            let no_coordinator = context.why_no_coordinator(context.tuning.mode.own_group());
            return match no_coordinator.map(|error| error as &dyn Display).or(worker.commit_error) {
                Some(error) => Condition::paused(Group, format_args!("cannot commit: {error}")),
                None if awaits_commit => {
                    Condition::paused(Starting, "committing the starting point")
                }
                None => Condition::paused(Group, "waiting for the group to confirm this member"),
            };
        }
        if awaits_writes && context.requests.are_writes_throttled(clock) {
            return Condition::paused(Target, "a broker throttles our writes under a quota");
        }
        if awaits_writes {
            return Condition::paused(Target, "waiting for the target to acknowledge records");
        }

        let position = pipe.intake.bookmark().position;
        if self.end.is_blocked_at(clock, position) && !pipe.intake.is_finished() {
            let detail = format!(
                "a producer's transaction has been open at offset {position} for seconds, and the records behind it wait for its end"
            );
            return Condition::Paused(OpenTransaction, detail);
        }
        if awaits_turn(pipe, context) {
            return Condition::paused(
                Memory,
                "waiting for its turn while other partitions use `memory_budget`",
            );
        }
        match self.standing_at {
            Some((at, since)) if at < pipe.intake.stop_at() && clock.since(since) > STALL_AFTER => {
                let why =
                    worker.commit_error.map(|error| format!("; the last commit failed: {error}"));
                let why = why.unwrap_or_default();
                Condition::paused(
                    Stalled,
                    format_args!("records wait, and it stays at offset {at}{why}"),
                )
            }
            _ => Condition::Flowing,
        }
    }
}

fn awaits_turn(pipe: &Pipe, context: &Context) -> bool {
    let waited = context.clock.since(pipe.intake.served_at().max(pipe.started_at));
    let needs_memory = pipe.intake.traffic() == Traffic::Backlog || pipe.intake.is_holding();
    waited > TURN_PAUSE_AFTER && needs_memory && context.memory.is_tight()
}
