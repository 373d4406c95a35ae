//! A model of one partition: its batches, its leader, and what it remembers of producers.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::stored_batch::{StoredBatch, TransactionState};
use crate::batch::{AbortedTransaction, RecordBatch, RecordSet, Stamp};
use crate::protocol::{BrokerId, Code, EpochEnd, Fetched};
use crate::record::{Position, Record};

#[derive(Default)]
pub struct Log {
    pub leader: Option<BrokerId>,
    pub epoch: i32,
    /// What every write gets, although metadata shows nothing wrong.
    pub lasting_error: Option<Code>,
    start: i64,
    /// Those before `start` stay, for their epochs and for the judge.
    batches: Vec<StoredBatch>,
    /// For each producer id, its last five batches as stamp, records and base offset.
    producers: BTreeMap<i64, Vec<(Stamp, i32, i64)>>,
}

impl Log {
    pub fn start(&self) -> i64 {
        self.start
    }

    pub fn end(&self) -> i64 {
        self.batches.last().map_or(0, |last| last.end)
    }

    pub fn stable_end(&self) -> i64 {
        self.batches
            .iter()
            .find(|stored| stored.state == TransactionState::Open)
            .map_or(self.end(), |open| open.base)
    }

    pub fn elect(&mut self, leader: Option<BrokerId>) {
        self.leader = leader;
        self.epoch += 1;
    }

    pub fn batches_from(&self, offset: i64) -> usize {
        self.batches.iter().filter(|stored| stored.base >= offset).count()
    }

    /// As an unclean election does.
    pub fn truncate(&mut self, batches: usize) {
        self.batches.truncate(self.batches.len().saturating_sub(batches));
        self.epoch += 1;
    }

    pub fn check_leader(&self, broker: BrokerId, epoch: Option<i32>) -> Result<(), Code> {
        match epoch {
            _ if self.leader != Some(broker) => Err(Code::NotLeaderOrFollower),
            Some(epoch) if epoch != self.epoch => Err(Code::FencedLeaderEpoch),
            _ => Ok(()),
        }
    }

    pub fn push(&mut self, stamp: Stamp, batch: &RecordBatch) -> i64 {
        let base = self.end();
        self.batches.push(StoredBatch::new(base, self.epoch, stamp, batch));
        base
    }

    /// As Kafka does, it takes any sequence from a producer that it does not know, and tells a
    /// duplicate by its sequence numbers alone.
    pub fn append(&mut self, stamp: Stamp, batch: &RecordBatch) -> Result<i64, Code> {
        self.lasting_error.map_or(Ok(()), Err)?;
        let mut known = self.producers.get(&stamp.producer.id).cloned().unwrap_or_default();
        if let Some((last, records, _)) = known.last().copied() {
            let is_same = |(old, records, _): &&(Stamp, i32, i64)| {
                *old == stamp && *records == batch.records()
            };
            if let Some((.., base)) = known.iter().find(is_same) {
                return Ok(*base);
            }
            if stamp.producer.epoch < last.producer.epoch {
                return Err(Code::InvalidProducerEpoch);
            }
            let is_new_epoch = stamp.producer.epoch > last.producer.epoch;
            if stamp.sequence != if is_new_epoch { 0 } else { last.after(records).sequence } {
                return Err(Code::OutOfOrderSequenceNumber);
            }
        }
        let base = self.push(stamp, batch);
        known.push((stamp, batch.records(), base));
        known.drain(..known.len().saturating_sub(5));
        self.producers.insert(stamp.producer.id, known);
        Ok(base)
    }

    pub fn forget_producers(&mut self) {
        let open = self.batches.iter().filter(|stored| stored.state == TransactionState::Open);
        let open: Vec<_> = open.map(|stored| stored.producer_id).collect();
        self.producers.retain(|id, _| open.contains(id));
    }

    pub fn end_transaction(&mut self, producer_id: i64, commits: bool) {
        for stored in &mut self.batches {
            if stored.state == TransactionState::Open && stored.producer_id == producer_id {
                stored.state =
                    if commits { TransactionState::Committed } else { TransactionState::Aborted };
            }
        }
        self.batches.push(StoredBatch::marker(self.end(), self.epoch));
    }

