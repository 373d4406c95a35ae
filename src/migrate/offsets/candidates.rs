//! Which of the chosen groups have to move, and which of those cannot, whatever their offsets are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::options::MoveOptions;
use super::plan::{GroupState, Plan};
use crate::migrate::groups::{ConsumerGroup, GroupKind, GroupListing};
use crate::migrate::migration::Migration;
use crate::mirror::proofs::SHARE_GROUP_ADVICE;

/// By group, the source topics that its members have been seen to read. A subscription goes with the
/// members, and a topic on which they have no offset must move all the same.
pub(super) type Subscriptions = HashMap<String, BTreeSet<Arc<str>>>;

/// The chosen groups, each with a plan that has no moves so far.
pub(super) fn find_candidates(
    migration: &Migration,
    listing: &GroupListing,
    options: &MoveOptions,
    subscriptions: &mut Subscriptions,
) -> Vec<(ConsumerGroup, Plan)> {
    let (job, decisions, from) = (migration.job(), migration.decisions(), options.from());
    let renamed = |name: &str| options.groups.mirror_name(name);
    let mut consumers = listing.consumer_groups(job, migration.topics(), decisions, renamed);
    consumers.retain(|consumer| {
        options.groups.holds(&consumer.name, &job.settings.groups)
            && (consumer.kind != GroupKind::Topology || options.groups.names_it(&consumer.name))
    });
    let mut sharing = HashMap::<String, usize>::new();
    for consumer in &consumers {
        *sharing.entry(consumer.mirror_name.clone()).or_default() += 1;
    }
    let mut gone_ahead = HashSet::new();
    for moved in decisions.moves().filter(|moved| moved.to == options.to) {
        gone_ahead.insert((&*moved.group, &*moved.topic));
    }

    let mut candidates = Vec::new();
    for mut consumer in consumers {
        let has_moved = consumer.topics.values().any(|on_topic| on_topic.has_left(from));
        // A group that has moved is set back only where it is asked for by name.
        let moves_again = options.overwrite && options.groups.names_it(&consumer.name);
        let subscribed = subscriptions.entry(consumer.name.clone()).or_default();
        for (topic, _) in
            consumer.topics.iter().filter(|(_, on_topic)| on_topic.on(from).is_assigned)
        {
            subscribed.insert(Arc::clone(topic));
        }
        for topic in subscribed.iter() {
            consumer.topics.entry(Arc::clone(topic)).or_default();
        }
        consumer.topics.retain(|topic, on_topic| {
            (on_topic.on(from).exists() || subscribed.contains(topic))
                && (moves_again || !on_topic.has_left(from))
        });
        if consumer.topics.is_empty() && !has_moved {
            continue;
        }
        let mut plan = Plan::new(&consumer);
        let (name, mirror_name) = (&consumer.name, &consumer.mirror_name);
        let is_same_group = job.target.is_none() && name == mirror_name;
        for topic in consumer.other_topics(from) {
            let route = job.topology.source_of(topic);
            let sources = [Some(&**topic), route.as_ref().map(|route| &*route.source)];
            if !sources.into_iter().flatten().any(|source| gone_ahead.contains(&(&**name, source)))
            {
                plan.left_behind.push(topic.to_string());
            }
        }
        if consumer.kind == GroupKind::Topology {
            plan.refuse(format!("`{name}` is the group of another topology, which copies the source itself and is never moved"));
        } else if consumer.topics.is_empty() || options.accepts(&consumer) {
            plan.state = GroupState::AlreadyMoved;
        } else if consumer.kind == GroupKind::Share {
            plan.refuse(format!("`{name}` is a share group. {SHARE_GROUP_ADVICE}"));
        } else if sharing[mirror_name] > 1 {
            plan.refuse(format!(
                "another group would have the name `{mirror_name}` on the mirrors too"
            ));
        } else if !plan.left_behind.is_empty() && !is_same_group && !options.leaves_behind {
            plan.refuse(format!(
                "`{name}` also reads `{}`, which would stay behind, and a consumer has one cluster and one group. Move that too, or add --leave-behind",
                plan.left_behind.join("`, `")
            ));
        }
        candidates.push((consumer, plan));
    }
    candidates
}
