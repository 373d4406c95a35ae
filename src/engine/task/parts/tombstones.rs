//! Notices that a compacted source may have cleaned a tombstone before it was read.
//!
//! A tombstone outlives the value that it deletes by at least `delete.retention.ms`. So a hole can
//! hide one only if the source has not been read to its end for that long.

use crate::record::Position;

#[derive(Default)]
pub struct TombstoneWatch {
    /// Everything that the source held at this time has been read.
    read_at_ms: Option<i64>,
    /// An end that is still to be reached, with when it was seen.
    awaited: Option<(Position, i64)>,
}

impl TombstoneWatch {
    pub fn new(read_at_ms: Option<i64>) -> Self {
        Self { read_at_ms, awaited: None }
    }

    pub fn read_at_ms(&self) -> Option<i64> {
        self.read_at_ms
    }

    /// `end` is the source's as it was last seen, with when that was.
    pub fn follow(&mut self, position: Position, end: Option<(Position, i64)>) {
        for (end, seen_ms) in [self.awaited, end].into_iter().flatten() {
            if end <= position {
                (self.read_at_ms, self.awaited) = (Some(seen_ms), None);
            } else {
                self.awaited.get_or_insert((end, seen_ms));
            }
        }
    }

    pub fn may_have_missed(&self, delete_retention_ms: i64, now_ms: i64) -> bool {
        self.read_at_ms
            .is_none_or(|read_at_ms| now_ms.saturating_sub(read_at_ms) > delete_retention_ms)
    }
}
