//! Moves consumer groups between sources and mirrors. Each group moves whole or not at all.

mod choice;
mod options;
mod plan;
mod planner;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;

pub(crate) use self::choice::GroupChoice;
pub(crate) use self::options::MoveOptions;
pub(crate) use self::plan::{GroupState, Plan};
use self::planner::plan_moves;
use super::OnProgress;
use super::groups::{ConsumerGroup, GroupListing};
use super::migration::Migration;
use super::state::{Entry, GroupMove, Side};
use crate::clock::now_ms;
use crate::kafka::Checkpoints;
use crate::protocol::Checkpoint;
use crate::record::Partition;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The moves of this many groups are committed, and then recorded, together.
const GROUPS_PER_STEP: usize = 250;

/// Returns a plan for each chosen group, sorted by name.
pub(crate) fn run(
    migration: &mut Migration,
    options: &MoveOptions,
    progress: OnProgress,
) -> Result<Vec<Plan>> {
    if options.groups.names().next().is_none()
        && !migration.clusters().source.may_describe_every_group()?
    {
        tracing::warn!(
            "without the ACL Describe on every group (`*`), some may be left out unseen"
        );
    }
    let began = Instant::now();
    let mut ended = BTreeMap::<String, Plan>::new();
    loop {
        let is_last_round = began.elapsed() >= options.wait;
        let mut candidates = find_candidates(migration, options)?;
        candidates.retain(|(consumer, _)| !ended.contains_key(&consumer.name));
        let mut is_waiting = false;
        // Reading the mirrors is the costly part, so a live group is planned only once.
        candidates.retain(|(consumer, plan)| {
            let waits = !is_last_round && consumer.is_live && plan.state == GroupState::Planned;
            is_waiting |= waits;
            !waits
        });
        migration.refresh_checkpoints()?;
        plan_moves(migration, options, &mut candidates, progress)?;
        if options.apply {
            for some in candidates.chunks_mut(GROUPS_PER_STEP) {
                commit_moves(migration, options, some);
                record_moves(migration, options, some);
            }
        }
        for (consumer, plan) in candidates {
            if plan.may_pass_by_itself() && !is_last_round {
                is_waiting = true;
            } else {
                ended.insert(consumer.name, plan);
            }
        }
        if !is_waiting {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    for name in options.groups.names() {
        ended.entry(name.clone()).or_insert_with(|| Plan::without_offsets(name, options.from()));
    }
    Ok(ended.into_values().collect())
}

/// The chosen groups, each with a plan that is empty so far.
fn find_candidates(
    migration: &mut Migration,
    options: &MoveOptions,
) -> Result<Vec<(ConsumerGroup, Plan)>> {
    let groups = GroupListing::list(migration.job(), migration.clusters())?;
    migration.state_topic_mut().refresh()?;
    let renamed = |name: &str| options.groups.mirror_name(name);
    let mut consumers =
        groups.consumer_groups(migration.job(), migration.topics(), migration.decisions(), renamed);
    consumers
        .retain(|consumer| options.groups.holds(&consumer.name, &migration.job().settings.groups));
    let mut sharing = HashMap::<String, usize>::new();
    for consumer in &consumers {
        *sharing.entry(consumer.mirror_name.clone()).or_default() += 1;
    }

    let mut candidates = Vec::new();
    for mut consumer in consumers {
        let from = options.from();
        let has_moved = consumer.topics.values().any(|on_topic| on_topic.has_left(from));
        consumer.topics.retain(|_, on_topic| {
            !on_topic.on(from).positions.is_empty()
                && (options.overwrite || !on_topic.has_left(from))
        });
        let mut plan = Plan::new(&consumer);
        if consumer.topics.is_empty() && !has_moved {
            continue;
        } else if consumer.topics.is_empty() || options.accepts(&consumer) {
            plan.state = GroupState::AlreadyMoved;
        } else if sharing[&consumer.mirror_name] > 1 {
            let name = &consumer.mirror_name;
            plan.refuse(format!("another group would have the name `{name}` on the mirrors too"));
        }
        candidates.push((consumer, plan));
    }
    Ok(candidates)
}

fn commit_moves(
    migration: &Migration,
    options: &MoveOptions,
    groups: &mut [(ConsumerGroup, Plan)],
) {
    let mut planned: Vec<_> =
        groups.iter_mut().filter(|(_, plan)| plan.state == GroupState::Planned).collect();
    let mut commits = Vec::new();
    for (consumer, plan) in &planned {
        let mut checkpoints = Checkpoints::new();
        for step in &plan.moves {
            let position = step.to_offset.expect("a plan with a refusal is not carried out");
            checkpoints
                .insert(Partition::new(&*step.to_topic, step.partition), Checkpoint::at(position));
        }
        let name = if options.to == Side::Mirror { &consumer.mirror_name } else { &consumer.name };
        commits.push((name.clone(), checkpoints));
    }
    let cluster = if options.to == Side::Mirror {
        &migration.clusters().target
    } else {
        &migration.clusters().source
    };
    for ((_, plan), result) in planned.iter_mut().zip(cluster.commit_for(&commits)) {
        plan.note_commit(result);
    }
}

/// A move holds without its record, so a failure here only makes `status` see the group on both
/// sides.
fn record_moves(migration: &Migration, options: &MoveOptions, groups: &[(ConsumerGroup, Plan)]) {
    let mut entries = Vec::new();
    for (consumer, _) in groups.iter().filter(|(_, plan)| plan.is_on_its_new_side()) {
        for (topic, on_topic) in &consumer.topics {
            entries.push(Entry::Move(GroupMove {
                topic: topic.to_string(),
                at_ms: now_ms(),
                group: consumer.name.clone(),
                mirror_group: consumer.mirror_name.clone(),
                to: options.to,
                left: on_topic.on(options.from()).positions.clone().into_iter().collect(),
            }));
        }
    }
    if entries.is_empty() {
        return;
    }
    let prepared = migration.state_topic().prepare_to_write(migration.topics());
    if let Err(error) = prepared.and_then(|()| migration.state_topic().write(entries)) {
        tracing::warn!(
            "the move is not recorded, so `status` will see the groups on both sides: {error:#}"
        );
    }
}
