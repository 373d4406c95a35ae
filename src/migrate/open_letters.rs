//! Which source records have dead letters, and which of those still wait for an end.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;

use super::Migration;
use super::log::{count, only};
use crate::mirror::SourceTopic;
use crate::record::{Partition, Record};

/// The dead letters of one source partition.
#[derive(Default)]
pub(super) struct Letters {
    all: RangeSet<i64>,
    open: RangeSet<i64>,
    /// Compaction removes these without a successor.
    tombstones: RangeSet<i64>,
    /// The open ones of a table, where a later value of its key ends a dead letter too.
    by_key: HashMap<Vec<u8>, Vec<i64>>,
    /// A hash of the record that each holds. A pointer has none.
    contents: BTreeMap<i64, u64>,
}

impl Letters {
    /// The source offsets that have a dead letter.
    pub fn all(&self) -> &RangeSet<i64> {
        &self.all
    }

    /// Those that nothing has ended so far.
    pub fn open(&self) -> &RangeSet<i64> {
        &self.open
    }

    /// Whether the dead letter of this source record holds something else.
    pub fn differs_from(&self, source: &Record) -> bool {
        self.contents.get(&source.offset).is_some_and(|held| *held != content_hash(source))
    }

    /// Ends these, and returns how many of them were open.
    pub fn close_all(&mut self, offsets: impl IntoIterator<Item = Range<i64>>) -> u64 {
        let before = count(&self.open);
        for run in offsets {
            self.open.remove(run);
        }
        before - count(&self.open)
    }

    /// Ends the dead letter of a record that is mirrored, or that the topology now filters out.
    pub fn close(&mut self, offset: i64) {
        if self.open.contains(&offset) {
            self.open.remove(only(offset));
        }
    }

    /// Lets a later record with this key end the dead letter of `offset`.
    pub fn await_successor(&mut self, offset: i64, key: &[u8]) {
        self.by_key.entry(key.to_vec()).or_default().push(offset);
    }

    /// Ends the dead letters that the source record at `offset` supersedes.
    pub fn close_predecessors(&mut self, offset: i64, key: Option<&[u8]>) {
        if let Some(offsets) = key.and_then(|key| self.by_key.get_mut(key)) {
            for earlier in offsets.extract_if(.., |letter| *letter < offset) {
                self.open.remove(only(earlier));
            }
        }
    }

    /// Ends the values in a part of a compacted source that it no longer has. Compaction removes a
    /// value only for a successor.
    pub fn close_compacted(&mut self, part: Range<i64>, still_there: &RangeSet<i64>) {
        let mut kept = still_there.clone();
        kept.extend(self.tombstones.iter().cloned());
        if !part.is_empty() {
            for gone in kept.gaps(&part) {
                self.open.remove(gone);
            }
        }
    }
}

impl Migration {
    /// By source partition. All are open until the mirror has been read.
    pub(super) fn letters(
        &self,
        is_wanted: impl Fn(&SourceTopic) -> bool,
    ) -> Result<HashMap<Partition, Letters>> {
        let mut by_partition = HashMap::<Partition, Letters>::new();
        self.each_dead_letter(is_wanted, |topic, letter, record| {
            let partition =
                Partition::new(Arc::clone(&topic.route.source), letter.source.partition);
            let letters = by_partition.entry(partition).or_default();
            let offset = letter.source.offset;
            letters.all.insert(only(offset));
            letters.open.insert(only(offset));
            if let Some(original) = letter.original() {
                letters.contents.entry(offset).or_insert(content_hash(&original));
            }
            if letter.is_tombstone() {
                letters.tombstones.insert(only(offset));
            }
            if topic.is_table()
                && let Some(key) = &record.key
            {
                letters.await_successor(offset, key);
            }
            Ok(())
        })?;
        Ok(by_partition)
    }
}

fn content_hash(record: &Record) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&record.key, &record.value).hash(&mut hasher);
    for header in &record.headers {
        (&header.name, &header.value).hash(&mut hasher);
    }
    hasher.finish()
}
