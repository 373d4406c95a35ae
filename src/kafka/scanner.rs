//! Reads fixed ranges of partitions. It joins no group and commits nothing.

use std::collections::VecDeque;
use std::time::Duration;

use super::cluster::Cluster;
use crate::batch::{BatchReader, RecordSet, Storage, Visit};
use crate::clock::{Instant, sleep};
use crate::protocol::{
    Code, Destination, Fetch, FetchPartition, KafkaError, Lookup, Span, answer_for,
};
use crate::record::{Bookmark, Partition, Position, Record};

const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_millis(200);
const FETCH_BYTES: usize = 2 << 20;
const PARTITIONS_PER_FETCH: usize = 500;
/// A guess, so that a short span does not bring a whole fetch of records that nobody wants.
const BYTES_PER_RECORD: u64 = 4096;
/// Records are copied out of their batches in steps that grow, since many callers want only one.
const FIRST_STEP_BYTES: usize = 16 << 10;
/// The records of one step stay in the processor's cache until they are read.
const MAX_STEP_BYTES: usize = 64 << 10;
const RECORD_OVERHEAD: usize = 512;
/// Fetches grow likewise.
const MIN_FETCH_BYTES: usize = 64 << 10;
const MAX_RECYCLED: usize = MAX_STEP_BYTES / RECORD_OVERHEAD;

struct OpenSpan {
    partition: Partition,
    bookmark: Bookmark,
    end: Position,
    fetched: RecordSet,
    /// The last fetch has found a transaction open at the bookmark.
    is_behind_transaction: bool,
}

