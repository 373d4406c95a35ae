//! Asks several commands the same questions while nothing changes, and compares their answers.

use std::collections::BTreeSet;

use anyhow::Result;

use super::commands::{self, OffsetsFlags};
use crate::job::Job;
use crate::migrate::groups::GroupPlace;
use crate::migrate::offsets::GroupState;
use crate::mirror::proofs::{Gate, ProofName};

/// Says what they disagree about. `has_table` is whether a source is compacted.
pub fn find_disagreement(job: &Job, has_table: bool) -> Result<Option<String>> {
    // A backlog that still shrinks would make the answers differ by right.
    let before = commands::status(job.clone())?;
    let is_at_rest = before.summary.running != Some(true) || before.summary.lag == Some(0);
    if !is_at_rest || before.topics.iter().any(|topic| topic.is_retired || topic.stage.is_none()) {
        return Ok(None);
    }
    let verification = commands::verify(job.clone(), None)?;
    let status = commands::status(job.clone())?;
    let moves = commands::offsets(job.clone(), OffsetsFlags::DryRun)?;
    let listed = commands::count_open_letters(job.clone())?;

    let is_complete = status.topics.iter().all(|topic| topic.assessment.passes(Gate::Complete));
    if verification.ok != is_complete {
        return Ok(Some(format!("complete: verify says {}, and status not", verification.ok)));
    }
    for topic in &status.topics {
        let copied = &verification.proofs[&topic.topic][&ProofName::Copied];
        if copied.state != topic.proofs[&ProofName::Copied].state {
            return Ok(Some(format!(
                "{} is copied: verify says that it {}",
                topic.topic, copied.state
            )));
        }
    }

    if status.summary.lag == Some(0) {
        let audited = verification.report.open_dead_letters;
        let counted = status.summary.open_dead_letters.unwrap_or(0);
        // `status` reads no mirror, so it counts a superseded letter until a command has recorded that.
        if audited != listed || counted < listed || (counted > listed && !has_table) {
            return Ok(Some(format!(
                "open letters: verify {audited}, list {listed}, status {counted}"
            )));
        }
    }

    let mut by_status = BTreeSet::new();
    for group in status.groups.iter().flatten().filter(|group| group.place != GroupPlace::Mirror) {
        by_status.insert(&group.group);
    }
    // A group whose two offsets mean the same place needs no commit, but its move is yet to be recorded.
    let unmoved = moves
        .groups
        .iter()
        .filter(|plan| plan.state != GroupState::AlreadyMoved || !plan.moves.is_empty());
    let by_offsets: BTreeSet<_> = unmoved.map(|plan| &plan.group).collect();
    if by_status != by_offsets {
        return Ok(Some(format!("unmoved groups: status {by_status:?}, offsets {by_offsets:?}")));
    }
    if status.has_all_groups != moves.unseen.is_none() {
        return Ok(Some("only one of status and offsets says that groups may be hidden".into()));
    }
    Ok(None)
}
