//! Who reads each topic, and how far behind each group is.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::model::GroupStatus;
use super::movement::Movement;
use crate::kafka::Cluster;
use crate::migrate::groups::{ConsumerGroup, GroupKind, GroupOnTopic, GroupPlace};
use crate::mirror::SourceTopic;
use crate::mirror::proofs::Unmoved;
use crate::protocol::{KafkaError, Lookup};
use crate::record::{Partition, Position};
use crate::state::Side;

/// The groups of one topic.
#[derive(Clone, Default)]
pub(super) struct Readers {
    pub moved: usize,
    pub unmoved: Vec<(String, Unmoved)>,
}

/// By source topic.
pub(super) fn by_topic(
    consumers: &[ConsumerGroup],
    movement: Option<&Movement>,
    refusal_of: impl Fn(&ConsumerGroup) -> Option<String>,
) -> HashMap<Arc<str>, Readers> {
    let mut by_topic = HashMap::<Arc<str>, Readers>::new();
    for consumer in consumers {
        let refusal = refusal_of(consumer);
        for (topic, on_topic) in &consumer.topics {
            // Synced offsets can outlast the group's own.
            if !on_topic.is_on(Side::Source) && !on_topic.is_on(Side::Mirror) {
                continue;
            }
            let readers = by_topic.entry(Arc::clone(topic)).or_default();
            let why = match (consumer.kind, on_topic.place()) {
                (GroupKind::Topology, GroupPlace::Mirror) => continue,
                (GroupKind::Topology, _)
                    if movement.is_some_and(|movement| lags(topic, on_topic, movement)) =>
                {
                    Unmoved::Topology
                }
                (GroupKind::Topology, _) => continue,
                (_, GroupPlace::Mirror) => {
                    readers.moved += 1;
                    continue;
                }
                (GroupKind::Share, _) => Unmoved::ShareGroup,
                (_, GroupPlace::Source) => {
                    refusal.clone().map_or(Unmoved::OnSource, Unmoved::Refused)
                }
                (_, GroupPlace::Both) => Unmoved::OnBothSides,
            };
            readers.unmoved.push((consumer.name.clone(), why));
        }
    }
    by_topic
}

fn lags(topic: &Arc<str>, on_topic: &GroupOnTopic, movement: &Movement) -> bool {
    for number in 0.. {
        let partition = Partition::new(Arc::clone(topic), number);
        let Some(end) = movement.first.ends.get(&partition) else { break };
        let position = on_topic.source.positions.get(&number).copied().unwrap_or_default();
        if position.max(movement.starts[&partition]) < *end {
            return true;
        }
    }
    false
}

/// Those that are on both sides come first, and those that have moved last.
pub(super) fn group_statuses(
    target: &Cluster,
    mut consumers: Vec<ConsumerGroup>,
    topics: &[&SourceTopic],
    source_ends: Option<&HashMap<Partition, Position>>,
) -> Result<Vec<GroupStatus>, KafkaError> {
    // Synced offsets can outlast the group's own.
    consumers.retain(|consumer| {
        let exists = |on_topic: &GroupOnTopic| on_topic.source.exists() || on_topic.mirror.exists();
        consumer.kind != GroupKind::Topology
            && (source_ends.is_none() || consumer.topics.values().any(exists))
    });
    let topics: HashMap<_, _> = topics.iter().map(|topic| (&topic.route.source, topic)).collect();
    let mut read_mirrors = BTreeSet::new();
    for (name, on_topic) in consumers.iter().flat_map(|consumer| &consumer.topics) {
        if let Some(mirror) = topics[name].mirror.as_ref().filter(|_| on_topic.is_on(Side::Mirror))
        {
            read_mirrors.extend(mirror.partitions_with_leaders(&topics[name].route.mirror));
        }
    }
    let read_mirrors: Vec<_> = read_mirrors.into_iter().collect();
    let mirror_ends = target.positions(&read_mirrors, Lookup::HighWatermark)?;

    let lag_of = |consumer: &ConsumerGroup| {
        let mut lag = None;
        for (name, on_topic) in &consumer.topics {
            let (offsets, topic, ends) = match on_topic.place() {
                GroupPlace::Mirror => (&on_topic.mirror, &topics[name].route.mirror, &mirror_ends),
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
            topics: consumer.topics.keys().cloned().collect(),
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
