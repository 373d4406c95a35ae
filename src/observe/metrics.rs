//! The counters and histograms. Labels hold topic names and words from closed lists, never text
//! from a record.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, Opts, Registry};
use serde::Serialize;
use strum::VariantNames;

use super::latency::{Distribution, Latencies};
use crate::job::Histograms;
use crate::mirror::TimeDoubt;
use crate::record::Reason;
use crate::topology::{Field, IdSource};

pub(super) const OUTCOMES: [&str; 3] = ["mirrored", "filtered", "dead_letter"];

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
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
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

    /// Each with its topic, or one sum without.
    pub(super) fn latencies(&self) -> Vec<(Option<String>, Latencies)> {
        let topics = self.topics.lock();
        if self.histograms == Histograms::Topic {
            let of_topic = |(name, topic): (&String, &Arc<TopicMetrics>)| {
                (Some(name.clone()), topic.latencies.lock().clone())
            };
            return topics.iter().map(of_topic).collect();
        }
        let mut sum = Latencies::default();
        for topic in topics.values() {
            let latencies = topic.latencies.lock();
            sum.end_to_end.add(&latencies.end_to_end);
            sum.live.add(&latencies.live);
            sum.mirror.add(&latencies.mirror);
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
        self.topics
            .lock()
            .iter()
            .map(|(name, topic)| (name.clone(), Totals::of([&**topic])))
            .collect()
    }

    pub fn totals(&self) -> Totals {
        Totals::of(self.topics.lock().values().map(Arc::as_ref))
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
    fn of<'t>(topics: impl IntoIterator<Item = &'t TopicMetrics>) -> Self {
        let sum = |totals: &mut [u64], counters: &[IntCounter]| {
            totals.iter_mut().zip(counters).for_each(|(t, c)| *t += c.get())
        };
        let (mut totals, mut records) = (Self::default(), [0; 3]);
        for topic in topics {
            sum(&mut records, &topic.records);
            sum(&mut totals.reasons, &topic.dead_letters);
            sum(&mut totals.id_sources, &topic.id_sources);
            let latencies = topic.latencies.lock();
            totals.live_latency.add(&latencies.live);
            totals.mirror_latency.add(&latencies.mirror);
        }
        [totals.mirrored, totals.filtered, totals.dead_letters] = records;
        totals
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
