use super::{batch, context};
use crate::batch::{ProducerId, Stamp};
use crate::engine::context::Context;
use crate::engine::events::RecordCounts;
use crate::engine::io::RequestId;
use crate::engine::mode::Mode;
use crate::engine::producer::Producer;
use crate::engine::rewind::Rewind;
use crate::engine::task::parts::outflow::{Outflow, Segment, Write};
use crate::engine::task::parts::partitions::TopicRole::{self, DeadLetters, Mirror};
use crate::engine::task::parts::rejection::{Contents, Rejections};
use crate::mirror::testing::NOW_MS;
use crate::protocol::{Code, Floors, KafkaError};
use crate::record::{Bookmark, Partition, Position, Record};

const BROKER: i32 = 0;

struct Bench {
    context: Context,
    producer: Producer,
    outflow: Outflow,
    rejections: Rejections,
    next_offset: i64,
    /// Of the records that are pushed.
    timestamp: i64,
}

impl Bench {
    fn new(mode: Mode) -> Self {
        let mut context = context(mode);
        let mut producer = Producer::new(&mut context, "topology-1".into());
        producer.on_initialized(&mut context, Ok(ProducerId { id: 7, epoch: 0 }));
        let (outflow, rejections) = Default::default();
        Self { context, producer, outflow, rejections, next_offset: 0, timestamp: NOW_MS }
    }

    /// The mirror's leader has acknowledged a batch, and so knows the producer.
    fn warmed_up() -> Self {
        let mut bench = Self::new(Mode::AtLeastOnce);
        bench.push(&[Mirror]);
        let (id, _) = bench.send().unwrap();
        bench.succeed(id);
        assert_eq!(bench.acknowledged(), [1]);
        bench
    }

    /// Adds a segment for one source record, with a batch of one record for each output.
    fn push(&mut self, outputs: &[TopicRole]) {
        let record = Record::new("t", "v").with_timestamp(self.timestamp);
        let write = |output: &TopicRole| {
            Write::new(
                &self.context,
                *output,
                batch(std::slice::from_ref(&record)),
                Contents::default(),
            )
        };
        let segment = Segment {
            end: Bookmark::at(Position::after(self.next_offset)),
            writes: outputs.iter().map(write).collect(),
            letters: outputs
                .contains(&DeadLetters)
                .then_some(self.next_offset)
                .into_iter()
                .collect(),
            found_floors: Floors::default(),
            counts: RecordCounts::default(),
            memory: self.context.memory.reserve_output(0),
        };
        self.next_offset += 1;
        self.outflow.push(&self.context.clock, segment);
    }

    fn send(&mut self) -> Option<(RequestId, Stamp)> {
        let (segment, index) = self.outflow.next_to_send(&self.context, Some(BROKER), None)?;
        let write = &mut segment.writes[index];
        let partition = Partition::new(format!("{:?}", write.output()), 0);
        let (stamp, id) =
            (write.stamp(&mut self.producer, &partition)?, self.context.requests.next_id());
        write.send(id, BROKER);
        Some((id, stamp))
    }

    fn succeed(&mut self, id: RequestId) {
        assert_eq!(self.outflow.on_answer(id, Ok(Position::before(id.0 as i64 * 100)), None), None);
    }

    fn fail(&mut self, id: RequestId, code: Code) {
        self.outflow.on_answer(id, Err(KafkaError::broker("Produce", code, None)), None);
    }

    fn acknowledged(&mut self) -> Vec<i64> {
        let done = std::iter::from_fn(|| self.outflow.pop_acknowledged(&self.context.clock));
        done.map(|done| done.end.position.next_offset()).collect()
    }

    fn discard(&mut self) {
        let why = &Rewind::MemoryShort;
        self.outflow.discard(&mut self.context, &mut self.producer, &mut self.rejections, why);
    }
}

#[test]
fn a_segment_counts_once_all_of_it_and_all_before_it_are_written() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.push(&[DeadLetters, Mirror]);
    bench.push(&[]);
    let (letter, _) = bench.send().unwrap();
    assert!(bench.send().is_none(), "the mirror waits for the dead letter");
    bench.succeed(letter);
    assert_eq!(bench.acknowledged(), [0; 0]);
    let (mirrored, _) = bench.send().unwrap();
    bench.succeed(mirrored);
    assert_eq!(bench.acknowledged(), [1, 2]);
}

#[test]
fn a_second_batch_joins_only_while_the_leader_is_sure_to_know_the_producer() {
    let in_flight = |mut bench: Bench| {
        (0..7).for_each(|_| bench.push(&[Mirror]));
        std::iter::from_fn(|| bench.send()).count()
    };
    assert_eq!(in_flight(Bench::new(Mode::AtLeastOnce)), 1);
    assert_eq!(in_flight(Bench::warmed_up()), 5);
    // A broker forgets a producer by the timestamps of its records.
    assert_eq!(in_flight(Bench { timestamp: 1000, ..Bench::warmed_up() }), 1);
}

#[test]
fn a_failed_batch_goes_again_with_its_stamp_once_all_behind_it_are_answered() {
    let mut bench = Bench::warmed_up();
    bench.push(&[Mirror]);
    bench.push(&[Mirror]);
    let (first, second) = (bench.send().unwrap(), bench.send().unwrap());
    bench.fail(first.0, Code::NotLeaderOrFollower);
    assert!(bench.send().is_none());
    bench.fail(second.0, Code::OutOfOrderSequenceNumber);
    assert!(bench.outflow.refusal().is_none(), "only the first batch's refusal tells anything");
    for (_, stamp) in [first, second] {
        let (id, again) = bench.send().unwrap();
        assert_eq!(again, stamp);
        bench.succeed(id);
    }
    assert_eq!(bench.acknowledged(), [2, 3]);
}

#[test]
fn a_sequence_number_serves_other_records_only_if_its_batch_is_surely_absent() {
    let next_stamp_after = |code| {
        let mut bench = Bench::warmed_up();
        bench.push(&[Mirror]);
        let (id, _) = bench.send().unwrap();
        bench.fail(id, code);
        bench.discard();
        bench.push(&[Mirror]);
        let (_, stamp) = bench.send().unwrap();
        (stamp.producer.epoch, stamp.sequence)
    };
    assert_eq!(next_stamp_after(Code::MessageTooLarge), (0, 1));
    assert_eq!(next_stamp_after(Code::NotEnoughReplicas), (0, 1));
    assert_eq!(next_stamp_after(Code::RequestTimedOut), (1, 0));
}

#[test]
fn what_is_written_and_then_given_up_is_remembered_or_dooms_its_transaction() {
    for mode in [Mode::AtLeastOnce, Mode::ExactlyOnce] {
        let mut bench = Bench::new(mode);
        bench.push(&[DeadLetters, Mirror]);
        let (letter, _) = bench.send().unwrap();
        bench.succeed(letter);
        bench.discard();
        assert_eq!(bench.rejections.has_written_letter(0), mode == Mode::AtLeastOnce);
        assert_eq!(bench.producer.take_failure().is_some(), mode == Mode::ExactlyOnce);
    }
}
