//! Times what a partition gives to the producer. It affects only speed, never what is written.
//!
//! librdkafka sends a partition's batches one at a time. While one is unacknowledged and the next
//! has lingered long enough, its thread spins. A target that is slower than `linger.ms` would so
//! cost a whole core at any rate of records.

use std::time::Duration;

use super::ledger::Ledger;
use crate::kafka::Batching;

/// The worker notices an acknowledgement up to this much later.
const SLACK: Duration = Duration::from_millis(3);
/// Acknowledgements in a row that must be slow. The first of a transaction often is.
const SLOW_RUN: u8 = 2;
/// The longest that records are kept back for one batch, which may be stuck.
const PATIENCE: Duration = Duration::from_millis(100);

/// What a fetch brings of one partition. Waiting within it would keep the others from sending.
const RUN_BYTES: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Cadence {
    /// When the oldest unacknowledged batch left, or will, as far as that can be told.
    leaves_at: Duration,
    slow_run: u8,
}

impl Cadence {
    /// A record was sent while none was in flight.
    pub fn begin(&mut self, batching: Batching, now: Duration) {
        self.leaves_at = now + batching.linger;
    }

    /// Call for each record. Those of one batch have the same `now`.
    pub fn acknowledge(&mut self, batching: Batching, now: Duration) {
        if now != self.leaves_at {
            let is_slow = now > self.leaves_at + batching.linger + SLACK;
            self.slow_run = if is_slow { self.slow_run.saturating_add(1) } else { 0 };
            self.leaves_at = now;
        }
    }

    /// Whether a record would miss its batch and be overdue before a slow target has answered. It is
    /// then better held until the answer. That costs one more linger, which a backlog cannot spare.
    pub fn is_between_batches(&self, ledger: &Ledger, batching: Batching, now: Duration) -> bool {
        self.slow_run >= SLOW_RUN
            && ledger.in_flight() > 0
            && ledger.bytes_in_flight() < batching.bytes / 2
            && now + batching.linger / 2 > self.leaves_at
            && now < self.leaves_at + PATIENCE
    }

    /// Whether one batch is in flight and a full one behind it. More would only become overdue.
    pub fn is_congested(&self, ledger: &Ledger, batching: Batching, now: Duration) -> bool {
        // A quarter more, because librdkafka leaves out the headers when it judges a batch full.
        ledger.bytes_in_flight() > batching.bytes.max(RUN_BYTES) * 9 / 4
            && now < self.leaves_at + PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use super::super::ledger::{Delivery, Entry};
    use super::super::{Fate, Settled};
    use super::*;
    use crate::record::Reason;
    use crate::record::dead_letter::Form;

    const BATCHING: Batching = Batching { bytes: 1000, linger: ms(6) };

    const fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn in_flight(bytes_out: u32) -> Ledger {
        let fate = Fate::DeadLetter(Reason::BadMetadata, Form::Whole);
        let record = Settled { fate, bytes_in: 0, bytes_out, consumed_at: ms(0), is_live: true };
        let mut ledger = Ledger::default();
        ledger.push(Entry { offset: 0, timestamp: None, delivery: Delivery::InFlight, record });
        ledger
    }

    /// After batches with these round trips, a new one begins at 1000 ms.
    fn after(round_trips: &[u64]) -> Cadence {
        let mut cadence = Cadence::default();
        for (began, round_trip) in (0..).step_by(100).zip(round_trips) {
            cadence.begin(BATCHING, ms(began));
            (0..3).for_each(|_| cadence.acknowledge(BATCHING, ms(began + 6 + round_trip)));
        }
        cadence.begin(BATCHING, ms(1000));
        cadence
    }

    fn held_at(cadence: &Cadence, ledger: &Ledger) -> Vec<u64> {
        (1000..2000).filter(|now| cadence.is_between_batches(ledger, BATCHING, ms(*now))).collect()
    }

    #[test]
    fn records_that_would_miss_a_slow_batch_are_held_for_a_while() {
        assert_eq!(held_at(&after(&[20, 20]), &in_flight(100)), Vec::from_iter(1004..1106));
    }

    #[test]
    fn nothing_is_held_for_a_quick_target_a_backlog_or_an_answered_batch() {
        for round_trips in [&[2, 2][..], &[2, 50], &[50, 50, 2]] {
            assert_eq!(held_at(&after(round_trips), &in_flight(100)), [0; 0], "{round_trips:?}");
        }
        for ledger in [in_flight(500), Ledger::default()] {
            assert_eq!(held_at(&after(&[20, 20]), &ledger), [0; 0]);
        }
    }

    #[test]
    fn intake_waits_for_a_congested_partition_but_not_for_a_stuck_one() {
        let waits = |bytes, now| after(&[]).is_congested(&in_flight(bytes), BATCHING, ms(now));
        assert!(waits(2_500_000, 1010));
        assert!(!waits(2_500_000, 1200));
        assert!(!waits(2_000_000, 1010), "small batches must not shorten a run");
    }
}
