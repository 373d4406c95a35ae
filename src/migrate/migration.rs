//! The data that every command starts from.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::bail;

use super::absent_sources;
use super::state::{Decisions, StateTopic};
use super::topic_choice::TopicChoice;
use crate::discovery::{Access, MetadataRefresher};
use crate::job::{Clusters, Job};
use crate::mirror::proofs::Invocation;
use crate::mirror::{ClusterView, SourceTopic};
use crate::protocol::Checkpoint;
use crate::record::{Partition, Position};

/// Whether a command can do without a source that was deleted, or whose cluster is off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sources {
    Required,
    Optional,
}

/// A topology with its topics as they are now.
pub(crate) struct Migration {
    job: Arc<Job>,
    clusters: Clusters,
    choice: TopicChoice,
    invocation: Invocation,
    /// Sorted by name.
    topics: Vec<SourceTopic>,
    /// What a pattern matches and leaves out, unless topics were asked for by name.
    left_out: Vec<Arc<str>>,
    /// The topology's own positions, read before any partition's end.
    committed: HashMap<Partition, Checkpoint>,
    state_topic: StateTopic,
}

impl Migration {
    pub fn open(
        job: Job,
        file: &Path,
        choice: &TopicChoice,
        sources: Sources,
    ) -> anyhow::Result<Self> {
        Self::look(job.connect()?, Arc::new(job), choice, choice.invocation(file), sources)
    }

    /// Another look at some of its topics, over the same connections.
    pub(super) fn reopen(&self, choice: &TopicChoice) -> anyhow::Result<Self> {
        Self::look(
            self.clusters.clone(),
            Arc::clone(&self.job),
            choice,
            self.invocation.clone(),
            Sources::Required,
        )
    }

    fn look(
        clusters: Clusters,
        job: Arc<Job>,
        choice: &TopicChoice,
        invocation: Invocation,
        sources: Sources,
    ) -> anyhow::Result<Self> {
        let looked = MetadataRefresher::new(&job, &clusters, Access::Read).look();
        let view = match looked {
            Err(error) if sources == Sources::Optional && absent_sources::is_off(&job, &error) => {
                tracing::warn!("going on without the source cluster: {error}");
                None
            }
            looked => Some(looked?),
        };
        let mut state_topic = StateTopic::new(&job, &clusters.target);
        state_topic.refresh()?;
        let mut topics = Vec::new();
        if sources == Sources::Optional {
            let decisions = state_topic.decisions();
            topics =
                absent_sources::find(&job, &clusters, view.as_ref(), decisions, choice)?.topics;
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
        topics.sort_by(|a, b| a.route.source.cmp(&b.route.source));
        let mut left_out = view.left_out;
        left_out.retain(|name| choice.holds(name));

        let committed = HashMap::new();
        let mut migration = Self {
            job,
            clusters,
            choice: choice.clone(),
            invocation,
            topics,
            left_out,
            committed,
            state_topic,
        };
        migration.refresh_checkpoints()?;
        if migration.topics.is_empty()
            || choice.names.iter().any(|name| migration.topic(name).is_none())
        {
            bail!("no such source topic exists on {}", migration.job.source.brokers);
        }
        Ok(migration)
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub fn invocation(&self) -> &Invocation {
        &self.invocation
    }

    pub(super) fn choice(&self) -> &TopicChoice {
        &self.choice
    }

    pub(super) fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    pub(super) fn topics(&self) -> &[SourceTopic] {
        &self.topics
    }

    pub(super) fn topic(&self, source: &str) -> Option<&SourceTopic> {
        let index = self.topics.binary_search_by(|topic| (*topic.route.source).cmp(source));
        Some(&self.topics[index.ok()?])
    }

    pub(super) fn source_partitions(&self) -> Vec<Partition> {
        self.topics.iter().flat_map(SourceTopic::partitions).collect()
    }

    pub(super) fn left_out(&self) -> &[Arc<str>] {
        &self.left_out
    }

    pub(super) fn decisions(&self) -> &Decisions {
        self.state_topic.decisions()
    }

    pub(super) fn state_topic(&self) -> &StateTopic {
        &self.state_topic
    }

    pub(super) fn state_topic_mut(&mut self) -> &mut StateTopic {
        &mut self.state_topic
    }

    pub(super) fn checkpoints(&self) -> &HashMap<Partition, Checkpoint> {
        &self.committed
    }

    pub(super) fn checkpoint(&self, partition: &Partition) -> Option<&Checkpoint> {
        self.committed.get(partition)
    }

    /// How far the topology has got in a source partition.
    pub(super) fn position(&self, partition: &Partition) -> Option<Position> {
        self.checkpoint(partition).map(|checkpoint| checkpoint.position)
    }

    pub(super) fn refresh_checkpoints(&mut self) -> anyhow::Result<()> {
        self.committed = self.fetch_checkpoints(&self.source_partitions())?;
        Ok(())
    }

    /// What the topology has committed by now. A position in an earlier source of the same name
    /// says nothing about this one, and the target cluster keeps those.
    pub(super) fn fetch_checkpoints(
        &self,
        partitions: &[Partition],
    ) -> anyhow::Result<HashMap<Partition, Checkpoint>> {
        let mut checkpoints = self.job.checkpoints(&self.clusters, partitions)?;
        checkpoints.retain(|partition, checkpoint| {
            self.topic(&partition.topic).is_none_or(|topic| !topic.is_recreated_since(checkpoint))
        });
        Ok(checkpoints)
    }
}
