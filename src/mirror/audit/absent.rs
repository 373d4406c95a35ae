//! The source records that the mirror did not have in their turn, until something explains them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};

use rangemap::RangeSet;

use crate::mirror::log::only;
use crate::record::Position;

/// Beyond this many keys, the comparison of last values has to judge the absent records.
const MAX_KEYS: usize = 400_000;

#[derive(Default)]
pub(super) struct Absent {
    offsets: RangeSet<i64>,
    /// Those whose place lies before the start of their output.
    before_start: RangeSet<i64>,
    /// For the hash of each key, the absent record that a later one with that key would explain.
    by_key: HashMap<u64, i64>,
    hasher: RandomState,
    untracked_from: Option<Position>,
}

/// What no replay, late copy or compaction has explained.
pub(super) struct Unexplained {
    pub before_start: RangeSet<i64>,
    pub elsewhere: RangeSet<i64>,
}

impl Absent {
    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub fn insert(&mut self, offset: i64, is_before_start: bool) {
        self.offsets.insert(only(offset));
        if is_before_start {
            self.before_start.insert(only(offset));
        }
    }

    /// Returns whether the record was absent.
    pub fn remove(&mut self, offset: i64) -> bool {
        let was_absent = self.offsets.contains(&offset);
        self.offsets.remove(only(offset));
        self.before_start.remove(only(offset));
        was_absent
    }

    /// Lets a later record with this key explain the one at `offset`. Fails if there is no room.
    pub fn await_successor(&mut self, offset: i64, key: &[u8]) -> bool {
        if self.by_key.len() >= MAX_KEYS {
            self.untracked_from.get_or_insert(Position::before(offset));
            return false;
        }
        self.by_key.insert(self.hasher.hash_one(key), offset);
        true
    }

    pub fn awaits_successors(&self) -> bool {
        !self.by_key.is_empty()
    }

    /// Returns whether the source record at `offset` explains an absent one with its key, which
    /// compaction may have removed for it.
    pub fn remove_predecessor(&mut self, offset: i64, key: Option<&[u8]>) -> bool {
        let Some(key) = key.filter(|_| self.awaits_successors()) else { return false };
        match self.by_key.entry(self.hasher.hash_one(key)) {
            Entry::Occupied(earlier) if *earlier.get() < offset => {
                let earlier = earlier.remove();
                self.remove(earlier)
            }
            _ => false,
        }
    }

    /// From where on [`Self::await_successor`] has failed.
    pub fn untracked_from(&self) -> Option<Position> {
        self.untracked_from
    }

    pub fn into_unexplained(self) -> Unexplained {
        let mut elsewhere = self.offsets;
        for run in self.before_start.iter() {
            elsewhere.remove(run.clone());
        }
        Unexplained { before_start: self.before_start, elsewhere }
    }
}
