//! Verifies that a mirror holds each source record once, in order, with the right bytes.

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};

use crate::clients::{PATIENCE, partitions, reader, total};
use crate::orders::{SCHEMA_ID, SCHEMA_VERSION};
use crate::records::{Format, Records, Shape};

const MAX_BATCH_RECORDS: usize = 1000;

#[derive(clap::Args)]
pub struct Check {
    source: String,
    mirror: String,
    #[command(flatten)]
    shape: Shape,
    /// The source offset at which each partition was started
    #[arg(long, default_value_t = 0)]
    from: i64,
    /// Expect the source's own keys and values, from the start of the batch that `from` lies in
    #[arg(long)]
    copied: bool,
}

impl Check {
    pub fn run(self, brokers: &str) -> Result<()> {
        let records = Records::new(self.shape);
        let consumer = reader(brokers, &[("enable.partition.eof", "true")])?;
        let ends = partitions(&consumer, &self.source, Offset::End)?;
        // `load` and `latency` fill all partitions alike.
        let end = total(&consumer, &ends)? / ends.count() as i64;
        consumer.assign(&partitions(&consumer, &self.mirror, Offset::Beginning)?)?;
        let (mut next, mut is_done) = (vec![self.from; ends.count()], vec![false; ends.count()]);
        while is_done.contains(&false) {
            match consumer.poll(PATIENCE).context("records are missing from the mirror")? {
                // An earlier end is a transaction that is still open.
                Err(KafkaError::PartitionEOF(at)) => {
                    is_done[at as usize] = next[at as usize] == end
                }
                message => {
                    let message = message?;
                    let (partition, at) = (message.partition(), message.offset());
                    let offset = &mut next[partition as usize];
                    if self.copied && at == 0 {
                        *offset = self.first_copied(&records, &message)?;
                    }
                    self.compare(&records, &message, *offset)
                        .with_context(|| format!("{}:{partition}:{at} is wrong", self.mirror))?;
                    *offset += 1;
                }
            }
        }
        Ok(())
    }

    fn first_copied(&self, records: &Records, first: &BorrowedMessage) -> Result<i64> {
        let mut offsets = (0..=self.from).rev().take(MAX_BATCH_RECORDS);
        let found = offsets.find(|offset| self.compare(records, first, *offset).is_ok());
        found.context("the mirror starts with none of the source's records")
    }

    fn compare(&self, records: &Records, found: &BorrowedMessage, offset: i64) -> Result<()> {
        let timestamp = found.timestamp().to_millis().context("it has no timestamp")?;
        let record = records.at(found.partition(), offset, timestamp);
        ensure!(found.key() == Some(record.key.as_bytes()), "its key differs");
        let value = if self.copied { record.source_value() } else { record.mirror_value() };
        ensure!(found.payload() == Some(&value[..]), "its value differs");
        if self.copied {
            return Ok(());
        }
        let position = format!("{}:{}:{offset}", self.source, found.partition());
        let all: [(&str, &[u8]); 6] = [
            ("metamirror.source", position.as_bytes()),
            ("id", record.id.as_bytes()),
            ("ts", &timestamp.to_be_bytes()),
            ("h-Trace-Id", record.trace.as_bytes()),
            ("sv", &SCHEMA_VERSION.to_be_bytes()),
            ("sid", &SCHEMA_ID.to_be_bytes()),
        ];
        let wanted = if self.shape.format == Format::Avro { &all[..] } else { &all[..4] };
        let headers: Vec<_> = found.headers().iter().flat_map(|headers| headers.iter()).collect();
        for (name, value) in wanted {
            let is_there = headers.iter().any(|h| h.key == *name && h.value == Some(*value));
            ensure!(is_there, "it lacks the header `{name}: {}`", value.escape_ascii());
        }
        ensure!(headers.len() == wanted.len(), "it has {} headers", headers.len());
        Ok(())
    }
}
