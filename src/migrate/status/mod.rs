//! Finds out from Kafka alone where a migration stands, so that every replica gives one answer.

mod letter_index;
mod model;
mod movement;
mod stage;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::letter_index::LetterIndex;
pub(crate) use self::model::{GroupStatus, MigrationStatus, MigrationSummary, Stage, TopicStatus};
use self::movement::{Movement, Snapshot};
use self::stage::TopicEvidence;
use super::absent_sources;
use super::groups::{ConsumerGroup, GroupListing, GroupPlace};
use super::state::{Decisions, Side, StateTopic};
use super::topic_choice::TopicChoice;
use crate::clock::now_ms;
use crate::job::{Clusters, Job};
use crate::mirror::{ClusterView, SourceTopic};
use crate::protocol::{KafkaError, Lookup};
use crate::record::{Partition, Position};

/// A broker logs each refusal.
const GROUP_ACL_LIFETIME: Duration = Duration::from_secs(60);

/// Reads the status again and again, and each time only the dead letters and entries that are new.
pub(crate) struct StatusReader {
    job: Arc<Job>,
    clusters: Clusters,
    choice: TopicChoice,
    /// The topology file, as a word for a shell.
    file: String,
    /// It takes a fetch from every source partition.
    reads_last_writes: bool,
    state_topic: StateTopic,
    letters: LetterIndex,
    baseline: Option<Snapshot>,
    /// When it was last found out whether every group may be described, and the answer.
    group_acl: Option<(Instant, bool)>,
}

impl StatusReader {
    pub fn new(job: &Arc<Job>, clusters: &Clusters, choice: TopicChoice, file: &Path) -> Self {
        Self {
            job: Arc::clone(job),
            clusters: clusters.clone(),
            choice,
            file: shell_word(file),
            reads_last_writes: false,
            state_topic: StateTopic::new(job, &clusters.target),
            letters: LetterIndex::default(),
            baseline: None,
            group_acl: None,
        }
    }

    pub fn with_last_writes(self) -> Self {
        Self { reads_last_writes: true, ..self }
    }

    /// As of the last `read`.
    pub(super) fn decisions(&self) -> &Decisions {
        self.state_topic.decisions()
    }

    /// `looked` is a look at the clusters. It fails only if the target does not answer.
    pub fn read(&mut self, looked: Result<&ClusterView, &KafkaError>) -> Result<MigrationStatus> {
        let mut notes = Vec::new();
        let view = match looked {
            Ok(view) => Some(view),
            Err(error) if absent_sources::is_off(&self.job, error) => {
                notes.push(format!("The source cluster does not answer: {error}"));
                None
            }
            Err(error) => return Err(error.clone().into()),
        };
        self.state_topic.refresh()?;
        let (job, clusters, decisions) = (&*self.job, &self.clusters, self.state_topic.decisions());
        notes.extend(
            decisions
                .refusal()
                .map(|why| format!("Promotions, moves and dismissals cannot be seen: {why}")),
        );
        let absent = absent_sources::find(job, clusters, view, decisions, &self.choice)?;
        let mut topics: Vec<_> = view.iter().flat_map(|view| view.topics.values()).collect();
        topics.retain(|topic| self.choice.holds(&topic.route.source));
        topics.extend(&absent.topics);

        let groups = if view.is_some() {
            GroupListing::list(job, clusters)
        } else {
            GroupListing::list_on_target(clusters)
        };
        let groups = known(groups, "The consumer groups cannot be listed", &mut notes);
        let is_running = groups.as_ref().and_then(|groups| groups.is_topology_running(job));
        let mut sees_all_groups =
            view.is_some() && groups.as_ref().is_some_and(|groups| !groups.has_hidden(job));
        if sees_all_groups && self.group_acl.is_none_or(|(at, _)| at.elapsed() > GROUP_ACL_LIFETIME)
        {
            self.group_acl = Some((Instant::now(), clusters.source.may_describe_every_group()?));
        }
        sees_all_groups &= self.group_acl.is_some_and(|(_, may_describe)| may_describe);
        if view.is_some() && groups.is_some() && !sees_all_groups {
            notes.push("Whether all readers have moved is not known without the ACL Describe on every group (`*`).".into());
        }
        let mut consumers = groups
            .map(|groups| groups.consumer_groups(job, topics.iter().copied(), decisions, |_| None));
        for consumers in consumers.iter_mut() {
            consumers.retain(|consumer| !job.settings.groups.excludes(&consumer.name));
        }
        let watch = |_| Movement::watch(job, clusters, &topics, is_running != Some(false));
        let movement = view.map(watch).transpose()?;
        let indexed =
            self.letters.refresh(&clusters.target, &topics, decisions, &job.topology_hash);
        known(indexed, "The dead letters cannot be read", &mut notes);
        let last_writes = movement
            .as_ref()
            .filter(|_| self.reads_last_writes)
            .map(|movement| movement.last_writes(clusters));
        let last_writes =
            last_writes.and_then(|read| known(read, "The last writes cannot be read", &mut notes));

        let counts = consumers.as_deref().filter(|_| sees_all_groups).map(count_by_topic);
        let mut statuses = Vec::new();
        for topic in &topics {
            let name = &*topic.route.source;
            let evidence = TopicEvidence {
                file: &self.file,
                topic,
                movement: movement.as_ref(),
                baseline: self.baseline.as_ref(),
                is_running,
                promotion: decisions.promotion(topic),
                groups: counts.as_ref().map(|counts| counts.get(name).copied().unwrap_or_default()),
                open_dead_letters: self.letters.count_open(topic),
            };
            let last_source_write_ms =
                last_writes.as_ref().and_then(|writes| writes.get(name).copied());
            statuses.push(TopicStatus { last_source_write_ms, ..evidence.judge() });
        }
        statuses.extend(self.unseen_topics(view, &topics, &absent.hidden));
        statuses.sort_by_cached_key(|status| {
            let size = Reverse((status.lag, status.open_dead_letters));
            (status.trouble.is_none(), status.stage, size, Arc::clone(&status.topic))
        });

        let source_ends = movement.as_ref().map(|movement| &movement.last.ends);
        let groups = consumers
            .map(|consumers| self.group_statuses(consumers, &topics, source_ends))
            .transpose()?;
        self.baseline = movement.map(|movement| movement.last);
        notes.iter_mut().for_each(|note| *note = crate::secret::scrub(note));
        let summary = MigrationSummary::of(&statuses, is_running);
        Ok(MigrationStatus {
            at_ms: now_ms(),
            summary,
            notes,
            topics: statuses,
            groups,
            has_all_groups: sees_all_groups,
        })
    }

