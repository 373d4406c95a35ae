//! The batches of one partition that are on their way, in source order.

use std::collections::VecDeque;
use std::time::Duration;

use super::partitions::TopicRole;
use super::positions::{Acknowledged, MirrorWrite};
use super::rejection::{Contents, Rejections};
use crate::batch::{RecordBatch, Stamp};
use crate::engine::clock::Clock;
use crate::engine::context::Context;
use crate::engine::events::RecordCounts;
use crate::engine::io::RequestId;
use crate::engine::memory::Reservation;
use crate::engine::producer::{Producer, SequenceRange};
use crate::engine::rewind::Rewind;
use crate::protocol::{BrokerId, Code, ErrorKind, Floors, KafkaError};
use crate::record::{Bookmark, Partition, Position};

/// A broker forgets a producer a day after its last record's timestamp, by default.
const RECENT_MS: i64 = 600_000;

/// All that was made of a run of source records.
pub struct Segment {
    pub end: Bookmark,
    /// At most one for each output, in the order in which they are written.
    pub writes: Vec<Write>,
    /// The source offsets of its dead letters.
    pub letters: Vec<i64>,
    /// After the records that the outputs were found to hold already.
    pub found_floors: Floors,
    pub counts: RecordCounts,
    pub memory: Reservation,
}

/// One batch for one output.
pub struct Write {
    output: TopicRole,
    batch: RecordBatch,
    contents: Contents,
    state: WriteState,
    /// Taken at the first attempt, so that every attempt sends the same bytes.
    claim: Option<SequenceRange>,
    /// An attempt has ended without telling whether the batch was written.
    in_doubt: bool,
    _memory: Reservation,
}

#[derive(Clone, PartialEq, Eq)]
enum WriteState {
    Unsent,
    InFlight(RequestId, BrokerId),
    /// With the position after it, unless the broker only said that it had it already, and with the
    /// serial number of its transaction.
    Written(Option<Position>, Option<u64>),
    /// Sending the same bytes again cannot help.
    Refused(KafkaError),
}

impl Write {
    pub fn new(
        context: &Context,
        output: TopicRole,
        batch: RecordBatch,
        contents: Contents,
    ) -> Self {
        let memory = context.memory.reserve_output(batch.size() + size_of::<Self>());
        let state = WriteState::Unsent;
        Self { output, batch, contents, state, claim: None, in_doubt: false, _memory: memory }
    }

    pub fn output(&self) -> TopicRole {
        self.output
    }

    pub fn size(&self) -> usize {
        self.batch.size()
    }

    pub fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// Takes its place in the sequence of `partition`, unless it has one. `None` if it must wait.
    pub fn stamp(&mut self, producer: &mut Producer, partition: &Partition) -> Option<Stamp> {
        if self.claim.is_none() {
            let is_shared = self.output == TopicRole::DeadLetters;
            self.claim = producer.claim(partition, self.batch.records(), is_shared);
        }
        self.claim.as_ref().map(|claim| claim.stamp)
    }

    /// Returns the batch, for the request with this id.
    pub fn send(&mut self, id: RequestId, broker: BrokerId) -> RecordBatch {
        assert!(
            self.state == WriteState::Unsent && self.has_claim(),
            "a batch is stamped, and sent in turn"
        );
        self.state = WriteState::InFlight(id, broker);
        self.batch.clone()
    }

    fn is_written(&self) -> bool {
        matches!(self.state, WriteState::Written(..))
    }

    fn is_in_flight(&self) -> bool {
        matches!(self.state, WriteState::InFlight(..))
    }

    fn is_recent(&self, clock: &Clock) -> bool {
        self.batch.max_timestamp() > clock.now().epoch_millis() - RECENT_MS
    }
}

impl Segment {
    /// From then on it belongs to the open transaction.
    pub fn has_begun(&self) -> bool {
        self.writes.iter().any(|write| write.claim.is_some() || write.is_written())
    }
}

/// Evidence that the mirror's leader knows our producer. One that does not takes any sequence
/// number, so a second batch could overtake a first one that it refuses.
#[derive(Clone, Copy)]
struct ProducerIsKnown {
    max_timestamp: i64,
    /// A broker forgets no producer whose transaction is open.
    transaction: Option<u64>,
}

#[derive(Default)]
pub struct Outflow {
    segments: VecDeque<Segment>,
    producer_is_known: Option<ProducerIsKnown>,
    /// When the first segment became the first.
    moved_at: Duration,
    /// The mirror is known to reach this far.
    mirror_end: Position,
    /// A batch was appended here, before that end, and so to another log than the one that was written.
    misplaced_at: Option<Position>,
}

impl Outflow {
    pub fn behind(mirror_end: Position) -> Self {
        Self { mirror_end, ..Self::default() }
    }

    /// Where a batch was appended, and how far the mirror had reached before.
    pub fn misplaced(&self) -> Option<(Position, Position)> {
        Some((self.misplaced_at?, self.mirror_end))
    }

