//! Partitions share their requests, so that a broker's work does not grow with their number.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{Mode, PauseCause};
use crate::mirror::testing::{broken_order, order, topic};
use crate::protocol::{Code, KafkaError, Request};
use crate::record::Partition;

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
fn a_connection_has_one_fetch_at_a_time() {
    let mut bench = with_partitions(3);
    bench.intercept("Fetch");
    bench.run_for(Duration::from_secs(2));
    assert_eq!(bench.count_sent("Fetch"), 1);
}

#[test]
fn idle_partitions_are_in_no_turn_and_no_request_of_a_live_one() {
    let mut bench = with_partitions(50);
    for number in 0..60 {
        bench.append("s", [order(number)]);
        bench.run_for(Duration::from_millis(100));
    }
    let before = bench.sent().len();
    bench.append("s", [order(60)]);
    bench.run_for(Duration::from_millis(200));
    assert_eq!((bench.mirrored().len(), bench.awake_tasks()), (61, 1));
    for request in &bench.sent()[before..] {
        assert!(!matches!(request, Request::Fetch(fetch) if fetch.partitions.len() > 1));
    }

    bench.append_to(&Partition::new("s", 7), [order(0)]);
    bench.run_for(Duration::from_millis(300));
    assert_eq!(bench.end(&Partition::new("s.mirror", 7)).next_offset(), 1);
}

#[test]
fn no_commit_of_ten_thousand_partitions_is_too_large_for_a_coordinator() {
    for mode in [Mode::AtLeastOnce, Mode::ExactlyOnce] {
        let mut bench = Bench::with(tuning(mode), topic(&[], &[]), 10_000);
        bench.append("s", [order(0)]);
        bench.run_for(Duration::from_millis(2500));
        let mut sizes = Vec::new();
        for request in bench.sent() {
            match request {
                Request::OffsetCommit(commit) => sizes.push(commit.checkpoints.len()),
                Request::TxnOffsetCommit(commit) => sizes.push(commit.checkpoints.len()),
                _ => {}
            }
        }
        assert!(sizes.iter().sum::<usize>() >= 10_000 && sizes.iter().all(|size| *size < 4000));
        assert_eq!(bench.mirrored(), [0]);
    }
}

#[test]
fn a_shared_dead_letter_partition_is_read_once_for_all_its_sources() {
    let mut bench = with_partitions(20);
    bench.run_for(Duration::from_secs(1));
    for number in 0..20 {
        bench.append_to(&Partition::new("s", number), [broken_order(0)]);
        bench.run_for(Duration::from_secs(1));
    }
    let reads_letters = |request: &&Request| matches!(request, Request::Fetch(fetch) if fetch.partitions.iter().any(|it| &*it.partition.topic == "s.dlq"));
    assert_eq!(
        (bench.set_aside().len(), bench.sent().iter().filter(reads_letters).count()),
        (20, 1)
    );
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
