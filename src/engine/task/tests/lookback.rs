use super::{context, fetched, partitions};
use crate::batch::BatchReader;
use crate::engine::io::RequestId;
use crate::engine::mode::Mode;
use crate::engine::task::parts::lookback::{Ahead, Lookback, Lookbacks, read_page};
use crate::engine::task::parts::partitions::TopicRole::{self, DeadLetters, Mirror};
use crate::mirror::testing::{COMPACTED, Topics, order};
use crate::protocol::Floors;
use crate::record::{Partition, Position, Record};

/// An output that an earlier owner has written to from its start.
struct Bench {
    lookback: Lookback,
    written: Vec<Record<'static>>,
    pages: usize,
}

impl Bench {
    fn new(topics: &Topics, output: TopicRole) -> Self {
        let partitions = partitions(&mut context(Mode::AtLeastOnce), &topics.topic);
        let floor = Some(Position::default());
        let both = Lookbacks::new(&partitions, Floors { mirror: floor, dead_letters: floor });
        let (lookback, log) = match output {
            Mirror => (both.mirror, &topics.logs.mirror),
            _ => (both.dead_letters, &topics.dead_letters),
        };
        let written = (0..).zip(&log.records).map(|(offset, it)| Record { offset, ..it.clone() });
        Self { lookback, written: written.collect(), pages: 0 }
    }

    /// The source offset of what comes next, after as many pages as that takes.
    fn advance_to(&mut self, offset: i64) -> Option<i64> {
        loop {
            match self.lookback.advance_to(offset) {
                Ahead::Written(written) => return Some(written.source_offset),
                Ahead::Nothing => return None,
                Ahead::Unread => assert!(self.give_page()),
            }
        }
    }

    /// A page has one record. Returns whether the lookback got on.
    fn give_page(&mut self) -> bool {
        let from = self.lookback.next_page().unwrap();
        let page = fetched(&self.written, from.next_offset(), 1);
        self.lookback.ask(RequestId(1));
        assert!(self.lookback.take_request(RequestId(1)));
        self.pages += 1;
        let (source, output) = (Partition::new("s", 0), Partition::new("output", 0));
        let lookbacks = vec![(&source, &mut self.lookback)];
        read_page(&mut BatchReader::new(true), (&output, from), page, lookbacks, 1 << 20);
        !self.lookback.is_awaited()
    }
}

fn source(offset: i64) -> Record<'static> {
    Record { offset, ..order(offset).with_key("k").with_timestamp(50) }
}

fn mirror_of(settings: &[(&str, &str)], offsets: &[i64]) -> Topics {
    let mut topics = Topics::new(settings, settings);
    for offset in offsets {
        topics.append_copy(&source(*offset));
    }
    topics
}

#[test]
fn it_reads_no_further_than_a_record_asks() {
    let mut bench = Bench::new(&mirror_of(&[], &[0, 1, 3]), Mirror);
    assert!(!bench.lookback.is_awaited());
    assert_eq!((bench.advance_to(0), bench.pages), (Some(0), 1));
    assert_eq!([2, 3, 4].map(|offset| bench.advance_to(offset)), [Some(3), Some(3), None]);
}

#[test]
fn only_the_very_same_record_saves_a_write() {
    let topics = mirror_of(&[], &[0]);
    let (copy, mut bench) = (&topics.logs.mirror.records[0], Bench::new(&topics, Mirror));
    bench.advance_to(0);
    let Ahead::Written(written) = bench.lookback.advance_to(0) else { panic!() };
    assert!(written.is_same_as(copy));
    assert!(!written.is_same_as(&copy.clone().with_key("other")));
    assert!(!written.is_same_as(&copy.clone().with_timestamp(51)));
}

#[test]
fn a_pointer_stands_for_no_other_record_at_its_offset() {
    let mut topics = Topics::new(&[], &[]);
    topics.set_aside_as_pointer(source(0));
    let mut bench = Bench::new(&topics, DeadLetters);
    bench.advance_to(0);
    let Ahead::Written(written) = bench.lookback.advance_to(0) else { panic!() };
    assert!(written.is_same_as(&source(0)) && !written.is_same_as(&source(0).with_timestamp(51)));
}

#[test]
fn replays_and_other_producers_records_are_no_sign_of_progress() {
    let mut topics = Topics::new(&[], &[]);
    let letter = topics.set_aside(order(0));
    topics.replay(&letter);
    topics.logs.mirror.append(order(1));
    assert_eq!(Bench::new(&topics, Mirror).advance_to(0), None);
}

#[test]
fn in_a_table_what_a_late_copy_has_overwritten_is_written_again() {
    for (settings, expected) in [(&[][..], Some(1)), (COMPACTED, None)] {
        let mut bench = Bench::new(&mirror_of(settings, &[0, 1, 2, 0]), Mirror);
        assert_eq!((bench.advance_to(0), bench.advance_to(1)), (Some(0), expected));
    }
}

#[test]
fn a_letter_is_found_behind_those_of_later_records() {
    let mut topics = Topics::new(&[], &[]);
    topics.set_aside(order(0));
    topics.set_aside(order(1));
    topics.dead_letters.records.reverse();
    let mut bench = Bench::new(&topics, DeadLetters);
    assert_eq!([0, 1, 2].map(|offset| bench.advance_to(offset)), [Some(0), Some(1), None]);
}

#[test]
fn a_lookback_whose_share_of_memory_shrinks_waits_for_no_page_that_it_cannot_take() {
    let mut topics = Topics::new(&[], &[]);
    for serial in 1..=100 {
        topics.set_aside(order(serial));
    }
    let mut bench = Bench::new(&topics, DeadLetters);
    for _ in 0..80 {
        bench.give_page();
    }
    assert!(matches!(bench.lookback.advance_to(-1), Ahead::Unread));

    // Another task has wanted this page, which lies before its own position.
    let (source, output) = (Partition::new("s", 0), Partition::new("output", 0));
    let (page, lookbacks) = (fetched(&bench.written, 0, 1), vec![(&source, &mut bench.lookback)]);
    read_page(&mut BatchReader::new(true), (&output, Position::default()), page, lookbacks, 0);
    assert!(!bench.lookback.is_awaited());
    assert!(matches!(bench.lookback.advance_to(-1), Ahead::Written(_)));
}