    pub fn push(&mut self, clock: &Clock, segment: Segment) {
        match self.segments.back() {
            Some(last) => {
                assert!(last.end.position <= segment.end.position, "segments are in source order")
            }
            None => self.moved_at = clock.elapsed(),
        }
        self.segments.push_back(segment);
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn has_begun(&self) -> bool {
        self.segments.iter().any(Segment::has_begun)
    }

    pub fn has_in_flight(&self) -> bool {
        self.writes().any(Write::is_in_flight)
    }

    /// No more is built meanwhile, so that records gather into large batches while the target is busy.
    pub fn has_unsent(&self) -> bool {
        self.writes().any(|write| !write.is_written() && !write.is_in_flight())
    }

    /// Since when nothing has been acknowledged.
    pub fn waiting_since(&self) -> Option<Duration> {
        (!self.is_empty()).then_some(self.moved_at)
    }

    pub fn oldest_timestamp(&self) -> Option<i64> {
        self.segments.iter().find_map(|segment| segment.counts.first_timestamp)
    }

    /// The segment with the batch whose turn it is, and that batch's index in it. `mirror_leader` is
    /// where a batch for the mirror would go.
    pub fn next_to_send(
        &mut self,
        context: &Context,
        mirror_leader: Option<BrokerId>,
        transaction: Option<u64>,
    ) -> Option<(&mut Segment, usize)> {
        let next = self.writes().find(|write| !write.is_written() && !write.is_in_flight());
        let next = next.filter(|_| self.misplaced_at.is_none())?;
        let in_flight = self.writes().filter(|write| write.is_in_flight()).count();
        if next.state != WriteState::Unsent {
            return None;
        }
        if in_flight > 0 {
            // A batch that has failed waits until all behind it are answered.
            let may_join = next.output == TopicRole::Mirror
                && next.claim.is_none()
                && in_flight < context.tuning.client.max_in_flight;
            if !may_join || !self.may_pipeline(&context.clock, mirror_leader, transaction) {
                return None;
            }
        }
        self.segments.iter_mut().find_map(|segment| {
            let index =
                segment.writes.iter().position(|write| write.state == WriteState::Unsent)?;
            Some((segment, index))
        })
    }

    fn may_pipeline(
        &self,
        clock: &Clock,
        leader: Option<BrokerId>,
        transaction: Option<u64>,
    ) -> bool {
        let Some(known) = self.producer_is_known else { return false };
        let is_in_transaction = transaction.is_some() && known.transaction == transaction;
        let mut is_remembered = known.max_timestamp > clock.now().epoch_millis() - RECENT_MS;
        for write in self.writes() {
            if let WriteState::InFlight(_, broker) = write.state {
                if write.output != TopicRole::Mirror || Some(broker) != leader {
                    return false;
                }
                is_remembered &= write.is_recent(clock);
            }
        }
        is_remembered || is_in_transaction
    }

    /// The output and the sequence numbers of the batch that this request carries.
    pub fn carried_by(&self, id: RequestId) -> Option<(TopicRole, &SequenceRange)> {
        let write = self
            .writes()
            .find(|write| matches!(write.state, WriteState::InFlight(sent, _) if sent == id))?;
        Some((write.output, write.claim.as_ref()?))
    }

    /// Returns an error for which the batch is to be sent again later.
    pub fn on_answer(
        &mut self,
        id: RequestId,
        answer: Result<Position, KafkaError>,
        transaction: Option<u64>,
    ) -> Option<KafkaError> {
        let mut is_first = true;
        let write =
            self.segments.iter_mut().flat_map(|segment| &mut segment.writes).find(|write| {
                let is_carried = matches!(write.state, WriteState::InFlight(sent, _) if sent == id);
                is_first &= is_carried || write.is_written();
                is_carried
            })?;
        let error = match answer {
            Ok(base) => {
                let after = base.next_offset().saturating_add(write.batch.records().into());
                let after = (base >= Position::default()).then_some(Position::before(after));
                write.state = WriteState::Written(after, transaction);
                if write.output == TopicRole::Mirror && after.is_some() && base < self.mirror_end {
                    self.misplaced_at.get_or_insert(base);
                }
                None
            }
            Err(error) if error.code() == Some(Code::DuplicateSequenceNumber) => {
                write.state = WriteState::Written(None, transaction);
                None
            }
            Err(error) => Some(error),
        };
        let Some(error) = error else {
            if is_first {
                write.claim = None;
                if write.output == TopicRole::Mirror {
                    self.producer_is_known = Some(ProducerIsKnown {
                        max_timestamp: write.batch.max_timestamp(),
                        transaction,
                    });
                }
            }
            return None;
        };

        self.producer_is_known = None;
        write.in_doubt |= may_have_been_written(&error);
        let is_refused = error.rejection().is_some() || breaks_the_sequence(&error);
        // Behind a batch that has failed, a refusal says nothing about this one.
        write.state = if is_refused && is_first {
            WriteState::Refused(error.clone())
        } else {
            WriteState::Unsent
        };
        (!is_refused).then_some(error)
    }

    /// Takes the first segment if all of it is written.
    pub fn pop_acknowledged(&mut self, clock: &Clock) -> Option<Acknowledged> {
        if !self.segments.front()?.writes.iter().all(Write::is_written)
            || self.misplaced_at.is_some()
        {
            return None;
        }
        let Segment { end, writes, found_floors: mut floors, counts, memory, .. } =
            self.segments.pop_front()?;
        self.moved_at = clock.elapsed();
        let mut mirror_write = None;
        for write in &writes {
            let WriteState::Written(after, transaction) = write.state else { continue };
            if write.output == TopicRole::Mirror {
                let start = |after: Position| {
                    Position::before(after.next_offset() - i64::from(write.batch.records()))
                };
                mirror_write = Some(MirrorWrite {
                    offsets: after.map(|after| start(after)..after),
                    transaction,
                });
                floors.mirror = after.or(floors.mirror);
                self.mirror_end = after.unwrap_or(self.mirror_end);
            } else {
                floors.dead_letters = after.or(floors.dead_letters);
            }
        }
        if self.segments.is_empty() {
            self.segments.shrink_to_fit();
        }
        Some(Acknowledged {
            end,
            counts,
            memory,
            floors,
            mirror_write,
            has_written: !writes.is_empty(),
        })
    }

    /// Once every batch is answered: why the first cannot be written, with its output and contents.
    pub fn refusal(&self) -> Option<(KafkaError, TopicRole, Contents)> {
        let first = self.writes().find(|write| !write.is_written())?;
        match &first.state {
            WriteState::Refused(error) if !self.has_in_flight() => {
                Some((error.clone(), first.output, first.contents))
            }
            _ => None,
        }
    }

    /// Whether something has been sent, and all of that is known not to have been written.
    pub fn has_failed_harmlessly(&self) -> bool {
        self.has_begun()
            && self.writes().all(|write| write.state == WriteState::Unsent && !write.in_doubt)
    }

    /// Drops the segments that nothing has been sent of. No segment may be added afterwards.
    pub fn drop_unbegun(&mut self) {
        let is_waiting = |segment: &Segment| !segment.writes.is_empty() && !segment.has_begun();
        if let Some(first) = self.segments.iter().position(is_waiting) {
            self.segments.truncate(first);
        }
    }

    pub fn doubt_producer_is_known(&mut self) {
        self.producer_is_known = None;
    }

    /// Gives up every segment, and leaves the producer fit for other records.
    pub fn discard(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        rejections: &mut Rejections,
        why: &Rewind,
    ) {
        for output in TopicRole::OUTPUTS {
            let of_output = self.writes().filter(|write| write.output == output);
            let unconfirmed: Vec<_> = of_output.skip_while(|write| write.is_written()).collect();
            let Some(claim) = unconfirmed.first().and_then(|write| write.claim.as_ref()) else {
                continue;
            };
            let is_absent = |write: &&Write| match &write.state {
                WriteState::Unsent => !write.in_doubt,
                WriteState::Refused(error) => !write.in_doubt && error.rejection().is_some(),
                WriteState::InFlight(..) | WriteState::Written(..) => false,
            };
            if unconfirmed.iter().all(is_absent) {
                producer.give_back(claim);
            } else {
                producer.abandon(context, claim, why);
            }
        }
        for segment in self.segments.drain(..) {
            for write in segment.writes.iter().filter(|write| write.is_written()) {
                if context.tuning.mode.is_transactional() {
                    // Its records will be read again, so this copy must never be committed.
                    producer.fail(why);
                } else if write.output == TopicRole::DeadLetters {
                    rejections.note_written_letters(&segment.letters);
                }
            }
        }
        self.producer_is_known = None;
    }

    fn writes(&self) -> impl Iterator<Item = &Write> {
        self.segments.iter().flat_map(|segment| &segment.writes)
    }
}

/// Many errors, a lost leadership among them, can come after the batch was appended.
fn may_have_been_written(error: &KafkaError) -> bool {
    match error.kind() {
        ErrorKind::NotSent => false,
        ErrorKind::Broker(Code::NotEnoughReplicas | Code::TopicAuthorizationFailed) => false,
        _ => error.rejection().is_none() && error.code() != Some(Code::OutOfOrderSequenceNumber),
    }
}

fn breaks_the_sequence(error: &KafkaError) -> bool {
    matches!(
        error.code(),
        Some(
            Code::OutOfOrderSequenceNumber
                | Code::UnknownProducerId
                | Code::InvalidProducerEpoch
                | Code::ProducerFenced
                | Code::InvalidProducerIdMapping
                | Code::InvalidTxnState
                | Code::TransactionAbortable
        )
    )
}
