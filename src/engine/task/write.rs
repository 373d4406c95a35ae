//! Which batch a task sends next, and how its position follows the acknowledgements.

use std::time::Duration;

use super::Task;
use super::parts::outflow::Segment;
use super::parts::partitions::{KnownPartition, Partitions, TopicRole};
use crate::batch::{RecordBatch, Stamp};
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::io::RequestId;
use crate::engine::producer::Producer;
use crate::protocol::{Answers, BrokerId, Code, KafkaError, answer_for};
use crate::record::{Partition, Position};

/// The batch whose turn it is. Its partition can take it. Dropping this leaves it for a later turn.
pub struct NextWrite<'a> {
    segment: &'a mut Segment,
    index: usize,
    leaders: &'a Partitions,
}

impl NextWrite<'_> {
    pub fn partition(&self) -> &Partition {
        self.known().partition()
    }

    pub fn broker(&self) -> BrokerId {
        self.known().leader().expect("it is writable").broker
    }

    pub fn size(&self) -> usize {
        self.segment.writes[self.index].size()
    }

    /// All that its segment writes to, if nothing of that segment has been sent yet.
    pub fn outputs_of_new_segment(&self) -> Option<impl Iterator<Item = &Partition>> {
        let partitions =
            self.segment.writes.iter().filter_map(|write| self.leaders.get(write.output()));
        (!self.segment.has_begun()).then(|| partitions.map(KnownPartition::partition))
    }

    /// `None` while another task writes to the same dead-letter partition.
    pub fn stamp(&mut self, producer: &mut Producer) -> Option<Stamp> {
        let partition = self.partition().clone();
        self.segment.writes[self.index].stamp(producer, &partition)
    }

    /// Gives the batch, for the request with this id.
    pub fn send(self, id: RequestId) -> RecordBatch {
        let broker = self.broker();
        self.segment.writes[self.index].send(id, broker)
    }

    fn known(&self) -> &KnownPartition {
        self.leaders.get(self.segment.writes[self.index].output()).expect("it is writable")
    }
}

impl Task {
    /// `transaction` is the serial number of the one that is open. If an output cannot take the
    /// segment, the task notes that, and fetches nothing until it can.
    pub fn plan_write(
        &mut self,
        context: &mut Context,
        transaction: Option<u64>,
    ) -> Option<NextWrite<'_>> {
        let pipe = self.state.pipe_mut()?;
        if pipe.outflow.is_empty() || !pipe.target_retry.is_due_or_wake(&mut context.clock) {
            return None;
        }
        let mirror_leader = self.leaders.leader(TopicRole::Mirror).map(|leader| leader.broker);
        let (segment, index) = pipe.outflow.next_to_send(context, mirror_leader, transaction)?;
        // A batch that holds a claim goes whatever becomes of the rest: others may wait for its partition.
        let last = if segment.writes[index].has_claim() { index } else { segment.writes.len() - 1 };
        let mut outputs = segment.writes[index..=last].iter().map(|write| write.output());
        pipe.blocked_on = outputs.find(|output| !self.leaders.is_writable(*output));
        pipe.blocked_on.is_none().then_some(NextWrite { segment, index, leaders: &self.leaders })
    }

    /// Since when it has had batches and none of them was acknowledged.
    pub fn unacknowledged_since(&self) -> Option<Duration> {
        self.state.pipe()?.outflow.waiting_since()
    }

    /// Whether it has records or batches that have not been sent.
    pub fn has_more_to_write(&self) -> bool {
        self.state.pipe().is_some_and(|pipe| pipe.intake.is_holding() || pipe.outflow.has_unsent())
    }

    /// Passes over a request that carried no batch of its own.
    pub fn on_written(
        &mut self,
        context: &mut Context,
        id: RequestId,
        answers: &Result<Answers<Position>, KafkaError>,
        transaction: Option<u64>,
    ) {
        let Some(pipe) = self.state.pipe_mut() else { return };
        let Some((output, claim)) = pipe.outflow.carried_by(id) else { return };
        let answer =
            answer_for(answers, &claim.partition).map_err(|error| error.about(&claim.partition));
        if answer.is_ok() {
            pipe.target_retry.clear();
        }
        if let Some(error) = pipe.outflow.on_answer(id, answer, transaction) {
            // The last transaction's markers are still being written, which says nothing of the leader.
            if error.code() != Some(Code::ConcurrentTransactions) {
                self.leaders.forget_leader(output);
            }
            pipe.target_retry.note_error(context, &self.partition, PauseCause::Target, &error);
        }
        self.advance_past_written(context);
    }

    /// A transaction may not write to `output`. If this task waits to, it pauses by itself.
    pub fn on_output_refused(
        &mut self,
        context: &mut Context,
        output: &Partition,
        error: &KafkaError,
    ) {
        let writes_there =
            |role| self.leaders.get(role).is_some_and(|known| known.partition() == output);
        if let Some(pipe) = self.state.pipe_mut()
            && pipe.outflow.has_unsent()
            && TopicRole::OUTPUTS.into_iter().any(writes_there)
        {
            pipe.target_retry.note_error(context, &self.partition, PauseCause::Target, error);
        }
    }

    /// Moves the position past every segment that is written and has none before it that is not.
    pub(super) fn advance_past_written(&mut self, context: &mut Context) {
        let Some(pipe) = self.state.pipe_mut() else { return };
        while let Some(mut done) = pipe.outflow.pop_acknowledged(&context.clock) {
            let topic = self.shared.as_ref().filter(|_| done.floors.dead_letters.is_some());
            let dead_letters_id = topic.and_then(|shared| shared.topic.dead_letters_id());
            // Letters can be out of order, and the floor must stay below those of later records.
            if self.build_state.rejections.has_written_letters_from(done.end.position)
                || pipe.lookbacks.dead_letters.reaches(done.end.position)
            {
                done.floors.dead_letters = None;
            }
            let (end, has_written) = (done.end.position, done.has_written);
            if let Some(table) = &mut pipe.table {
                done.mirror_write.iter().for_each(|write| table.see_write(write));
                // A new owner surveys from the floor on, so it must not pass what is unaccounted for.
                let floor = self.positions.current().and_then(|found| found.floors.mirror);
                done.floors.mirror = done
                    .floors
                    .mirror
                    .and_then(|after| floor.max(Some(after.min(table.accounted()))));
            }
            self.positions.advance(context, &self.partition, done);
            self.positions.amend(|checkpoint| {
                checkpoint.is_backfill &= self.build_state.live_from.is_none_or(|from| end < from);
                if checkpoint.topics.dead_letters_id.is_none() {
                    checkpoint.topics.dead_letters_id = dead_letters_id.cloned();
                }
                checkpoint.tombstones.read_at_ms = pipe.tombstones.read_at_ms();
                if checkpoint.witness.is_none() {
                    checkpoint.witness =
                        pipe.next_witness.take_if(|first| end.has_passed(first.offset));
                }
            });
            for output in TopicRole::OUTPUTS {
                if has_written
                    && !context.tuning.mode.keeps_floors()
                    && !pipe.lookbacks.get_mut(output).reaches(end)
                    && (output != TopicRole::Mirror || pipe.table.is_none())
                {
                    self.positions.drop_floor(output);
                }
            }
        }
        if let Some(settled) = self.positions.settled(context) {
            self.build_state.rejections.forget_before(settled);
        }
    }
}
