//! Connections that are slow, cut off or throttled.

use std::time::Duration;

use super::bench::Bench;
use crate::engine::{Lane, Mode};
use crate::mirror::testing::order;
use crate::protocol::Transit;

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
