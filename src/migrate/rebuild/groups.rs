//! The consumer groups that a rebuild must carry along.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::kafka::Checkpoints;
use crate::migrate::groups::{GroupKind, GroupListing, GroupOffsets};
use crate::migrate::migration::Migration;
use crate::mirror::SourceTopic;
use crate::mirror::proofs::{ProofName, groups_are_known, settle};
use crate::protocol::{Checkpoint, SyncMark};
use crate::record::{Partition, Position};
use crate::state::Side;

/// By name on the mirror.
#[derive(Default)]
pub(super) struct MirrorGroups {
    pub groups: BTreeMap<String, MirrorGroup>,
    /// What `groups.sync` has written for the groups that have not moved, by partition.
    synced: BTreeMap<String, BTreeMap<i32, Checkpoint>>,
    /// The source positions of the groups that are still to move, by name and partition.
    pub on_source: BTreeMap<String, BTreeMap<i32, Position>>,
    /// Each says why the mirror cannot be rebuilt now, and what to do.
    pub refusals: Vec<String>,
}

#[derive(PartialEq)]
pub(super) struct MirrorGroup {
    pub on_mirror: GroupOffsets,
    /// What it had read on the source before it moved.
    on_source: BTreeMap<i32, Position>,
    /// Only its offsets show whether it still runs.
    pub is_memberless: bool,
}

impl MirrorGroup {
    /// Where it has no offset, it has read nothing.
    pub fn position(&self, number: i32, mirror_start: Position) -> Position {
        self.on_mirror.positions.get(&number).copied().unwrap_or(mirror_start)
    }

    pub fn read_on_source(&self, number: i32) -> Position {
        self.on_source.get(&number).copied().unwrap_or_default()
    }
}

impl MirrorGroups {
    pub fn list(migration: &Migration, topic: &SourceTopic) -> Result<Self> {
        let (job, route) = (migration.job(), &topic.route);
        let listing = GroupListing::list(job, migration.clusters())?;
        let mut found = Self::default();
        if listing.is_mirroring(job, route) {
            found.refusals.push(format!(
                "`run` is mirroring `{}`, and would write between the new copies. Stop it, or take that topic out of its topology for the while",
                route.source
            ));
        }
        let hidden =
            listing.hidden(job, Side::Mirror, migration.clusters().target.lists_every_group()?);
        let proof = settle(
            groups_are_known(hidden.as_ref()),
            ProofName::Readers,
            &job.settings.assumptions,
        );
        found.refusals.extend(proof.obstacle().map(|obstacle| {
            format!(
                "groups may read the mirror unseen: {}",
                obstacle.to_sentences(migration.invocation())
            )
        }));

        for mut consumer in listing.consumer_groups(job, [topic], migration.decisions(), |_| None) {
            let on_topic =
                consumer.topics.remove(&route.source).expect("groups are found by this topic");
            let name = consumer.mirror_name;
            if !on_topic.is_on(Side::Mirror) {
                if !job.settings.groups.excludes(&consumer.name)
                    && consumer.kind != GroupKind::Topology
                {
                    found.on_source.insert(consumer.name, on_topic.source.positions);
                }
                found.synced.insert(name, on_topic.synced);
            } else if matches!(consumer.kind, GroupKind::Share | GroupKind::Topology) {
                if !job.settings.groups.excludes(&consumer.name) {
                    found.refusals.push(format!("`{name}` is a share group or another topology's, whose offsets cannot be carried along. Add it to `groups.exclude` to leave it behind"));
                }
            } else if listing.is_live_on_target(&name) {
                found.refusals.push(format!("the group `{name}` has live members. Stop its consumers, and wait until they have left"));
            } else {
                let is_memberless = consumer.kind == GroupKind::Memberless;
                found.groups.insert(
                    name,
                    MirrorGroup {
                        on_mirror: on_topic.mirror,
                        on_source: on_topic.source.positions,
                        is_memberless,
                    },
                );
            }
        }
        found.synced.retain(|_, offsets| !offsets.is_empty());
        Ok(found)
    }

    /// Groups on the source may go on reading.
    pub fn is_unchanged_since(&self, earlier: &Self) -> bool {
        (&self.groups, &self.synced, &self.refusals)
            == (&earlier.groups, &earlier.synced, &earlier.refusals)
    }

    /// Puts the synced offsets at the start of the new copy. The trimming would leave them out of
    /// range, where a consumer's `auto.offset.reset` could skip records. The marks come first, as in a sync.
    pub fn rewind_synced(
        &self,
        migration: &Migration,
        cuts: &[(Partition, Position)],
    ) -> Result<()> {
        for (name, offsets) in &self.synced {
            let (mut marks, mut checkpoints) = (Checkpoints::new(), Checkpoints::new());
            for (partition, cut) in cuts {
                let Some(old) = offsets.get(&partition.number).filter(|old| old.position < *cut)
                else {
                    continue;
                };
                let sync =
                    Some(SyncMark { source: Position::default(), replaced: Some(old.position) });
                marks.insert(partition.clone(), Checkpoint { sync, ..Checkpoint::at(*cut) });
                let consumer_metadata = old.consumer_metadata.clone();
                checkpoints.insert(
                    partition.clone(),
                    Checkpoint { consumer_metadata, ..Checkpoint::at(*cut) },
                );
            }
            if marks.is_empty() {
                continue;
            }
            for commit in [(migration.job().marks_group(name), marks), (name.clone(), checkpoints)]
            {
                migration.clusters().target.commit_for(&[commit]).remove(0).with_context(|| {
                    format!(
                        "cannot move the synced offsets of `{}`, so nothing is trimmed",
                        name.escape_debug()
                    )
                })?;
            }
        }
        Ok(())
    }
}
