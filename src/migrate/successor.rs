//! Whether the topology that comes after this one has written to a mirror.

use anyhow::Result;

use super::migration::Migration;
use crate::kafka::KafkaLog;
use crate::mirror::{Log, SourceTopic, writer_of};
use crate::state::Succession;

pub(super) fn has_written(
    migration: &Migration,
    topic: &SourceTopic,
    succession: &Succession,
) -> Result<bool> {
    let mut log = KafkaLog::for_outputs(&migration.clusters().target);
    for (partition, start) in topic.mirror_partitions().into_iter().zip(&succession.mirror_starts) {
        log.turn_to(partition, topic.mirror.as_ref())?;
        // What retention has removed may have been the successor's.
        if log.bounds().start > *start {
            return Ok(true);
        }
        log.seek(*start..log.bounds().end)?;
        while let Some(record) = log.read()? {
            if writer_of(&record) == Some(succession.successor.as_bytes()) {
                return Ok(true);
            }
        }
    }
    // After the handover only the successor adds partitions, so a further one counts as a write.
    Ok(topic.mirror_partitions().len() > succession.mirror_starts.len())
}
