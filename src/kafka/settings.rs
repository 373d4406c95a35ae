//! librdkafka properties: our defaults, then the user's, then those that the guarantees rest on.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use super::Fault;

const TRANSACTION_TIMEOUT_MS: u64 = 10_000;
/// librdkafka's defaults.
const BATCHING: Batching = Batching { bytes: 1_000_000, linger: Duration::from_millis(5) };
/// A broker closes the connection on a larger request, by default.
const MAX_RECORD_BYTES: usize = 100_000_000;

/// Properties that users may not change, with the values that mean the same as ours.
const RESERVED: [(&str, &[&str], &str); 19] = [
    ("bootstrap.servers", &[], "use `brokers`"),
    ("metadata.broker.list", &[], "use `brokers`"),
    ("group.id", &[], "the group is the topology's `name`"),
    ("transactional.id", &[], "each worker has its own, which starts with the topology's `name`"),
    ("enable.auto.commit", &["false"], "only the offsets of settled records are committed"),
    ("auto.commit.enable", &["false"], "only the offsets of settled records are committed"),
    (
        "auto.offset.reset",
        &["earliest", "error"],
        "a reset would skip records silently; see `start_at` and `accept_gaps`",
    ),
    ("isolation.level", &["read_committed"], "aborted records must not be mirrored"),
    ("enable.partition.eof", &["true"], "it is how the end of a transactional topic is seen"),
    ("acks", &["all", "-1"], "a record counts as written once all in-sync replicas have it"),
    (
        "request.required.acks",
        &["all", "-1"],
        "a record counts as written once all in-sync replicas have it",
    ),
    ("enable.idempotence", &["true"], "retries would reorder records"),
    ("enable.gapless.guarantee", &[], "records would overtake a rejected one"),
    ("message.timeout.ms", &[], "records would overtake one that timed out"),
    ("delivery.timeout.ms", &[], "records would overtake one that timed out"),
    ("retries", &[], "records would overtake one that ran out of retries"),
    ("message.send.max.retries", &[], "records would overtake one that ran out of retries"),
    ("delivery.report.only.error", &["false"], "every acknowledgement is needed"),
    (
        "allow.auto.create.topics",
        &["false"],
        "the broker's defaults would not match the source; see `create_topics`",
    ),
];

/// Refuses a property that librdkafka does not accept or that would break a guarantee.
pub(crate) fn check_property(key: &str, value: &str) -> Result<(), Fault> {
    let reserved = RESERVED.iter().find(|(name, ..)| key.trim_start_matches("topic.") == *name);
    if let Some((_, _, why)) = reserved.filter(|(_, same, _)| !same.contains(&value)) {
        return Err(Fault(format!("property `{key}` cannot be changed: {why}")));
    }
    ClientConfig::new().set(key, value).create_native_config()?;
    Ok(())
}

/// How to reach a cluster.
#[derive(Clone, Default)]
pub(crate) struct ClusterSettings {
    pub brokers: String,
    pub properties: BTreeMap<String, String>,
    /// librdkafka's built-in cluster, which has no admin API.
    pub embedded: bool,
}

/// Bytes that a consumer may hold: waiting in its queue, and in one fetch from one broker.
#[derive(Clone, Copy)]
pub(crate) struct FetchBudget {
    pub queue: usize,
    pub fetch: usize,
}

/// A producer sends a partition's records once they are this large, or the first is this old.
#[derive(Clone, Copy)]
pub(crate) struct Batching {
    pub bytes: usize,
    pub linger: Duration,
}

impl ClusterSettings {
    pub fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(
            self.number("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS),
        )
    }

