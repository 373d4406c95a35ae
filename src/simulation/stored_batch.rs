//! One batch in the model's log: its bytes as a fetch gives them, and its records.

use std::ops::Range;

use crate::batch::{
    BatchReader, BatchWriter, Codec, Compressor, ProducerId, RecordBatch, RecordSet, Stamp, Visit,
};
use crate::record::{Bookmark, Partition, Position, Record};

// Where message format 2 keeps the fields that a broker rewrites.
const BASE_OFFSET: Range<usize> = 0..8;
const LENGTH: Range<usize> = 8..12;
const LEADER_EPOCH: Range<usize> = 12..16;
const CHECKSUM: Range<usize> = 17..21;
const RECORD_COUNT: Range<usize> = 57..61;

/// The stamp of a producer that is neither idempotent nor transactional.
pub const NO_PRODUCER: Stamp =
    Stamp { producer: ProducerId { id: -1, epoch: -1 }, sequence: -1, is_transactional: false };

/// A batch outside a transaction is committed from the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionState {
    Open,
    Committed,
    Aborted,
}

pub struct StoredBatch {
    pub base: i64,
    pub end: i64,
    pub epoch: i32,
    pub producer_id: i64,
    pub state: TransactionState,
    bytes: Vec<u8>,
    written: Vec<Record<'static>>,
    /// The offsets of the records that compaction has left.
    remaining: Vec<i64>,
}

impl StoredBatch {
    pub fn new(base: i64, epoch: i32, stamp: Stamp, batch: &RecordBatch) -> Self {
        // Readers see a producer id for each batch, which saves modelling the markers of aborts.
        let shown = Stamp { producer: ProducerId { id: base, ..stamp.producer }, ..stamp };
        let mut bytes = [&batch.header(shown)[..], batch.body()].concat();
        bytes[BASE_OFFSET].copy_from_slice(&base.to_be_bytes());
        bytes[LEADER_EPOCH].copy_from_slice(&epoch.to_be_bytes());
        let end = base + i64::from(batch.records());
        Self {
            base,
            end,
            epoch,
            producer_id: stamp.producer.id,
            state: if stamp.is_transactional {
                TransactionState::Open
            } else {
                TransactionState::Committed
            },
            written: decode(bytes.clone()),
            bytes,
            remaining: (base..end).collect(),
        }
    }

    /// The end of a transaction, which takes an offset. Readers see it as an empty batch.
    pub fn marker(offset: i64, epoch: i32) -> Self {
        let mut marker = Self::new(offset, epoch, NO_PRODUCER, &batch_of(&[Record::default()]));
        marker.remove(&[offset]);
        marker.written.clear();
        marker
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    pub fn written_records(&self) -> impl Iterator<Item = &Record<'static>> {
        self.written.iter()
    }

    pub fn remaining_records(&self) -> impl Iterator<Item = &Record<'static>> {
        self.written.iter().filter(|record| self.remaining.contains(&record.offset))
    }

    /// As under compaction, the batch keeps its range of offsets and each record keeps its own.
    pub fn remove(&mut self, offsets: &[i64]) {
        if !self.remaining.iter().any(|offset| offsets.contains(offset)) {
            return;
        }
        let (header, mut rest) = self.bytes.split_at(RECORD_COUNT.end);
        let mut bytes = header.to_vec();
        for offset in &self.remaining {
            let (record, after) = rest.split_at(first_record_size(rest));
            if !offsets.contains(offset) {
                bytes.extend_from_slice(record);
            }
            rest = after;
        }
        self.remaining.retain(|offset| !offsets.contains(offset));

        let length = (bytes.len() - LENGTH.end) as i32;
        bytes[LENGTH].copy_from_slice(&length.to_be_bytes());
        bytes[RECORD_COUNT].copy_from_slice(&(self.remaining.len() as i32).to_be_bytes());
        let checksum = crc_fast::crc32_iscsi(&bytes[CHECKSUM.end..]);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
        self.bytes = bytes;
    }
}

/// A record starts with the length of its rest, as a zigzag varint.
fn first_record_size(records: &[u8]) -> usize {
    let mut zigzag = 0;
    for (index, byte) in records.iter().enumerate() {
        zigzag |= usize::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return index + 1 + zigzag / 2;
        }
    }
    unreachable!("the model stores only whole records")
}

pub fn batch_of(records: &[Record]) -> RecordBatch {
    let mut writer = BatchWriter::default();
    for record in records {
        writer.append(record);
    }
    writer.finish(Codec::None, &mut Compressor::default())
}

pub fn records_of(batch: &RecordBatch) -> Vec<Record<'static>> {
    decode([&batch.header(NO_PRODUCER)[..], batch.body()].concat())
}

/// The records name no topic or partition, since a batch does not hold them.
fn decode(bytes: Vec<u8>) -> Vec<Record<'static>> {
    let mut records = Vec::new();
    let set = &mut RecordSet::new(bytes.into(), Vec::new());
    let visit = |record: &Record, _| {
        records.push(record.clone().into_owned());
        Visit::Taken
    };
    BatchReader::new(true)
        .read(set, &Partition::new("", 0), &mut Bookmark::default(), Position::MAX, visit)
        .unwrap();
    records
}
