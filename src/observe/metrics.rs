//! The counters and histograms. Labels hold topic names and words from closed lists, never text
//! from a record.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, Opts, Registry};
use serde::Serialize;
use strum::VariantNames;

use super::latency::{Distribution, Latencies};
use crate::job::Histograms;
use crate::mirror::{ClusterView, TimeDoubt, Unavailable};
use crate::record::Reason;
use crate::topology::{Field, IdSource};

pub(super) const OUTCOMES: [&str; 3] = ["mirrored", "filtered", "dead_letter"];

/// A deleted topic's series stay this long, so that a scrape can see their last values.
const DELETED_SERIES_LIFETIME: Duration = Duration::from_secs(20);

pub(crate) struct Metrics {
    pub(super) registry: Registry,
    /// Succeeded and failed.
    pub(super) commits: IntCounter,
    pub(super) failed_commits: IntCounter,
    pub(super) aborts: IntCounter,
    /// Indexed by [`crate::engine::Rebalance`].
    pub(super) rebalances: [IntCounter; 3],
    families: Families,
    histograms: Histograms,
    topics: Mutex<BTreeMap<String, Arc<TopicMetrics>>>,
    /// When a view last had each topic. It is locked before `topics`.
    seen_at: Mutex<HashMap<Arc<str>, Instant>>,
    /// What the deleted topics had counted, so that no sum falls. It is locked after `topics`.
    deleted: Mutex<(Totals, Latencies)>,
}

#[derive(Clone, Serialize)]
pub(super) struct RecentDeadLetter {
    pub at_ms: i64,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub reason: &'static str,
    pub message: String,
}

struct Families {
    records: IntCounterVec,
    dead_letters: IntCounterVec,
    id_sources: IntCounterVec,
    disagreements: IntCounterVec,
    bytes: IntCounterVec,
    guessed: IntCounterVec,
    doubtful_times: IntCounterVec,
    backfilled: IntCounterVec,
    saved_writes: IntCounterVec,
    skewed: IntCounterVec,
    skew: GaugeVec,
}

/// One topic's series, looked up once.
pub(super) struct TopicMetrics {
    /// Indexed as [`OUTCOMES`].
    pub records: [IntCounter; 3],
    pub dead_letters: [IntCounter; Reason::ALL.len()],
    pub id_sources: [IntCounter; 4],
    pub disagreements: [IntCounter; 4],
    /// In and out.
    pub bytes: [IntCounter; 2],
    pub guessed: IntCounter,
    /// Indexed by [`TimeDoubt::index`].
    pub doubtful_times: [IntCounter; 2],
    pub backfilled: IntCounter,
    pub saved_writes: IntCounter,
    pub skewed: IntCounter,
    pub skew: Gauge,
    pub latencies: Mutex<Latencies>,
    /// One for each reason, so that a flood of one kind does not hide the others.
    pub latest_dead_letters: Mutex<BTreeMap<&'static str, RecentDeadLetter>>,
}

