//! One partition, read in order.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;

use crate::kafka::{Cluster, Scanner};
use crate::mirror::{Described, Origin, SourceTopic};
use crate::protocol::{Lookup, Span};
use crate::record::{Partition, Position, Record};

/// The committed records of a partition between fixed bounds.
pub(super) trait Log {
    fn bounds(&self) -> Range<Position>;
    /// Makes `read` go through this part of the log.
    fn seek(&mut self, range: Range<Position>) -> Result<()>;
    fn read(&mut self) -> Result<Option<Record<'static>>>;
    /// The record that `read` will give.
    fn peek(&mut self) -> Result<Option<&Record<'static>>>;
    /// Before the first record with this timestamp or a later one.
    fn position_at(&self, millis: i64) -> Result<Position>;

    /// The next record, if it lies before `limit`.
    fn read_before(&mut self, limit: Position) -> Result<Option<Record<'static>>> {
        if self.peek()?.is_some_and(|next| limit.has_passed(next.offset)) {
            self.read()
        } else {
            Ok(None)
        }
    }

    /// The first record at or after `from`.
    fn first_from(&mut self, from: Position) -> Result<Option<Record<'static>>> {
        self.seek(from..self.bounds().end)?;
        self.read()
    }

    fn record_at(&mut self, offset: i64) -> Result<Option<Record<'static>>> {
        Ok(self.first_from(Position::before(offset))?.filter(|record| record.offset == offset))
    }
}

pub(super) struct KafkaLog {
    cluster: Arc<Cluster>,
    scanner: Scanner,
    /// Where a partition is taken to end.
    end: Lookup,
    span: Span,
    exists: bool,
    peeked: Option<Record<'static>>,
}

impl KafkaLog {
    pub fn new(cluster: &Arc<Cluster>, end: Lookup) -> Self {
        let span = Span {
            partition: Partition::new("", 0),
            from: Position::default(),
            to: Position::default(),
        };
        Self {
            scanner: Scanner::new(cluster),
            end,
            cluster: Arc::clone(cluster),
            span,
            exists: false,
            peeked: None,
        }
    }

    /// Turns to another partition, with the bounds that it has now. One that does not exist is empty.
    pub fn turn_to(
        &mut self,
        topic: &Arc<str>,
        described: Option<&Described>,
        number: i32,
    ) -> Result<()> {
        let partition = Partition::new(Arc::clone(topic), number);
        self.exists = described.is_some_and(|topic| number < topic.info.partition_count());
        self.span = if self.exists {
            self.cluster.spans(&[partition], self.end)?.remove(0)
        } else {
            Span { partition, from: Position::default(), to: Position::default() }
        };
        self.seek(Range::default())
    }

    /// Makes `read` go through what was written since the bounds were read. Returns whether there
    /// is any.
    pub fn follow(&mut self) -> Result<bool> {
        let old_end = self.span.to;
        if self.exists {
            self.span.to = self.cluster.position(&self.span.partition, self.end)?;
        }
        self.seek(old_end..self.span.to)?;
        Ok(self.span.to > old_end)
    }

    /// Passes over the records before `offset`, and takes the one at it if there is one.
    pub fn read_at(&mut self, offset: i64) -> Result<Option<Record<'static>>> {
        while self.peek()?.is_some_and(|record| record.offset < offset) {
            self.peeked = None;
        }
        Ok(self.peeked.take_if(|record| record.offset == offset))
    }

    /// Whether retention has removed `offset`, even since the bounds were read.
    pub fn has_expired(&mut self, offset: i64) -> Result<bool> {
        Ok(self.span.from.has_passed(offset) || self.current_start()?.has_passed(offset))
    }

    /// Whether the partition stores at least `bytes` from a position to its end as it is now. It
    /// drops whatever was being read.
    pub fn holds_bytes_from(&mut self, from: Position, bytes: u64) -> Result<bool> {
        let partition = self.span.partition.clone();
        let to = self.cluster.position(&partition, self.end)?;
        let mut stored = 0;
        self.scanner.weigh(&Span { partition, from, to }, |size, _| {
            stored += size as u64;
            stored < bytes
        })?;
        self.seek(Range::default())?;
        Ok(stored >= bytes)
    }

    pub fn current_start(&mut self) -> Result<Position> {
        if self.exists {
            self.span.from = self.cluster.position(&self.span.partition, Lookup::Start)?;
        }
        Ok(self.span.from)
    }
}

impl Log for KafkaLog {
    fn bounds(&self) -> Range<Position> {
        self.span.from..self.span.to
    }

    fn seek(&mut self, range: Range<Position>) -> Result<()> {
        self.peeked = None;
        let (from, to) = (range.start.max(self.span.from), range.end.min(self.span.to));
        self.scanner.open(&[Span { partition: self.span.partition.clone(), from, to }]);
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Record<'static>>> {
        Ok(self.peeked.take().map_or_else(|| self.scanner.read(), |record| Ok(Some(record)))?)
    }

    fn peek(&mut self) -> Result<Option<&Record<'static>>> {
        if self.peeked.is_none() {
            self.peeked = self.scanner.read()?;
        }
        Ok(self.peeked.as_ref())
    }

    fn position_at(&self, millis: i64) -> Result<Position> {
        Ok(self.cluster.position(&self.span.partition, Lookup::Time(millis))?)
    }
}

/// A source partition and its mirror.
pub(super) struct Logs<L> {
    pub source: L,
    pub mirror: L,
    /// The source partition.
    pub partition: Partition,
    /// Whether mirror records can be looked up by their sources' timestamps.
    pub is_searchable: bool,
}

impl Logs<KafkaLog> {
    pub fn turn_to(&mut self, topic: &SourceTopic, number: i32) -> Result<()> {
        // The mirror's end first: whatever it holds up to there is then within the source's bounds.
        self.mirror.turn_to(&topic.route.mirror, topic.mirror.as_ref(), number)?;
        self.source.turn_to(&topic.route.source, topic.source.described(), number)?;
        self.partition = Partition::new(Arc::clone(&topic.route.source), number);
        // Compaction can remove a first copy and keep a late one.
        let is_faithful = |mirror: &Described| {
            !mirror.config.overwrites_timestamps() && !mirror.config.is_compacted()
        };
        self.is_searchable =
            topic.route.keeps_timestamps() && topic.mirror.as_ref().is_some_and(is_faithful);
        Ok(())
    }
}

impl<L> Logs<L> {
    /// `None` for a record that does not name this source partition.
    pub fn origin(&self, mirrored: &Record) -> Option<Origin> {
        Origin::of(mirrored, &self.partition)
    }
}

/// How many offsets a set holds.
pub(super) fn count(offsets: &RangeSet<i64>) -> u64 {
    offsets.iter().map(|run| run.end.abs_diff(run.start)).sum()
}

/// The range that stands for one offset in a [`RangeSet`].
pub(super) fn only(offset: i64) -> Range<i64> {
    offset..offset.saturating_add(1)
}
