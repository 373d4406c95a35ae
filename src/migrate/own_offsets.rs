//! The topology's own offsets while `run` is stopped: whether they stand still, and what is stored beside them.

use anyhow::{Context, Result};

use super::look;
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
    let ends = clusters.target.positions(&topic.mirror_partitions(), OUTPUT_END)?;
    let mut changed = Checkpoints::new();
    for (name, stored) in cluster.checkpoints(&group, &stored_under(migration, topic))? {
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

/// A replica's last transaction can end after it has stopped.
pub(super) fn await_transactions(migration: &Migration, topic: &SourceTopic) -> Result<()> {
    let (group, cluster) = migration.job().group(migration.clusters());
    cluster
        .stable_checkpoints(&group, &stored_under(migration, topic))
        .context("the last transaction of `run` has not ended. Stop it, and run this again")
        .map(drop)
}

/// Whether `run` has got further than `migration` saw.
pub(super) fn have_advanced(migration: &Migration, topic: &SourceTopic) -> Result<bool> {
    await_transactions(migration, topic)?;
    let now = look::fetch_checkpoints(migration, &topic.partitions())?;
    Ok(now.iter().any(|(partition, now)| Some(now.position) != migration.position(partition)))
}

fn stored_under(migration: &Migration, topic: &SourceTopic) -> Vec<Partition> {
    if migration.job().positions_group().is_some() {
        topic.mirror_partitions()
    } else {
        topic.partitions()
    }
}
