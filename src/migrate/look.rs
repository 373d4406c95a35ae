//! Asks the clusters for the data of a [`Migration`].

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::migration::Migration;
use super::topic_choice::TopicChoice;
use super::{absent_sources, remembered};
use crate::discovery::{Access, MetadataRefresher, Successions};
use crate::job::{Clusters, Job};
use crate::log;
use crate::mirror::ClusterView;
use crate::mirror::proofs::Invocation;
use crate::protocol::Checkpoint;
use crate::record::Partition;
use crate::state::StateTopic;

/// Whether a command can do without a source that was deleted, or whose cluster is off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sources {
    Required,
    Optional,
}

pub(crate) fn open(
    job: Job,
    file: &Path,
    choice: &TopicChoice,
    sources: Sources,
) -> Result<Migration> {
    look(job.connect()?, Arc::new(job), choice, choice.invocation(file), sources)
}

/// Another look at some of its topics, over the same connections.
pub(super) fn reopen(migration: &Migration, choice: &TopicChoice) -> Result<Migration> {
    let (clusters, job) = (migration.clusters().clone(), Arc::clone(migration.job()));
    look(clusters, job, choice, migration.invocation().clone(), Sources::Required)
}

/// What the topology has committed by now. A position in an earlier source of the same name
/// says nothing about this one, and the target cluster keeps those.
pub(super) fn fetch_checkpoints(
    migration: &Migration,
    partitions: &[Partition],
) -> Result<HashMap<Partition, Checkpoint>> {
    let mut checkpoints = migration.job().checkpoints(migration.clusters(), partitions)?;
    checkpoints.retain(|partition, checkpoint| {
        migration.topic(&partition.topic).is_none_or(|topic| !topic.is_recreated_since(checkpoint))
    });
    Ok(checkpoints)
}

fn look(
    clusters: Clusters,
    job: Arc<Job>,
    choice: &TopicChoice,
    invocation: Invocation,
    sources: Sources,
) -> Result<Migration> {
    let looked = MetadataRefresher::new(&job, &clusters, Access::Read).look();
    let view = match looked {
        Err(error) if sources == Sources::Optional && absent_sources::is_off(&job, &error) => {
            log::warn!("going on without the source cluster: {error}");
            None
        }
        looked => Some(looked?),
    };
    let mut state_topic = StateTopic::new(&job, &clusters.target);
    state_topic.refresh()?;
    let mut topics = Vec::new();
    if sources == Sources::Optional {
        let decisions = state_topic.decisions();
        topics = absent_sources::find(&job, &clusters, view.as_ref(), decisions, choice)?.topics;
        Successions::new(&job, &clusters.target).find_stretches(topics.iter_mut())?;
    }
    let view = view.unwrap_or_default();
    let retired = absent_sources::retired(&job, &clusters, &view, state_topic.decisions())?;
    for (name, why) in &view.unavailable {
        let is_wanted =
            choice.names.contains(&**name) || (choice.holds(name) && !retired.contains(name));
        if is_wanted && !topics.iter().any(|topic| topic.route.source == *name) {
            bail!("{why}");
        }
    }
    if let Some(name) = view.left_out.iter().find(|name| choice.names.contains(&***name)) {
        bail!("{}", ClusterView::why_left_out(name));
    }
    topics.extend(view.topics.into_values().filter(|topic| choice.holds(&topic.route.source)));

    state_topic.take_back(remembered::lapses(&clusters, &topics, state_topic.decisions())?);

    let mut left_out = view.left_out;
    left_out.retain(|name| choice.holds(name));

    let migration = Migration::new(job, clusters, choice.clone(), invocation, topics, left_out);
    if migration.topics().is_empty()
        || choice.names.iter().any(|name| migration.topic(name).is_none())
    {
        bail!("no such source topic exists on {}", migration.job().source.brokers);
    }
    let checkpoints = fetch_checkpoints(&migration, &migration.source_partitions())?;
    // A topology that has written, and does not know its start in the mirror, would report all its records as missing.
    for topic in checkpoints.keys().filter_map(|partition| migration.topic(&partition.topic)) {
        if let Some(why) = topic.stretch.why_waiting() {
            bail!("`{}`: {why}", topic.route.source);
        }
    }
    Ok(migration.with_checkpoints(checkpoints).with_decisions(state_topic.decisions()))
}
