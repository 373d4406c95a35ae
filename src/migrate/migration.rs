//! The data that every command starts from.

use std::collections::HashMap;
use std::sync::Arc;

use super::remembered;
use super::topic_choice::TopicChoice;
use crate::job::{Clusters, Job};
use crate::mirror::proofs::Invocation;
use crate::mirror::{Boundary, SoundPoint, SourceTopic};
use crate::protocol::Checkpoint;
use crate::record::{Partition, Position};
use crate::state::Decisions;

/// A topology with its topics as one look has found them.
#[derive(Clone)]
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
    decisions: Decisions,
}

impl Migration {
    pub(super) fn new(
        job: Arc<Job>,
        clusters: Clusters,
        choice: TopicChoice,
        invocation: Invocation,
        mut topics: Vec<SourceTopic>,
        left_out: Vec<Arc<str>>,
    ) -> Self {
        topics.sort_by(|a, b| a.route.source.cmp(&b.route.source));
        let (committed, decisions) = Default::default();
        Self { job, clusters, choice, invocation, topics, left_out, committed, decisions }
    }

    pub(super) fn with_checkpoints(self, committed: HashMap<Partition, Checkpoint>) -> Self {
        Self { committed, ..self }
    }

    pub(super) fn with_decisions(self, decisions: &Decisions) -> Self {
        Self { decisions: decisions.clone(), ..self }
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
        &self.decisions
    }

    pub(super) fn checkpoints(&self) -> &HashMap<Partition, Checkpoint> {
        &self.committed
    }

    pub(super) fn checkpoint(&self, partition: &Partition) -> Option<&Checkpoint> {
        self.committed.get(partition)
    }

    /// How far earlier audits have found a partition sound, if that still holds.
    pub(super) fn sound_point(&self, topic: &SourceTopic, number: i32) -> Option<&SoundPoint> {
        let checkpoint = self.checkpoint(&topic.partition(number));
        remembered::sound_point(&self.job, &self.decisions, topic, number, checkpoint)
    }

    /// Of the promotion, or of the last one that was taken back.
    pub(super) fn boundary(&self, topic: &SourceTopic, number: i32) -> Option<Boundary> {
        let undone = self.decisions.undone_promotion(topic).map(|undone| &undone.promotion);
        Some(self.decisions.promotion(topic).or(undone)?.boundary(number))
    }

    /// How far the topology has got in a source partition.
    pub(super) fn position(&self, partition: &Partition) -> Option<Position> {
        self.checkpoint(partition).map(|checkpoint| checkpoint.position)
    }
}
