//! Which source topics exist, and whether their output topics can be written.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use super::promise::TopicOverrides;
use crate::protocol::{Checkpoint, MirrorUse, TopicConfig, TopicInfo};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position};
use crate::topology::Route;

/// One look at the clusters.
#[derive(Default)]
pub(crate) struct ClusterView {
    pub topics: BTreeMap<Arc<str>, SourceTopic>,
    /// Sources that are listed or were there before, and cannot be read now.
    pub unavailable: BTreeMap<Arc<str>, Unavailable>,
    /// Topics that a pattern matches and leaves out, because a metamirror wrote them.
    pub left_out: Vec<Arc<str>>,
}

/// Why a source topic cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("the source topic `{0}` does not exist")]
    Missing(Arc<str>),
    #[error("{0}")]
    Unreadable(String),
}

/// A source topic with its outputs.
#[derive(Clone)]
pub(crate) struct SourceTopic {
    pub route: Route,
    pub source: Source,
    /// Of the source's cluster, where that is known.
    pub cluster_id: Option<Arc<str>>,
    pub mirror: Option<Described>,
    pub dead_letters: Option<Described>,
    /// What the topology sets on its mirrors.
    pub asked: Arc<TopicOverrides>,
    /// The topic had another id earlier in this process.
    pub was_recreated: bool,
    /// How many of its partitions `start_at: latest` may start at their end.
    pub partitions_at_start: i32,
    /// The target has accepted a new output or new partitions, which do not show yet.
    pub awaits_outputs: bool,
    /// Why no partition of the topic can be mirrored.
    pub problem: Option<String>,
    pub stretch: Stretch,
    /// Another topology has taken the mirror over. Only `run` looks for that.
    pub has_successor: bool,
}

/// The part of a mirror that a topology answers for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Stretch {
    #[default]
    Whole,
    /// It shares the mirror with another topology, and may not write now. The sentence says why.
    Awaited(String),
    /// Its predecessor is promoted, and `run` begins within seconds.
    Imminent,
    /// For each partition, where its predecessor's ends.
    From(Arc<[Position]>),
}

impl Stretch {
    pub fn start(&self, partition: i32) -> Position {
        match self {
            Self::Whole => Position::default(),
            Self::Awaited(_) | Self::Imminent => Position::MAX,
            Self::From(starts) => usize::try_from(partition)
                .ok()
                .and_then(|index| starts.get(index).copied())
                .unwrap_or_default(),
        }
    }

    pub fn why_waiting(&self) -> Option<&str> {
        match self {
            Self::Awaited(why) => Some(why),
            Self::Imminent => {
                Some("its predecessor is promoted, and `run` goes on in the mirror within seconds")
            }
            Self::Whole | Self::From(_) => None,
        }
    }
}

/// A view holds only sources that are present. Some commands also work without one.
#[derive(Clone)]
pub(crate) enum Source {
    Present(Described),
    Deleted,
    /// Its cluster does not answer.
    Unreachable,
}

#[derive(Clone)]
pub(crate) struct Described {
    pub info: TopicInfo,
    pub config: Arc<TopicConfig>,
}

impl ClusterView {
    pub fn why_left_out(topic: &str) -> String {
        format!(
            "the pattern leaves out `{topic}`, which is the output of a metamirror; list it under `from` to mirror it"
        )
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.topics.values().flat_map(SourceTopic::partitions).collect()
    }
}

impl Source {
    pub fn described(&self) -> Option<&Described> {
        match self {
            Self::Present(described) => Some(described),
            Self::Deleted | Self::Unreachable => None,
        }
    }

    pub fn is_present(&self) -> bool {
        self.described().is_some()
    }

    pub fn id(&self) -> Option<&Arc<str>> {
        self.described()?.info.id.as_ref()
    }

    pub fn partition_count(&self) -> i32 {
        self.described().map_or(0, |source| source.info.partition_count())
    }

    pub fn replication(&self) -> Option<i32> {
        Some(self.described()?.info.replication)
    }

    /// Nothing is known of the settings of a source that is not present.
    pub fn config(&self) -> &TopicConfig {
        static UNKNOWN: LazyLock<TopicConfig> = LazyLock::new(TopicConfig::default);
        self.described().map_or(&UNKNOWN, |source| &source.config)
    }
}

