//! What the engine tells its observer, which turns it into logs and metrics.

use std::fmt::Display;
use std::time::Duration;

use super::clock::Now;
use super::condition::Halt;
use crate::mirror::TimeDoubt;
use crate::record::{Defect, Partition, Reason, Record};
use crate::topology::Facts;

pub(crate) trait Observer {
    /// These records of `topic` are acknowledged or, under exactly-once, committed.
    fn settled(&mut self, topic: &str, counts: &RecordCounts, now: Now);
    fn event(&mut self, event: Event);
}

#[derive(Clone, Copy)]
pub(crate) enum Rebalance {
    Assigned,
    Revoked,
    Lost,
}

pub(crate) enum Event<'a> {
    Rebalance(Rebalance, &'a [Partition]),
    /// A dead letter is on its way. It is counted when it is settled.
    DeadLetter(&'a Record<'a>, &'a Defect),
    /// This source record is on its way to the mirror.
    DoubtfulTime(&'a Record<'a>, TimeDoubt),
    /// Its compacted source may have cleaned a tombstone before it was read.
    TombstonesInDoubt(&'a Partition),
    Committed,
    CommitFailed(&'a dyn Display),
    /// Writes were given up, and their records will be read again.
    Abort(&'a dyn Display),
    /// A broker holds one of our connections back for this long, under a quota.
    Throttled(Duration),
    Halted(&'a Partition, &'a Halt),
    /// Something failed that will be tried again; what it was, and why.
    Retrying(&'static str, &'a dyn Display),
}

/// What is counted about a run of records of one partition.
#[derive(Default)]
pub(crate) struct RecordCounts {
    pub mirrored: u64,
    pub filtered: u64,
    /// Indexed as [`Reason::ALL`].
    pub dead_letters: [u64; Reason::ALL.len()],
    pub id_sources: [u64; 4],
    pub disagreements: [u64; 4],
    pub guessed_schemas: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// They were in the source before the topology first caught up with it.
    pub backfilled: u64,
    /// They were not written, because their output held them already.
    pub saved_writes: u64,
    /// On the clock of [`Now::elapsed`].
    pub consumed_at: Duration,
    pub first_timestamp: Option<i64>,
    /// Of the mirrored records.
    pub receptions: Vec<Receptions>,
}

/// Neighbouring records that were received in the same millisecond.
pub(crate) struct Receptions {
    pub at_ms: i64,
    pub records: u32,
    pub is_live: bool,
}

impl RecordCounts {
    #[inline]
    pub(super) fn add_facts(&mut self, facts: &Facts) {
        self.id_sources[facts.id_source as usize] += 1;
        self.guessed_schemas += u64::from(facts.schema.is_some_and(|schema| schema.guessed));
        for (sum, disagrees) in self.disagreements.iter_mut().zip(facts.disagreements) {
            *sum += u64::from(disagrees);
        }
    }

    #[inline]
    pub(super) fn add_mirrored(&mut self, facts: &Facts, is_live: bool) {
        self.mirrored += 1;
        self.add_facts(facts);
        let Some(at_ms) = facts.received_at else { return };
        match self.receptions.last_mut() {
            Some(last) if last.at_ms == at_ms && last.is_live == is_live => last.records += 1,
            _ => self.receptions.push(Receptions { at_ms, records: 1, is_live }),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.receptions.capacity() * size_of::<Receptions>()
    }
}