    /// The sources that should be there, and of which not even a mirror is.
    fn unseen_topics(
        &self,
        view: Option<&ClusterView>,
        seen: &[&SourceTopic],
        hidden: &[String],
    ) -> Vec<TopicStatus> {
        let mut names: BTreeSet<&str> = self.job.topology.listed_topics().collect();
        names.extend(self.choice.names.iter().map(String::as_str));
        names.extend(view.iter().flat_map(|view| view.unavailable.keys()).map(AsRef::as_ref));
        names.extend(hidden.iter().map(String::as_str));
        for topic in seen {
            names.remove(&*topic.route.source);
        }
        let unseen = |name: &str| TopicStatus {
            topic: name.into(),
            trouble: Some(match view.map(|view| view.unavailable.get(name)) {
                None => "the source cluster does not answer".into(),
                Some(None) => format!(
                    "`{name}` does not exist, may not be described, or is left out by its pattern"
                ),
                Some(Some(why)) => crate::secret::scrub(&why.to_string()),
            }),
            next: format!("metamirror check {}", self.file),
            ..TopicStatus::default()
        };
        names.into_iter().filter(|name| self.choice.holds(name)).map(unseen).collect()
    }

    /// Those that are on both sides come first, and those that have moved last.
    fn group_statuses(
        &self,
        consumers: Vec<ConsumerGroup>,
        topics: &[&SourceTopic],
        source_ends: Option<&HashMap<Partition, Position>>,
    ) -> Result<Vec<GroupStatus>, KafkaError> {
        let topics: HashMap<_, _> =
            topics.iter().map(|topic| (&topic.route.source, topic)).collect();
        let mut read_mirrors = BTreeSet::new();
        for (name, on_topic) in consumers.iter().flat_map(|consumer| &consumer.topics) {
            if let Some(mirror) =
                topics[name].mirror.as_ref().filter(|_| on_topic.is_on(Side::Mirror))
            {
                read_mirrors.extend(mirror.partitions_with_leaders(&topics[name].route.mirror));
            }
        }
        let read_mirrors: Vec<_> = read_mirrors.into_iter().collect();
        let mirror_ends = self.clusters.target.positions(&read_mirrors, Lookup::HighWatermark)?;

        let lag_of = |consumer: &ConsumerGroup| {
            let mut lag = None;
            for (name, on_topic) in &consumer.topics {
                let (offsets, topic, ends) = match on_topic.place() {
                    GroupPlace::Mirror => {
                        (&on_topic.mirror, &topics[name].route.mirror, &mirror_ends)
                    }
                    GroupPlace::Source | GroupPlace::Both => (&on_topic.source, name, source_ends?),
                };
                for (number, position) in &offsets.positions {
                    let end = ends.get(&Partition::new(Arc::clone(topic), *number))?;
                    *lag.get_or_insert(0) += position.distance_to(*end);
                }
            }
            lag
        };
        let mut statuses = Vec::new();
        for consumer in consumers {
            statuses.push(GroupStatus {
                place: consumer.place(),
                members: consumer.members,
                lag: lag_of(&consumer),
                synced: consumer.topics.values().any(|on_topic| !on_topic.synced.is_empty()),
                group: consumer.name,
                to_group: consumer.mirror_name,
            });
        }
        statuses.sort_by_key(|status| (status.place, Reverse(status.lag)));
        Ok(statuses)
    }
}

/// The topology file, as it stands in a command to paste.
pub(crate) fn shell_word(file: &Path) -> String {
    shlex::try_quote(&file.to_string_lossy()).map_or("TOPOLOGY".into(), |word| word.into_owned())
}

/// For each topic, how many groups read it and how many of those have moved.
fn count_by_topic(consumers: &[ConsumerGroup]) -> HashMap<&str, (usize, usize)> {
    let mut counts = HashMap::<&str, (usize, usize)>::new();
    for (topic, on_topic) in consumers.iter().flat_map(|consumer| &consumer.topics) {
        let (all, moved) = counts.entry(topic).or_default();
        *all += 1;
        *moved += usize::from(on_topic.place() == GroupPlace::Mirror);
    }
    counts
}

fn known<T>(result: Result<T, KafkaError>, what: &str, notes: &mut Vec<String>) -> Option<T> {
    result.map_err(|error| notes.push(format!("{what}: {error}"))).ok()
}