impl Described {
    pub fn partitions_with_leaders(&self, name: &Arc<str>) -> Vec<Partition> {
        let mut partitions = self.info.partitions(name);
        partitions.retain(|partition| self.info.leader(partition.number).is_some());
        partitions
    }
}

impl SourceTopic {
    pub fn dead_letters_id(&self) -> Option<&Arc<str>> {
        self.dead_letters.as_ref()?.info.id.as_ref()
    }

    /// Whether letters went to another topic than today's dead-letter topic.
    pub fn had_other_dead_letters(&self, checkpoints: &HashMap<Partition, Checkpoint>) -> bool {
        let partitions = self.partitions();
        let mut own = partitions.iter().filter_map(|partition| checkpoints.get(partition));
        own.any(|at| !is_same_topic(at.topics.dead_letters_id.as_deref(), self.dead_letters_id()))
    }

    pub fn new(
        route: Route,
        source: Source,
        mirror: Option<Described>,
        dead_letters: Option<Described>,
    ) -> Self {
        Self {
            route,
            source,
            cluster_id: None,
            mirror,
            dead_letters,
            asked: Arc::default(),
            was_recreated: false,
            partitions_at_start: 0,
            awaits_outputs: false,
            problem: None,
            stretch: Stretch::Whole,
            has_successor: false,
        }
    }

    /// The source partition with this number.
    pub fn partition(&self, number: i32) -> Partition {
        Partition::new(Arc::clone(&self.route.source), number)
    }

    pub fn partitions(&self) -> Vec<Partition> {
        (0..self.source.partition_count()).map(|number| self.partition(number)).collect()
    }

    pub fn mirror_partitions(&self) -> Vec<Partition> {
        self.mirror.iter().flat_map(|mirror| mirror.info.partitions(&self.route.mirror)).collect()
    }

    pub fn mirror_partition_count(&self) -> i32 {
        self.mirror.as_ref().map_or(0, |mirror| mirror.info.partition_count())
    }

    /// Of the source or its mirror, whichever has more.
    pub fn max_partition_count(&self) -> i32 {
        self.mirror_partition_count().max(self.source.partition_count())
    }

    pub fn dead_letter_partitions(&self) -> Vec<Partition> {
        let name = &self.route.dead_letters;
        self.dead_letters.iter().flat_map(|topic| topic.info.partitions(name)).collect()
    }

    /// Where the dead letters of a source partition go. They wrap around, since their topic may be
    /// shared or smaller.
    pub fn dead_letter_partition(&self, number: i32) -> Partition {
        let count = self.dead_letters.as_ref().map_or(1, |topic| topic.info.partition_count());
        Partition::new(Arc::clone(&self.route.dead_letters), number % count.max(1))
    }

    pub fn mirror_id(&self) -> Option<&Arc<str>> {
        self.mirror.as_ref()?.info.id.as_ref()
    }

    /// Whether a topic id that was stored stands for today's mirror.
    pub fn is_mirror(&self, stored_id: Option<&str>) -> bool {
        self.mirror.is_some() && is_same_topic(stored_id, self.mirror_id())
    }

    /// Whether a consumer takes the topic as a table, in which only each key's last value counts.
    pub fn is_table(&self) -> bool {
        self.source.config().is_compacted() || self.has_compacted_mirror()
    }

    /// Whether it is a table by right. A mirror that is compacted by mistake still owes every record.
    pub fn may_drop_old_values(&self) -> bool {
        self.is_table()
            && !self
                .mirror
                .as_ref()
                .is_some_and(|mirror| self.is_compacted_by_mistake(&mirror.config))
    }

    /// Whether a mirror with these settings drops records that neither its source nor the topology lets go.
    pub fn is_compacted_by_mistake(&self, mirror: &TopicConfig) -> bool {
        let source = self.source.config();
        mirror.is_compacted()
            && source.is_known()
            && !source.is_compacted()
            && !self.promised_config().is_compacted()
    }