impl Metrics {
    pub fn new(histograms: Histograms) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(opts(name, help), labels)?)
        };
        let skew_help =
            "How far the latest reception time was ahead of this process's clock; 0 if it was not.";
        let families = Families {
            records: counter("records_total", "Records settled.", &["topic", "outcome"])?,
            dead_letters: counter(
                "dead_letters_total",
                "Dead letters settled.",
                &["topic", "reason"],
            )?,
            id_sources: counter(
                "metadata_source_total",
                "Where the id of a mirrored or filtered record was found.",
                &["topic", "source"],
            )?,
            disagreements: counter(
                "reader_disagreements_total",
                "Records whose readers found different values for a field.",
                &["topic", "field"],
            )?,
            bytes: counter(
                "bytes_total",
                "Bytes of keys, values and headers of settled records, before compression.",
                &["topic", "direction"],
            )?,
            guessed: counter(
                "guessed_schemas_total",
                "Avro records that named no schema and were read with the newest that fits.",
                &["topic"],
            )?,
            doubtful_times: counter(
                "doubtful_times_total",
                "Records sent to the mirror already past its retention, or with a time in the wrong unit.",
                &["topic", "doubt"],
            )?,
            backfilled: counter(
                "backfill_records_total",
                "Settled records that were in the source before their partition was assigned.",
                &["topic"],
            )?,
            saved_writes: counter(
                "saved_writes_total",
                "Settled records that were not written, because an earlier owner had written them.",
                &["topic"],
            )?,
            skewed: counter(
                "clock_skew_records_total",
                "Mirrored records whose reception time was in the future.",
                &["topic"],
            )?,
            skew: add(
                &registry,
                GaugeVec::new(opts("clock_skew_seconds", skew_help), &["topic"])?,
            )?,
        };
        let commits = counter("commits_total", "Commits of offsets or transactions.", &["result"])?;
        let rebalances =
            counter("rebalances_total", "Changes to a worker's assignment.", &["kind"])?;
        let aborts = opts(
            "aborts_total",
            "Times that writes were given up and their records were read again.",
        );
        Ok(Self {
            failed_commits: commits.with_label_values(&["failed"]),
            commits: commits.with_label_values(&["ok"]),
            aborts: add(&registry, IntCounter::with_opts(aborts)?)?,
            rebalances: ["assigned", "revoked", "lost"]
                .map(|kind| rebalances.with_label_values(&[kind])),
            registry,
            families,
            histograms,
            topics: Mutex::default(),
            seen_at: Mutex::default(),
            deleted: Mutex::default(),
        })
    }

    /// Creates all of a topic's series at 0 on first use, so that `increase` sees the first event.
    pub(super) fn topic(&self, topic: &str) -> Arc<TopicMetrics> {
        let families = &self.families;
        let create = || TopicMetrics {
            records: series(&families.records, topic, &OUTCOMES),
            dead_letters: series(&families.dead_letters, topic, &Reason::ALL.map(Reason::as_str)),
            id_sources: series(&families.id_sources, topic, IdSource::VARIANTS),
            disagreements: series(&families.disagreements, topic, Field::VARIANTS),
            bytes: series(&families.bytes, topic, &["in", "out"]),
            guessed: families.guessed.with_label_values(&[topic]),
            doubtful_times: series(&families.doubtful_times, topic, TimeDoubt::VARIANTS),
            backfilled: families.backfilled.with_label_values(&[topic]),
            saved_writes: families.saved_writes.with_label_values(&[topic]),
            skewed: families.skewed.with_label_values(&[topic]),
            skew: families.skew.with_label_values(&[topic]),
            latencies: Mutex::default(),
            latest_dead_letters: Mutex::default(),
        };
        Arc::clone(self.topics.lock().entry(topic.to_owned()).or_insert_with(|| Arc::new(create())))
    }

    /// Gives a topic its series before its first record. For thousands of topics, only the main ones.
    pub(super) fn announce(&self, topic: &str) {
        match self.histograms {
            Histograms::Topic => _ = self.topic(topic),
            Histograms::Total => {
                _ = series::<{ OUTCOMES.len() }>(&self.families.records, topic, &OUTCOMES)
            }
        }
    }

    /// Removes the series of the topics that no view has had for a while.
    pub(super) fn forget_deleted_topics(&self, view: &ClusterView, now: Instant) {
        let mut seen_at = self.seen_at.lock();
        let unreadable =
            view.unavailable.iter().filter(|(_, why)| matches!(why, Unavailable::Unreadable(_)));
        for name in view.topics.keys().chain(unreadable.map(|(name, _)| name)) {
            seen_at.insert(Arc::clone(name), now);
        }
        for name in self.topics.lock().keys() {
            if !seen_at.contains_key(name.as_str()) {
                seen_at.insert(name.as_str().into(), now);
            }
        }
        let gone = seen_at.extract_if(|_, at| now - *at > DELETED_SERIES_LIFETIME);
        let gone: HashSet<_> = gone.map(|(name, _)| name).collect();
        if gone.is_empty() {
            return;
        }
        let (mut topics, mut deleted) = (self.topics.lock(), self.deleted.lock());
        for topic in gone.iter().filter_map(|name| topics.remove(&**name)) {
            deleted.0.add(&topic);
            deleted.1.add(&topic.latencies.lock());
        }
        self.families.remove(&gone);
    }

    /// Each with its topic, or one sum without.
    pub(super) fn latencies(&self) -> Vec<(Option<String>, Latencies)> {
        let topics = self.topics.lock();
        if self.histograms == Histograms::Topic {
            let of_topic = |(name, topic): (&String, &Arc<TopicMetrics>)| {
                (Some(name.clone()), topic.latencies.lock().clone())
            };
            return topics.iter().map(of_topic).collect();
        }
        let mut sum = self.deleted.lock().1.clone();
        for topic in topics.values() {
            sum.add(&topic.latencies.lock());
        }
        vec![(None, sum)]
    }

    /// The latest for each topic and reason, the newest first.
    pub(super) fn recent_dead_letters(&self) -> Vec<RecentDeadLetter> {
        let mut letters = Vec::new();
        for topic in self.topics.lock().values() {
            letters.extend(topic.latest_dead_letters.lock().values().cloned());
        }
        letters.sort_by_key(|letter| std::cmp::Reverse(letter.at_ms));
        letters
    }

    /// The counts of each topic so far.
    pub fn by_topic(&self) -> BTreeMap<String, Totals> {
        let mut by_topic = BTreeMap::<String, Totals>::new();
        for (name, topic) in self.topics.lock().iter() {
            by_topic.entry(name.clone()).or_default().add(topic);
        }
        by_topic
    }

    pub fn totals(&self) -> Totals {
        let topics = self.topics.lock();
        let mut totals = self.deleted.lock().0.clone();
        topics.values().for_each(|topic| totals.add(topic));
        totals
    }
}

