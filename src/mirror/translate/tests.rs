//! Moves groups from every position over mirrors that are made from a seed.

use std::collections::HashSet;

use rangemap::RangeSet;

use super::{Translated, Translator};
use crate::mirror::log::Log;
use crate::mirror::testing::{
    Auditing, COMPACTED, DROP_HEADER, MemoryLog, Topics, Untidiness, order, processor,
    untidy_topics,
};
use crate::record::{Position, Record};
use crate::seeds::seeds;

const SEEDS: u64 = seeds(400);

struct Case {
    topics: Topics,
    dead_letters: RangeSet<i64>,
    /// The mirror's records before this are of an earlier source.
    recreated_at: Position,
    /// Nothing has been removed from either side, and the source is the first of its name.
    is_whole: bool,
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(seed);
        let settings = if seed % 4 == 3 { COMPACTED } else { &[] };
        let mut topics = Topics::new(settings, settings);
        let untidiness = Untidiness { duplicates: random.bool(), natives: random.bool() };
        if seed % 8 == 6 {
            untidy_topics(&mut topics, random, 60, untidiness);
            topics.recreate_source();
        }
        let recreated_at = topics.logs.mirror.bounds().end;
        untidy_topics(&mut topics, random, 100, untidiness);
        match seed % 8 {
            1 | 5 => topics.logs.mirror.expire_some(random),
            2 => topics.logs.source.expire_some(random),
            3 => topics.logs.mirror.compact(|| random.u8(..20) == 0),
            7 => topics.logs.source.compact(|| random.u8(..20) == 0),
            _ => {}
        }
        let dead_letters = topics.letter_offsets();
        Self { topics, dead_letters, recreated_at, is_whole: seed.is_multiple_of(4) }
    }

    fn translator(&mut self) -> Translator<'_, MemoryLog> {
        let Topics { topic, logs, .. } = &mut self.topics;
        let committed = Some(logs.source.bounds().end);
        Translator::new(logs, topic, processor(topic), committed, &self.dead_letters)
    }

    /// The offset in today's source that a mirror record really is the copy of.
    fn origin(&self, mirrored: &Record) -> Option<i64> {
        let origin = self.topics.logs.origin(mirrored)?;
        (!self.recreated_at.has_passed(mirrored.offset)).then_some(origin.offset())
    }

    /// Those that the topology does not filter out.
    fn source_from(&self, position: Position) -> impl Iterator<Item = &Record<'static>> {
        let records = self.topics.logs.source.records_from(position).iter();
        records.filter(|record| record.header(DROP_HEADER).is_none())
    }
}

fn all_positions(log: &MemoryLog) -> Vec<Position> {
    (0..=log.bounds().end.next_offset()).map(Position::before).collect()
}

#[test]
fn going_forwards_skips_nothing_and_counts_what_it_repeats() {
    let (mut moved, mut refused) = (0, 0);
    for seed in 0..SEEDS {
        let mut case = Case::new(seed);
        let all = all_positions(&case.topics.logs.source);
        let mut translator = case.translator();
        let together = translator.forwards(&all).unwrap().translated;
        for (position, translated) in all.iter().zip(&together).step_by(5) {
            assert_eq!(*translated, translator.forwards(&[*position]).unwrap().translated[0]);
        }
        let (mirror, is_table) = (&case.topics.logs.mirror, case.topics.topic.is_table());
        for (position, translated) in all.into_iter().zip(together) {
            let at = format!("seed {seed}, {position}");
            let Ok(landing) = translated else {
                assert!(!case.is_whole, "{at} is refused on a whole mirror");
                refused += 1;
                continue;
            };
            moved += 1;
            for skipped in mirror.records_before(landing.position) {
                let has_read_it = case.origin(skipped).is_some_and(|o| position.has_passed(o));
                assert!(has_read_it, "{at}");
            }
            let gets = mirror.records_from(landing.position);
            let origins: Vec<_> = gets.iter().map(|record| case.origin(record)).collect();
            for unread in case.source_from(position) {
                let stands_in = |(record, origin): (&Record, &Option<i64>)| {
                    *origin == Some(unread.offset)
                        || (is_table && record.key == unread.key && *origin > Some(unread.offset))
                };
                let is_named = landing.unseen_dead_letters.contains(&unread.offset);
                assert!(gets.iter().zip(&origins).any(stands_in) || is_named, "{at}: {unread:?}");
            }
            if case.is_whole {
                let origins: Vec<_> = origins.into_iter().flatten().collect();
                let new: HashSet<_> =
                    origins.iter().filter(|o| !position.has_passed(**o)).collect();
                assert_eq!(landing.repeats, (origins.len() - new.len()) as u64, "{at}");
            }
        }
    }
    assert!(moved > 30 * SEEDS && refused > SEEDS, "{moved} moved, {refused} refused");
}

