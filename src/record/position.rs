//! Ways to point into a topic.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Record;

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl Partition {
    pub fn new(topic: impl Into<Arc<str>>, number: i32) -> Self {
        Self { topic: topic.into(), number }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.topic, self.number)
    }
}

/// A resume point: the offset of the next record to read.
///
/// A plain `i64` offset names a record. Keeping the two apart rules out the off-by-one that skips
/// or repeats a record on commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position(i64);

impl Position {
    /// Past every record.
    pub const MAX: Self = Self(i64::MAX);

    /// Resuming here reads the record at `offset`.
    pub const fn before(offset: i64) -> Self {
        Self(offset)
    }

    /// Resuming here reads whatever follows the record at `offset`.
    pub const fn after(offset: i64) -> Self {
        Self(offset.saturating_add(1))
    }

    /// The lowest offset that is still to be read.
    pub const fn next_offset(self) -> i64 {
        self.0
    }

    /// Whether the record at `offset` is behind this position.
    pub const fn has_passed(self, offset: i64) -> bool {
        offset < self.0
    }

    /// How many offsets lie between here and `later`; 0 if it is not later.
    pub fn distance_to(self, later: Self) -> u64 {
        u64::try_from(later.0.saturating_sub(self.0)).unwrap_or(0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A position, with what it takes to tell whether a new leader's log still leads up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub position: Position,
    /// Of the last batch that was read, if one was and its format has epochs.
    pub leader_epoch: Option<i32>,
}

impl Bookmark {
    pub fn at(position: Position) -> Self {
        Self { position, leader_epoch: None }
    }
}

/// Where a record was read, written as `topic:partition:offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Provenance<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
}

impl<'a> Provenance<'a> {
    pub fn of(record: &'a Record) -> Self {
        Self { topic: &record.topic, partition: record.partition, offset: record.offset }
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.rsplitn(3, ':');
        let offset = parts.next()?.parse().ok().filter(|offset| (0..i64::MAX).contains(offset))?;
        let partition = parts.next()?.parse().ok()?;
        Some(Self { topic: parts.next()?, partition, offset })
    }

    /// The offset, if this points into `partition`.
    pub fn offset_in(self, partition: &Partition) -> Option<i64> {
        (*self.topic == *partition.topic && self.partition == partition.number)
            .then_some(self.offset)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.overwrite(&mut bytes);
        bytes
    }

    /// Replaces the contents of `bytes`, so that one buffer serves every record.
    pub fn overwrite(self, bytes: &mut Vec<u8>) {
        let mut digits = itoa::Buffer::new();
        bytes.clear();
        bytes.extend_from_slice(self.topic.as_bytes());
        for number in [i64::from(self.partition), self.offset] {
            bytes.push(b':');
            bytes.extend_from_slice(digits.format(number).as_bytes());
        }
    }
}
