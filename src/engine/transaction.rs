//! Exactly-once: one transaction holds the mirror records, the dead letters and the positions.
//!
//! A segment is admitted whole or not at all. Before the positions are sent, every admitted segment
//! is acknowledged, so they cover exactly what the transaction holds. Fetching and processing go on
//! meanwhile. Any failure has one remedy: [`Producer::fail`], which ends in an abort.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::clock::Backoff;
use super::context::Context;
use super::events::Event;
use super::io::RequestId;
use super::links::{Link, Place};
use super::memory::Traffic;
use super::producer::Producer;
use super::requests::{Purpose, Role};
use super::stop::Cause;
use super::task::{State, Task, Tasks};
use crate::protocol::{
    AddOffsetsToTxn, AddPartitionsToTxn, Answers, Call, Checkpoint, Code, EndTxn, ErrorKind,
    KafkaError, Request, Response, TransactionalProducer, TxnOffsetCommit,
};
use crate::record::Partition;

/// A transaction that follows another closely always meets a retry or two.
const MAX_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    /// Segments are admitted.
    #[default]
    Open,
    /// The admitted segments are being written.
    Draining,
    AddingOffsets,
    SendingOffsets,
    Ending,
}

#[derive(Default)]
pub(super) struct Transaction {
    serial: u64,
    phase: Phase,
    /// When the present wait began, if something is waited for.
    waiting_since: Option<Duration>,
    due_at: Duration,
    added: BTreeSet<Partition>,
    wanted: BTreeSet<Partition>,
    /// By source partition, with the name that the group knows it by.
    positions: BTreeMap<Partition, (Partition, Checkpoint)>,
    request: Option<RequestId>,
    /// The commit may have gone through, whatever comes after.
    has_asked_to_end: bool,
    backoff: Backoff,
    last_error: Option<KafkaError>,
}

impl Transaction {
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn last_error(&self) -> Option<&KafkaError> {
        self.last_error.as_ref()
    }

