//! Writes records to the sources, and notes each in the ledger.

use super::ledger::{Delivery, Kind};
use super::stored_batch::{NO_PRODUCER, batch_of};
use super::world::World;
use crate::mirror::StartAt;
use crate::record::{Partition, Record};

/// A header of the producer's own, which both outputs must keep.
pub const TRACE_HEADER: &str = "trace";
/// Each rare kind has one record in this many.
const RARE_KIND_ODDS: usize = 50;
const TOMBSTONE_ODDS: u8 = 6;
const COMPACTED_KEYS: i64 = 12;

impl World {
    /// Appends a batch to each source partition.
    pub fn load(&mut self) {
        for source in self.scenario.source_partitions() {
            let base = self.cluster.logs[&source].end();
            let mut records = Vec::new();
            for offset in base..base + self.random.i64(1..8) {
                let kind = Kind::RARE.get(self.random.usize(..RARE_KIND_ODDS));
                let kind = kind.copied().unwrap_or(Kind::Plain);
                let record = Record { offset, ..self.make_record(&source, kind) };
                let delivery = self.delivery_of(&source, &record);
                self.ledger.add(&source, record.clone(), kind, delivery);
                records.push(record);
            }
            self.cluster.log(&source).push(NO_PRODUCER, &batch_of(&records));
        }
    }

    /// Its value, timestamp and header are its own. So is its key, unless the topic is compacted.
    fn make_record(&mut self, source: &Partition, kind: Kind) -> Record<'static> {
        let serial = self.ledger.record_count();
        let is_compacted = self.scenario.compacts(&source.topic);
        let key = if is_compacted { self.random.i64(0..COMPACTED_KEYS) } else { serial };
        let value = format!("value-{serial}-{}", "x".repeat(self.random.usize(..200)));
        let mut record = Record::new(&*source.topic, value)
            .with_key(format!("{}-{key}", kind.name()))
            .with_timestamp(self.scenario.timestamp(serial))
            .with_header(TRACE_HEADER, serial.to_string());
        if is_compacted && kind == Kind::Plain && self.random.u8(..TOMBSTONE_ODDS) == 0 {
            record.value = None;
        }
        record
    }

    fn delivery_of(&self, source: &Partition, record: &Record) -> Delivery {
        match self.scenario.start_at {
            StartAt::Time(millis) if record.timestamp < Some(millis) => Delivery::Forbidden,
            StartAt::Latest if self.workers_started == 0 => Delivery::Forbidden,
            // The end is taken at some moment between the first start and the first commit.
            StartAt::Latest
                if self.cluster.checkpoint(source).is_none() && !self.was_recreated(source) =>
            {
                Delivery::Optional
            }
            _ => Delivery::Required,
        }
    }
}
