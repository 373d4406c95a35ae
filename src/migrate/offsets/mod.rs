//! Moves consumer groups between sources and mirrors. Each group moves whole or not at all.

mod candidates;
mod choice;
mod options;
mod plan;
mod planner;
pub(crate) mod positions;
mod read_ahead;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use self::candidates::{Subscriptions, find_candidates};
pub(crate) use self::choice::GroupChoice;
pub(crate) use self::options::MoveOptions;
pub(crate) use self::plan::{GroupState, Plan};
use self::planner::plan_moves;
use self::read_ahead::ReadAhead;
use super::groups::{ConsumerGroup, GroupKind, GroupListing, STILL_FOR};
use super::look::{self, fetch_checkpoints};
use super::migration::Migration;
use super::{OnProgress, remembered};
use crate::clock::{Instant, now_ms, sleep};
use crate::kafka::Checkpoints;
use crate::log;
use crate::mirror::proofs::{ProofName, groups_are_known, settle};
use crate::record::Partition;
use crate::state::{Entry, GroupMove, MoveRefusal, Side, StateTopic};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The moves of this many groups are committed, and then recorded, together.
const GROUPS_PER_STEP: usize = 250;

#[derive(Serialize)]
pub(crate) struct Moves {
    /// One for each chosen group, sorted by name.
    pub groups: Vec<Plan>,
    /// Why some groups may have been left out unseen, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unseen: Option<String>,
}

pub(crate) fn run(
    migration: &Migration,
    options: &MoveOptions,
    progress: OnProgress,
) -> Result<Moves> {
    let left = if options.to == Side::Mirror {
        &migration.clusters().source
    } else {
        &migration.clusters().target
    };
    let is_by_name = options.groups.names().next().is_some();
    let is_list_whole = is_by_name || left.lists_every_group()?;
    // A group without offsets vanishes when its members stop.
    let mut seen: BTreeSet<_> = options.groups.names().cloned().collect();
    let began = Instant::now();
    let mut ended = BTreeMap::<String, Plan>::new();
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let mut subscriptions = Subscriptions::new();
    let mut read_ahead = ReadAhead::default();
    let (mut looked, mut is_look_old) = (migration.clone(), false);
    let hidden = loop {
        let is_last_round = began.elapsed() >= options.wait;
        let listing = GroupListing::list(migration.job(), migration.clusters())?;
        let listed_at = Instant::now();
        // A topic or a partition that has come during the wait must move with the rest.
        let is_due = |(consumer, _): &(ConsumerGroup, Plan)| {
            !ended.contains_key(&consumer.name) && (is_last_round || !consumer.is_live)
        };
        if is_look_old
            && find_candidates(&looked, &listing, options, &mut subscriptions).iter().any(is_due)
        {
            looked = look::reopen(migration, migration.choice())?;
        }
        is_look_old = true;
        let migration = &looked;
        state_topic.refresh()?;
        state_topic.take_back(remembered::lapses(
            migration.clusters(),
            migration.topics(),
            state_topic.decisions(),
        )?);
        let checkpoints = fetch_checkpoints(migration, &migration.source_partitions())?;
        let migration = &migration
            .clone()
            .with_decisions(state_topic.decisions())
            .with_checkpoints(checkpoints);
        let mut candidates = find_candidates(migration, &listing, options, &mut subscriptions);
        seen.extend(candidates.iter().map(|(consumer, _)| consumer.name.clone()));
        candidates.retain(|(consumer, _)| !ended.contains_key(&consumer.name));
        let (mut is_waiting, mut awaited_topics) = (false, BTreeSet::new());
        // Reading the mirrors is the costly part, so a live group is planned only once.
        candidates.retain(|(consumer, plan)| {
            let waits = !is_last_round && consumer.is_live && plan.state == GroupState::Planned;
            is_waiting |= waits;
            awaited_topics
                .extend(consumer.topics.keys().filter(|_| waits).map(ToString::to_string));
            !waits
        });
        plan_moves(migration, options, &mut candidates, progress)?;
        if options.apply {
            refuse_moving_offsets(migration, options, &mut candidates, listed_at)?;
            for some in candidates.chunks_mut(GROUPS_PER_STEP) {
                commit_moves(migration, options, some);
                record_moves(migration, &state_topic, options, some);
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
            break listing
                .hidden(migration.job(), options.from(), is_list_whole)
                .filter(|_| !is_by_name);
        }
        if !read_ahead.read_if_due(migration, awaited_topics, &mut state_topic, progress) {
            sleep(POLL_INTERVAL);
        }
    };
    for name in seen {
        ended.entry(name).or_insert_with_key(|name| Plan::without_offsets(name, options.from()));
    }
    let proof = settle(
        groups_are_known(hidden.as_ref()),
        ProofName::Readers,
        &migration.job().settings.assumptions,
    );
    let unseen = proof.obstacle().map(|obstacle| obstacle.to_sentences(migration.invocation()));
    Ok(Moves { groups: ended.into_values().collect(), unseen })
}

/// Readers that use `assign()` are no members, so only their offsets show that they still run.
fn refuse_moving_offsets(
    migration: &Migration,
    options: &MoveOptions,
    groups: &mut [(ConsumerGroup, Plan)],
    listed_at: Instant,
) -> Result<()> {
    let mut planned: Vec<_> =
        groups.iter_mut().filter(|(_, plan)| plan.state == GroupState::Planned).collect();
    if !planned.iter().any(|(consumer, _)| consumer.kind == GroupKind::Memberless) {
        return Ok(());
    }
    sleep(STILL_FOR.saturating_sub(listed_at.elapsed()));
    let listing = GroupListing::list(migration.job(), migration.clusters())?;
    let now: HashMap<_, _> =
        find_candidates(migration, &listing, options, &mut Subscriptions::new())
            .into_iter()
            .map(|(consumer, _)| (consumer.name.clone(), consumer))
            .collect();
    for (consumer, plan) in &mut planned {
        if now
            .get(&consumer.name)
            .is_none_or(|now| now.positions(options.from()) != consumer.positions(options.from()))
        {
            plan.refuse_for_now(format!(
                "the offsets of `{}` still move, though it has no members, as with a reader that uses assign(). Stop it, and run this again",
                consumer.name
            ));
        }
    }
    Ok(())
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
            let source = if options.to == Side::Mirror { &step.from_topic } else { &step.to_topic };
            let checkpoint =
                consumer.topics[&**source].on(options.from()).carried_to(step.partition, position);
            checkpoints.insert(Partition::new(&*step.to_topic, step.partition), checkpoint);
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
fn record_moves(
    migration: &Migration,
    state_topic: &StateTopic,
    options: &MoveOptions,
    groups: &[(ConsumerGroup, Plan)],
) {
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
    // With this, the next step leads on, and is not the same move again.
    for (consumer, plan) in groups.iter().filter(|_| options.to == Side::Mirror) {
        entries.extend(plan.lasting_refusal().map(|why| {
            Entry::Refusal(MoveRefusal {
                group: consumer.name.clone(),
                at_ms: now_ms(),
                about: consumer.digest(migration.job()),
                why: why.to_owned(),
            })
        }));
    }
    if entries.is_empty() {
        return;
    }
    let prepared = state_topic.prepare_to_write(migration.topics());
    if let Err(error) = prepared.and_then(|()| state_topic.write(entries)) {
        log::warn!(
            "this is not recorded, so `status` will see moved groups on both sides, and offer refused moves again: {error:#}"
        );
    }
}
