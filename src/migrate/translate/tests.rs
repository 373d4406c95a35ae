//! Moves groups from every position over mirrors that are made from a seed.

use std::collections::HashSet;

use super::Context;
use crate::migrate::log::{Log, Logs};
use crate::migrate::memory_log::{Generated, MemoryLog, Shape, generate};
use crate::record::{Position, Record};

const SEEDS: u64 = 400;

struct Case {
    logs: Logs<MemoryLog>,
    dead_letters: rangemap::RangeSet<i64>,
    is_table: bool,
    /// Nothing has been removed from either side.
    is_whole: bool,
}

fn case(seed: u64) -> Case {
    let random = &mut fastrand::Rng::with_seed(seed);
    let shape = Shape { duplicates: random.bool(), natives: random.bool(), expiry: seed % 4 == 1 };
    let Generated { mut logs, dead_letters } = generate(random, shape);
    match seed % 8 {
        2 => logs.source.expire(random),
        3 => logs.mirror.compact(random),
        7 => logs.source.compact(random),
        _ => {}
    }
    Case { logs, dead_letters, is_table: seed % 4 == 3, is_whole: seed.is_multiple_of(4) }
}

fn context<'a>(
    logs: &Logs<MemoryLog>,
    dead_letters: &'a rangemap::RangeSet<i64>,
    is_table: bool,
) -> Context<'a> {
    Context {
        committed: Some(logs.source.bounds().end),
        dead_letters,
        is_source_compacted: is_table,
        is_mirror_compacted: is_table,
    }
}

fn from(log: &MemoryLog, position: Position) -> impl Iterator<Item = &Record<'static>> {
    log.records.iter().filter(move |record| !position.has_passed(record.offset))
}

#[test]
fn going_forwards_skips_nothing_and_counts_what_it_repeats() {
    let (mut moved, mut refused) = (0, 0);
    for seed in 0..SEEDS {
        let Case { mut logs, dead_letters, is_table, is_whole } = case(seed);
        let context = context(&logs, &dead_letters, is_table);
        let all: Vec<_> =
            (0..=logs.source.bounds().end.next_offset()).map(Position::before).collect();
        let together = logs.forwards(&all, &context, |_| Ok(false)).unwrap().translated;
        for (position, translated) in all.into_iter().zip(together) {
            let alone = logs.forwards(&[position], &context, |_| Ok(false)).unwrap().translated;
            assert_eq!(translated, alone[0], "seed {seed}, {position}");
            let Ok(landing) = translated else {
                assert!(!is_whole, "seed {seed}: {position} is refused on a whole mirror");
                refused += 1;
                continue;
            };
            moved += 1;
            let origin = |record: &Record| logs.origin(record).map(|origin| origin.offset());
            for skipped in
                logs.mirror.records.iter().filter(|r| landing.position.has_passed(r.offset))
            {
                assert!(
                    origin(skipped).is_some_and(|o| position.has_passed(o)),
                    "seed {seed}, {position}"
                );
            }
            let gets: Vec<_> = from(&logs.mirror, landing.position).collect();
            for unread in from(&logs.source, position) {
                let stands_in = |record: &&Record| {
                    origin(record) == Some(unread.offset)
                        || (is_table
                            && record.key == unread.key
                            && origin(record) > Some(unread.offset))
                };
                let is_named = landing.unseen_dead_letters.contains(&unread.offset);
                assert!(
                    gets.iter().any(stands_in) || is_named,
                    "seed {seed}, {position}: {}",
                    unread.offset
                );
            }
            if is_whole {
                let origins: Vec<_> = gets.iter().filter_map(|record| origin(record)).collect();
                let new: HashSet<_> =
                    origins.iter().filter(|o| !position.has_passed(**o)).collect();
                assert_eq!(
                    landing.repeats,
                    (origins.len() - new.len()) as u64,
                    "seed {seed}, {position}"
                );
            }
        }
    }
    assert!(moved > 20_000 && refused > 1000, "{moved} moved, {refused} refused");
}

#[test]
fn going_back_skips_nothing_and_repeats_only_for_an_unread_replay() {
    let (mut moved, mut refused) = (0, 0);
    for seed in 0..SEEDS {
        let Case { mut logs, dead_letters, is_table, is_whole } = case(seed);
        let context = context(&logs, &dead_letters, is_table);
        for position in (0..=logs.mirror.bounds().end.next_offset()).map(Position::before) {
            let translated = logs.backwards(position, None, &context, |_| Ok(false)).unwrap();
            let origin = |record: &Record| logs.origin(record).map(|origin| origin.offset());
            let Ok(landing) = translated else {
                let has_natives =
                    from(&logs.mirror, position).any(|record| origin(record).is_none());
                assert!(
                    !is_whole || has_natives,
                    "seed {seed}: {position} is refused without cause"
                );
                refused += 1;
                continue;
            };
            moved += 1;
            assert!(position >= logs.mirror.bounds().start, "seed {seed}, {position}");
            let read =
                logs.mirror.records.iter().filter(|record| position.has_passed(record.offset));
            let read: HashSet<_> = read.filter_map(origin).collect();
            let mut has_unread_replay = false;
            for unread in from(&logs.mirror, position) {
                let offset = origin(unread).expect("an unread native record is a refusal");
                let stands_in = |record: &Record| {
                    record.offset == offset
                        || (is_table && record.key == unread.key && record.offset > offset)
                };
                // A value whose key the source has deleted and cleaned is of no use to the group.
                let is_void = is_table && unread.value.is_some();
                assert!(
                    read.contains(&offset)
                        || from(&logs.source, landing.position).any(stands_in)
                        || is_void,
                    "seed {seed}, {position}: {offset}"
                );
                assert!(read.contains(&offset) || !landing.position.has_passed(offset));
                has_unread_replay |= dead_letters.contains(&offset);
            }
            if is_whole {
                let again = read.iter().filter(|offset| !landing.position.has_passed(**offset));
                assert_eq!(landing.repeats, again.count() as u64, "seed {seed}, {position}");
                assert!(landing.repeats == 0 || has_unread_replay, "seed {seed}, {position}");
            }
        }
    }
    assert!(moved > 10_000 && refused > 1000, "{moved} moved, {refused} refused");
}
