//! A partition in memory.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;

use crate::mirror::log::Log;
use crate::record::{Bookmark, Position, Record};

#[derive(Clone, Default)]
pub struct MemoryLog {
    pub records: Vec<Record<'static>>,
    bounds: Range<Position>,
    unread: Range<usize>,
    last_read: Option<Bookmark>,
    /// How many records `read` has given.
    pub reads: u64,
}

impl MemoryLog {
    pub fn new(records: Vec<Record<'static>>, bounds: Range<Position>) -> Self {
        Self { records, bounds, ..Self::default() }
    }

    /// Returns the record with the offset that it has got.
    pub fn append(&mut self, mut record: Record<'static>) -> Record<'static> {
        record.offset = self.bounds.end.next_offset();
        self.records.push(record.clone());
        self.skip_offset();
        record
    }

    /// As a transaction's marker does.
    pub fn skip_offset(&mut self) {
        self.bounds.end = Position::after(self.bounds.end.next_offset());
    }

    pub fn expire_before(&mut self, offset: i64) {
        self.records.retain(|record| record.offset >= offset);
        self.bounds.start = Position::before(offset);
    }

    /// Removes up to half of the offsets from the start.
    pub fn expire_some(&mut self, random: &mut fastrand::Rng) {
        self.expire_before(random.i64(0..=self.bounds.end.next_offset() / 2));
    }

    /// Keeps each key's last record, unless that is a tombstone which `drops_tombstone` picks.
    pub fn compact(&mut self, mut drops_tombstone: impl FnMut() -> bool) {
        let mut seen = HashSet::new();
        self.records.reverse();
        self.records.retain(|record| {
            seen.insert(record.key.clone()) && (record.value.is_some() || !drops_tombstone())
        });
        self.records.reverse();
    }

    pub fn records_from(&self, position: Position) -> &[Record<'static>] {
        &self.records[self.index(position)..]
    }

    pub fn records_before(&self, position: Position) -> &[Record<'static>] {
        &self.records[..self.index(position)]
    }

    fn index(&self, position: Position) -> usize {
        self.records.partition_point(|record| position.has_passed(record.offset))
    }
}

impl Log for MemoryLog {
    /// So small that short logs take every shortcut.
    const NEAR: u64 = 2;

    fn bounds(&self) -> Range<Position> {
        self.bounds.clone()
    }

    fn seek(&mut self, range: Range<Position>) -> Result<()> {
        self.last_read = None;
        self.unread = self.index(range.start)..self.index(range.end);
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Record<'static>>> {
        let Some(record) = self.unread.next().map(|index| self.records[index].clone()) else {
            return Ok(None);
        };
        self.last_read = Some(Bookmark::at(Position::after(record.offset)));
        self.reads += 1;
        Ok(Some(record))
    }

    fn last_read(&self) -> Option<Bookmark> {
        self.last_read
    }

    fn recycle(&mut self, _: Record<'static>) {}

    fn peek(&mut self) -> Result<Option<&Record<'static>>> {
        Ok(self.unread.clone().next().map(|index| &self.records[index]))
    }

    fn position_at(&self, millis: i64) -> Result<Position> {
        let found = self.records.iter().find(|record| record.timestamp >= Some(millis));
        Ok(found.map_or(self.bounds.end, |record| Position::before(record.offset)))
    }

    /// Nothing is written while it is read, so a test that writes must seek.
    fn follow(&mut self) -> Result<bool> {
        self.unread = Range::default();
        Ok(false)
    }

    fn refresh_start(&mut self) -> Result<Position> {
        Ok(self.bounds.start)
    }

    fn holds_bytes_from(&mut self, from: Position, bytes: u64) -> Result<bool> {
        Ok(self.records_from(from).iter().map(Record::size).sum::<usize>() as u64 >= bytes)
    }
}
