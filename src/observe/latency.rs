//! The latency histograms. The `prometheus` crate's own take one record at a time, and a batch
//! brings thousands that have the same latency.

use prometheus::proto::{Bucket, Histogram, LabelPair, Metric, MetricFamily, MetricType};

/// From a millisecond to a week, in seconds.
pub(super) const BUCKETS: [f64; 26] = [
    0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0,
    10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 10_800.0, 21_600.0, 86_400.0, 259_200.0, 604_800.0,
];

#[derive(Clone, Default)]
pub(super) struct Latencies {
    pub end_to_end: Distribution,
    pub live: Distribution,
    pub mirror: Distribution,
}

impl Latencies {
    pub fn add(&mut self, other: &Self) {
        self.end_to_end.add(&other.end_to_end);
        self.live.add(&other.live);
        self.mirror.add(&other.mirror);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Distribution {
    /// For each bucket by itself, and last for what lies beyond them all.
    counts: [u64; BUCKETS.len() + 1],
    sum: f64,
}

impl Distribution {
    pub(super) fn observe(&mut self, seconds: f64, records: u64) {
        self.counts[BUCKETS.partition_point(|bound| *bound < seconds)] += records;
        self.sum += seconds * records as f64;
    }

    pub(super) fn add(&mut self, other: &Self) {
        for (sum, count) in self.counts.iter_mut().zip(other.counts) {
            *sum += count;
        }
        self.sum += other.sum;
    }

    /// The upper bound, in seconds, of the bucket that holds a quantile of what was observed after
    /// `earlier`. The last bound also stands for all that lies beyond it.
    pub fn quantile_since(&self, earlier: &Self, quantile: f64) -> Option<f64> {
        let count =
            |bucket: usize| self.counts[bucket].saturating_sub(earlier.counts[bucket]) as f64;
        let mut rank = quantile * (0..self.counts.len()).map(count).sum::<f64>();
        if rank <= 0.0 {
            return None;
        }
        for (bucket, upper) in BUCKETS.into_iter().enumerate() {
            rank -= count(bucket);
            if rank <= 0.0 {
                return Some(upper);
            }
        }
        BUCKETS.last().copied()
    }

    fn to_metric(&self, topic: Option<&str>) -> Metric {
        let mut buckets = Vec::new();
        let mut below = 0;
        for (bound, count) in BUCKETS.into_iter().zip(self.counts) {
            below += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(below);
            buckets.push(bucket);
        }
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets);
        histogram.set_sample_count(self.counts.iter().sum());
        histogram.set_sample_sum(self.sum);
        let label = |topic: &str| {
            let mut label = LabelPair::default();
            label.set_name("topic".into());
            label.set_value(topic.into());
            label
        };
        let mut metric = Metric::from_label(topic.into_iter().map(label).collect());
        metric.set_histogram(histogram);
        metric
    }
}

/// The three histograms of each topic, for a scrape.
pub(super) fn families(topics: &[(Option<String>, Latencies)]) -> Vec<MetricFamily> {
    let family = |name: &str, help: &str, pick: fn(&Latencies) -> &Distribution| {
        let mut family = MetricFamily::default();
        family.set_name(format!("metamirror_{name}_latency_seconds"));
        family.set_help(help.into());
        family.set_field_type(MetricType::HISTOGRAM);
        family.set_metric(
            topics.iter().map(|(topic, all)| pick(all).to_metric(topic.as_deref())).collect(),
        );
        family
    };
    if topics.is_empty() {
        return Vec::new();
    }
    vec![
        family("end_to_end", "From reception time to readable on the mirror.", |all| {
            &all.end_to_end
        }),
        family(
            "live",
            "From reception time to readable on the mirror, without backfilled records.",
            |all| &all.live,
        ),
        family("mirror", "From consumed to readable on the mirror.", |all| &all.mirror),
    ]
}
