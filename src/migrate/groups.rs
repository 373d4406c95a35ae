//! The consumer groups that read a topology's topics, and on which side each is.
//!
//! A move leaves a group's old offsets where they are, so that the old cluster is never changed. The
//! state topic tells those from offsets that are in use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::job::{Clusters, GROUP, Job, MARKS_INFIX};
use crate::kafka::GroupDetails;
use crate::mirror::SourceTopic;
use crate::mirror::proofs::HiddenGroups;
use crate::pattern::unfill;
use crate::protocol::{Checkpoint, GroupProtocol, KafkaError, SyncMark};
use crate::record::Position;
use crate::state::{Decisions, GroupMove, Side};
use crate::topology::Route;

/// How long the offsets of a group without members must stand still. It is longer than the default of
/// `auto.commit.interval.ms`.
pub(super) const STILL_FOR: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum GroupPlace {
    Both,
    Source,
    Mirror,
}

/// A consumer group, under its names on both sides.
pub(super) struct ConsumerGroup {
    pub name: String,
    pub mirror_name: String,
    pub kind: GroupKind,
    /// Whether it has members, under either name and on either cluster.
    pub is_live: bool,
    pub members: Option<usize>,
    /// By source topic.
    pub topics: BTreeMap<Arc<str>, GroupOnTopic>,
    /// What else it reads, under its name and on the cluster of each side.
    other_topics: [BTreeSet<Arc<str>>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupKind {
    /// Its consumers join it, so it has members while they run.
    Joined,
    /// Nobody has ever joined it. A reader that uses `assign()` may be running all the same.
    Memberless,
    Share,
    /// It holds the positions of another metamirror, which copies the source itself.
    Topology,
}

impl GroupKind {
    fn of(group: &GroupDetails) -> Self {
        match group.protocol {
            _ if group.checkpoints.values().any(Checkpoint::is_of_a_topology) => Self::Topology,
            GroupProtocol::Share => Self::Share,
            GroupProtocol::None => Self::Memberless,
            GroupProtocol::Consumer | GroupProtocol::Streams | GroupProtocol::Other => Self::Joined,
        }
    }
}

/// What a group has of one source topic and its mirror.
#[derive(Default)]
pub(super) struct GroupOnTopic {
    pub source: GroupOffsets,
    pub mirror: GroupOffsets,
    /// What `groups.sync` has written for it on the mirror, by partition, each with its mark.
    pub synced: BTreeMap<i32, Checkpoint>,
    pub has_marks_in_metadata: bool,
    /// Its consumers have committed on the mirror, in place of a synced offset.
    pub has_left_a_mark: bool,
    last_move: Option<GroupMove>,
}

/// What a group has on one side.
#[derive(Default, PartialEq)]
pub(super) struct GroupOffsets {
    pub positions: BTreeMap<i32, Position>,
    /// What its consumers have stored with those. Kafka Streams keeps its stream time there.
    pub metadata: BTreeMap<i32, Arc<str>>,
    /// Whether a member has partitions there, or may have.
    pub is_assigned: bool,
}

impl GroupOffsets {
    fn add(&mut self, number: i32, checkpoint: &Checkpoint) {
        self.positions.insert(number, checkpoint.position);
        self.metadata
            .extend(checkpoint.consumer_metadata.clone().map(|metadata| (number, metadata)));
    }

    /// What to commit on the other side, for a position there.
    pub fn carried_to(&self, number: i32, position: Position) -> Checkpoint {
        Checkpoint {
            consumer_metadata: self.metadata.get(&number).cloned(),
            ..Checkpoint::at(position)
        }
    }

    pub fn exists(&self) -> bool {
        self.is_assigned || !self.positions.is_empty()
    }
}

impl GroupOnTopic {
    pub fn on(&self, side: Side) -> &GroupOffsets {
        match side {
            Side::Source => &self.source,
            Side::Mirror => &self.mirror,
        }
    }

    /// Whether the group was moved from this side, and has not come back by itself.
    pub fn has_left(&self, side: Side) -> bool {
        let Some(last) = self.last_move.as_ref().filter(|last| last.to != side) else {
            return false;
        };
        let left = self.on(side);
        let is_as_left =
            |(number, position): (&i32, &Position)| last.left.contains(&(*number, *position));
        self.on(last.to).exists() && !left.is_assigned && left.positions.iter().all(is_as_left)
    }

    pub fn was_moved_to_mirror(&self) -> bool {
        self.last_move.as_ref().is_some_and(|last| last.to == Side::Mirror)
    }

    pub fn is_on(&self, side: Side) -> bool {
        self.on(side).exists() && !self.has_left(side)
    }

    pub fn place(&self) -> GroupPlace {
        match (self.is_on(Side::Source), self.is_on(Side::Mirror)) {
            (true, true) => GroupPlace::Both,
            (false, true) => GroupPlace::Mirror,
            (_, false) => GroupPlace::Source,
        }
    }
}

impl ConsumerGroup {
    /// Stands for a program that keeps its positions for itself.
    pub fn outside_kafka() -> Self {
        Self {
            name: String::new(),
            mirror_name: String::new(),
            kind: GroupKind::Memberless,
            is_live: false,
            members: None,
            topics: BTreeMap::new(),
            other_topics: Default::default(),
        }
    }

    /// Stands for its offsets on the sources and for the topology. A refusal lapses when either changes.
    pub fn digest(&self, job: &Job) -> String {
        let mut positions = self.positions(Side::Source);
        positions.retain(|(_, positions)| !positions.is_empty());
        let text =
            format!("{} {positions:?} {:?}", job.topology_hash, self.other_topics(Side::Source));
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
    }

    /// By source topic.
    pub fn positions(&self, side: Side) -> Vec<(&Arc<str>, &BTreeMap<i32, Position>)> {
        self.topics.iter().map(|(topic, on_topic)| (topic, &on_topic.on(side).positions)).collect()
    }

    pub fn other_topics(&self, side: Side) -> &BTreeSet<Arc<str>> {
        &self.other_topics[side as usize]
    }

    pub fn place(&self) -> GroupPlace {
        let places: BTreeSet<_> = self.topics.values().map(GroupOnTopic::place).collect();
        if places.len() == 1 { *places.first().expect("there is one") } else { GroupPlace::Both }
    }
}

/// The groups of both clusters.
pub(super) struct GroupListing {
    source: BTreeMap<String, GroupDetails>,
    /// `None` where there is one cluster.
    target: Option<BTreeMap<String, GroupDetails>>,
    /// The groups that hold the marks of `groups.sync`, of any topology. They read nothing.
    marks: BTreeMap<String, GroupDetails>,
}

impl GroupListing {
    pub fn list(job: &Job, clusters: &Clusters) -> Result<Self, KafkaError> {
        let list_target = || job.target.as_ref().map(|_| clusters.target.groups()).transpose();
        std::thread::scope(|scope| {
            let target = scope.spawn(list_target);
            let source = clusters.source.groups()?;
            Ok(Self::new(source, target.join().expect("it does not panic")?))
        })
    }

    /// For when the source cluster is off.
    pub fn list_on_target(clusters: &Clusters) -> Result<Self, KafkaError> {
        Ok(Self::new(BTreeMap::new(), Some(clusters.target.groups()?)))
    }

    fn new(
        mut source: BTreeMap<String, GroupDetails>,
        mut target: Option<BTreeMap<String, GroupDetails>>,
    ) -> Self {
        let holds_marks = |name: &String, group: &mut GroupDetails| {
            name.contains(MARKS_INFIX)
                && !group.checkpoints.is_empty()
                && group.checkpoints.values().all(|found| found.sync.is_some())
        };
        let on_source: BTreeMap<_, _> = source.extract_if(.., holds_marks).collect();
        let marks = target
            .as_mut()
            .map_or(on_source, |target| target.extract_if(.., holds_marks).collect());
        Self { source, target, marks }
    }

    /// Whether a replica is running; `None` if its group is not to be seen.
    pub fn is_topology_running(&self, job: &Job) -> Option<bool> {
        let all = self.source.iter().chain(self.on_target());
        all.filter(|(name, _)| job.owns_group(name)).map(|(_, group)| group.is_live).max()
    }

    /// Whether a replica may be writing to this mirror. Its group goes by the source or by the mirror.
    pub fn is_mirroring(&self, job: &Job, route: &Route) -> bool {
        let mut own = self
            .source
            .iter()
            .chain(self.on_target())
            .filter(|(name, group)| job.owns_group(name) && group.is_live);
        // While a group rebalances, its members show no topics.
        own.any(|(_, group)| {
            group.members.as_ref().is_none_or(|members| {
                members.topics.is_empty()
                    || members.topics.contains(&route.source)
                    || members.topics.contains(&route.mirror)
            })
        })
    }

    /// Why there may be a group that reads on one side unseen. `is_list_whole` is what that
    /// cluster's `lists_every_group` says.
    pub fn hidden(&self, job: &Job, side: Side, is_list_whole: bool) -> Option<HiddenGroups> {
        for (name, group) in if side == Side::Source { &self.source } else { self.on_target() } {
            if job.settings.groups.excludes(name) || job.owns_group(name) {
                continue;
            } else if group.is_hidden {
                return Some(HiddenGroups::Forbidden(name.clone()));
            } else if group.members.is_none() && group.protocol != GroupProtocol::Other {
                return Some(HiddenGroups::Undescribed(name.clone()));
            }
        }
        (!is_list_whole).then_some(HiddenGroups::Unlisted)
    }

    pub fn is_live_on_target(&self, group: &str) -> bool {
        self.on_target().get(group).is_some_and(|group| group.is_live)
    }

    /// Sorted by name. `renamed` may give a group's name on the mirrors; otherwise its last move
    /// does, or the topology.
    pub fn consumer_groups<'t>(
        &self,
        job: &Job,
        topics: impl IntoIterator<Item = &'t SourceTopic>,
        decisions: &Decisions,
        renamed: impl Fn(&str) -> Option<String>,
    ) -> Vec<ConsumerGroup> {
        let mut sides = Sides::default();
        for topic in topics {
            sides.sources.insert(&topic.route.source, &topic.route.source);
            sides.mirrors.insert(&topic.route.mirror, &topic.route.source);
        }
        let mut moves = HashMap::<&str, Vec<&GroupMove>>::new();
        for moved in decisions.moves().filter(|moved| sides.sources.contains_key(&*moved.topic)) {
            moves.entry(&moved.group).or_default().push(moved);
        }

        let template = &job.settings.groups.to;
        let mut names: BTreeSet<&str> = moves.keys().copied().collect();
        for (name, group) in &self.source {
            if topics_of(group).any(|topic| sides.sources.contains_key(&**topic)) {
                names.insert(name);
            }
        }
        let mut pairs = BTreeMap::new();
        for name in names {
            let last = moves.get(name).and_then(|all| all.iter().max_by_key(|moved| moved.at_ms));
            let mirror_name = renamed(name).or(last.map(|moved| moved.mirror_group.clone()));
            pairs.insert(name, mirror_name.unwrap_or_else(|| template.replace(GROUP, name)));
        }
        // The rest began on a mirror, or their offsets on the source have expired.
        let paired: BTreeSet<String> = pairs.values().cloned().collect();
        for mirror_name in self.on_target().keys().filter(|name| !paired.contains(*name)) {
            let name = unfill(template, GROUP, mirror_name).unwrap_or(mirror_name);
            pairs.entry(name).or_insert_with(|| mirror_name.clone());
        }

        let mut consumers = Vec::new();
        for (name, mirror_name) in pairs {
            if job.owns_group(name) || job.owns_group(&mirror_name) {
                continue;
            }
            let marks = self.marks.get(&job.marks_group(&mirror_name));
            let mut consumer = self.consumer_group(name, mirror_name, marks, &sides);
            for moved in moves.remove(name).unwrap_or_default() {
                if let Some(on_topic) = consumer.topics.get_mut(&*moved.topic)
                    && moved.mirror_group == consumer.mirror_name
                {
                    on_topic.last_move = Some(moved.clone());
                    // A move can commit the very offsets that were synced, and they are then the group's own.
                    if moved.to == Side::Mirror {
                        for (number, checkpoint) in std::mem::take(&mut on_topic.synced) {
                            on_topic.mirror.add(number, &checkpoint);
                        }
                    }
                }
            }
            if !consumer.topics.is_empty() {
                consumers.push(consumer);
            }
        }
        consumers
    }

    fn on_target(&self) -> &BTreeMap<String, GroupDetails> {
        self.target.as_ref().unwrap_or(&self.source)
    }

    fn consumer_group(
        &self,
        name: &str,
        mirror_name: String,
        marks: Option<&GroupDetails>,
        sides: &Sides,
    ) -> ConsumerGroup {
        let absent = GroupDetails { members: Some(Default::default()), ..GroupDetails::default() };
        let on_source = self.source.get(name).unwrap_or(&absent);
        let on_mirror = self.on_target().get(&mirror_name).unwrap_or(&absent);
        let mut topics = BTreeMap::<Arc<str>, GroupOnTopic>::new();
        let mut other_topics = <[BTreeSet<Arc<str>>; 2]>::default();
        let is_one_group = self.target.is_none() && name == mirror_name;
        for (side, group, sources) in
            [(Side::Source, on_source, &sides.sources), (Side::Mirror, on_mirror, &sides.mirrors)]
        {
            for topic in topics_of(group) {
                let Some(source) = sources.get(&**topic) else {
                    if !is_one_group || !sides.has(topic) {
                        other_topics[side as usize].insert(Arc::clone(topic));
                    }
                    continue;
                };
                let on_topic = topics.entry(Arc::clone(source)).or_default();
                let offsets =
                    if side == Side::Source { &mut on_topic.source } else { &mut on_topic.mirror };
                offsets.is_assigned =
                    group.members.as_ref().is_none_or(|members| members.topics.contains(topic));
            }
            for (partition, checkpoint) in &group.checkpoints {
                let source = sources.get(&*partition.topic);
                let Some(on_topic) = source.and_then(|source| topics.get_mut(*source)) else {
                    continue;
                };
                let number = partition.number;
                // 0.1.0 put its mark into the consumer's own metadata.
                let mark = marks.and_then(|marks| marks.checkpoints.get(partition));
                match (side, checkpoint.sync.or(mark.and_then(|mark| mark_for(mark, checkpoint)))) {
                    (Side::Source, _) => on_topic.source.add(number, checkpoint),
                    (Side::Mirror, None) => {
                        on_topic.mirror.add(number, checkpoint);
                        on_topic.has_left_a_mark |= mark.is_some();
                    }
                    (Side::Mirror, sync) => {
                        let is_in_metadata = checkpoint.sync.is_some();
                        on_topic.synced.insert(number, Checkpoint { sync, ..checkpoint.clone() });
                        on_topic.has_marks_in_metadata |= is_in_metadata;
                    }
                }
            }
        }
        let count = |group: &GroupDetails| Some(group.members.as_ref()?.count);
        let on_mirror_count = if is_one_group { Some(0) } else { count(on_mirror) };
        ConsumerGroup {
            name: name.to_owned(),
            kind: GroupKind::of(if self.source.contains_key(name) { on_source } else { on_mirror }),
            other_topics,
            is_live: on_source.is_live || on_mirror.is_live,
            members: count(on_source).zip(on_mirror_count).map(|(one, other)| one + other),
            mirror_name,
            topics,
        }
    }
}

/// `None` if the consumer has committed another position since.
fn mark_for(marked: &Checkpoint, consumers: &Checkpoint) -> Option<SyncMark> {
    let mark = marked.sync?;
    if marked.position == consumers.position {
        return Some(mark);
    }
    // The commit that the mark was written for has failed, and what the earlier one stood for is lost.
    (mark.replaced == Some(consumers.position))
        .then_some(SyncMark { source: Position::MAX, replaced: None })
}

/// From the name of a topic on each side to its source's.
#[derive(Default)]
struct Sides<'t> {
    sources: HashMap<&'t str, &'t Arc<str>>,
    mirrors: HashMap<&'t str, &'t Arc<str>>,
}

impl Sides<'_> {
    fn has(&self, topic: &str) -> bool {
        self.sources.contains_key(topic) || self.mirrors.contains_key(topic)
    }
}

/// Those with offsets or with a member, some of them several times.
fn topics_of(group: &GroupDetails) -> impl Iterator<Item = &Arc<str>> {
    let assigned = group.members.iter().flat_map(|members| &members.topics);
    group.checkpoints.keys().map(|partition| &partition.topic).chain(assigned)
}