    /// Whether a segment may begin. If not, its partitions are asked for.
    pub fn admits<'a>(
        &mut self,
        context: &Context,
        outputs: impl Iterator<Item = &'a Link>,
    ) -> bool {
        if self.phase != Phase::Open || context.membership.is_none() {
            return false;
        }
        let mut has_all = true;
        for link in outputs.filter(|link| !self.added.contains(link.partition())) {
            self.wanted.insert(link.partition().clone());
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
        let Some(owner) = producer.transactional() else { return };
        if self.phase == Phase::Open && self.request.is_none() {
            // A commit of positions alone must not keep taking the turn of records.
            let is_starting = self.added.is_empty() && !wanted.is_empty();
            if !is_starting && self.is_due(context, tasks, is_urgent) {
                self.enter(context, Phase::Draining);
            } else if wanted.is_empty() {
                self.waiting_since = None;
            } else {
                self.waiting_since.get_or_insert(context.clock.elapsed());
            }
        }
        if self.phase == Phase::Draining && !tasks.values().any(has_begun) {
            self.take_positions(context, tasks);
        }
        if let Some(since) = self.waiting_since
            && context.clock.has_come(since + context.tuning.step_timeout())
        {
            return producer.fail(&self.time_out(context));
        }
        if self.request.is_none() && self.backoff.is_over(&context.clock) {
            self.send(context, owner, wanted);
        }
    }

    fn is_due(&self, context: &Context, tasks: &Tasks, is_urgent: bool) -> bool {
        let changed = || tasks.values().filter(|task| task.progress.to_commit().is_some());
        if self.added.is_empty() && changed().next().is_none() {
            return false;
        }
        // Only a commit frees the tallies of what is acknowledged.
        let is_clogged = !context.memory.has_room_to_process(Traffic::Backlog)
            && !tasks.values().any(Task::is_busy);
        if is_urgent || is_clogged || changed().any(|task| task.progress.must_commit_first()) {
            return true;
        }
        // Writing stands still while a transaction commits. Behind a backlog, throughput matters
        // more than how soon a record shows, so transactions run longer.
        let has_backlog = |task: &Task| {
            task.is_busy()
                && task.pipe().is_some_and(|pipe| {
                    pipe.intake.traffic() == Traffic::Backlog && pipe.outflow.has_begun()
                })
        };
        context.clock.has_come(self.due_at)
            && (!tasks.values().any(has_backlog)
                || context.clock.has_come(self.due_at + context.tuning.step_timeout() / 5))
    }

    fn take_positions(&mut self, context: &mut Context, tasks: &Tasks) {
        // A slow target must get smaller transactions, or each would time out in turn.
        let drained_in = context.clock.since(self.waiting_since.unwrap_or_default());
        if drained_in > context.tuning.step_timeout() / 2 {
            context.memory.narrow_window();
        } else if drained_in < context.tuning.step_timeout() / 8 {
            context.memory.widen_window();
        }
        for task in tasks.values() {
            let (Some(checkpoint), Some(shared)) = (task.progress.to_commit(), &task.shared) else {
                continue;
            };
            let mut name = task.partition.clone();
            if context.own_group() == Role::PositionsGroup {
                name.topic = shared.topic.route.mirror.clone();
            }
            self.positions.insert(task.partition.clone(), (name, checkpoint.clone()));
        }
        match (self.positions.is_empty(), self.added.is_empty()) {
            (false, _) => self.enter(context, Phase::AddingOffsets),
            // No position has moved, so nothing was written either.
            (true, false) => self.enter(context, Phase::Ending),
            (true, true) => self.reset(context),
        }
    }

    fn send(
        &mut self,
        context: &mut Context,
        owner: TransactionalProducer,
        wanted: BTreeSet<Partition>,
    ) {
        let group = context.group(context.own_group());
        let request: Request = match (self.phase, context.membership.clone()) {
            (Phase::Open, _) if !wanted.is_empty() => {
                AddPartitionsToTxn { owner, partitions: wanted.into_iter().collect() }.into()
            }
            (Phase::AddingOffsets, _) => AddOffsetsToTxn { owner, group }.into(),
            (Phase::SendingOffsets, Some(membership)) => {
                let checkpoints = self.positions.values().cloned().collect();
                TxnOffsetCommit { owner, group, membership, checkpoints }.into()
            }
            (Phase::Ending, _) => EndTxn { owner }.into(),
            _ => return,
        };
        if let Some(endpoint) = context.coordinator(self.role(context)) {
            self.has_asked_to_end |= self.phase == Phase::Ending;
            self.request = Some(context.send(Purpose::Transaction, endpoint, request));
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
            Phase::SendingOffsets => self.on_offsets_sent(&TxnOffsetCommit::answer(response)),
            _ => Ok(()),
        });
        if let Err(error) = result {
            context.note_coordinator_error(self.role(context), &error);
            self.backoff.fail_up_to(&context.clock, MAX_BACKOFF);
            if !may_repeat(&error) {
                producer.fail(&error);
            }
            self.last_error = Some(error);
            return;
        }
        self.backoff.reset();
        self.last_error = None;
        match self.phase {
            Phase::Open | Phase::Draining => self.waiting_since = None,
            Phase::AddingOffsets => self.phase = Phase::SendingOffsets,
            Phase::SendingOffsets => self.phase = Phase::Ending,
            Phase::Ending => self.on_committed(context, tasks),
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
                Ok(()) => _ = self.added.insert(partition),
                Err((Some(Code::OperationNotAttempted), _)) => {}
                Err((
                    Some(Code::TopicAuthorizationFailed | Code::UnknownTopicOrPartition),
                    error,
                )) => {
                    hold_back_writers(context, tasks, &partition, error);
                }
                Err((_, error)) => result = Err(error.clone()),
            }
        }
        result
    }

    fn on_offsets_sent(&self, answers: &Answers<()>) -> Result<(), KafkaError> {
        for (name, _) in self.positions.values() {
            let left_out = || Err(KafkaError::no_answer("the answer leaves it out"));
            answers
                .get(name)
                .cloned()
                .unwrap_or_else(left_out)
                .map_err(|error| error.about(name))?;
        }
        Ok(())
    }

    fn on_committed(&mut self, context: &mut Context, tasks: &mut Tasks) {
        context.observer.event(Event::Commit(Ok(())));
        for (partition, (_, checkpoint)) in std::mem::take(&mut self.positions) {
            if let Some(task) = tasks.get_mut(&partition) {
                task.progress.note_committed(context, &partition, checkpoint);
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
        why: &KafkaError,
    ) {
        context.observer.event(Event::Abort(why));
        let has_drain_failed = self.phase == Phase::Draining
            && self
                .waiting_since
                .is_some_and(|since| context.clock.since(since) >= context.tuning.step_timeout());
        if !self.positions.is_empty() {
            context.observer.event(Event::Commit(Err(why)));
        }
        for task in tasks.values_mut() {
            if !has_begun(task) && task.progress.to_commit().is_none() {
                if let Some(pipe) = task.pipe_mut() {
                    pipe.outflow.forget_proof();
                }
                continue;
            }
            if has_drain_failed && has_begun(task) {
                task.lessons.note_straggling(context, why);
            }
            task.rewind(context, producer, why);
            let is_in_doubt = self.has_asked_to_end && self.positions.contains_key(&task.partition);
            // Until the first copy, the source's group may know better than our own.
            let is_outranked =
                context.tuning.mode.keeps_positions_on_target() && !task.progress.has_been_copied();
            if is_in_doubt || is_outranked {
                task.progress.forget();
            } else {
                task.progress.roll_back();
            }
            task.start(context);
        }
        self.reset(context);
        self.last_error = Some(why.clone());
        self.backoff.fail(&context.clock);
    }

    fn time_out(&self, context: &mut Context) -> KafkaError {
        if self.phase == Phase::Draining {
            context.memory.narrow_window();
            return KafkaError::no_answer("the target did not acknowledge records in time");
        }
        let cause = context.why_no_coordinator(self.role(context)).or(self.last_error.as_ref());
        let error = cause.cloned().unwrap_or_else(|| KafkaError::no_answer("no answer"));
        error.about("the transaction did not get on in time")
    }

    /// The coordinator that the present phase speaks to.
    fn role(&self, context: &Context) -> Role {
        if self.phase == Phase::SendingOffsets { context.own_group() } else { Role::Transaction }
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

fn has_begun(task: &Task) -> bool {
    task.pipe().is_some_and(|pipe| pipe.outflow.has_begun())
}

fn may_repeat(error: &KafkaError) -> bool {
    match error.kind() {
        // The first copy could arrive during the next transaction, and commit half of that.
        ErrorKind::NoAnswer => false,
        ErrorKind::Broker(Code::UnknownTopicOrPartition) => false,
        // The group is rebalancing. A member that keeps its partitions soon has the new generation.
        ErrorKind::Broker(
            Code::IllegalGeneration | Code::RebalanceInProgress | Code::StaleMemberEpoch,
        ) => true,
        _ => error.is_retriable(),
    }
}

fn hold_back_writers(
    context: &mut Context,
    tasks: &mut Tasks,
    output: &Partition,
    error: &KafkaError,
) {
    for task in tasks.values_mut() {
        let writes_there =
            |place| task.links.get(place).is_some_and(|link| link.partition() == output);
        if let State::Running(pipe) = &mut task.state
            && pipe.outflow.has_unsent()
            && Place::OUTPUTS.into_iter().any(writes_there)
        {
            pipe.target_trouble.note(context, &task.partition, Cause::Target, error);
        }
    }
}
