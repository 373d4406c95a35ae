//! On a compacted mirror, no old value silently replaces a newer one.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{HaltCause, Mode};
use crate::mirror::testing::{NOW_MS, order, topic};
use crate::record::{Position, Record};

const A_WHILE: Duration = Duration::from_secs(4);
const MODES: [Mode; 2] = [Mode::AtLeastOnce, Mode::ExactlyOnce];
const TABLE: &[(&str, &str)] = &[("cleanup.policy", "compact"), ("delete.retention.ms", "60000")];

fn value(key: &str) -> Record<'static> {
    order(0).with_key(key).with_timestamp(NOW_MS)
}

fn native(key: &str) -> Record<'static> {
    Record::new("", "native").with_key(key).with_timestamp(NOW_MS + 1)
}

fn mirroring(mode: Mode, keys: &[&str]) -> Bench {
    let mut bench = Bench::with(tuning(mode), topic(TABLE, TABLE), 1);
    bench.append("s", keys.iter().map(|key| value(key)));
    bench.run_for(A_WHILE);
    bench
}

#[test]
fn the_owners_own_writes_and_markers_are_accounted_for_without_reading() {
    for mode in MODES {
        let mut bench = mirroring(mode, &[]);
        for _ in 0..3 {
            bench.append("s", [value("a")]);
            bench.run_for(A_WHILE);
        }
        assert_eq!((bench.mirrored(), bench.inquiries()), (vec![0, 1, 2], 0), "{mode:?}");
    }
}

#[test]
fn a_late_copy_on_an_idle_partition_is_followed_by_its_keys_last_record() {
    for restarts in [false, true] {
        let mut bench = mirroring(Mode::AtLeastOnce, &["a", "b", "a"]);
        bench.append("s.mirror", bench.log("s.mirror")[..2].to_vec());
        if restarts {
            bench.restart_after(A_WHILE);
        }
        bench.run_for(A_WHILE);
        assert_eq!(bench.mirrored(), [0, 1, 2, 0, 1, 2]);
        assert!(bench.condition().is_flowing());
    }
}

#[test]
fn a_record_whose_key_a_producer_has_written_is_set_aside_also_by_a_later_owner() {
    for mode in MODES {
        let mut bench = mirroring(mode, &["a", "b"]);
        bench.append("s.mirror", [native("a")]);
        bench.run_for(A_WHILE);
        bench.append("s", [value("a"), value("b")]);
        bench.run_for(A_WHILE);
        bench.restart_after(A_WHILE);
        bench.append("s", [value("b"), value("a")]);
        bench.run_for(A_WHILE);
        assert_eq!(bench.mirrored(), [0, 1, 3, 4], "{mode:?}");
        assert_eq!(bench.set_aside(), [(2, "overtaken"), (5, "overtaken")]);
    }
}

#[test]
fn producers_records_are_not_read_while_no_source_record_waits() {
    let mut bench = mirroring(Mode::AtLeastOnce, &["a"]);
    for _ in 0..3 {
        bench.append("s.mirror", [native("a")]);
        bench.run_for(A_WHILE);
    }
    assert_eq!(bench.inquiries(), 1);
}

#[test]
fn a_producers_value_that_was_just_replaced_halts_until_it_is_written_again() {
    for mode in MODES {
        let mut bench = mirroring(mode, &["a"]);
        bench.append("s", [value("a")]);
        let write = bench.intercept("Produce");
        bench.append("s.mirror", [native("a")]);
        bench.answer(write);
        for _ in 0..2 {
            bench.run_for(A_WHILE);
            let halt = bench.condition().halt().cloned().unwrap();
            assert!(
                halt.cause() == HaltCause::OtherProducer && halt.detail().contains("`a` at offset"),
                "{halt:?}"
            );
            bench.restart_after(A_WHILE);
        }
        bench.append("s.mirror", [native("a")]);
        bench.run_for(A_WHILE);
        assert_eq!((bench.mirrored(), bench.condition().is_flowing()), (vec![0, 1], true));
    }
}

#[test]
fn a_hole_puts_tombstones_in_doubt_only_after_a_long_absence() {
    for (seconds, doubt) in [(20, None), (61, Some(Position::before(3)))] {
        let mut bench = mirroring(Mode::AtLeastOnce, &["a"]);
        // An idle partition stays read to its end.
        bench.run_for(Duration::from_secs(100));
        bench.restart_after(Duration::from_secs(seconds));
        bench.append("s", [value("a"), value("b")]);
        bench.edit("s", |log| _ = log.remove(1));
        bench.run_for(A_WHILE);
        assert_eq!(bench.mirrored(), [0, 2]);
        assert_eq!(bench.committed().unwrap().tombstones.doubt_before, doubt);
    }
}

#[test]
fn after_lost_offsets_a_hole_is_in_doubt_even_if_it_has_swallowed_every_copy() {
    let mut bench = Bench::with(tuning(Mode::AtLeastOnce), topic(TABLE, TABLE), 1);
    let copies = mirroring(Mode::AtLeastOnce, &["a"]).log("s.mirror").to_vec();
    bench.append("s.mirror", copies);
    bench.append("s", [value("a"), value("b")]);
    bench.edit("s", |log| _ = log.remove(0));
    bench.run_for(A_WHILE);
    assert_eq!(bench.committed().unwrap().tombstones.doubt_before, Some(Position::before(2)));
}
