//! Records that a person has edited, which stand in for those of some dead letters.

use std::collections::BTreeMap;

use crate::record::{Partition, Record};

/// A source partition, an offset and a timestamp. The last tells apart the letters of one offset.
pub(super) type MendedKey = (Partition, i64, Option<i64>);

#[derive(Default)]
pub(crate) struct Mended(BTreeMap<MendedKey, Record<'static>>);

impl Mended {
    /// Returns false if an earlier record stands in for the same dead letter.
    pub fn insert(&mut self, record: Record<'static>) -> bool {
        self.0.insert(key_of(&record), record).is_none()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &MendedKey> {
        self.0.keys()
    }

    /// The record for the dead letter with this key. Its timestamp may have been edited too, as long
    /// as the offset leaves no doubt about the letter.
    pub(super) fn find(&self, key: &MendedKey, shares_offset: bool) -> Option<&Record<'static>> {
        let (partition, offset, _) = key.clone();
        let all_times = (partition.clone(), offset, None)..=(partition, offset, Some(i64::MAX));
        let mut at_offset = self.0.range(all_times);
        match (at_offset.next(), at_offset.next()) {
            (Some((_, record)), None) if !shares_offset => Some(record),
            _ => self.0.get(key),
        }
    }
}

pub(super) fn key_of(record: &Record) -> MendedKey {
    (Partition::new(&*record.topic, record.partition), record.offset, record.timestamp)
}
