//! Notices a message id that came a short while ago, as after a publisher's retry.

use nohash_hasher::IntSet;
use xxhash_rust::xxh3::xxh3_64;

/// At least this many ids are remembered, and at most twice as many.
const GENERATION: usize = 50_000;

#[derive(Default)]
pub(crate) struct RecentIds {
    newer: IntSet<u64>,
    older: IntSet<u64>,
}

impl RecentIds {
    /// Remembers the id, and returns whether it was remembered already.
    pub fn is_repeated(&mut self, id: &[u8]) -> bool {
        self.add(xxh3_64(id))
    }

    /// Remembers another partition's ids, since a retry may go there. Returns how many it had already.
    pub fn absorb(&mut self, other: Self) -> u64 {
        let all = Vec::from_iter(other.older.union(&other.newer).copied());
        let known = all
            .iter()
            .filter(|hash| self.newer.contains(hash) || self.older.contains(hash))
            .count();
        all.into_iter().for_each(|hash| _ = self.add(hash));
        known as u64
    }

    fn add(&mut self, hash: u64) -> bool {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        !self.newer.insert(hash) || self.older.contains(&hash)
    }
}
