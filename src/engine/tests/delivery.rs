//! When positions are committed, and what allows a write.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::Mode;
use crate::mirror::testing::{broken_order, order, topic};
use crate::protocol::{Code, KafkaError, Request};
use crate::record::Partition;

const A_WHILE: Duration = Duration::from_secs(3);

fn with_orders(mode: Mode) -> Bench {
    let mut bench = Bench::new(mode);
    bench.append("s", (0..3).map(order));
    bench
}

#[test]
fn nothing_is_written_before_the_starting_point_is_committed() {
    let mut bench = with_orders(Mode::AtLeastOnce);
    let commit = bench.intercept("OffsetCommit");
    bench.run_for(A_WHILE);
    assert_eq!(bench.count_sent("Produce"), 0);
    bench.answer(commit);
    bench.run_for(A_WHILE);
    assert_eq!((bench.mirrored(), bench.committed_offset()), (vec![0, 1, 2], Some(3)));
}

#[test]
fn a_position_is_committed_only_after_its_records_are_acknowledged() {
    let mut bench = with_orders(Mode::AtLeastOnce);
    let write = bench.intercept("Produce");
    bench.run_for(A_WHILE);
    assert_eq!(bench.committed_offset(), Some(0));
    bench.answer(write);
    bench.run_for(A_WHILE);
    assert_eq!(bench.committed_offset(), Some(3));
}

#[test]
fn a_worker_whose_lease_has_run_out_asks_its_group_before_it_writes() {
    let mut bench = with_orders(Mode::AtLeastOnce);
    bench.run_for(Duration::from_secs(20));
    bench.append("s", [order(3)]);
    for _ in 0..3 {
        let (id, _) = bench.intercept("OffsetCommit");
        bench.fail(id, KafkaError::broker("OffsetCommit", Code::UnknownMemberId, None));
    }
    assert_eq!(bench.mirrored(), [0, 1, 2]);
    bench.run_for(A_WHILE);
    assert_eq!(bench.mirrored(), [0, 1, 2, 3]);
}

#[test]
fn a_transaction_adds_its_partitions_then_writes_then_commits_its_positions() {
    let mut bench = with_orders(Mode::ExactlyOnce);
    bench.run_for(A_WHILE);
    let mut kinds = bench.kinds_sent();
    kinds.retain(|kind| kind.contains("Txn") || kind == "Produce");
    let positions = ["AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn"];
    assert_eq!(kinds, [&positions[..], &["AddPartitionsToTxn", "Produce"], &positions].concat());
}

#[test]
fn an_unanswered_end_of_a_transaction_is_not_sent_again_in_its_epoch() {
    let mut bench = with_orders(Mode::ExactlyOnce);
    let write = bench.intercept("Produce");
    bench.answer(write);
    let (id, end) = bench.intercept("EndTxn");
    let before = bench.sent().len();
    bench.fail(id, KafkaError::no_answer("the connection broke"));
    bench.answer((id, end));
    bench.run_for(A_WHILE);
    // A new epoch ends the doubt, and the group then tells how.
    let after = &bench.kinds_sent()[before..];
    let first = |kind: &str| after.iter().position(|sent| sent == kind).unwrap();
    assert!(first("InitProducerId").max(first("OffsetFetch")) < first("EndTxn"), "{after:?}");
    assert_eq!(bench.mirrored(), [0, 1, 2]);
}

#[test]
fn an_unanswered_batch_is_sent_again_with_the_same_sequence_number() {
    let mut bench = with_orders(Mode::AtLeastOnce);
    let stamp_of = |request: Request| match request {
        Request::Produce(produce) => produce.batches.into_values().next().unwrap().0,
        _ => unreachable!(),
    };
    let (id, first) = bench.intercept("Produce");
    bench.fail(id, KafkaError::no_answer("the connection broke"));
    let (_, second) = bench.intercept("Produce");
    assert_eq!(stamp_of(first), stamp_of(second));
}

#[test]
fn a_refused_position_stops_its_own_partition_and_writes_nothing_again() {
    let mut bench = Bench::with(tuning(Mode::ExactlyOnce), topic(&[], &[]), 2);
    bench.run_for(A_WHILE);
    bench.refused = Some(Partition::new("s", 0));
    bench.append("s", [order(0)]);
    bench.run_for(A_WHILE * 5);
    let halt = bench.condition().halt().cloned().unwrap();
    assert!(halt.detail().contains("ACL Read"), "{halt:?}");
    assert_eq!((bench.count_sent("Produce"), bench.count_sent("InitProducerId")), (1, 2));

    bench.append_to(&Partition::new("s", 1), [order(0)]);
    bench.run_for(A_WHILE);
    assert_eq!((bench.count_sent("Produce"), bench.count_sent("InitProducerId")), (2, 2));
    bench.refused = None;
    bench.run_for(A_WHILE * 3);
    assert_eq!((bench.committed_offset(), bench.condition().is_flowing()), (Some(1), true));
}

#[test]
fn a_refused_position_does_not_cost_the_other_partitions_their_lease() {
    let mut bench = Bench::with(tuning(Mode::AtLeastOnce), topic(&[], &[]), 2);
    bench.run_for(A_WHILE);
    bench.refused = Some(Partition::new("s", 0));
    bench.append("s", [order(0)]);
    bench.run_for(A_WHILE * 5);
    bench.append_to(&Partition::new("s", 1), [order(0)]);
    bench.run_for(A_WHILE);
    assert_eq!(bench.end(&Partition::new("s.mirror", 1)).next_offset(), 1);
}

#[test]
fn a_failing_mirror_holds_ever_fewer_transactions_up_although_its_dead_letters_are_taken() {
    let mut tuning = tuning(Mode::ExactlyOnce);
    // The first dead letter then has a segment to itself, and goes before the mirror's batch.
    tuning.client.batch_bytes = 1;
    tuning.commit_interval = Duration::from_secs(1);
    let mut bench = Bench::with(tuning.clone(), topic(&[], &[]), 1);
    bench.refused = Some(Partition::new("s.mirror", 0));
    bench.append("s", [broken_order(0), broken_order(1), order(2)]);
    bench.run_for(tuning.step_timeout() * 20);
    let has_letter = |sent: &&Request| matches!(sent, Request::Produce(it) if it.batches.contains_key(&Partition::new("s.dlq", 0)));
    let letters = bench.sent().iter().filter(has_letter).count();
    let aborts = bench.count_sent("InitProducerId") - 1;
    assert!((4..=7).contains(&aborts) && letters >= 2, "{aborts} aborts, {letters} letters");
}
