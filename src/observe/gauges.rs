//! Series that are worked out for each scrape, so that they vanish with what they describe.

use prometheus::{GaugeVec, IntCounterVec, Registry};

use super::Watched;
use super::metrics::{add, opts};
use crate::clock::now_ms;
use crate::engine::Halt;
use crate::version::{COMMIT, VERSION};

impl Watched {
    pub(super) fn gauges(&self) -> prometheus::Result<Registry> {
        let registry = Registry::new();
        let gauge =
            |name, help, labels: &[&str]| add(&registry, GaugeVec::new(opts(name, help), labels)?);
        let of_partition = |name, help| gauge(name, help, &["topic", "partition"]);
        let with_cause = |name, help| gauge(name, help, &["topic", "partition", "cause"]);
        let lag_records = of_partition(
            "lag_records",
            "Records not yet settled; absent while that is not known.",
        )?;
        let lag_seconds = of_partition(
            "lag_seconds",
            "Age of the oldest record not yet settled; 0 when there is none.",
        )?;
        let settled = of_partition(
            "settled_offset",
            "The source offset before which every record is settled.",
        )?;
        let gap_start = of_partition(
            "gap_start_offset",
            "The first offset that left the source before it was mirrored.",
        )?;
        let gap_records = of_partition(
            "gap_records",
            "How many offsets left the source before they were mirrored.",
        )?;
        let backfilling = of_partition(
            "partition_backfilling",
            "1 until the topology first catches up with a partition.",
        )?;
        let paused = with_cause(
            "partition_paused",
            "1 while a partition waits for something that comes by itself.",
        )?;
        let halted = with_cause("partition_halted", "1 while a partition waits for an operator.")?;

        let (view, now_ms) = (self.status.view(), now_ms());
        for status in self.status.partitions() {
            let number = status.partition.number.to_string();
            let labels = [&*status.partition.topic, &number];
            if let Some(position) = status.settled {
                settled.with_label_values(&labels).set(position.next_offset() as f64);
            }
            if let Some(lag) = status.lag(now_ms) {
                lag_records.with_label_values(&labels).set(lag.records as f64);
                if let Some(seconds) = lag.seconds {
                    lag_seconds.with_label_values(&labels).set(seconds);
                }
            }
            if status.is_backfill {
                backfilling.with_label_values(&labels).set(1.0);
            }
            let Some((cause, _)) = status.condition.explanation() else { continue };
            let halt = status.condition.halt();
            let family = if halt.is_some() { &halted } else { &paused };
            family.with_label_values(&[labels[0], labels[1], cause]).set(1.0);
            if let Some(lost) = halt.and_then(Halt::lost) {
                gap_start.with_label_values(&labels).set(lost.start.next_offset() as f64);
                gap_records.with_label_values(&labels).set(lost.start.distance_to(lost.end) as f64);
            }
        }

        let missing = gauge(
            "topic_unavailable",
            "1 while a source topic does not exist or cannot be read.",
            &["topic", "cause"],
        )?;
        for (topic, why) in &self.status.unavailable(&view) {
            missing.with_label_values(&[&**topic, Halt::from(why).cause().into_str()]).set(1.0);
        }
        let retention = gauge(
            "source_retention_seconds",
            "The source topic's retention; absent if age removes nothing.",
            &["topic"],
        )?;
        let unreadable = gauge(
            "output_unreadable",
            "1 while an output may not be read, so that a crash repeats what was not committed.",
            &["topic"],
        )?;
        for (name, topic) in &view.topics {
            self.metrics.announce(name);
            unreadable
                .with_label_values(&[name])
                .set(f64::from(!topic.unreadable_outputs().is_empty()));
            if let Some(millis) = topic.source.config().retention_ms() {
                retention.with_label_values(&[name]).set(millis as f64 / 1000.0);
            }
        }

        self.add_migration_gauges(&registry)?;

        let requests = opts("registry_requests_total", "Requests to the schema registry.");
        let requests = add(&registry, IntCounterVec::new(requests, &["result"])?)?;
        let counts = self
            .job
            .schemas
            .registry()
            .map(crate::schema::Registry::request_counts)
            .unwrap_or_default();
        for (result, count) in crate::schema::Registry::RESULTS.into_iter().zip(counts) {
            requests.with_label_values(&[result]).inc_by(count);
        }
        let is_ready = f64::from(self.status.readiness().is_ok());
        gauge("ready", "1 while /readyz succeeds.", &[])?
            .with_label_values::<&str>(&[])
            .set(is_ready);
        let build = [
            VERSION,
            COMMIT,
            &crate::kafka::librdkafka_version(),
            self.job.name(),
            self.job.guarantee().into_str(),
        ];
        let labels = ["version", "commit", "librdkafka", "topology", "guarantee"];
        gauge("build_info", "Always 1.", &labels)?.with_label_values(&build).set(1.0);
        Ok(registry)
    }
}
