//! Audits every partition of a migration, up to the topology's committed positions.

mod handover;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::slice;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

pub(crate) use self::handover::Handover;
use self::summary::{DeadLetterLogs, summarize};
use super::letter_scan::load_letters;
use super::migration::Migration;
use super::{OnProgress, look, status};
use crate::clock::now_ms;
use crate::kafka::KafkaLog;
use crate::mirror::proofs::{Gate, ProofName, ProofText};
use crate::mirror::{
    AuditOptions, AuditReport, AuditedPartition, Boundary, Endings, Letters, Log, Logs, RecentIds,
    StartAt, audit,
};
use crate::protocol::Lookup;
use crate::record::{Partition, Position};
use crate::state::{Audit, Entry, StateTopic};
use crate::topology::WaitingProcessor;

#[derive(Clone, Copy, Default)]
pub(crate) struct VerifyOptions {
    /// A window, in epoch milliseconds of the source records' timestamps.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// How many records of each kind are named. All are counted.
    pub max_named: u64,
    /// Only without a window.
    pub with_digests: bool,
    /// Judge every mirror as if it were promoted.
    pub as_promoted: bool,
}

type ByPartition = HashMap<Partition, Position>;

#[derive(Serialize)]
pub(crate) struct Verification {
    /// What the exit status says.
    pub ok: bool,
    /// No record is wrong, whatever is still pending.
    pub sound: bool,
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

/// With `must_be_complete`, it passes only on the proofs of that gate.
pub(crate) fn run(
    migration: &Migration,
    options: VerifyOptions,
    must_be_complete: bool,
    progress: OnProgress,
) -> Result<Verification> {
    let (report, audits) = audit_topics(migration, options, progress)?;
    let state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let prepared =
        if must_be_complete { state_topic.prepare_to_write(migration.topics()) } else { Ok(()) };
    let entries = audits.iter().cloned().map(Entry::Audit).collect();
    if let Err(error) = prepared.and_then(|()| state_topic.record(entries)) {
        tracing::warn!("the audit is not recorded, so `status` will not know of it: {error:#}");
    }
    let sound = report.totals.wrong(migration.job().guarantee()).is_empty();
    let (mut proofs, mut incomplete) = (BTreeMap::new(), Vec::new());
    if must_be_complete {
        for status in status::assess(migration, audits)?.topics {
            let assessment = &status.assessment;
            if let Some((why, step)) =
                assessment.why_not(Gate::Complete).zip(assessment.next_step(Gate::Complete))
            {
                incomplete.push(Shortcoming {
                    topic: Arc::clone(&status.topic),
                    why,
                    next: step.remedy.line(migration.invocation()),
                });
            }
            proofs.insert(status.topic, status.proofs);
        }
    }
    Ok(Verification { ok: sound && incomplete.is_empty(), sound, report, proofs, incomplete })
}

/// Returns what to remember of each topic too, unless a window leaves records out.
pub(super) fn audit_topics(
    migration: &Migration,
    options: VerifyOptions,
    progress: OnProgress,
) -> Result<(AuditReport, Vec<Audit>)> {
    let before = DeadLetterLogs::fetch(migration)?;
    let (job, clusters) = (migration.job(), migration.clusters());
    let firsts = first_positions(migration)?;
    let windows = windows(migration, &firsts, options)?;
    let length = |window: &Range<Position>| window.start.distance_to(window.end);
    let (mut done, total) = (0, windows.values().map(length).sum());
    let audit_options = AuditOptions {
        guarantee: job.guarantee(),
        accept_gaps: job.accept_gaps(),
        has_since: options.since.is_some(),
        has_until: options.until.is_some(),
        max_named: options.max_named,
        with_digests: options.with_digests,
    };

    let mut letters = load_letters(migration, |_| true)?;
    let mut logs = Logs::connect(&clusters.source, &clusters.target);
    let mut source_lookup = KafkaLog::for_sources(&clusters.source);
    let mut dead_letters = KafkaLog::for_outputs(&clusters.target);
    let left_out = migration.left_out().iter().map(ToString::to_string).collect();
    let mut report = AuditReport { left_out, ..AuditReport::default() };
    for topic in migration.topics() {
        if !topic.are_settings_known() {
            report.unknown_settings.push(topic.route.source.to_string());
        }
        let mut recent_ids = RecentIds::default();
        for number in 0..topic.max_partition_count() {
            let partition = topic.partition(number);
            let window = windows.get(&partition).cloned().unwrap_or_default();
            let show = |reached: Position| {
                progress(done + window.start.distance_to(reached.min(window.end)), total)
            };
            show(window.start);
            logs.turn_to(topic, number)?;
            source_lookup.turn_to_source(topic, number)?;
            dead_letters
                .turn_to(topic.dead_letter_partition(number), topic.dead_letters.as_ref())?;
            let no_letters = || Letters::new(topic, Endings::default());
            let checkpoint = migration.checkpoint(&partition);
            let audited = AuditedPartition {
                topic,
                window: window.clone(),
                first: firsts.get(&partition).copied().unwrap_or_default(),
                committed: migration.position(&partition),
                committed_by_now: committed_by_now(
                    migration,
                    &partition,
                    logs.source.bounds().start,
                )?,
                letters: letters.remove(&partition).unwrap_or_else(no_letters),
                are_dead_letters_cut: dead_letters.bounds().start > Position::default()
                    || topic.had_other_dead_letters(migration.checkpoints()),
                are_vanished_given_up: migration
                    .decisions()
                    .has_given_up_vanished(topic, &before.starts(topic)),
                promoted: match migration.decisions().promotion(topic) {
                    Some(promotion) => Some(promotion.boundary(number)),
                    None => options.as_promoted.then_some(Boundary::TO_COME),
                },
                current_rules_from: checkpoint
                    .and_then(|found| found.current_rules_from)
                    .unwrap_or(Position::MAX),
                doubt_before: checkpoint
                    .and_then(|found| found.tombstones.doubt_before)
                    .unwrap_or_default(),
                processor: WaitingProcessor::new(&topic.route, &job.schemas),
                logs: &mut logs,
                source_lookup: &mut source_lookup,
                recent_ids: &mut recent_ids,
                now_ms: now_ms(),
            };
            audit(audited, audit_options, &mut report, &show)?;
            done += length(&window);
        }
    }
    count_pending(migration, &firsts, &mut report)?;
    let is_whole = options.since.is_none() && options.until.is_none();
    let audits = if is_whole { summarize(migration, &before, &report)? } else { Vec::new() };
    Ok((report, audits))
}

/// Where the topology starts each partition when it has no offset.
fn first_positions(migration: &Migration) -> Result<ByPartition> {
    let job = migration.job();
    let mut firsts = job.first_positions(migration.clusters(), &migration.source_partitions())?;
    if job.settings.tuning.start_at == StartAt::Latest {
        // Where no commit says what was left out, nothing counts as left out.
        for (partition, first) in &mut firsts {
            let began_at = migration.checkpoint(partition).and_then(|found| found.topics.began_at);
            *first = began_at.unwrap_or_default();
        }
    }
    Ok(firsts)
}

fn windows(
    migration: &Migration,
    firsts: &ByPartition,
    options: VerifyOptions,
) -> Result<HashMap<Partition, Range<Position>>> {
    let partitions = migration.source_partitions();
    let at = |time: Option<i64>| match time {
        Some(millis) => migration.clusters().source.positions(&partitions, Lookup::Time(millis)),
        None => Ok(ByPartition::new()),
    };
    let (since, until) = (at(options.since)?, at(options.until)?);
    let mut windows = HashMap::new();
    for partition in partitions {
        let from = firsts[&partition].max(since.get(&partition).copied().unwrap_or_default());
        let committed = migration.position(&partition).unwrap_or(from);
        let to = until.get(&partition).map_or(committed, |until| committed.min(*until));
        windows.insert(partition, from..to.max(from));
    }
    Ok(windows)
}

/// Asks again where the source starts past the position, since a running topology may have gone on.
fn committed_by_now(
    migration: &Migration,
    partition: &Partition,
    source_start: Position,
) -> Result<Option<Position>> {
    if migration.position(partition).unwrap_or_default() >= source_start {
        return Ok(None);
    }
    let checkpoints = look::fetch_checkpoints(migration, slice::from_ref(partition))?;
    Ok(checkpoints.get(partition).map(|checkpoint| checkpoint.position))
}

/// Comes last, so that it includes what was written during the audit.
fn count_pending(
    migration: &Migration,
    firsts: &ByPartition,
    report: &mut AuditReport,
) -> Result<()> {
    let (source, partitions) = (&migration.clusters().source, migration.source_partitions());
    let starts = source.positions(&partitions, Lookup::Start)?;
    let ends = source.positions(&partitions, Lookup::HighWatermark)?;
    report.count_pending(|partition| {
        let Some(end) = ends.get(partition) else { return 0 };
        let reached = migration.position(partition).unwrap_or(firsts[partition]);
        reached.max(starts[partition]).distance_to(*end)
    });
    Ok(())
}
