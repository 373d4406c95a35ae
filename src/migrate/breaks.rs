//! Asks the brokers what it takes to tell whether the sources go on from the topology's checkpoints.

use std::collections::{BTreeMap, HashMap};

use super::migration::Migration;
use crate::job::Job;
use crate::kafka::Cluster;
use crate::mirror::{Bounds, Break, BreakKind, Continuity, SourceTopic};
use crate::protocol::{Checkpoint, KafkaError, Lookup, Span};
use crate::record::Partition;
use crate::state::Decisions;

/// As [`find`], for some of a migration's topics.
pub(super) fn of_topics(
    migration: &Migration,
    is_wanted: impl Fn(&SourceTopic) -> bool,
) -> Result<BTreeMap<Partition, Break>, KafkaError> {
    let topics = migration.topics().iter().filter(|topic| is_wanted(topic));
    let partitions: Vec<_> = topics.flat_map(SourceTopic::partitions).collect();
    let source = &migration.clusters().source;
    let spans = source.spans(&partitions, Lookup::HighWatermark)?.into_iter();
    let spans = spans.filter_map(|span| Some((migration.topic(&span.partition.topic)?, span)));
    find(migration.job(), source, spans, migration.checkpoints(), migration.decisions())
}

/// The breaks that `run` has not gone on from. `spans` must have been read after `committed`.
pub(super) fn find<'t>(
    job: &Job,
    source: &Cluster,
    spans: impl IntoIterator<Item = (&'t SourceTopic, Span)>,
    committed: &HashMap<Partition, Checkpoint>,
    decisions: &Decisions,
) -> Result<BTreeMap<Partition, Break>, KafkaError> {
    let (mut begun, mut earlier_epochs) = (Vec::new(), HashMap::new());
    let mut breaks = BTreeMap::new();
    for (topic, span) in spans {
        let Some(checkpoint) = committed.get(&span.partition) else {
            // A topic's offsets are deleted with it, so only the state topic remembers the earlier one.
            if decisions.knows_earlier_source(topic) {
                let broken = Break::source_recreated(topic, &span, job.accept_gaps());
                breaks.insert(span.partition, broken);
            }
            continue;
        };
        let leader =
            topic.source.described().and_then(|found| found.info.leader(span.partition.number));
        if let Some(epoch) = checkpoint.leader_epoch
            && leader.is_some_and(|leader| leader.epoch > Some(epoch))
            && !topic.is_recreated_since(checkpoint)
        {
            earlier_epochs.insert(span.partition.clone(), epoch);
        }
        begun.push((topic, checkpoint, span));
    }
    let epoch_ends = source.epoch_ends(&earlier_epochs)?;

    for (topic, checkpoint, source) in begun {
        let partition = source.partition.clone();
        if topic.mirror.is_none()
            && let Some(deleted) =
                Break::mirror_deleted(topic, checkpoint, source.from, job.accept_gaps())
        {
            breaks.insert(partition, deleted);
            continue;
        }
        let bounds =
            Bounds { source, epoch_end: epoch_ends.get(&partition).copied(), mirror_end: None };
        // Until `run` has gone on, only behind an accepted gap does the position mean anything.
        if let Continuity::Broken(broken) =
            Continuity::judge(topic, checkpoint, &bounds, job.accept_gaps())
            && !(broken.is_accepted() && broken.kind() == BreakKind::Expired)
        {
            breaks.insert(partition, broken);
        }
    }
    Ok(breaks)
}
