//! Turns what a worker does into metrics and log lines.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use prometheus::IntCounter;

use super::metrics::{Metrics, RecentDeadLetter, TopicMetrics};
use crate::clock::now_ms;
use crate::engine::{Event, Now, Observer, Rebalance, RecordCounts};
use crate::log;
use crate::mirror::TimeDoubt;
use crate::mirror::proofs::TOMBSTONES_IN_DOUBT;
use crate::record::{Defect, Partition, Record};
use crate::throttle::warn_throttled;

pub(crate) struct Recorder {
    metrics: Arc<Metrics>,
    /// Saves the lock on the shared table, which alone keeps a topic's series.
    topics: HashMap<String, Weak<TopicMetrics>>,
}

impl Recorder {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, topics: HashMap::new() }
    }

    fn series(&mut self, topic: &str) -> Arc<TopicMetrics> {
        if let Some(series) = self.topics.get(topic).and_then(Weak::upgrade) {
            return series;
        }
        self.topics.retain(|_, series| series.strong_count() > 0);
        let series = self.metrics.topic(topic);
        self.topics.insert(topic.to_owned(), Arc::downgrade(&series));
        series
    }

    fn doubtful_time(&mut self, record: &Record, doubt: TimeDoubt) {
        let topic = &*record.topic;
        let Record { partition, offset, .. } = *record;
        self.series(topic).doubtful_times[doubt.index()].inc();
        warn_throttled!(topic, doubt.into_str(), topic, partition, offset, "{doubt}");
    }

    fn dead_letter(&mut self, record: &Record, defect: &Defect) {
        let (topic, reason) = (&*record.topic, defect.reason().as_str());
        let Record { partition, offset, .. } = *record;
        warn_throttled!(
            topic,
            reason,
            topic,
            partition,
            offset,
            reason,
            "dead letter: {}",
            defect.message()
        );
        let letter = RecentDeadLetter {
            at_ms: now_ms(),
            topic: topic.to_owned(),
            partition,
            offset,
            reason,
            message: defect.message().to_owned(),
        };
        self.series(topic).latest_dead_letters.lock().insert(reason, letter);
    }
}

impl Observer for Recorder {
    fn settled(&mut self, topic: &str, counts: &RecordCounts, now: Now) {
        let series = self.series(topic);
        let mut latencies = series.latencies.lock();
        let in_process = now.elapsed.saturating_sub(counts.consumed_at);
        latencies.mirror.observe(in_process.as_secs_f64(), counts.mirrored);
        let age = |at_ms: i64| now.epoch_micros as f64 / 1e6 - at_ms as f64 / 1e3;
        let mut skewed = 0;
        for run in &counts.receptions {
            let (seconds, records) = (age(run.at_ms), u64::from(run.records));
            if seconds < 0.0 {
                skewed += records;
            }
            latencies.end_to_end.observe(seconds.max(0.0), records);
            if run.is_live {
                latencies.live.observe(seconds.max(0.0), records);
            }
        }
        drop(latencies);
        if let Some(last) = counts.receptions.last() {
            series.skew.set((-age(last.at_ms)).max(0.0));
        }
        add(&series.dead_letters, &counts.dead_letters);
        add(&series.id_sources, &counts.id_sources);
        add(&series.disagreements, &counts.disagreements);
        add(&series.bytes, &[counts.bytes_in, counts.bytes_out]);
        add(
            [&series.guessed, &series.backfilled, &series.saved_writes, &series.skewed],
            &[counts.guessed_schemas, counts.backfilled, counts.saved_writes, skewed],
        );
        add(&series.records, &[counts.mirrored, counts.filtered, counts.dead_letters.iter().sum()]);
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Rebalance(kind, partitions) => {
                let verb = match kind {
                    Rebalance::Assigned => "assigned",
                    Rebalance::Revoked => "revoked",
                    Rebalance::Lost => "lost",
                };
                if !partitions.is_empty() {
                    self.metrics.rebalances[kind as usize].inc();
                    log::info!("{verb} {}", summary(partitions));
                }
            }
            Event::DeadLetter(record, defect) => self.dead_letter(record, defect),
            Event::DoubtfulTime(record, doubt) => self.doubtful_time(record, doubt),
            Event::TombstonesInDoubt(partition) => warn_throttled!(
                &partition.topic,
                "tombstones",
                topic = &*partition.topic,
                partition = partition.number,
                "{TOMBSTONES_IN_DOUBT}; `metamirror verify --complete` tells"
            ),
            Event::Committed => self.metrics.commits.inc(),
            Event::CommitFailed(error) => {
                self.metrics.failed_commits.inc();
                warn_throttled!(
                    "worker",
                    "commit",
                    "a commit failed, and will be made again: {error}"
                );
            }
            Event::Abort(error) => {
                self.metrics.aborts.inc();
                warn_throttled!(
                    "worker",
                    "abort",
                    "giving up writes and reading their records again: {error}"
                );
            }
            Event::Halted(partition, halt) => {
                let (topic, cause) = (&*partition.topic, halt.cause().into_str());
                // A lost range is particular to its partition, so none may be suppressed.
                let subject = if halt.lost().is_some() { &partition.to_string() } else { topic };
                if let Some(suppressed) = crate::throttle::allow(subject, cause) {
                    let suppressed = (suppressed > 0).then_some(suppressed);
                    log::error!(
                        topic,
                        partition = partition.number,
                        cause,
                        suppressed,
                        "halted: {}",
                        halt.detail()
                    );
                }
            }
            Event::Throttled(duration) => {
                warn_throttled!(
                    "worker",
                    "quota",
                    "a broker throttles us for {duration:?} under a quota"
                )
            }
            Event::Retrying(what, error) => {
                warn_throttled!("worker", what, "cannot {what}, retrying: {error}")
            }
        }
    }
}

fn add<'c>(counters: impl IntoIterator<Item = &'c IntCounter>, counts: &[u64]) {
    for (counter, count) in counters.into_iter().zip(counts) {
        if *count > 0 {
            counter.inc_by(*count);
        }
    }
}

fn summary(partitions: &[Partition]) -> String {
    let mut by_topic = BTreeMap::<&str, Vec<i32>>::new();
    partitions
        .iter()
        .for_each(|partition| by_topic.entry(&partition.topic).or_default().push(partition.number));
    if partitions.len() > 24 {
        return format!("{} partitions of {} topics", partitions.len(), by_topic.len());
    }
    by_topic
        .iter()
        .map(|(topic, numbers)| format!("{topic}{numbers:?}"))
        .collect::<Vec<_>>()
        .join(", ")
}
