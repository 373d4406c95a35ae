//! The floor: what consuming and producing cost through rdkafka, with no work between them.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use crate::clients::{config, send, writer};
use crate::orders::{SCHEMA_ID, SCHEMA_VERSION};
use crate::records::Format;

/// The real values are in the bodies. These have their lengths.
pub const ID: &str = "00000000-0000-4000-8000-000000000000";
pub const TRACE: &str = "00000000000000000000000000000000";

/// Keep these as metamirror's defaults: `src/kafka/settings.rs`, with one thread's share of memory.
const CONSUMER: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("isolation.level", "read_committed"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "20000"),
    ("heartbeat.interval.ms", "1000"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.wait.max.ms", "250"),
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.error.backoff.ms", "100"),
    ("check.crcs", "true"),
    ("queued.max.messages.kbytes", "2048"),
    ("queued.min.messages", "4096"),
    ("enable.metrics.push", "false"),
];
const PRODUCER: &[(&str, &str)] = &[
    ("enable.gapless.guarantee", "true"),
    ("message.timeout.ms", "0"),
    ("linger.ms", "5"),
    ("batch.size", "1000000"),
    ("queue.buffering.max.kbytes", "8192"),
    ("retry.backoff.ms", "10"),
    ("enable.metrics.push", "false"),
];
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Records between two looks at the delivery reports and the clock.
const BURST: usize = 64;

#[derive(clap::Args)]
pub struct Copy {
    group: String,
    source: String,
    mirror: String,
    #[arg(long)]
    format: Format,
    #[arg(long, default_value = "none")]
    compression: String,
}

impl Copy {
    pub fn run(self, brokers: &str) -> Result<()> {
        let consumer: BaseConsumer =
            config(brokers, CONSUMER).set("group.id", &self.group).create()?;
        let compression = [("compression.type", self.compression.as_str())];
        let producer = writer(brokers, &[PRODUCER, &compression].concat())?;
        consumer.subscribe(&[&self.source])?;
        let (mut position, mut committed_at) = (String::new(), Instant::now());
        loop {
            for _ in 0..BURST {
                let Some(message) = consumer.poll(Duration::from_millis(100)) else { break };
                let message = message?;
                let timestamp = message.timestamp().to_millis().unwrap_or_default();
                position.clear();
                write!(position, "{}:{}:{}", self.source, message.partition(), message.offset())?;
                let mut record = BaseRecord::to(&self.mirror)
                    .partition(message.partition())
                    .timestamp(timestamp)
                    .headers(self.headers(timestamp, &position));
                (record.key, record.payload) = (message.key(), message.payload());
                send(&producer, record)?;
            }
            producer.poll(Duration::ZERO);
            if committed_at.elapsed() >= COMMIT_INTERVAL {
                // A floor need not wait for acknowledgements, and an error here costs only a repeat.
                let _ = consumer.commit(&consumer.position()?, CommitMode::Async);
                committed_at = Instant::now();
            }
        }
    }

    fn headers(&self, timestamp: i64, position: &str) -> OwnedHeaders {
        let add = |headers: OwnedHeaders, key, value: &[u8]| {
            headers.insert(Header { key, value: Some(value) })
        };
        let mut headers = add(OwnedHeaders::new_with_capacity(6), "id", ID.as_bytes());
        headers = add(headers, "ts", &timestamp.to_be_bytes());
        if self.format == Format::Avro {
            headers = add(headers, "sv", &SCHEMA_VERSION.to_be_bytes());
            headers = add(headers, "sid", &SCHEMA_ID.to_be_bytes());
        }
        headers = add(headers, "h-Trace-Id", TRACE.as_bytes());
        add(headers, "metamirror.source", position.as_bytes())
    }
}
