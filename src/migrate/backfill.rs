//! What the state topic adds to the verdict of `run --until-end`.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::absent_sources;
use crate::job::{Clusters, Job};
use crate::mirror::ClusterView;
use crate::mirror::proofs::{Invocation, tombstones};
use crate::state::StateTopic;

/// Fails for a source that cannot be read, unless it was deleted after it was retirable.
pub(crate) fn require_sources(
    job: &Arc<Job>,
    clusters: &Clusters,
    view: &ClusterView,
) -> Result<()> {
    if view.unavailable.is_empty() {
        return Ok(());
    }
    let mut state_topic = StateTopic::new(job, &clusters.target);
    state_topic.refresh()?;
    let retired = absent_sources::retired(job, clusters, view, state_topic.decisions())?;
    match view.unavailable.iter().find(|(name, _)| !retired.contains(*name)) {
        Some((_, why)) => bail!("{why}"),
        None => Ok(()),
    }
}

/// A sentence for each topic whose tombstones are in doubt.
pub(crate) fn doubts(
    job: &Arc<Job>,
    clusters: &Clusters,
    view: &ClusterView,
    invocation: &Invocation,
) -> Result<Vec<String>> {
    let checkpoints = job.checkpoints(clusters, &view.partitions())?;
    let mut state_topic = StateTopic::new(job, &clusters.target);
    if checkpoints.values().any(|checkpoint| checkpoint.tombstones.doubt_before.is_some()) {
        state_topic.refresh()?;
    }
    let mut sentences = Vec::new();
    for (name, topic) in &view.topics {
        let proof = tombstones(state_topic.decisions().tombstone_doubt(topic, &checkpoints));
        sentences.extend(
            proof
                .obstacle()
                .map(|obstacle| format!("{name}: {}", obstacle.to_sentences(invocation))),
        );
    }
    Ok(sentences)
}
