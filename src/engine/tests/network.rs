//! Connections that are slow, cut off or throttled.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{Lane, Mode};
use crate::mirror::testing::{broken_order, order, topic};
use crate::protocol::{Request, Transit};
use crate::record::{Partition, Record};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_time_out_starts_when_the_connection_is_up() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    let (id, _) = bench.intercept("FindCoordinator");
    bench.tell(id, Transit::Held);
    bench.run_for(SECOND * 20);
    bench.tell(id, Transit::Released);
    bench.run_for(SECOND * 2);
    assert_eq!(bench.disconnected, []);
    bench.run_for(SECOND * 2);
    assert_eq!(bench.disconnected, [Lane::Control]);
}

#[test]
fn a_time_out_that_is_not_enough_grows_up_to_the_request_time_out() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    let mut times = Vec::new();
    for _ in 0..5 {
        bench.intercept("FindCoordinator");
        times.push(bench.elapsed());
    }
    let waits: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert_eq!(waits, [3, 6, 10, 10]);
}

#[test]
fn one_dead_connection_puts_its_brokers_others_in_doubt() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.intercept("Fetch");
    bench.intercept("ListOffsets");
    bench.run_for(SECOND * 11);
    assert_eq!(bench.disconnected, [Lane::Control, Lane::Fetch]);
}

#[test]
fn nothing_is_written_while_a_broker_throttles() {
    let mut bench = Bench::new(Mode::AtLeastOnce);
    bench.append("s", [order(0)]);
    let write = bench.intercept("Produce");
    bench.tell(write.0, Transit::Throttled(SECOND * 20));
    bench.answer(write);
    bench.append("s", [order(1)]);
    bench.run_for(SECOND * 19);
    assert_eq!(bench.mirrored(), [0]);
    assert!(bench.condition().explanation().unwrap().1.contains("quota"));
    bench.run_for(SECOND * 2);
    assert_eq!((bench.mirrored(), bench.disconnected), (vec![0, 1], vec![]));
}

fn large_orders(count: i64) -> impl Iterator<Item = Record<'static>> {
    (0..count).map(|serial| order(serial).with_key(vec![b'k'; 10_000]))
}

#[test]
fn under_a_quota_a_small_batch_goes_along_with_a_backlogs_large_one() {
    let mut bench = Bench::with(tuning(Mode::AtLeastOnce), topic(&[], &[]), 3);
    for number in [1, 2] {
        bench.append_to(&Partition::new("s", number), large_orders(300));
    }
    let write = bench.intercept("Produce");
    bench.tell(write.0, Transit::Throttled(SECOND * 20));
    bench.answer(write);
    bench.run_for(SECOND);
    bench.append("s", [order(0)]);
    let (_, Request::Produce(next)) = bench.intercept("Produce") else { unreachable!() };
    let counts: Vec<_> = next.batches.values().map(|(_, batch)| batch.records()).collect();
    assert!(matches!(counts[..], [1, large] if large > 50), "{counts:?}");
}

#[test]
fn one_abort_under_a_quota_makes_the_batches_small_enough() {
    let mut bench = Bench::with(tuning(Mode::ExactlyOnce), topic(&[], &[]), 3);
    for number in 0..3 {
        let records = [broken_order(0)].into_iter().chain(large_orders(300));
        bench.append_to(&Partition::new("s", number), records);
    }
    let write = bench.intercept("Produce");
    // The dead letter of the same segment waits behind this.
    bench.tell(write.0, Transit::Throttled(SECOND * 20));
    bench.answer(write);
    let abort = bench.intercept("InitProducerId");
    bench.answer(abort);
    let (_, Request::Produce(next)) = bench.intercept("Produce") else { unreachable!() };
    let counts: Vec<_> = next.batches.values().map(|(_, batch)| batch.records()).collect();
    assert!(counts.iter().all(|count| *count == 1), "{counts:?}");
}
