//! Lines that a person has edited, which stand in for the records of some dead letters.

use std::collections::BTreeMap;

use crate::record::Partition;
use crate::record::file::Line;

/// A source partition, an offset and a timestamp. The last tells apart the letters of one offset.
pub(super) type MendedKey = (Partition, i64, Option<i64>);

#[derive(Default)]
pub(crate) struct Mended(BTreeMap<MendedKey, Line>);

impl Mended {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, line: Line) -> Result<(), &'static str> {
        let Some((partition, offset)) = line.place() else {
            return Err(
                "the line has no `partition` or no `offset`; keep the topic, partition and offset that `export` wrote",
            );
        };
        match self.0.insert((partition, offset, line.timestamp()), line) {
            None => Ok(()),
            Some(_) => Err(
                "an earlier line has the same topic, partition and offset, and the same timestamp",
            ),
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &MendedKey> {
        self.0.keys()
    }

    /// The line for a dead letter. Its timestamp may have been edited too, as long as the offset and
    /// the record's key leave no doubt about the letter.
    pub(super) fn find(
        &self,
        key: &MendedKey,
        record_key: Option<&[u8]>,
        shares_offset: bool,
    ) -> Option<(&MendedKey, &Line)> {
        let (partition, offset, _) = key.clone();
        let all_times = (partition.clone(), offset, None)..=(partition, offset, Some(i64::MAX));
        let mut at_offset = self.0.range(all_times);
        let first = at_offset.next();
        match (first, at_offset.next()) {
            (Some(((.., None), _)), None) if !shares_offset => first,
            (Some((_, line)), None) if !shares_offset && !line.has_other_key(record_key) => first,
            _ => self.0.get_key_value(key),
        }
    }
}
