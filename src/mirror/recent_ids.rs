//! Notices a message id that came a short while ago, as after a publisher's retry.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64;

/// At least this many ids are remembered, and at most twice as many.
const GENERATION: usize = 50_000;

#[derive(Default)]
pub(crate) struct RecentIds {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl RecentIds {
    /// Remembers the id, and returns whether it was remembered already.
    pub fn is_repeated(&mut self, id: &[u8]) -> bool {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        let hash = xxh3_64(id);
        !self.newer.insert(hash) || self.older.contains(&hash)
    }
}
