//! What becomes of each record, and how the outcomes are put into batches.

use std::time::Duration;

use super::bench::Bench;
use super::fixtures::tuning;
use crate::engine::{Breaker, HaltCause, Mode, Tuning};
use crate::mirror::testing::{COMPACTED, DROP_HEADER, broken_order, order, topic};
use crate::protocol::Request;

const A_WHILE: Duration = Duration::from_secs(3);

/// The topic and the size of each batch.
fn batches(bench: &Bench) -> Vec<(&str, usize)> {
    let mut batches = Vec::new();
    for request in bench.sent() {
        if let Request::Produce(produce) = request {
            batches
                .extend(produce.batches.iter().map(|(at, (_, batch))| (&*at.topic, batch.size())));
        }
    }
    batches
}

#[test]
fn each_record_is_mirrored_or_set_aside_or_filtered_and_the_mode_orders_the_writes() {
    for (mode, topics) in
        [(Mode::AtLeastOnce, ["s.dlq", "s.mirror"]), (Mode::ExactlyOnce, ["s.mirror", "s.dlq"])]
    {
        let mut bench = Bench::new(mode);
        // The first records wait for a look at what the outputs hold, and so go one by one.
        bench.append("s", [order(0), broken_order(1)]);
        bench.run_for(A_WHILE);
        bench.append(
            "s",
            [order(2), broken_order(3), order(4), order(5).with_header(DROP_HEADER, "yes")],
        );
        bench.run_for(A_WHILE);
        assert_eq!(bench.mirrored(), [0, 2, 4]);
        assert_eq!(bench.set_aside(), [(1, "malformed_envelope"), (3, "malformed_envelope")]);
        assert_eq!(bench.committed_offset(), Some(6));
        let written: Vec<_> = batches(&bench).iter().map(|(topic, _)| *topic).collect();
        assert_eq!(written[2..], topics);
    }
}

#[test]
fn no_batch_is_larger_than_the_mirror_allows() {
    let topic = topic(&[], &[("max.message.bytes", "500")]);
    let mut bench = Bench::with(tuning(Mode::AtLeastOnce), topic, 1);
    bench.append("s", (0..20).map(order));
    bench.append("s", [order(20).with_key("k".repeat(500))]);
    bench.run_for(A_WHILE);
    assert_eq!(bench.mirrored(), Vec::from_iter(0..20));
    assert_eq!(bench.set_aside(), [(20, "record_too_large")]);
    assert!(batches(&bench).iter().all(|(topic, size)| *topic == "s.dlq" || *size <= 500));
}

#[test]
fn a_record_without_a_key_is_never_sent_to_a_compacted_mirror() {
    let mut bench = Bench::with(tuning(Mode::AtLeastOnce), topic(COMPACTED, COMPACTED), 1);
    bench.append("s", [order(0), order(1).with_key("k")]);
    bench.run_for(A_WHILE);
    assert_eq!((bench.mirrored(), bench.set_aside()), (vec![1], vec![(0, "invalid_record")]));
}

#[test]
fn the_breaker_halts_before_the_letter_that_is_one_too_many() {
    let breaker = Some(Breaker { max_dead_letters: 1, window: 10 });
    let mut bench =
        Bench::with(Tuning { breaker, ..tuning(Mode::AtLeastOnce) }, topic(&[], &[]), 1);
    bench.append("s", [broken_order(0), order(1), broken_order(2), order(3)]);
    bench.run_for(A_WHILE);
    assert_eq!(bench.condition().halt().unwrap().cause(), HaltCause::Breaker);
    assert_eq!((bench.mirrored(), bench.set_aside().len()), (vec![1], 1));
    assert_eq!(bench.committed_offset(), Some(2));
}
