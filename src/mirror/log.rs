//! One partition, read in order.

use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use super::origin::{Origin, is_of_predecessor};
use super::topics::SourceTopic;
use crate::record::{Bookmark, Partition, Position, Record};

/// The committed records of a partition, between bounds that change only when it is asked to.
pub(crate) trait Log {
    /// Reading on through this many offsets is cheaper than a seek.
    const NEAR: u64;

    fn bounds(&self) -> Range<Position>;
    /// Makes `read` go through this part of the log.
    fn seek(&mut self, range: Range<Position>) -> Result<()>;
    fn read(&mut self) -> Result<Option<Record<'static>>>;
    /// The record that `read` will give.
    fn peek(&mut self) -> Result<Option<&Record<'static>>>;
    /// After the last record that `read` has given since the last seek.
    fn last_read(&self) -> Option<Bookmark>;
    /// Takes back a record that `read` has given, so that its memory serves another.
    fn recycle(&mut self, record: Record<'static>);
    /// Before the first record with this timestamp or a later one.
    fn position_at(&self, millis: i64) -> Result<Position>;
    /// Moves the end to where it is now, and makes `read` go through what is new. Returns whether
    /// there is any.
    fn follow(&mut self) -> Result<bool>;
    /// Moves the start to where retention has it now.
    fn refresh_start(&mut self) -> Result<Position>;
    /// Whether the partition stores at least `bytes` from a position to its end as it is now. It
    /// drops whatever was being read.
    fn holds_bytes_from(&mut self, from: Position, bytes: u64) -> Result<bool>;

    /// The next record, if it lies before `limit`.
    fn read_before(&mut self, limit: Position) -> Result<Option<Record<'static>>> {
        if self.peek()?.is_some_and(|next| limit.has_passed(next.offset)) {
            self.read()
        } else {
            Ok(None)
        }
    }

    /// Passes over the records before `offset`, and takes the one at it if there is one.
    fn read_at(&mut self, offset: i64) -> Result<Option<Record<'static>>> {
        while let Some(earlier) = self.read_before(Position::before(offset))? {
            self.recycle(earlier);
        }
        self.read_before(Position::after(offset))
    }

    /// The first record at or after `from`.
    fn first_from(&mut self, from: Position) -> Result<Option<Record<'static>>> {
        self.seek(from..self.bounds().end)?;
        self.read()
    }

    fn record_at(&mut self, offset: i64) -> Result<Option<Record<'static>>> {
        Ok(self.first_from(Position::before(offset))?.filter(|record| record.offset == offset))
    }

    /// Whether retention has removed `offset`, even since the bounds were read.
    fn has_expired(&mut self, offset: i64) -> Result<bool> {
        Ok(self.bounds().start.has_passed(offset) || self.refresh_start()?.has_passed(offset))
    }
}

/// Looks up records whose offsets mostly rise, with as few seeks as it can.
#[derive(Default)]
pub(crate) struct Lookups {
    reached: Option<Position>,
}

impl Lookups {
    /// Nothing else may read `log` between two calls.
    pub fn record_at<L: Log>(
        &mut self,
        log: &mut L,
        offset: i64,
    ) -> Result<Option<Record<'static>>> {
        let here = Position::before(offset);
        let last = self.reached.replace(Position::after(offset));
        if last.is_none_or(|last| last > here || last.distance_to(here) > L::NEAR) {
            log.seek(here..log.bounds().end)?;
        }
        log.read_at(offset)
    }
}

/// A source partition and its mirror.
pub(crate) struct Logs<L> {
    pub source: L,
    pub mirror: L,
    partition: Partition,
    writer: Option<String>,
    is_searchable: bool,
}

impl<L> Logs<L> {
    /// They are of no partition until [`Self::set_partition`] is called.
    pub fn new(source: L, mirror: L) -> Self {
        Self {
            source,
            mirror,
            partition: Partition::new("", 0),
            writer: None,
            is_searchable: false,
        }
    }

    /// Says which partition the two logs have been turned to.
    pub fn set_partition(&mut self, topic: &SourceTopic, number: i32) {
        self.partition = topic.partition(number);
        self.writer = topic.route.writer().map(str::to_owned);
        // Compaction can remove a first copy and keep a late one.
        self.is_searchable = topic.keeps_timestamps() && !topic.has_compacted_mirror();
    }

    /// Of the source.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// Whether mirror records can be looked up by their sources' timestamps.
    pub(super) fn is_searchable(&self) -> bool {
        self.is_searchable
    }

    /// `None` for a record that does not name this source partition.
    pub fn origin(&self, mirrored: &Record) -> Option<Origin> {
        Origin::of(mirrored, &self.partition, self.writer.as_deref())
    }

    pub(super) fn is_of_predecessor(&self, mirrored: &Record) -> bool {
        is_of_predecessor(mirrored, self.writer.as_deref())
    }
}

/// How many offsets a set holds.
pub(crate) fn count(offsets: &RangeSet<i64>) -> u64 {
    offsets.iter().map(|run| run.end.abs_diff(run.start)).sum()
}

/// The range that stands for one offset in a [`RangeSet`].
pub(crate) fn only(offset: i64) -> Range<i64> {
    offset..offset.saturating_add(1)
}