    pub fn epoch_end(&self, asked: i32) -> EpochEnd {
        let later = self.batches.iter().find(|stored| stored.epoch > asked);
        let earlier = self.batches.iter().rev().find(|stored| stored.epoch <= asked);
        let end = Position::before(later.map_or(self.end(), |stored| stored.base));
        EpochEnd { epoch: earlier.map_or(asked, |stored| stored.epoch), end }
    }

    pub fn last_epoch(&self) -> Option<i32> {
        Some(self.batches.last()?.epoch)
    }

    /// The last batch is cut short at `max_bytes`, unless it is the first of the whole answer.
    pub fn fetch(&self, from: i64, max_bytes: usize, is_first: bool) -> Result<Fetched, Code> {
        if from < self.start || from > self.end() {
            return Err(Code::OffsetOutOfRange);
        }
        let (mut bytes, mut aborted, mut limit) = (Vec::new(), Vec::new(), max_bytes);
        let stable_end = self.stable_end();
        for stored in
            self.batches.iter().filter(|stored| stored.end > from && stored.base < stable_end)
        {
            // Of the batches that compaction has emptied only the last is kept, to lead to the end.
            if stored.is_empty() && stored.end < stable_end {
                continue;
            }
            if bytes.is_empty() && is_first {
                limit = limit.max(stored.bytes().len());
            } else if bytes.len() >= limit {
                break;
            }
            bytes.extend_from_slice(stored.bytes());
            if stored.state == TransactionState::Aborted {
                aborted.push(AbortedTransaction {
                    producer_id: stored.base,
                    first_offset: stored.base,
                });
            }
        }
        bytes.truncate(limit);
        Ok(Fetched {
            records: RecordSet::new(Bytes::from(bytes), aborted),
            high_watermark: Position::before(self.end()),
            stable_end: Position::before(stable_end),
            preferred_replica: None,
        })
    }

    pub fn offset_for_time(&self, millis: i64) -> Option<i64> {
        let first = self.readable_records().find(|record| record.timestamp >= Some(millis));
        first.map(|record| record.offset)
    }

    /// What a reader of committed records gets now.
    pub fn readable_records(&self) -> impl Iterator<Item = &Record<'static>> {
        let readable = self.start..self.stable_end();
        self.committed_batches()
            .filter(move |stored| readable.contains(&stored.base))
            .flat_map(StoredBatch::remaining_records)
    }

    /// Also those that retention and compaction have removed since.
    pub fn records_ever_committed(&self) -> impl Iterator<Item = &Record<'static>> {
        self.committed_batches().flat_map(StoredBatch::written_records)
    }

    /// Retention removes whole batches, and never one of an open transaction.
    pub fn expire_before(&mut self, offset: i64) {
        let limit = offset.min(self.stable_end());
        if let Some(last) = self.batches.iter().rfind(|stored| stored.end <= limit) {
            self.start = self.start.max(last.end);
        }
    }

    /// Leaves each key's last record, and returns the offsets of those that it has removed. The last
    /// batch stands for the active segment, which is never cleaned.
    pub fn compact(&mut self, removes_tombstones: bool) -> Vec<i64> {
        let active_from = self.batches.last().map_or(0, |last| last.base);
        let cleanable: Vec<_> =
            self.readable_records().filter(|record| record.offset < active_from).collect();
        let mut last_offsets = BTreeMap::new();
        for record in &cleanable {
            last_offsets.insert(&record.key, record.offset);
        }
        let mut removed = Vec::new();
        for record in &cleanable {
            let is_superseded = record.offset < last_offsets[&record.key];
            if is_superseded || (removes_tombstones && record.value.is_none()) {
                removed.push(record.offset);
            }
        }
        for stored in &mut self.batches {
            stored.remove(&removed);
        }
        removed
    }

    fn committed_batches(&self) -> impl Iterator<Item = &StoredBatch> {
        self.batches.iter().filter(|stored| stored.state == TransactionState::Committed)
    }
}