    /// The source's settings, with those in their place that the topology asks for. A mirror may drop
    /// what either these or the source's own allow.
    pub fn promised_config(&self) -> Cow<'_, TopicConfig> {
        let mut config = Cow::Borrowed(self.source.config());
        for (key, value) in &self.asked.config {
            config.to_mut().set(key, value);
        }
        config
    }

    pub fn has_compacted_mirror(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.config.is_compacted())
    }

    /// Without the ACL DescribeConfigs, a table looks like any other topic.
    pub fn are_settings_known(&self) -> bool {
        self.source.described().into_iter().chain(&self.mirror).all(|topic| topic.config.is_known())
    }

    /// Whether a mirror record has the timestamp of its source record.
    pub fn keeps_timestamps(&self) -> bool {
        self.route.keeps_timestamps() && self.keeps_written_timestamps()
    }

    /// Whether the mirror stores the timestamp that a record is written with.
    pub fn keeps_written_timestamps(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| !mirror.config.overwrites_timestamps())
    }

    /// Whether compaction may have removed records from the middle of the source.
    pub fn may_have_holes(&self) -> bool {
        self.source.config().is_compacted() || !self.source.config().is_known()
    }

    /// Whether the checkpoint is about an earlier source of the same name.
    pub fn is_recreated_since(&self, checkpoint: &Checkpoint) -> bool {
        !is_same_topic(checkpoint.topics.source_id.as_deref(), self.source.id())
    }

    /// Whether a dead letter that names this source and lies in its dead-letter topic is this topology's.
    ///
    /// A topology can get another mirror, and a source another cluster. Only both together show
    /// that the letter is another's, and in doubt it must stay in sight.
    pub fn owns(&self, letter: &DeadLetter) -> bool {
        // A predecessor and its successor have one mirror, so only the name tells them apart.
        letter.owner().topology == self.route.writer()
            && (letter.may_be_for(&self.route.mirror)
                || is_same_topic(letter.owner().cluster_id, self.cluster_id.as_ref()))
    }

    /// Whether the mirror was filled with the source's schema ids, and is now to get the target's.
    pub fn changes_registry_since(&self, checkpoint: &Checkpoint) -> bool {
        let stamp = &checkpoint.topics;
        self.route.translates_ids()
            && !stamp.has_target_ids
            && stamp.mirror_use != MirrorUse::Unused
            && self.is_mirror(stamp.mirror_id.as_deref())
    }

    pub fn why_ids_would_mix(&self) -> String {
        let Route { source, mirror, .. } = &self.route;
        format!(
            "`{mirror}` has the schema ids of the source's registry, and the target's registry does not have the same. Run `metamirror copy-schemas`. Unless that keeps them all, fill the mirror anew with `metamirror rebuild TOPOLOGY --topic {source}`, or take `target.schemas` out"
        )
    }

    /// Whether its dead-letter topic has a time limit that the topology has not asked for.
    pub fn has_expiring_dead_letters(&self) -> bool {
        self.dead_letters.as_ref().is_some_and(|found| found.config.retention_ms().is_some())
            && !self.asked.config.contains_key("retention.ms")
    }

    /// A new owner cannot see what these hold already.
    pub fn unreadable_outputs(&self) -> Vec<&Arc<str>> {
        let outputs =
            [(&self.route.mirror, &self.mirror), (&self.route.dead_letters, &self.dead_letters)];
        let mut unreadable = Vec::new();
        for (name, output) in outputs {
            if output.as_ref().is_some_and(|output| !output.info.may_read) {
                unreadable.push(name);
            }
        }
        unreadable
    }

    pub fn lacks_mirror_partitions(&self) -> bool {
        self.mirror.is_some() && self.mirror_partition_count() < self.source.partition_count()
    }

    /// Why the outputs of a source partition cannot be written.
    pub fn problem_of(&self, partition: i32) -> Option<String> {
        let route = &self.route;
        if let Some(why) = self.stretch.why_waiting() {
            return Some(why.to_owned());
        }
        match (&self.problem, &self.mirror, &self.dead_letters) {
            (Some(problem), ..) => Some(problem.clone()),
            (_, None, _) => {
                Some(format!("the mirror topic `{}` does not exist; create it", route.mirror))
            }
            (_, _, None) => Some(format!(
                "the dead-letter topic `{}` does not exist; create it",
                route.dead_letters
            )),
            _ if partition >= self.mirror_partition_count() => Some(format!(
                "the mirror topic `{}` has {} partitions and its source {}; add partitions to it",
                route.mirror,
                self.mirror_partition_count(),
                self.source.partition_count()
            )),
            _ => None,
        }
    }
}

/// Whether a topic id that was stored stands for the topic that has `id` now. Brokers before
/// Kafka 2.8 have no topic ids, and the name must then do.
pub(crate) fn is_same_topic(stored_id: Option<&str>, id: Option<&Arc<str>>) -> bool {
    stored_id.zip(id).is_none_or(|(stored_id, id)| *stored_id == **id)
}
