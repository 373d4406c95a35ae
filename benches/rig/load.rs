//! Preloads a source topic.

use anyhow::{Result, ensure};
use rdkafka::Offset;
use rdkafka::producer::Producer;

use crate::clients::{PATIENCE, partitions, reader, total, writer};
use crate::records::{Records, Shape};

/// A busy producer's batch, whatever the number of partitions.
const BATCH_BYTES: usize = 64 * 1024;

#[derive(clap::Args)]
pub struct Load {
    topic: String,
    /// Records in each partition, with those that it has already
    depth: i64,
    #[command(flatten)]
    shape: Shape,
    #[arg(long, default_value = "none")]
    compression: String,
}

impl Load {
    pub fn run(self, brokers: &str) -> Result<()> {
        let (records, client) = (Records::new(self.shape), reader(brokers, &[])?);
        let ends = partitions(&client, &self.topic, Offset::End)?;
        let batch = BATCH_BYTES.div_ceil(self.shape.size.max(1));
        let properties = [
            ("compression.type", self.compression.as_str()),
            ("batch.num.messages", &batch.to_string()),
            ("linger.ms", "50"),
        ];
        let producer = writer(brokers, &properties)?;
        let loaded = total(&client, &ends)? / ends.count() as i64;
        for first in (loaded..self.depth).step_by(batch) {
            for partition in 0..ends.count() as i32 {
                for offset in (first..self.depth).take(batch) {
                    records.send(&producer, &self.topic, partition, offset)?;
                }
                producer.poll(std::time::Duration::ZERO);
            }
        }
        producer.flush(PATIENCE)?;
        let (found, wanted) = (total(&client, &ends)?, self.depth * ends.count() as i64);
        ensure!(found == wanted, "`{}` holds {found} records, not {wanted}", self.topic);
        Ok(())
    }
}
