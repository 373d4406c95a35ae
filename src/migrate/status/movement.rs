//! How far the topology has got in each source partition, and how fast it goes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use crate::clock::{Instant, sleep};
use crate::job::{Clusters, Job};
use crate::kafka::Scanner;
use crate::migrate::breaks;
use crate::mirror::{Break, SourceTopic};
use crate::protocol::{Checkpoint, KafkaError, Lookup, Span};
use crate::record::{Partition, Position};
use crate::state::Decisions;

/// A record that is mirrored within this time, and one commit interval, has not been waiting.
const FEW_SECONDS: Duration = Duration::from_secs(3);
const LONGEST_WATCH: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A partition may end in transaction markers.
const TAIL_OFFSETS: i64 = 4;

/// The sources at one moment. A partition without a leader has no end.
pub(super) struct Snapshot {
    pub at: Instant,
    pub ends: HashMap<Partition, Position>,
    pub committed: HashMap<Partition, Checkpoint>,
}

/// The sources at two moments some seconds apart, or at one if nothing waited.
pub(super) struct Movement {
    pub starts: HashMap<Partition, Position>,
    pub first: Snapshot,
    pub last: Snapshot,
    pub breaks: BTreeMap<Partition, Break>,
}

impl Movement {
    /// Timestamps cannot tell how long a record has waited, since producers choose them. So it
    /// watches whether the topology reaches the ends that it saw at first.
    pub fn watch(
        job: &Job,
        clusters: &Clusters,
        topics: &[&SourceTopic],
        decisions: &Decisions,
        may_move: bool,
    ) -> Result<Self, KafkaError> {
        let all: Vec<_> = topics.iter().flat_map(|topic| topic.partitions()).collect();
        let mut led = Vec::new();
        for topic in topics {
            if let Some(source) = topic.source.described() {
                led.extend(source.partitions_with_leaders(&topic.route.source));
            }
        }
        let starts = clusters.source.positions(&led, Lookup::Start)?;
        let ends = clusters.source.positions(&led, Lookup::HighWatermark)?;
        let committed = job.checkpoints(clusters, &all)?;
        let first = Snapshot { at: Instant::now(), ends, committed };

        let mut last =
            Snapshot { at: first.at, ends: first.ends.clone(), committed: first.committed.clone() };
        let behind = |last: &Snapshot| -> Vec<Partition> {
            let is_behind =
                |partition: &&Partition| last.position(partition) < first.ends[*partition];
            led.iter().filter(is_behind).cloned().collect()
        };
        let were_behind = behind(&last);
        let limit = LONGEST_WATCH.min(FEW_SECONDS + job.settings.tuning.commit_interval);
        while may_move && first.at.elapsed() < limit && !behind(&last).is_empty() {
            sleep(POLL_INTERVAL);
            last.ends.extend(clusters.source.positions(&were_behind, Lookup::HighWatermark)?);
            last.committed.extend(job.checkpoints(clusters, &were_behind)?);
            last.at = Instant::now();
        }
        // Their ends were read before their positions, and must be read again to tell a truncation.
        let mut ahead = led.clone();
        ahead.retain(|partition| last.position(partition) > last.ends[partition]);
        last.ends.extend(clusters.source.positions(&ahead, Lookup::HighWatermark)?);
        let mut spans = Vec::new();
        for topic in topics {
            for partition in topic.partitions().into_iter().filter(|at| starts.contains_key(at)) {
                let (from, to) = (starts[&partition], last.ends[&partition]);
                spans.push((*topic, Span { partition, from, to }));
            }
        }
        let breaks = breaks::find(job, &clusters.source, spans, &last.committed, decisions)?;
        Ok(Self { starts, first, last, breaks })
    }

    /// The list that would accept every break, if the job's own does not.
    pub fn accept_gaps(&self, job: &Job) -> Option<Vec<String>> {
        let waiting = self.breaks.values().filter(|broken| !broken.is_accepted());
        let tokens = BTreeSet::from_iter(waiting.map(|broken| broken.token().to_owned()));
        (!tokens.is_empty()).then(|| job.accept_gaps().iter().cloned().chain(tokens).collect())
    }

    /// What each partition of a source holds; `None` unless all are known.
    pub fn logs_of(&self, topic: &SourceTopic) -> Option<Vec<Range<Position>>> {
        topic
            .partitions()
            .iter()
            .map(|at| Some(*self.starts.get(at)?..*self.last.ends.get(at)?))
            .collect()
    }

    /// `None` unless it is known for all of them.
    pub fn lag(&self, at: &Snapshot, partitions: &[Partition]) -> Option<u64> {
        let lag = |partition: &Partition| {
            let reached = at.position(partition).max(*self.starts.get(partition)?);
            Some(reached.distance_to(*at.ends.get(partition)?))
        };
        partitions.iter().map(lag).sum()
    }

    /// Whether a partition has got on since `earlier`, and is still short of where it ended then.
    pub fn does_a_backlog_move(&self, earlier: &Snapshot) -> bool {
        earlier.ends.iter().any(|(partition, end)| {
            let position = self.last.position(partition);
            earlier.position(partition) < position && position < *end
        })
    }

    /// The newest timestamp among the last records of each topic's partitions.
    pub fn last_writes(&self, clusters: &Clusters) -> Result<HashMap<String, i64>, KafkaError> {
        let mut spans = Vec::new();
        for (partition, end) in &self.last.ends {
            let from =
                self.starts[partition].max(Position::before(end.next_offset() - TAIL_OFFSETS));
            spans.push(Span { partition: partition.clone(), from, to: *end });
        }
        // An open transaction would keep the scan waiting.
        let partitions: Vec<_> = spans.iter().map(|span| span.partition.clone()).collect();
        let stable_ends = clusters.source.positions(&partitions, Lookup::StableEnd)?;
        spans.retain(|span| stable_ends[&span.partition] >= span.to);
        spans.sort_by(|a, b| a.partition.cmp(&b.partition));

        let mut scanner = Scanner::new(&clusters.source).with_timeout(FEW_SECONDS);
        scanner.open(&spans);
        let mut newest = HashMap::<String, i64>::new();
        while let Some(record) = scanner.read()? {
            if let Some(timestamp) = record.timestamp {
                let known = newest.entry(record.topic.into_owned()).or_insert(timestamp);
                *known = timestamp.max(*known);
            }
        }
        Ok(newest)
    }
}

impl Snapshot {
    pub fn position(&self, partition: &Partition) -> Position {
        self.committed.get(partition).map(|checkpoint| checkpoint.position).unwrap_or_default()
    }
}
