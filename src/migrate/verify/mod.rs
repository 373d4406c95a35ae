//! Audits a migration, and records how far each partition is sound.

mod handover;
mod options;
mod partitions;
pub(crate) mod recheck;
mod recorder;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub(crate) use self::handover::Handover;
pub(crate) use self::options::{Depth, Shard, VerifyOptions};
pub(super) use self::partitions::{AuditResult, audit_topics};
pub(super) use self::recorder::Recorder;
pub(super) use self::windows::first_positions;
use super::migration::Migration;
use super::{OnProgress, status};
use crate::log;
use crate::mirror::proofs::{Gate, ProofName, ProofText, Remedy};
use crate::mirror::{AuditReport, Kind};
use crate::state::{Audit, StateTopic};

#[derive(Serialize)]
pub(crate) struct Verification {
    /// What the exit status says.
    pub ok: bool,
    /// No record is wrong, whatever is still pending.
    pub sound: bool,
    /// If set, all of this is about that shard's partitions alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    #[serde(flatten)]
    pub report: AuditReport,
    /// By source topic, where the mirrors were to be complete.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub proofs: BTreeMap<Arc<str>, BTreeMap<ProofName, ProofText>>,
    #[serde(skip)]
    pub incomplete: Vec<Shortcoming>,
}

/// Why a topic is not complete, and the next step.
pub(crate) struct Shortcoming {
    pub topic: Arc<str>,
    pub why: String,
    pub next: String,
}

pub(crate) fn run(
    migration: &Migration,
    options: &VerifyOptions,
    progress: OnProgress,
) -> Result<Verification> {
    let state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    // A window leaves nothing to go on from, so it is no reason to create the topic.
    let has_audits =
        || migration.topics().iter().any(|topic| migration.decisions().has_audits(topic));
    let prepared = (!options.has_window() || has_audits())
        .then(|| state_topic.prepare_to_write(migration.topics()));
    let recorder = if matches!(prepared, Some(Ok(()))) {
        Recorder::new(migration)
    } else {
        Recorder::none(migration)
    };
    let audited = audit_topics(migration, options, &recorder, progress);
    if let Err(error) = prepared.unwrap_or(Ok(())).and_then(|()| recorder.finish()) {
        log::warn!(
            "the audit is not recorded, so `status` and `--resume` will not know of it: {error:#}"
        );
    }
    let AuditResult { report, audits, .. } = audited?;
    let sound = report.totals.wrong(migration.job().guarantee()).is_empty();
    let shard = options.shard.map(|shard| shard.to_string());
    let mut verification = Verification {
        ok: sound,
        sound,
        shard,
        report,
        proofs: BTreeMap::new(),
        incomplete: Vec::new(),
    };
    if options.depth == Depth::Complete {
        add_proofs(migration, audits, &mut verification)?;
    } else {
        for topic in
            migration.topics().iter().filter(|topic| migration.decisions().is_rebuilding(topic))
        {
            let topic = Arc::clone(&topic.route.source);
            let next = Remedy::Rebuild(Arc::clone(&topic)).line(migration.invocation());
            verification.incomplete.push(Shortcoming {
                topic,
                why: "a rebuild has not ended".into(),
                next,
            });
            verification.ok = false;
        }
    }
    Ok(verification)
}

fn add_proofs(
    migration: &Migration,
    audits: Vec<Audit>,
    verification: &mut Verification,
) -> Result<()> {
    for status in status::assess(migration, audits)?.topics {
        let (topic, mut assessment) = (status.topic, status.assessment);
        let mut shortcoming = None;
        if verification.shard.is_some() {
            assessment = assessment.without_other_audits();
            let own =
                verification.report.partitions.iter().filter(|partition| partition.topic == *topic);
            let left: u64 =
                own.map(|own| own.counts.get(Kind::Pending) + own.open_dead_letters).sum();
            shortcoming = (left > 0).then(|| {
                (format!("{left} record(s) are pending or open dead letters"), &Remedy::Audit)
            });
        }
        let step = assessment.next_step(Gate::Complete).map(|step| &step.remedy);
        if let Some((why, remedy)) = assessment.why_not(Gate::Complete).zip(step).or(shortcoming) {
            let next = remedy.line(migration.invocation());
            verification.incomplete.push(Shortcoming { topic: Arc::clone(&topic), why, next });
            verification.ok = false;
        }
        verification.proofs.insert(topic, status.proofs);
    }
    Ok(())
}