pub(crate) struct Scanner {
    /// With connections of its own, because a fetch holds up what is behind it.
    cluster: Cluster,
    reader: BatchReader,
    spans: VecDeque<OpenSpan>,
    ready: VecDeque<(Record<'static>, Storage)>,
    recycled: Vec<Record<'static>>,
    step_bytes: usize,
    fetch_bytes: usize,
    overtaken_to: Option<Position>,
    silence_timeout: Duration,
}

impl Scanner {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: Cluster::new(cluster.network()),
            reader: BatchReader::new(cluster.settings().checks_checksums())
                .accepting(&cluster.settings().accept_gaps),
            spans: VecDeque::new(),
            ready: VecDeque::new(),
            recycled: Vec::new(),
            step_bytes: FIRST_STEP_BYTES,
            fetch_bytes: MIN_FETCH_BYTES,
            overtaken_to: None,
            silence_timeout: SILENCE_TIMEOUT,
        }
    }

    /// Sets how long `read` waits for one record.
    pub fn with_timeout(self, silence_timeout: Duration) -> Self {
        Self { silence_timeout, ..self }
    }

    /// Drops whatever was being read. A span that starts before its log does starts with the log.
    /// No partition may be given twice.
    pub fn open(&mut self, spans: &[Span]) {
        self.ready.clear();
        (self.fetch_bytes, self.overtaken_to) = (MIN_FETCH_BYTES, None);
        self.spans.clear();
        self.step_bytes = FIRST_STEP_BYTES;
        for span in spans.iter().filter(|span| span.from < span.to) {
            self.spans.push_back(OpenSpan {
                partition: span.partition.clone(),
                bookmark: Bookmark::at(span.from.max(Position::default())),
                end: span.to,
                fetched: RecordSet::default(),
                is_behind_transaction: false,
            });
        }
    }

    /// The next record of any span; `None` once all are read. A span that fails is dropped.
    pub fn read(&mut self) -> Result<Option<Record<'static>>, KafkaError> {
        Ok(self.read_stored()?.map(|(record, _)| record))
    }

    /// As `read`, with how the record's batch is stored.
    pub fn read_stored(&mut self) -> Result<Option<(Record<'static>, Storage)>, KafkaError> {
        if !self.ready.is_empty() {
            return Ok(self.ready.pop_front());
        }
        let mut heard_at = Instant::now();
        while self.ready.is_empty() {
            self.spans.retain(|span| span.bookmark.position < span.end);
            if self.spans.is_empty() {
                return Ok(None);
            }
            match self.spans.iter().position(|span| !span.fetched.is_empty()) {
                Some(index) => {
                    self.unpack(index)?;
                    heard_at = Instant::now();
                }
                None => self.fetch(heard_at)?,
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Takes back a record that it has given, so that the next needs no allocation.
    pub fn recycle(&mut self, record: Record<'static>) {
        if self.recycled.len() < MAX_RECYCLED && record.size() < MAX_STEP_BYTES {
            self.recycled.push(record);
        }
    }

    /// Where a span went on, if retention has overtaken it since `open`.
    pub fn overtaken_to(&self) -> Option<Position> {
        self.overtaken_to
    }

    /// The record at `offset`, if the log still holds it.
    pub fn record_at(
        &mut self,
        partition: &Partition,
        offset: i64,
    ) -> Result<Option<Record<'static>>, KafkaError> {
        let (from, to) = (Position::before(offset), Position::after(offset));
        self.open(&[Span { partition: partition.clone(), from, to }]);
        self.read()
    }

    /// Shows `visit` the first record of each span. A span that cannot be read holds no other
    /// back: its failure is returned at the end.
    pub fn first_records(
        &mut self,
        spans: &[Span],
        mut visit: impl FnMut(&Record),
    ) -> Result<(), KafkaError> {
        self.open(spans);
        let mut result = Ok(());
        let mut heard_at = Instant::now();
        loop {
            self.step_bytes = 1;
            match self.read() {
                Ok(None) => return result,
                Ok(Some(record)) => {
                    let partition = Partition::new(&*record.topic, record.partition);
                    self.spans.retain(|span| span.partition != partition);
                    visit(&record);
                    heard_at = Instant::now();
                }
                Err(error) if heard_at.elapsed() > self.silence_timeout => return Err(error),
                Err(error) => result = Err(error),
            }
        }
    }

    /// Shows `visit` the stored size of each batch of a span and the position after it, for as long
    /// as it returns true. That size is what `retention.bytes` counts.
    pub fn weigh(
        &mut self,
        span: &Span,
        mut visit: impl FnMut(usize, Position) -> bool,
    ) -> Result<(), KafkaError> {
        self.open(std::slice::from_ref(span));
        let mut heard_at = Instant::now();
        while self.spans.front().is_some_and(|span| span.bookmark.position < span.end) {
            self.fetch(heard_at)?;
            let span = &mut self.spans[0];
            for (size, end) in std::mem::take(&mut span.fetched).outline() {
                if span.bookmark.position >= span.end || !visit(size, end) {
                    return Ok(());
                }
                span.bookmark.position = span.bookmark.position.max(end);
                heard_at = Instant::now();
            }
        }
        Ok(())
    }

    fn unpack(&mut self, index: usize) -> Result<(), KafkaError> {
        let OpenSpan { partition, bookmark, end, fetched, .. } = &mut self.spans[index];
        let (ready, mut bytes) = (&mut self.ready, 0);
        let result = self.reader.read(fetched, partition, bookmark, *end, |record, storage| {
            if bytes >= self.step_bytes {
                return Visit::Left;
            }
            bytes += record.size() + RECORD_OVERHEAD;
            let mut copy = self.recycled.pop().unwrap_or_default();
            copy.copy_from(record);
            ready.push_back((copy, storage));
            Visit::Taken
        });
        self.step_bytes = MAX_STEP_BYTES.min(self.step_bytes * 4);
        // The records before a damaged batch go first. It fails again when its turn comes.
        match result {
            Err(error) if self.ready.is_empty() => {
                Err(self.give_up(index, KafkaError::lasting(error)))
            }
            _ => Ok(()),
        }
    }

    /// Fetches for the first span, and for others that have the same leader.
    fn fetch(&mut self, heard_at: Instant) -> Result<(), KafkaError> {
        let timeout = self.silence_timeout;
        if heard_at.elapsed() > timeout {
            let mut why = format!("nothing came in {timeout:?}");
            if let Some(span) = self.spans.front().filter(|span| span.is_behind_transaction) {
                why += &format!(
                    ", as a producer's transaction is open at offset {}",
                    span.bookmark.position
                );
            }
            return Err(self.give_up(0, KafkaError::no_answer(why)));
        }
        let spans: Vec<_> = self.spans.iter().take(PARTITIONS_PER_FETCH).collect();
        let answered = self.cluster.client().retry(timeout, |attempt| {
            let partitions: Vec<_> = spans.iter().map(|span| &span.partition).collect();
            let leaders =
                attempt.leaders(&partitions).or_else(|_| attempt.leaders(&partitions[..1]))?;
            let broker = leaders[0].broker;
            let led = spans.iter().zip(&leaders).filter(|(_, leader)| leader.broker == broker);
            let request = Fetch {
                partitions: led
                    .map(|(span, leader)| span.to_fetch(leader.epoch, self.fetch_bytes))
                    .collect(),
                max_wait: MAX_WAIT,
                min_bytes: 1,
                max_bytes: FETCH_BYTES,
                rack: None,
                session: None,
            };
            let answers = attempt
                .call_slowly(Destination::Broker(broker), request, MAX_WAIT)
                .map(|answer| answer.partitions);
            match answer_for(&answers, partitions[0]) {
                Err(error) if error.code() != Some(Code::OffsetOutOfRange) => Err(error),
                _ => answers,
            }
        });
        let mut answers = answered.map_err(|error| self.give_up(0, error))?;
        for span in &mut self.spans {
            match answers.remove(&span.partition) {
                Some(Ok(fetched)) => {
                    span.is_behind_transaction = (fetched.stable_end..fetched.high_watermark)
                        .contains(&span.bookmark.position);
                    span.fetched = fetched.records;
                }
                Some(Err(error)) if error.code() == Some(Code::OffsetOutOfRange) => {
                    let start = self.cluster.position(&span.partition, Lookup::Start)?;
                    if start <= span.bookmark.position {
                        sleep(MAX_WAIT);
                    } else {
                        self.overtaken_to = Some(start);
                    }
                    span.bookmark.position = span.bookmark.position.max(start);
                }
                // Another error counts once its span is the first.
                Some(Err(_)) | None => {}
            }
        }
        self.spans.rotate_left(1);
        self.fetch_bytes = FETCH_BYTES.min(self.fetch_bytes * 8);
        Ok(())
    }

    fn give_up(&mut self, index: usize, error: KafkaError) -> KafkaError {
        match self.spans.remove(index) {
            Some(span) => error.about(span.partition),
            None => error,
        }
    }
}

impl OpenSpan {
    fn to_fetch(&self, leader_epoch: Option<i32>, max_bytes: usize) -> FetchPartition {
        let guess = self.bookmark.position.distance_to(self.end).saturating_mul(BYTES_PER_RECORD);
        FetchPartition {
            partition: self.partition.clone(),
            topic_id: None,
            leader_epoch,
            position: self.bookmark.position,
            max_bytes: guess.clamp(MIN_FETCH_BYTES as u64, max_bytes as u64) as usize,
        }
    }
}
