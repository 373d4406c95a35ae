//! A partition on a broker, as the [`Log`] that the rules in `mirror` read.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::cluster::Cluster;
use super::scanner::Scanner;
use crate::batch::{Codec, Storage};
use crate::mirror::{Described, Log, Logs, SourceTopic};
use crate::protocol::{Lookup, Span};
use crate::record::{Bookmark, Partition, Position, Record};

/// Outputs end after their open transactions. A scan waits for those, and then has seen everything
/// that was written for the committed positions.
pub(crate) const OUTPUT_END: Lookup = Lookup::HighWatermark;

/// It has connections of its own, so one is turned to partition after partition.
pub(crate) struct KafkaLog {
    cluster: Arc<Cluster>,
    scanner: Scanner,
    /// Where a partition is taken to end.
    end: Lookup,
    span: Span,
    exists: bool,
    /// It is taken to start here at the earliest.
    hidden_before: Position,
    peeked: Option<(Record<'static>, Storage)>,
    last_read: Option<(Position, Storage)>,
}

impl KafkaLog {
    pub fn for_sources(cluster: &Arc<Cluster>) -> Self {
        Self::new(cluster, Lookup::StableEnd)
    }

    pub fn for_outputs(cluster: &Arc<Cluster>) -> Self {
        Self::new(cluster, OUTPUT_END)
    }

    /// Sets how long `read` waits for one record.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { scanner: self.scanner.with_timeout(timeout), ..self }
    }

    pub fn turn_to_source(&mut self, topic: &SourceTopic, number: i32) -> Result<()> {
        self.turn_to(topic.partition(number), topic.source.described())
    }

    /// Takes the bounds that the partition has now. One that does not exist is empty.
    pub fn turn_to(&mut self, partition: Partition, topic: Option<&Described>) -> Result<()> {
        self.exists = topic.is_some_and(|topic| partition.number < topic.info.partition_count());
        self.hidden_before = Position::default();
        self.span = if self.exists {
            self.cluster.spans(&[partition], self.end)?.remove(0)
        } else {
            empty_span(partition)
        };
        self.seek(Range::default())
    }

    /// Takes the partition to start here, until it is turned to another.
    pub fn hide_before(&mut self, position: Position) {
        self.hidden_before = position.min(self.span.to).max(self.hidden_before);
        self.span.from = self.span.from.max(self.hidden_before);
    }

    /// Of the batch that held the last record that was read.
    pub fn last_codec(&self) -> Codec {
        self.last_read.map(|(_, storage)| storage.codec).unwrap_or_default()
    }

    /// Where reading went on, if retention has overtaken it since the last seek.
    pub fn overtaken_to(&self) -> Option<Position> {
        self.scanner.overtaken_to()
    }

    fn new(cluster: &Arc<Cluster>, end: Lookup) -> Self {
        Self {
            cluster: Arc::clone(cluster),
            scanner: Scanner::new(cluster),
            end,
            span: empty_span(Partition::new("", 0)),
            exists: false,
            hidden_before: Position::default(),
            peeked: None,
            last_read: None,
        }
    }
}

impl Logs<KafkaLog> {
    pub fn connect(source: &Arc<Cluster>, target: &Arc<Cluster>) -> Self {
        Self::new(KafkaLog::for_sources(source), KafkaLog::for_outputs(target))
    }

    pub fn turn_to(&mut self, topic: &SourceTopic, number: i32) -> Result<()> {
        // The mirror's end comes first: whatever it holds up to there is then within the source's bounds.
        let mirror = Partition::new(Arc::clone(&topic.route.mirror), number);
        self.mirror.turn_to(mirror, topic.mirror.as_ref())?;
        self.mirror.hide_before(topic.stretch.start(number));
        self.source.turn_to_source(topic, number)?;
        self.set_partition(topic, number);
        Ok(())
    }
}

fn empty_span(partition: Partition) -> Span {
    Span { partition, from: Position::default(), to: Position::default() }
}

impl Log for KafkaLog {
    const NEAR: u64 = 1000;

    fn bounds(&self) -> Range<Position> {
        self.span.from..self.span.to
    }

    fn seek(&mut self, range: Range<Position>) -> Result<()> {
        (self.peeked, self.last_read) = (None, None);
        let (from, to) = (range.start.max(self.span.from), range.end.min(self.span.to));
        self.scanner.open(&[Span { partition: self.span.partition.clone(), from, to }]);
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Record<'static>>> {
        let next =
            self.peeked.take().map_or_else(|| self.scanner.read_stored(), |next| Ok(Some(next)))?;
        let Some((record, storage)) = next else { return Ok(None) };
        self.last_read = Some((Position::after(record.offset), storage));
        Ok(Some(record))
    }

    fn peek(&mut self) -> Result<Option<&Record<'static>>> {
        if self.peeked.is_none() {
            self.peeked = self.scanner.read_stored()?;
        }
        Ok(self.peeked.as_ref().map(|(record, _)| record))
    }

    fn last_read(&self) -> Option<Bookmark> {
        self.last_read
            .map(|(position, storage)| Bookmark { position, leader_epoch: storage.leader_epoch })
    }

    fn recycle(&mut self, record: Record<'static>) {
        self.scanner.recycle(record);
    }

    fn position_at(&self, millis: i64) -> Result<Position> {
        Ok(self.cluster.position(&self.span.partition, Lookup::Time(millis))?)
    }

    fn follow(&mut self) -> Result<bool> {
        let old_end = self.span.to;
        if self.exists {
            self.span.to = self.cluster.position(&self.span.partition, self.end)?;
        }
        self.seek(old_end..self.span.to)?;
        Ok(self.span.to > old_end)
    }

    fn refresh_start(&mut self) -> Result<Position> {
        if self.exists {
            self.span.from =
                self.cluster.position(&self.span.partition, Lookup::Start)?.max(self.hidden_before);
        }
        Ok(self.span.from)
    }

    fn holds_bytes_from(&mut self, from: Position, bytes: u64) -> Result<bool> {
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
}
