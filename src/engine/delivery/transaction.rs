//! Exactly-once: one transaction holds the mirror records, the dead letters and the positions.
//!
//! A segment is admitted whole or not at all. Before the positions are sent, every admitted segment
//! is acknowledged, so they cover exactly what the transaction holds. Fetching and processing go on
//! meanwhile. Any failure has one remedy: [`Producer::fail`], which ends in an abort.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::engine::clock::Backoff;
use crate::engine::context::{Context, Purpose};
use crate::engine::events::Event;
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::engine::memory::Traffic;
use crate::engine::producer::Producer;
use crate::engine::rewind::Rewind;
use crate::engine::task::{AbortedWhile, Task, Tasks};
use crate::protocol::{
    AddOffsetsToTxn, AddPartitionsToTxn, Answers, Call, Checkpoint, Code, EndTxn, ErrorKind,
    KafkaError, Request, Response, TransactionalProducer, TxnOffsetCommit, answer_for,
    commit_parts,
};
use crate::record::Partition;

/// A transaction that follows another closely always meets a retry or two.
const MAX_BACKOFF: Duration = Duration::from_millis(100);
/// A coordinator stores all partitions of a transaction in one record, which may have 1 MB by default.
const MAX_STORED_BYTES: usize = 400_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Segments are admitted.
    #[default]
    Open,
    /// The admitted segments are being written.
    Draining,
    AddingOffsets,
    SendingOffsets,
    Committing,
}

#[derive(Default)]
pub struct Transaction {
    serial: u64,
    phase: Phase,
    /// When the present wait began, if something is waited for.
    waiting_since: Option<Duration>,
    due_at: Duration,
    added: BTreeSet<Partition>,
    wanted: BTreeSet<Partition>,
    /// What `added` and `wanted` take in the coordinator's log, at most.
    added_bytes: usize,
    wanted_bytes: usize,
    /// By source partition, with the name that the group knows it by.
    positions: BTreeMap<Partition, (Partition, Checkpoint)>,
    /// The parts of `positions` that the group has not taken yet, by those names.
    unsent_positions: Vec<BTreeMap<Partition, Checkpoint>>,
    request: Option<RequestId>,
    /// The commit may have gone through, whatever comes after.
    has_asked_to_end: bool,
    backoff: Backoff,
    last_failure: Option<Rewind>,
}

impl Transaction {
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn last_failure(&self) -> Option<&Rewind> {
        self.last_failure.as_ref()
    }

    pub fn has_position_of(&self, source: &Partition) -> bool {
        self.positions.contains_key(source)
    }

