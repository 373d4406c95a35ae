//! Which dead letters a command is about.

use crate::record::dead_letter::DeadLetter;

/// An empty list allows all.
pub(crate) struct Selection {
    pub reasons: Vec<String>,
    /// Of the source record.
    pub partitions: Vec<i32>,
    pub offsets: Vec<i64>,
}

impl Selection {
    pub(super) fn is_whole(&self) -> bool {
        self.reasons.is_empty() && self.partitions.is_empty() && self.offsets.is_empty()
    }

    pub(super) fn holds(&self, letter: &DeadLetter) -> bool {
        self.holds_source_of(letter)
            && (self.reasons.is_empty()
                || self.reasons.iter().any(|reason| reason == letter.reason))
    }

    pub(super) fn holds_source_of(&self, letter: &DeadLetter) -> bool {
        (self.partitions.is_empty() || self.partitions.contains(&letter.source.partition))
            && (self.offsets.is_empty() || self.offsets.contains(&letter.source.offset))
    }
}
