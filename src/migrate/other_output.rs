//! Notices without an audit that a stream's output no longer matches its mirror.

use std::collections::HashMap;

use anyhow::Result;

use crate::job::Job;
use crate::kafka::KafkaLog;
use crate::mirror::{Log, Logs, SourceTopic, first_altered};
use crate::protocol::{Checkpoint, MirrorUse, WrittenBy};
use crate::record::{Partition, Position};
use crate::state::Decisions;
use crate::topology::WaitingProcessor;

/// An output changes all partitions alike.
const MAX_PARTITIONS: usize = 3;

/// A sentence that says where and how they differ. A sample is read only where the offsets do not show that
/// today's stream has written it all, and no audit has compared it.
pub(super) fn find(
    job: &Job,
    logs: &mut Logs<KafkaLog>,
    topic: &SourceTopic,
    checkpoints: &HashMap<Partition, Checkpoint>,
    decisions: &Decisions,
) -> Result<Option<String>> {
    let may_read = topic.source.is_present()
        && topic.mirror.as_ref().is_some_and(|mirror| mirror.info.may_read);
    let (todays, mut sampled) = (WrittenBy::One(topic.route.fingerprint()), 0);
    for partition in topic.partitions().iter().filter(|_| may_read) {
        let Some(checkpoint) = checkpoints.get(partition) else { continue };
        if sampled == MAX_PARTITIONS
            || checkpoint.topics.written_by == todays
            || (checkpoint.is_of_a_topology() && checkpoint.topics.mirror_use == MirrorUse::Unused)
            || topic.is_recreated_since(checkpoint)
            || decisions.verdict(topic, partition.number, job).is_some()
        {
            continue;
        }
        logs.turn_to(topic, partition.number)?;
        sampled += usize::from(!logs.mirror.bounds().is_empty());
        let processor = WaitingProcessor::new(&topic.route, &job.schemas);
        if let Some((offset, how)) =
            first_altered(logs, processor, checkpoint.current_rules_from.unwrap_or(Position::MAX))?
        {
            let (mirror, number) = (&topic.route.mirror, partition.number);
            return Ok(Some(format!(
                "the stream's output no longer matches its mirror, as at offset {offset} of {mirror}:{number}: {how}"
            )));
        }
    }
    Ok(None)
}
