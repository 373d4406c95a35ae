//! Measures how much more room records take on a mirror than on its source, for its `retention.bytes`.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::batch::{BatchWriter, Compressor};
use crate::clock::Instant;
use crate::job::Job;
use crate::kafka::{Cluster, Scanner};
use crate::mirror::{ClusterView, SourceTopic};
use crate::protocol::{KafkaError, Lookup, Span};
use crate::record::Position;
use crate::throttle::warn_throttled;
use crate::topology::{Outcome, Processor};

const SAMPLE_RECORDS: i64 = 2000;
const SAMPLE_BYTES: usize = 1 << 20;
const INTERVAL: Duration = Duration::from_secs(30);
/// Looks at the clusters wait meanwhile, so the other topics get their turn at the next.
const TIME_PER_LOOK: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// By source topic, for those with a size limit.
#[derive(Default)]
pub(super) struct Growths(HashMap<Arc<str>, Measured>);

#[derive(Default)]
struct Measured {
    /// The highest so far, since the mirror may still hold those records.
    growth: Option<f64>,
    at: Option<Instant>,
    /// The sum of the source's ends then.
    reached: i64,
}

impl Growths {
    pub fn of(&self, source: &str) -> Option<f64> {
        self.0.get(source)?.growth
    }

    /// With `is_patient`, it measures all topics however long that takes.
    pub fn refresh(&mut self, job: &Job, source: &Cluster, view: &ClusterView, is_patient: bool) {
        self.0.retain(|name, _| view.topics.contains_key(name));
        let mut topics: Vec<_> = view.topics.values().collect();
        topics.retain(|topic| topic.source.config().retention_bytes().is_some());
        // Those that have waited longest come first.
        topics.sort_by_cached_key(|topic| {
            let at = self.0.get(&topic.route.source).and_then(|measured| measured.at);
            std::cmp::Reverse(at.map_or(Duration::MAX, |at| at.elapsed()))
        });
        let (began, mut scanner) = (Instant::now(), None);
        for topic in topics {
            let name = &topic.route.source;
            let measured = self.0.entry(Arc::clone(name)).or_default();
            // One that has no figure yet is tried at each look, so that its first records give one.
            let is_fresh =
                measured.growth.is_some() && measured.at.is_some_and(|at| at.elapsed() < INTERVAL);
            if is_fresh || (began.elapsed() > TIME_PER_LOOK && !is_patient) {
                continue;
            }
            measured.at = Some(Instant::now());
            let scanner =
                scanner.get_or_insert_with(|| Scanner::new(source).with_timeout(READ_TIMEOUT));
            if let Err(error) = measured.measure(job, source, scanner, topic) {
                warn_throttled!(
                    name,
                    "growth",
                    topic = &**name,
                    "cannot weigh the source, retrying: {error}"
                );
            }
        }
    }
}

impl Measured {
    /// Samples the newest records of the largest partition, and at first its oldest too.
    fn measure(
        &mut self,
        job: &Job,
        source: &Cluster,
        scanner: &mut Scanner,
        topic: &SourceTopic,
    ) -> Result<(), KafkaError> {
        let led = topic
            .source
            .described()
            .map(|found| found.partitions_with_leaders(&topic.route.source));
        let spans = source.spans(&led.unwrap_or_default(), Lookup::StableEnd)?;
        let reached = spans.iter().fold(0_i64, |sum, span| sum.wrapping_add(span.to.next_offset()));
        let largest = spans.into_iter().max_by_key(|span| span.from.distance_to(span.to));
        let Some(whole) = largest.filter(|_| reached != self.reached) else { return Ok(()) };
        let newest = whole.from.max(Position::before(whole.to.next_offset() - SAMPLE_RECORDS));
        let oldest = (self.growth.is_none() && whole.from < newest).then_some(whole.from);
        for from in oldest.into_iter().chain([newest]) {
            let Some(found) = growth(job, scanner, topic, Span { from, ..whole.clone() })? else {
                return Ok(());
            };
            self.growth = Some(self.growth.unwrap_or(found).max(found));
        }
        self.reached = reached;
        Ok(())
    }
}

/// Writes whole batches of the source as `run` would, one for one, and compares their sizes. It gives
/// `None` while a schema is being fetched.
fn growth(
    job: &Job,
    scanner: &mut Scanner,
    topic: &SourceTopic,
    mut span: Span,
) -> Result<Option<f64>, KafkaError> {
    let mut batches = VecDeque::new();
    let mut source_bytes = 0;
    scanner.weigh(&span, |size, end| {
        source_bytes += size;
        batches.push_back((size, end));
        source_bytes < SAMPLE_BYTES
    })?;
    // The span may start inside its first batch, whose own start is not known.
    if batches.len() > 1
        && let Some((size, end)) = batches.pop_front()
    {
        source_bytes -= size;
        span.from = end;
    }

    let mut processor = Processor::new(&topic.route, &job.schemas);
    let mut compressor = Compressor::new(job.target().compression_level());
    let chosen_codec = topic.route.codec(job.target().codec());
    let mut mirror_bytes = 0;
    span.to = batches.back().map_or(span.from, |(_, end)| *end);
    scanner.open(&[span]);
    let mut next = scanner.read_stored()?;
    for (_, end) in batches {
        let mut writer = BatchWriter::default();
        let mut codec = None;
        while let Some((record, storage)) =
            next.take_if(|(record, _)| end.has_passed(record.offset))
        {
            match processor.process(&record) {
                None => return Ok(None),
                Some(Outcome::Mirror(mirrored, _)) => {
                    writer.append(&mirrored);
                    codec = Some(chosen_codec.unwrap_or(storage.codec));
                }
                Some(Outcome::Filtered(_) | Outcome::DeadLetter(_)) => {}
            }
            next = scanner.read_stored()?;
        }
        if let Some(codec) = codec {
            mirror_bytes += writer.finish(codec, &mut compressor).size();
        }
    }
    Ok((source_bytes > 0).then(|| mirror_bytes as f64 / source_bytes as f64))
}