    pub fn batching(&self) -> Batching {
        let linger =
            ["linger.ms", "queue.buffering.max.ms"].iter().find_map(|key| self.number::<f64>(key));
        Batching {
            bytes: self.number("batch.size").unwrap_or(BATCHING.bytes).max(1),
            linger: linger
                .and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok())
                .unwrap_or(BATCHING.linger),
        }
    }

    pub fn has_static_members(&self) -> bool {
        self.properties.contains_key("group.instance.id")
    }

    pub fn compresses(&self) -> bool {
        let codecs = ["compression.type", "compression.codec"];
        codecs.iter().filter_map(|key| self.properties.get(*key)).any(|codec| codec != "none")
    }

    /// For metadata and admin calls.
    pub(super) fn admin(&self) -> ClientConfig {
        self.config(&[("metadata.max.age.ms", "1000")], &[])
    }

    /// For reading assigned ranges without joining `group` or committing to it.
    pub(super) fn reader(&self, group: &str) -> ClientConfig {
        let budget = FetchBudget { queue: 2 << 20, fetch: 1 << 20 };
        let mut config = self.consumer(group, budget, &[("fetch.wait.max.ms", "10")]);
        config.set("auto.offset.reset", "earliest").remove("group.instance.id");
        config
    }

    /// For a member of `group`; `worker` counts the members within this process.
    pub(super) fn member(&self, group: &str, worker: usize, budget: FetchBudget) -> ClientConfig {
        let mut defaults =
            vec![("fetch.wait.max.ms", "250"), ("topic.metadata.refresh.interval.ms", "10000")];
        if self.properties.get("group.protocol").is_none_or(|protocol| protocol == "classic") {
            defaults.extend([
                ("partition.assignment.strategy", "cooperative-sticky"),
                ("session.timeout.ms", "20000"),
                ("heartbeat.interval.ms", "1000"),
            ]);
        }
        let mut config = self.consumer(group, budget, &defaults);
        if let Some(instance) = self.properties.get("group.instance.id") {
            config.set("group.instance.id", format!("{instance}-{worker}"));
        }
        config.set("auto.offset.reset", "error");
        config
    }

    fn consumer(
        &self,
        group: &str,
        budget: FetchBudget,
        more_defaults: &[(&str, &str)],
    ) -> ClientConfig {
        // librdkafka insists that a fetch can hold a message of `message.max.bytes`.
        let largest = self.number("message.max.bytes").unwrap_or(budget.fetch.min(1_000_000));
        let (largest, fetch) = (largest.to_string(), budget.fetch.max(largest).to_string());
        let queue_kilobytes = (budget.queue / 1024).to_string();
        // The byte limit counts values only. A queued record also costs about this much.
        let queue_records = (budget.queue / 512).to_string();
        let defaults = [
            ("message.max.bytes", largest.as_str()),
            ("fetch.max.bytes", &fetch),
            ("queued.max.messages.kbytes", &queue_kilobytes),
            ("queued.min.messages", &queue_records),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "100"),
            // Or a batch damaged on the broker's disk would be mirrored under a new, valid checksum.
            ("check.crcs", "true"),
        ];
        let fixed = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
        ];
        self.config(&[&defaults, more_defaults].concat(), &fixed)
    }

    /// `batch_limit` is the smallest `max.message.bytes` among the topics to be written.
    pub(super) fn producer(
        &self,
        transactional_id: Option<&str>,
        batch_limit: usize,
    ) -> ClientConfig {
        let batch = batch_limit.clamp(1, self.batching().bytes).to_string();
        let (largest, timeout) =
            (MAX_RECORD_BYTES.to_string(), self.transaction_timeout().as_millis().to_string());
        let mut fixed = vec![
            ("enable.idempotence", "true"),
            ("batch.size", &batch),
            // The worker bounds what is in flight, so that one large record always fits.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
        ];
        fixed.extend(match transactional_id {
            Some(id) => [("transactional.id", id), ("transaction.timeout.ms", &timeout)],
            // No timeouts, because the gapless guarantee does not cover them.
            None => [("enable.gapless.guarantee", "true"), ("message.timeout.ms", "0")],
        });
        // Short, because transactions meet a retry whenever one follows another closely.
        let defaults = [
            ("message.max.bytes", largest.as_str()),
            ("retry.backoff.ms", "10"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ];
        self.config(&defaults, &fixed)
    }

    fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("client.id", "metamirror"),
            ("socket.keepalive.enable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            ("allow.auto.create.topics", "false"),
            ("enable.metrics.push", "false"),
        ];
        let users = self.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let mut config = ClientConfig::new();
        for (key, value) in
            common.iter().chain(defaults).copied().chain(users).chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        let debug = self.properties.contains_key("debug");
        config.set_log_level(if debug { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning });
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.properties.get(key)?.parse().ok()
    }
}
