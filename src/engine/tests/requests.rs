//! Partitions share their requests, so that a broker's work does not grow with their number.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{Mode, PauseCause};
use crate::mirror::testing::{order, topic};
use crate::protocol::{Code, KafkaError, Request};

fn with_partitions(count: usize) -> Bench {
    Bench::with(tuning(Mode::AtLeastOnce), topic(&[], &[]), count)
}

#[test]
fn fifty_partitions_start_with_as_many_requests_as_one() {
    let kinds_until_fetch = |count| {
        let mut bench = with_partitions(count);
        let (_, Request::Fetch(fetch)) = bench.intercept("Fetch") else { unreachable!() };
        assert_eq!(fetch.partitions.len(), count);
        bench.kinds_sent()
    };
    assert_eq!(kinds_until_fetch(50), kinds_until_fetch(1));
}

#[test]
fn a_broker_has_one_fetch_at_a_time() {
    let mut bench = with_partitions(3);
    bench.intercept("Fetch");
    bench.run_for(Duration::from_secs(5));
    assert_eq!(bench.count_sent("Fetch"), 1);
}

#[test]
fn leaders_are_asked_for_only_after_an_error() {
    let mut bench = with_partitions(3);
    bench.run_for(Duration::from_secs(5));
    assert_eq!(bench.count_sent("Metadata"), 0);
    let (id, _) = bench.intercept("Fetch");
    bench.fail(id, KafkaError::broker("Fetch", Code::NotLeaderOrFollower, None));
    bench.append("s", [order(0)]);
    bench.run_for(Duration::from_secs(5));
    assert_eq!((bench.count_sent("Metadata"), bench.mirrored()), (1, vec![0]));
}

#[test]
fn a_group_that_cannot_be_read_pauses_its_partitions_until_it_can() {
    let mut bench = with_partitions(1);
    let (id, _) = bench.intercept("OffsetFetch");
    bench.fail(id, KafkaError::broker("OffsetFetch", Code::GroupAuthorizationFailed, None));
    assert!(bench.condition().is_paused_by(PauseCause::Group), "{:?}", bench.condition());
    bench.run_for(Duration::from_secs(10));
    assert!(bench.condition().is_flowing(), "{:?}", bench.condition());
}
