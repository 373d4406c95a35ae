//! The settings, clock and bytes that the engine's tests share.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::batch::{
    BatchReader, BatchWriter, Codec, Compressor, ProducerId, RecordBatch, RecordSet, Stamp, Visit,
};
use crate::engine::{ClientTuning, Event, FetchTuning, Mode, Now, Observer, RecordCounts, Tuning};
use crate::mirror::testing::NOW_MS;
use crate::protocol::Fetched;
use crate::record::{Bookmark, Partition, Position, Record};

pub const PRODUCER: ProducerId = ProducerId { id: 1, epoch: 0 };

/// Clones share their figures.
#[derive(Clone, Default)]
pub struct Counts {
    pub backfilled: Rc<Cell<u64>>,
}

impl Observer for Counts {
    fn settled(&mut self, _: &str, counts: &RecordCounts, _: Now) {
        self.backfilled.update(|sum| sum + counts.backfilled);
    }

    fn event(&mut self, _: Event) {}
}

pub fn tuning(mode: Mode) -> Tuning {
    let timeout = Duration::from_secs(10);
    let client = ClientTuning {
        session_timeout: timeout,
        transaction_timeout: timeout,
        request_timeouts: [timeout; 2],
        fetch: FetchTuning {
            max_wait: timeout,
            min_bytes: 1,
            max_bytes: 1 << 20,
            partition_bytes: 1 << 20,
            linger: Duration::ZERO,
            rack: None,
        },
        batch_bytes: 1 << 20,
        max_in_flight: 5,
        codec: None,
        compression_level: None,
        checks_checksums: true,
    };
    Tuning::new("topology", mode, client)
}

pub fn at(elapsed: Duration) -> Now {
    Now { elapsed, epoch_micros: NOW_MS * 1000 + elapsed.as_micros() as i64 }
}

pub fn batch(records: &[Record]) -> RecordBatch {
    let mut writer = BatchWriter::default();
    for record in records {
        writer.append(record);
    }
    writer.finish(Codec::None, &mut Compressor::new(None))
}

/// At most `count` records of a log, from this offset on.
pub fn fetched(log: &[Record], offset: i64, count: usize) -> Fetched {
    let mut bytes = Vec::new();
    for record in log.iter().filter(|record| record.offset >= offset).take(count) {
        bytes.extend(stored(&batch(std::slice::from_ref(record)), record.offset));
    }
    let end = log.last().map_or(Position::default(), |last| Position::after(last.offset));
    Fetched {
        records: RecordSet::new(bytes.into(), Vec::new()),
        high_watermark: end,
        stable_end: end,
        preferred_replica: None,
    }
}

/// As a partition holds them, if it appends the batch at this offset.
pub fn records_of(batch: &RecordBatch, partition: &Partition, offset: i64) -> Vec<Record<'static>> {
    let (mut set, mut records) =
        (RecordSet::new(stored(batch, offset).into(), Vec::new()), Vec::new());
    let mut bookmark = Bookmark::at(Position::before(offset));
    let read = BatchReader::new(true).read(
        &mut set,
        partition,
        &mut bookmark,
        Position::MAX,
        |record, _| {
            records.push(record.clone().into_owned());
            Visit::Taken
        },
    );
    read.unwrap();
    records
}

fn stored(batch: &RecordBatch, offset: i64) -> Vec<u8> {
    let stamp = Stamp { producer: PRODUCER, sequence: 0, is_transactional: false };
    let mut bytes = [&batch.header(stamp)[..], batch.body()].concat();
    bytes[..8].copy_from_slice(&offset.to_be_bytes());
    bytes
}