    /// Returns whether a segment that writes to `outputs` may begin. If it may not because the
    /// transaction lacks some of them, those are asked for.
    pub fn try_admit<'a>(
        &mut self,
        context: &Context,
        outputs: impl Iterator<Item = &'a Partition>,
    ) -> bool {
        if self.phase != Phase::Open || context.membership.is_none() {
            return false;
        }
        let mut has_all = true;
        for output in outputs.filter(|output| !self.added.contains(output)) {
            if self.added_bytes + self.wanted_bytes < MAX_STORED_BYTES
                && self.wanted.insert(output.clone())
            {
                self.wanted_bytes += stored_bytes(output);
            }
            has_all = false;
        }
        has_all
    }

    pub fn advance(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &Tasks,
        is_urgent: bool,
    ) {
        // Those that are still wanted are named again at the next turn.
        let wanted = std::mem::take(&mut self.wanted);
        self.wanted_bytes = 0;
        let Some(owner) = producer.transactional() else { return };
        if self.phase == Phase::Open && self.request.is_none() {
            // A commit of positions alone must not keep taking the turn of records.
            let is_starting = self.added.is_empty() && !wanted.is_empty();
            if !is_starting && self.is_due_or_wake(context, tasks, is_urgent) {
                self.enter(context, Phase::Draining);
            } else if wanted.is_empty() {
                self.waiting_since = None;
            } else {
                self.waiting_since.get_or_insert(context.clock.elapsed());
            }
        }
        if self.phase == Phase::Draining && !tasks.awake().any(Task::has_begun_segment) {
            self.take_positions(context, tasks);
        }
        if let Some(since) = self.waiting_since
            && context.clock.is_past_or_wake(since + context.tuning.step_timeout())
        {
            return self.give_up_waiting(context, producer);
        }
        if self.request.is_none() && self.backoff.is_over_or_wake(&mut context.clock) {
            self.send(context, owner, wanted);
        }
    }

    fn is_due_or_wake(&self, context: &mut Context, tasks: &Tasks, is_urgent: bool) -> bool {
        let changed = || tasks.awake().filter(|task| task.uncommitted().is_some());
        if self.added.is_empty() && changed().next().is_none() {
            return false;
        }
        // What is acknowledged keeps its counts in memory until it is committed.
        let needs_memory_back = !context.memory.has_room_to_process(Traffic::Backlog)
            && !tasks.awake().any(Task::is_busy);
        if is_urgent || needs_memory_back || changed().any(|task| task.must_commit_first()) {
            return true;
        }
        // Writing stands still while a transaction commits. Behind a backlog, throughput matters
        // more than how soon a record shows, so transactions run longer.
        context.clock.is_past_or_wake(self.due_at)
            && (!tasks.awake().any(Task::is_writing_backlog)
                || context.clock.is_past_or_wake(self.due_at + context.tuning.step_timeout() / 5))
    }

    fn take_positions(&mut self, context: &mut Context, tasks: &Tasks) {
        assert!(self.positions.is_empty(), "a transaction takes its positions once");
        // A slow target must get smaller transactions, or each would time out in turn.
        let drained_in = context.clock.since(self.waiting_since.unwrap_or_default());
        if drained_in > context.tuning.step_timeout() / 2 {
            context.memory.narrow_window();
        } else if drained_in < context.tuning.step_timeout() / 8 {
            context.memory.widen_window();
        }
        for task in tasks.awake() {
            if let Some(checkpoint) = task.uncommitted() {
                let position = (task.name_in_group(context), checkpoint.clone());
                self.positions.insert(task.partition().clone(), position);
            }
        }
        let group = context.group_name(context.tuning.mode.own_group());
        self.unsent_positions = commit_parts(&group, self.positions.values().cloned());
        match (self.positions.is_empty(), self.added.is_empty()) {
            (false, _) => self.enter(context, Phase::AddingOffsets),
            // No position has moved, so nothing was written either.
            (true, false) => self.enter(context, Phase::Committing),
            (true, true) => self.reset(context),
        }
    }

    fn send(
        &mut self,
        context: &mut Context,
        owner: TransactionalProducer,
        wanted: BTreeSet<Partition>,
    ) {
        let group = context.group_name(context.tuning.mode.own_group());
        let request: Request = match (self.phase, context.membership.clone()) {
            (Phase::Open, _) if !wanted.is_empty() => {
                AddPartitionsToTxn { owner, partitions: wanted.into_iter().collect() }.into()
            }
            (Phase::AddingOffsets, _) => AddOffsetsToTxn { owner, group }.into(),
            (Phase::SendingOffsets, Some(membership)) => {
                let checkpoints = self.unsent_positions.last().expect("some are left").clone();
                TxnOffsetCommit { owner, group, membership, checkpoints }.into()
            }
            (Phase::Committing, _) => EndTxn { owner }.into(),
            _ => return,
        };
        if let Some(endpoint) = context.find_coordinator(self.role(context)) {
            self.has_asked_to_end |= self.phase == Phase::Committing;
            self.request = Some(context.send(Purpose::Commit, endpoint, request));
        }
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
        id: RequestId,
        response: Result<Response, KafkaError>,
    ) {
        if self.request.take_if(|sent| *sent == id).is_none() {
            return;
        }
        let result = response.and_then(|response| match self.phase {
            Phase::Open => self.on_added(context, tasks, AddPartitionsToTxn::answer(response)),
            Phase::SendingOffsets => {
                self.on_offsets_sent(context, producer, tasks, TxnOffsetCommit::answer(response))
            }
            _ => Ok(()),
        });
        if let Err(error) = result {
            context.note_coordinator_error(self.role(context), &error);
            self.backoff.fail_up_to(&context.clock, MAX_BACKOFF);
            let may_repeat = may_repeat(&error);
            let failure = self.last_failure.insert(Rewind::Failed(error));
            if !may_repeat {
                producer.fail(failure);
            }
            return;
        }
        self.backoff.reset();
        self.last_failure = None;
        match self.phase {
            Phase::Open | Phase::Draining => self.waiting_since = None,
            Phase::AddingOffsets => self.phase = Phase::SendingOffsets,
            Phase::SendingOffsets if self.unsent_positions.is_empty() => {
                self.phase = Phase::Committing
            }
            Phase::SendingOffsets => {}
            Phase::Committing => self.on_committed(context, tasks),
        }
    }

    /// A partition that the coordinator refuses waits by itself, and the others are asked for again.
    fn on_added(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        answers: Answers<()>,
    ) -> Result<(), KafkaError> {
        let mut result = Ok(());
        for (partition, answer) in answers.into_iter().collect::<BTreeMap<_, _>>() {
            match answer.as_ref().map_err(|error| (error.code(), error)) {
                Ok(()) => {
                    self.added_bytes += stored_bytes(&partition);
                    self.added.insert(partition);
                }
                Err((Some(Code::OperationNotAttempted), _)) => {}
                Err((
                    Some(Code::TopicAuthorizationFailed | Code::UnknownTopicOrPartition),
                    error,
                )) => {
                    for task in tasks.awake_mut() {
                        task.on_output_refused(context, &partition, error);
                    }
                }
                Err((_, error)) => result = Err(error.clone()),
            }
        }
        result
    }

    /// A partition whose own position is refused stops by itself, and the others go on without it.
    fn on_offsets_sent(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
        answers: Answers<()>,
    ) -> Result<(), KafkaError> {
        let (answers, mut refusals) = (Ok(answers), BTreeMap::new());
        for name in self.unsent_positions.last().expect("a part has been sent").keys() {
            match answer_for(&answers, name).map_err(|error| error.about(name)) {
                Err(error) if is_about_partition(&error) => {
                    _ = refusals.insert(name.clone(), error)
                }
                answer => answer?,
            }
        }
        self.unsent_positions.pop();
        self.positions.retain(|source, (name, _)| {
            let Some(error) = refusals.remove(name) else { return true };
            context.observer.event(Event::CommitFailed(&error));
            if let Some(task) = tasks.wake(source) {
                task.on_commit_refused(context, producer, error);
            }
            false
        });
        Ok(())
    }

    fn on_committed(&mut self, context: &mut Context, tasks: &mut Tasks) {
        context.observer.event(Event::Committed);
        for (partition, (_, checkpoint)) in std::mem::take(&mut self.positions) {
            if let Some(task) = tasks.wake(&partition) {
                task.on_committed(context, checkpoint);
            }
        }
        self.reset(context);
    }

    /// Takes every partition that the transaction held back to its committed position.
    pub fn abort(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
        why: &Rewind,
    ) {
        context.observer.event(Event::Abort(why));
        let has_drain_failed = self.phase == Phase::Draining
            && self
                .waiting_since
                .is_some_and(|since| context.clock.since(since) >= context.tuning.step_timeout());
        if !self.positions.is_empty() {
            context.observer.event(Event::CommitFailed(why));
        }
        for task in tasks.all_mut() {
            let aborted_while = if has_drain_failed {
                AbortedWhile::DrainingTooLong
            } else if self.has_asked_to_end && self.positions.contains_key(task.partition()) {
                AbortedWhile::Committing
            } else {
                AbortedWhile::Otherwise
            };
            task.on_aborted(context, producer, why, aborted_while);
        }
        self.reset(context);
        self.last_failure = Some(why.clone());
        self.backoff.fail(&context.clock);
    }

    fn give_up_waiting(&self, context: &mut Context, producer: &mut Producer) {
        if self.phase == Phase::Draining {
            // Under a quota, each try with batches that are still too large would cost another long throttle.
            if context.requests.are_writes_throttled(&context.clock) {
                context.memory.narrow_window_fully();
            } else {
                context.memory.narrow_window();
            }
            return producer.fail(&Rewind::Unacknowledged);
        }
        let last_error = self.last_failure.as_ref().and_then(Rewind::kafka_error);
        let error = context.why_no_coordinator(self.role(context)).or(last_error);
        producer.fail(&Rewind::TransactionStuck(error.cloned()));
    }

    /// The coordinator that the present phase speaks to.
    fn role(&self, context: &Context) -> CoordinatorRole {
        if self.phase == Phase::SendingOffsets {
            context.tuning.mode.own_group()
        } else {
            CoordinatorRole::Transaction
        }
    }

    fn enter(&mut self, context: &Context, phase: Phase) {
        self.phase = phase;
        self.waiting_since = Some(context.clock.elapsed());
    }

    fn reset(&mut self, context: &Context) {
        let due_at = context.clock.elapsed() + context.tuning.commit_interval;
        *self = Self { serial: self.serial + 1, due_at, backoff: self.backoff, ..Self::default() };
    }
}

fn stored_bytes(partition: &Partition) -> usize {
    partition.topic.len() + 10
}

fn is_about_partition(error: &KafkaError) -> bool {
    matches!(
        error.code(),
        Some(
            Code::TopicAuthorizationFailed
                | Code::UnknownTopicOrPartition
                | Code::OffsetMetadataTooLarge
        )
    )
}

fn may_repeat(error: &KafkaError) -> bool {
    match error.kind() {
        // The first copy could arrive during the next transaction, and commit half of that.
        ErrorKind::NoAnswer => false,
        // The group is rebalancing. A member that keeps its partitions soon has the new generation.
        ErrorKind::Broker(
            Code::IllegalGeneration | Code::RebalanceInProgress | Code::StaleMemberEpoch,
        ) => true,
        _ => error.is_retriable(),
    }
}
