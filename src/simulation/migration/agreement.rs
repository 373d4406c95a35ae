//! Asks several commands the same questions while nothing changes, and compares their answers.

use std::collections::BTreeSet;

use anyhow::Result;

use super::commands::{self, OffsetsFlags};
use crate::job::Job;
use crate::migrate::groups::GroupPlace;
use crate::migrate::offsets::GroupState;
use crate::migrate::status::TopicStatus;
use crate::mirror::proofs::{Gate, ProofName};

/// How far the commands' counts of open dead letters must agree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LetterCounts {
    Equal,
    /// `status` reads no mirror. So it counts a letter that is superseded, or was written again after
    /// lost offsets, until a command has recorded its end.
    StatusMayCountMore,
    /// A mirror that keeps too little has dropped records, and replays may be among them.
    MayDiffer,
}

/// Says what they disagree about.
pub fn find_disagreement(job: &Job, letters: LetterCounts) -> Result<Option<String>> {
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

    // `run` may have raised a mirror's settings in the meantime.
    let keeps = |topic: &TopicStatus| topic.proofs[&ProofName::Keeps].state;
    if !before.topics.iter().map(keeps).eq(status.topics.iter().map(keeps)) {
        return Ok(None);
    }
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

    if status.summary.lag == Some(0) && letters != LetterCounts::MayDiffer {
        let audited = verification.report.open_dead_letters;
        let counted = status.summary.open_dead_letters.unwrap_or(0);
        let must_be_equal = letters == LetterCounts::Equal;
        if audited != listed || counted < listed || (counted > listed && must_be_equal) {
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
