//! What is fetched, and from where.

use std::sync::Arc;
use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{Mode, PauseCause, Tuning};
use crate::mirror::testing::{order, topic};
use crate::protocol::{Answers, FetchAnswer, Request, Response};
use crate::record::{Partition, Position};

const A_WHILE: Duration = Duration::from_secs(3);

#[test]
fn each_fetch_goes_on_after_the_last_record_that_was_processed() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    for count in [3, 2] {
        bench.append("s", (0..count).map(order));
        bench.run_for(A_WHILE);
    }
    let mut offsets = Vec::new();
    for request in bench.sent() {
        if let Request::Fetch(fetch) = request {
            let of_source = fetch.partitions.iter().filter(|it| &*it.partition.topic == "s");
            offsets.extend(of_source.map(|it| it.position.next_offset()));
        }
    }
    offsets.dedup();
    assert_eq!(offsets, [0, 3, 5]);
}

#[test]
fn a_backfill_stops_at_its_end_although_the_fetch_brings_more() {
    let stop_at = Some(Arc::new([(Partition::new("s", 0), Position::before(2))].into()));
    let mut bench =
        Bench::with(Tuning { stop_at, ..tuning(Mode::AtLeastOnce) }, topic(&[], &[]), 1);
    bench.append("s", (0..5).map(order));
    bench.run_for(A_WHILE);
    assert_eq!((bench.mirrored(), bench.committed_offset()), (vec![0, 1], Some(2)));
}

#[test]
fn records_that_wait_for_no_known_reason_are_never_shown_as_flowing() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.run_for(A_WHILE * 3);
    bench.append("s", [order(0)]);
    // The broker's session has lost the partition.
    let until = bench.elapsed() + Duration::from_secs(40);
    while bench.elapsed() < until {
        let (id, _) = bench.intercept("Fetch");
        bench.run_for(Duration::from_secs(1));
        bench.respond(
            id,
            Response::Fetch(FetchAnswer { session_id: 1, partitions: Answers::new() }),
        );
    }
    assert!(bench.condition().is_paused_by(PauseCause::Stalled), "{:?}", bench.condition());
}

#[test]
fn a_fetch_that_is_answered_after_it_was_given_up_is_ignored() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.append("s", (0..3).map(order));
    let late = bench.intercept("Fetch");
    bench.run_for(Duration::from_secs(30));
    assert_eq!(bench.mirrored(), [0, 1, 2]);
    bench.answer(late);
    bench.run_for(A_WHILE);
    assert_eq!(bench.mirrored(), [0, 1, 2]);
}