#[test]
fn going_back_skips_nothing_and_repeats_only_for_an_unread_replay() {
    let (mut moved, mut refused) = (0, 0);
    for seed in 0..SEEDS {
        let mut case = Case::new(seed);
        let all = all_positions(&case.topics.logs.mirror);
        let mut translator = case.translator();
        let answers: Vec<_> =
            all.iter().map(|at| translator.backwards(*at, None).unwrap()).collect();
        let (mirror, is_table) = (&case.topics.logs.mirror, case.topics.topic.is_table());
        for (position, translated) in all.into_iter().zip(answers) {
            let at = format!("seed {seed}, {position}");
            let unread = mirror.records_from(position);
            let Ok(landing) = translated else {
                let has_natives = unread.iter().any(|record| case.origin(record).is_none());
                assert!(!case.is_whole || has_natives, "{at} is refused without cause");
                refused += 1;
                continue;
            };
            moved += 1;
            assert!(position >= mirror.bounds().start, "{at}");
            let read = mirror.records_before(position).iter();
            let read: HashSet<_> = read.filter_map(|record| case.origin(record)).collect();
            let mut has_unread_replay = false;
            for unread in unread {
                let offset = case.origin(unread).expect("what the source lacks is a refusal");
                let stands_in = |record: &Record| {
                    record.offset == offset
                        || (is_table && record.key == unread.key && record.offset > offset)
                };
                // A value whose key the source has deleted and cleaned is of no use to the group.
                let is_void = is_table && unread.value.is_some();
                let gets_it =
                    case.topics.logs.source.records_from(landing.position).iter().any(stands_in);
                assert!(read.contains(&offset) || gets_it || is_void, "{at}: {offset}");
                assert!(read.contains(&offset) || !landing.position.has_passed(offset), "{at}");
                has_unread_replay |= case.dead_letters.contains(&offset);
            }
            if case.is_whole {
                let again = read.iter().filter(|offset| !landing.position.has_passed(**offset));
                assert_eq!(landing.repeats, again.count() as u64, "{at}");
                assert!(landing.repeats == 0 || has_unread_replay, "{at}");
            }
        }
    }
    assert!(moved > 15 * SEEDS && refused > SEEDS, "{moved} moved, {refused} refused");
}

#[test]
fn the_records_of_an_earlier_source_do_not_count_as_read() {
    let mut topics = Topics::new(&[], &[]);
    for serial in 0..10 {
        topics.mirror(order(serial).with_timestamp(7));
    }
    topics.recreate_source();
    for serial in 10..30 {
        topics.mirror(order(serial).with_timestamp(7));
    }
    let (dead_letters, recreated_at) = (RangeSet::new(), Position::before(10));
    let mut case = Case { topics, dead_letters, recreated_at, is_whole: false };
    let landed = |translated: &Translated| Some(translated.as_ref().ok()?.position.next_offset());
    let mut back =
        |position| case.translator().backwards(Position::before(position), None).unwrap();
    assert_eq!([9, 10, 13].map(|position| landed(&back(position))), [None, Some(0), Some(3)]);
    let forwards = case.translator().forwards(&[Position::before(3)]).unwrap();
    assert_eq!(landed(&forwards.translated[0]), Some(0));
}

#[test]
fn an_audit_changes_no_answer() {
    let mut shortened = 0;
    for seed in 0..SEEDS {
        let (mut case, random) = (Case::new(seed), &mut fastrand::Rng::with_seed(seed));
        let (sources, mirrors) =
            (all_positions(&case.topics.logs.source), all_positions(&case.topics.logs.mirror));
        let auditing = Auditing {
            is_promoted: true,
            committed: sources.iter().copied().nth_back(random.usize(..10)),
            ..Auditing::default()
        };
        let Some(point) = auditing.whole(&mut case.topics).sound else { continue };
        for _ in 0..10 {
            let mut positions =
                Vec::from_iter((0..random.usize(..4)).map(|_| *random.choice(&sources).unwrap()));
            positions.sort();
            let back_from = *random.choice(&mirrors).unwrap();
            let [plain, short] = [false, true].map(|relies| {
                case.topics.logs.mirror.reads = 0;
                let mut translator = case.translator();
                if relies {
                    translator.rely_on(&point).unwrap();
                }
                let found = translator.forwards(&positions).unwrap();
                let answers = (
                    found.translated,
                    found.has_native_records,
                    translator.backwards(back_from, None).unwrap(),
                );
                drop(translator);
                (answers, case.topics.logs.mirror.reads)
            });
            assert_eq!(plain.0, short.0, "seed {seed}, {positions:?}, {back_from}");
            shortened += u64::from(short.1 < plain.1);
        }
    }
    assert!(shortened > 3 * SEEDS, "only {shortened} translations read less");
}

#[test]
fn after_an_audit_ten_times_the_log_costs_no_more_reading() {
    let reads = [1000, 10_000].map(|records| {
        let mut topics = Topics::new(&[], &[]);
        (0..records).for_each(|serial| _ = topics.mirror(order(serial)));
        let point = Auditing::default().whole(&mut topics).sound.unwrap();
        let mut case = Case {
            topics,
            dead_letters: RangeSet::new(),
            recreated_at: Position::default(),
            is_whole: true,
        };
        (case.topics.logs.source.reads, case.topics.logs.mirror.reads) = (0, 0);
        let (mut translator, half) = (case.translator(), Position::before(records / 2));
        translator.rely_on(&point).unwrap();
        assert_eq!(
            translator.forwards(&[half]).unwrap().translated[0].as_ref().unwrap().position,
            half
        );
        drop(translator);
        case.topics.logs.source.reads + case.topics.logs.mirror.reads
    });
    assert!(reads[0] == reads[1] && reads[0] < 30, "{reads:?}");
}
