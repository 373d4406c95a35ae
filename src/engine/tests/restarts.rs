//! What outlasts a worker, and what it notices about topics that change under it.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{HaltCause, Mode};
use crate::mirror::Source;
use crate::mirror::testing::{NOW_MS, broken_order, order, topic};

const A_WHILE: Duration = Duration::from_secs(4);
const MODES: [Mode; 2] = [Mode::AtLeastOnce, Mode::ExactlyOnce];

fn cause(bench: &Bench) -> Option<HaltCause> {
    bench.condition().halt().map(|halt| halt.cause())
}

#[test]
fn after_lost_offsets_only_what_is_lacking_is_written() {
    for mode in MODES {
        let mut bench = Bench::new(mode);
        bench.append("s", [order(0), broken_order(1), broken_order(2), order(3), broken_order(4)]);
        bench.run_for(A_WHILE);
        bench.edit("s.dlq", |log| _ = log.remove(1));
        bench.lose_offsets();
        bench.restart_after(A_WHILE);
        bench.append("s", [order(5)]);
        bench.run_for(A_WHILE);
        assert_eq!(bench.mirrored(), [0, 3, 5], "{mode:?}");
        assert_eq!(Vec::from_iter(bench.set_aside().iter().map(|(offset, _)| *offset)), [1, 4, 2]);
        assert_eq!(bench.committed().unwrap().mirrored_to, None);
    }
}

#[test]
fn a_quiet_offset_is_committed_twice_a_minute_and_by_each_new_owner() {
    for (mode, commit) in MODES.into_iter().zip(["OffsetCommit", "TxnOffsetCommit"]) {
        let mut bench = Bench::new(mode);
        bench.run_for(Duration::from_secs(70));
        assert_eq!(bench.count_sent(commit), 3);
        bench.restart_after(Duration::ZERO);
        bench.run_for(A_WHILE);
        assert_eq!(bench.count_sent(commit), 4);
    }
}

#[test]
fn only_what_came_before_the_topology_first_caught_up_is_backfill() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.append("s", (0..3).map(order));
    bench.intercept("Fetch");
    bench.restart_after(A_WHILE);
    bench.run_for(A_WHILE);
    bench.restart_after(Duration::from_secs(45));
    bench.append("s", (3..8).map(order));
    bench.run_for(A_WHILE);
    assert_eq!((bench.mirrored().len(), bench.backfilled()), (8, 3));
}

#[test]
fn a_write_that_lands_in_a_new_mirror_is_never_committed() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.append("s", (0..3).map(order));
    bench.run_for(A_WHILE);
    bench.edit("s.mirror", Vec::clear);
    bench.append("s", [order(3)]);
    bench.run_for(A_WHILE);
    assert_eq!(
        (cause(&bench), bench.committed_offset()),
        (Some(HaltCause::MirrorRecreated), Some(3))
    );
}

#[test]
fn a_source_without_a_topic_id_is_known_by_a_record_that_it_held() {
    let mut topic = topic(&[], &[]);
    let Source::Present(source) = &mut topic.source else { unreachable!() };
    source.info.id = None;
    let mut bench = Bench::with(tuning(Mode::AtLeastOnce), topic, 1);
    for serial in 0..3 {
        bench.append("s", [order(serial).with_timestamp(NOW_MS)]);
        bench.run_for(A_WHILE);
    }
    assert_eq!((cause(&bench), bench.committed().unwrap().witness.unwrap().offset), (None, 2));
    bench.edit("s", Vec::clear);
    bench.append("s", (0..5).map(|serial| order(serial).with_timestamp(NOW_MS + 1)));
    for _ in 0..2 {
        bench.run_for(A_WHILE);
        assert_eq!(cause(&bench), Some(HaltCause::SourceRecreated));
        bench.restart_after(A_WHILE);
    }
}
