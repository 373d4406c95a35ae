//! Changes what the topology has stored beside its positions. The positions stay.

use anyhow::Result;

use super::migration::Migration;
use crate::kafka::{Checkpoints, OUTPUT_END};
use crate::mirror::SourceTopic;
use crate::protocol::Checkpoint;
use crate::record::{Partition, Position};

/// `change` is given a partition's number and its mirror's end. It fails if there is something to commit
/// while a replica is running.
pub(super) fn amend(
    migration: &Migration,
    topic: &SourceTopic,
    change: impl Fn(&mut Checkpoint, i32, Position),
) -> Result<()> {
    let (job, clusters) = (migration.job(), migration.clusters());
    let (group, cluster) = job.group(clusters);
    let names = if job.positions_group().is_some() {
        topic.mirror_partitions()
    } else {
        topic.partitions()
    };
    let ends = clusters.target.positions(&topic.mirror_partitions(), OUTPUT_END)?;
    let mut changed = Checkpoints::new();
    for (name, stored) in cluster.checkpoints(&group, &names)? {
        let end = ends.get(&Partition::new(topic.route.mirror.clone(), name.number));
        let mut checkpoint = stored.clone();
        if let Some(end) = end.filter(|_| {
            stored.is_of_a_topology()
                && !stored.is_copy
                && topic.is_mirror(stored.topics.mirror_id.as_deref())
        }) {
            change(&mut checkpoint, name.number, *end);
        }
        changed.extend((checkpoint != stored).then_some((name, checkpoint)));
    }
    Ok(cluster.commit_for(&[(group.to_string(), changed)]).remove(0)?)
}
