//! The steps around mirroring: survey, status, audit, moving consumers, dead letters and promotion.

mod absent_sources;
pub(crate) mod dead_letters;
pub(crate) mod inspect;
mod log;
#[cfg(test)]
mod memory_log;
pub(crate) mod offsets;
mod open_letters;
mod payload;
pub(crate) mod promote;
pub(crate) mod readers;
mod recent_ids;
pub(crate) mod replay;
pub(crate) mod sample;
mod search;
pub(crate) mod state;
pub(crate) mod status;
mod translate;
pub(crate) mod verify;
pub(crate) mod watch;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::bail;

use self::log::{KafkaLog, Logs};
use self::state::{Lock, State, StateTopic};
use crate::discovery::{Access, MetadataRefresher};
use crate::job::{Clusters, Job};
use crate::kafka::Scanner;
use crate::mirror::{ClusterView, SourceTopic};
use crate::pattern::NamePattern;
use crate::protocol::{Checkpoint, Lookup};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position, Record};

/// Outputs end after their open transactions. A scan waits for those, and then has seen everything
/// that was written for the committed positions.
const OUTPUT_END: Lookup = Lookup::HighWatermark;

/// Is told how much is done, and of how much.
pub(crate) type Progress<'a> = &'a dyn Fn(u64, u64);

/// Which of a topology's source topics are meant. Without names and patterns, all are.
#[derive(Clone, Default)]
pub(crate) struct TopicChoice {
    pub names: BTreeSet<String>,
    pub patterns: Vec<NamePattern>,
}

impl TopicChoice {
    fn is_all(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    fn holds(&self, topic: &str) -> bool {
        self.is_all()
            || self.names.contains(topic)
            || self.patterns.iter().any(|pattern| pattern.matches(topic))
    }
}

/// Whether a command can do without a source that was deleted, or whose cluster is off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sources {
    Required,
    Optional,
}

/// A topology with its topics as they are now.
pub(crate) struct Migration {
    pub job: Arc<Job>,
    clusters: Clusters,
    /// Sorted by name.
    topics: Vec<SourceTopic>,
    /// What a pattern matches and leaves out, unless topics were asked for by name.
    left_out: Vec<Arc<str>>,
    /// The topology's own positions, read before any partition's end.
    committed: HashMap<Partition, Checkpoint>,
    state_topic: StateTopic,
}

impl Migration {
    pub fn open(job: Job, choice: &TopicChoice, sources: Sources) -> anyhow::Result<Self> {
        Self::look(job.connect()?, Arc::new(job), choice, sources)
    }

    fn look(
        clusters: Clusters,
        job: Arc<Job>,
        choice: &TopicChoice,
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
            let state = state_topic.state();
            topics = absent_sources::find(&job, &clusters, view.as_ref(), state, choice)?.topics;
        }
        let view = view.unwrap_or_default();
        for (name, why) in &view.unavailable {
            if choice.holds(name) && !topics.iter().any(|topic| topic.route.source == *name) {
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
        let mut migration = Self { job, clusters, topics, left_out, committed, state_topic };
        migration.committed = migration.checkpoints(&source_partitions(&migration.topics))?;
        if migration.topics.is_empty()
            || choice.names.iter().any(|name| migration.topic(name).is_none())
        {
            bail!("no such source topic exists on {}", migration.job.source.brokers);
        }
        Ok(migration)
    }

    fn state(&self) -> &State {
        self.state_topic.state()
    }

    fn lock(&mut self) -> anyhow::Result<Lock> {
        self.state_topic.prepare_to_write(&self.topics)?;
        Lock::acquire(&mut self.state_topic)
    }

    fn topic(&self, source: &str) -> Option<&SourceTopic> {
        let index = self.topics.binary_search_by(|topic| (*topic.route.source).cmp(source));
        Some(&self.topics[index.ok()?])
    }

    /// What the topology has committed by now. A position in an earlier source of the same name
    /// says nothing about this one, and the target cluster keeps those.
    fn checkpoints(
        &self,
        partitions: &[Partition],
    ) -> anyhow::Result<HashMap<Partition, Checkpoint>> {
        let mut checkpoints = self.job.checkpoints(&self.clusters, partitions)?;
        checkpoints.retain(|partition, checkpoint| {
            self.topic(&partition.topic).is_none_or(|topic| !topic.has_replaced(checkpoint))
        });
        Ok(checkpoints)
    }

    /// How far the topology has got in a source partition.
    fn position(&self, partition: &Partition) -> Option<Position> {
        self.committed.get(partition).map(|checkpoint| checkpoint.position)
    }

    fn source_log(&self) -> KafkaLog {
        KafkaLog::new(&self.clusters.source, Lookup::StableEnd)
    }

    fn output_log(&self) -> KafkaLog {
        KafkaLog::new(&self.clusters.target, OUTPUT_END)
    }

    fn logs(&self) -> Logs<KafkaLog> {
        Logs {
            source: self.source_log(),
            mirror: self.output_log(),
            partition: Partition::new("", 0),
            is_searchable: false,
        }
    }

    /// Shows `visit` each dead letter of the topics, with the record that holds it. A dead-letter
    /// topic is read once, however many sources share it.
    fn each_dead_letter(
        &self,
        is_wanted: impl Fn(&SourceTopic) -> bool,
        mut visit: impl FnMut(&SourceTopic, &DeadLetter, &Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let partitions =
            dead_letter_partitions(self.topics.iter().filter(|topic| is_wanted(topic)));
        let mut scanner = Scanner::new(&self.clusters.target);
        scanner.open(&self.clusters.target.spans(&partitions, OUTPUT_END)?);
        while let Some(record) = scanner.read()? {
            if let Some(letter) = DeadLetter::read(&record)
                && let Some(topic) = self.topic(letter.source.topic)
                && *topic.route.dead_letters == *record.topic
            {
                visit(topic, &letter, &record)?;
            }
        }
        Ok(())
    }
}

fn source_partitions(topics: &[SourceTopic]) -> Vec<Partition> {
    topics.iter().flat_map(SourceTopic::partitions).collect()
}

fn dead_letter_partitions<'t>(topics: impl IntoIterator<Item = &'t SourceTopic>) -> Vec<Partition> {
    let mut partitions = BTreeSet::new();
    for topic in topics {
        if let Some(described) = &topic.dead_letters {
            partitions.extend(described.info.partitions(&topic.route.dead_letters));
        }
    }
    partitions.into_iter().collect()
}