impl Families {
    fn remove(&self, topics: &HashSet<Arc<str>>) {
        let Self {
            records,
            dead_letters,
            id_sources,
            disagreements,
            bytes,
            guessed,
            doubtful_times,
            backfilled,
            saved_writes,
            skewed,
            skew,
        } = self;
        let counters = [
            records,
            dead_letters,
            id_sources,
            disagreements,
            bytes,
            guessed,
            doubtful_times,
            backfilled,
            saved_writes,
            skewed,
        ];
        for family in counters {
            remove_series(family, topics);
        }
        remove_series(skew, topics);
    }
}

fn remove_series(family: &MetricVec<impl MetricVecBuilder>, topics: &HashSet<Arc<str>>) {
    for series in family.collect().iter().flat_map(|collected| collected.get_metric()) {
        let labels: HashMap<_, _> =
            series.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if topics.contains(labels["topic"]) {
            family.remove(&labels).expect("the series has just been listed");
        }
    }
}

/// Counts since the start, for some topics together.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub mirrored: u64,
    pub filtered: u64,
    pub dead_letters: u64,
    /// Indexed as [`Reason::ALL`].
    pub reasons: [u64; Reason::ALL.len()],
    /// Indexed by [`IdSource`].
    pub id_sources: [u64; 4],
    pub live_latency: Distribution,
    pub mirror_latency: Distribution,
}

impl Totals {
    fn add(&mut self, topic: &TopicMetrics) {
        let sum = |totals: &mut [u64], counters: &[IntCounter]| {
            totals.iter_mut().zip(counters).for_each(|(t, c)| *t += c.get())
        };
        let [mirrored, filtered, dead_letters] = &topic.records;
        self.mirrored += mirrored.get();
        self.filtered += filtered.get();
        self.dead_letters += dead_letters.get();
        sum(&mut self.reasons, &topic.dead_letters);
        sum(&mut self.id_sources, &topic.id_sources);
        let latencies = topic.latencies.lock();
        self.live_latency.add(&latencies.live);
        self.mirror_latency.add(&latencies.mirror);
    }
}

pub(super) fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("metamirror")
}

pub(super) fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

fn series<const N: usize>(family: &IntCounterVec, topic: &str, labels: &[&str]) -> [IntCounter; N] {
    assert_eq!(labels.len(), N, "each label has its counter");
    std::array::from_fn(|index| family.with_label_values(&[topic, labels[index]]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_topic_loses_its_series_after_a_while_and_no_sum_falls() {
        let (metrics, began) = (Metrics::new(Histograms::Total).unwrap(), Instant::now());
        let has_series = || {
            let families = metrics.registry.gather();
            let mut series = families.iter().flat_map(|family| family.get_metric());
            series.any(|one| one.get_label().iter().any(|label| label.value() == "gone"))
        };
        metrics.topic("gone").records[0].inc();
        metrics.topic("gone").latencies.lock().live.observe(1.0, 1);
        metrics.forget_deleted_topics(&ClusterView::default(), began);
        assert!(has_series());
        metrics.forget_deleted_topics(&ClusterView::default(), began + DELETED_SERIES_LIFETIME * 2);
        assert!(!has_series() && metrics.by_topic().is_empty());
        let live = metrics.latencies()[0].1.live.quantile_since(&Distribution::default(), 0.5);
        assert_eq!((metrics.totals().mirrored, live), (1, Some(1.0)));
    }
}
