//! Hands mirrors over to their own producers, once their sources are quiet and wholly mirrored.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::migration::Migration;
use super::topic_choice::TopicChoice;
use super::verify::{self, AuditResult, Depth, Recorder, VerifyOptions};
use super::{OnProgress, look, status, successor};
use crate::clock::{Instant, now_ms, sleep};
use crate::discovery::TIME_TO_NOTICE;
use crate::kafka::OUTPUT_END;
use crate::log;
use crate::mirror::proofs::{AuditedBy, Gate};
use crate::mirror::{Kind, SourceTopic};
use crate::protocol::Lookup;
use crate::record::{Partition, Position};
use crate::state::{
    Decisions, Entry, Lock, Promotion, Retirable, StateTopic, Succession, UndonePromotion,
    stored_id,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct PromoteOptions {
    pub quiet_for: Duration,
    /// How much longer than `quiet_for` to wait for producers to stop and the mirror to catch up.
    pub wait: Duration,
    pub apply: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PromotionState {
    Refused,
    Planned,
    Promoted,
    AlreadyPromoted,
    Undone,
    NotPromoted,
}

#[derive(Serialize)]
pub(crate) struct PromotionOutcome {
    pub topic: Arc<str>,
    pub state: PromotionState,
    /// Why it is refused.
    pub reason: Option<Refusal>,
    /// The next step, where a proof is missing.
    pub next: Option<String>,
    pub boundary: Option<Promotion>,
}

#[derive(PartialEq, thiserror::Error, Debug)]
pub(crate) enum Refusal {
    /// It may pass while the command waits.
    #[error(
        "the source is not quiet, since its end still moves; stop its producers, or add --wait"
    )]
    StillWritten,
    #[error("{0}")]
    NotProved(String),
    #[error("the topology `{}` has written to the mirror after this one, and older records must not follow", .0.escape_debug())]
    Succeeded(String),
}

impl Serialize for Refusal {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The ends of a source's partitions, by topic.
type Ends = HashMap<Arc<str>, Vec<Position>>;

/// A topic that has been neither promoted nor refused yet.
struct Candidate {
    ends: Vec<Position>,
    still_since: Instant,
}

pub(crate) fn run(
    migration: &Migration,
    options: &PromoteOptions,
    progress: OnProgress,
) -> Result<Vec<PromotionOutcome>> {
    if options.apply {
        // Before the wait, so that a missing ACL shows at once.
        StateTopic::new(migration.job(), &migration.clusters().target)
            .prepare_to_write(migration.topics())?;
    }
    let mut outcomes = Vec::new();
    let mut candidates = BTreeMap::new();
    let mut ends =
        source_ends(migration, migration.topics().iter().map(|topic| &topic.route.source))?;
    let is_promoted = |topic| migration.decisions().promotion(topic).is_some();
    let has_promotions = migration.topics().iter().any(is_promoted);
    let assessments = if has_promotions {
        status::assess(migration, Vec::new())?.into_assessments()
    } else {
        HashMap::new()
    };
    let (began, mut lapsed) = (Instant::now(), Ends::new());
    for topic in migration.topics() {
        let name = Arc::clone(&topic.route.source);
        let ends = ends.remove(&name).unwrap_or_default();
        match standing_promotion(migration, topic, &ends) {
            Some(earlier)
                if assessments.get(&name).is_some_and(|proofs| proofs.passes(Gate::Promote)) =>
            {
                outcomes.push(PromotionOutcome::new(
                    name,
                    PromotionState::AlreadyPromoted,
                    Some(earlier),
                ));
            }
            // It has been quiet ever since, so only its audit is made again.
            Some(_) => _ = lapsed.insert(name, ends),
            None => _ = candidates.insert(name, Candidate { ends, still_since: began }),
        }
    }
    if !lapsed.is_empty() {
        outcomes.extend(audit_and_record(migration, &lapsed, options, progress)?);
    }
    if !candidates.is_empty() {
        let quiet_for = humantime::format_duration(options.quiet_for);
        log::info!(
            "watching {} source(s) until each has been quiet for {quiet_for}",
            candidates.len()
        );
    }

    while !candidates.is_empty() {
        sleep(POLL_INTERVAL.min(options.quiet_for).max(POLL_INTERVAL / 10));
        let asked_at = Instant::now();
        let mut ends = source_ends(migration, candidates.keys())?;
        let may_wait =
            asked_at - began < options.quiet_for + options.wait && !options.wait.is_zero();
        let mut quiet = Ends::new();
        candidates.retain(|name, candidate| {
            let ends = ends.remove(name).unwrap_or_default();
            if ends != candidate.ends {
                *candidate = Candidate { ends, still_since: Instant::now() };
                // It could no longer be quiet for long enough in time.
                if began.elapsed() > options.wait {
                    outcomes.push(PromotionOutcome::refused(name, Refusal::StillWritten));
                    return false;
                }
            } else if asked_at - candidate.still_since >= options.quiet_for {
                quiet.insert(Arc::clone(name), ends);
            }
            true
        });
        if may_wait {
            keep_mirrored(migration, &mut quiet)?;
        }
        if !quiet.is_empty() {
            for outcome in audit_and_record(migration, &quiet, options, progress)? {
                if outcome.reason != Some(Refusal::StillWritten) || !may_wait {
                    candidates.remove(&outcome.topic);
                    outcomes.push(outcome);
                }
            }
        }
    }
    outcomes.sort_by(|a, b| (a.state, &a.topic).cmp(&(b.state, &b.topic)));
    Ok(outcomes)
}

pub(crate) fn undo(migration: &Migration, apply: bool) -> Result<Vec<PromotionOutcome>> {
    if let Some(why) = migration.decisions().refusal() {
        anyhow::bail!("{why}");
    }
    let name = migration.job().name();
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let (mut outcomes, mut undone) = (Vec::new(), Vec::new());
    // The successions that an interrupted undo has not removed.
    let mut left_over = Vec::new();
    for topic in migration.topics() {
        let promotion = migration.decisions().promotion(topic);
        let state = match promotion {
            None => PromotionState::NotPromoted,
            Some(_) if apply => PromotionState::Undone,
            Some(_) => PromotionState::Planned,
        };
        match refusal_to_undo(migration, migration.decisions(), topic)? {
            Some(refused) => outcomes.push(refused),
            None => {
                undone.extend(promotion.map(|promotion| (topic, promotion)));
                let succession = migration.decisions().successor(topic, name);
                left_over.extend(succession.filter(|_| promotion.is_none()).map(Succession::key));
                outcomes.push(PromotionOutcome::new(
                    Arc::clone(&topic.route.source),
                    state,
                    promotion,
                ));
            }
        }
    }
    if !apply || (undone.is_empty() && left_over.is_empty()) {
        return Ok(outcomes);
    }
    state_topic.prepare_to_write(migration.topics())?;
    let _lock = Lock::acquire(&mut state_topic)?;
    state_topic.remove(left_over)?;
    state_topic.write(
        undone
            .iter()
            .map(|(topic, promotion)| undone_entry(migration, topic, promotion))
            .collect::<Result<_>>()?,
    )?;
    state_topic.remove(
        undone
            .iter()
            .flat_map(|(_, promotion)| {
                [Retirable::key(&promotion.topic), Promotion::key(&promotion.topic)]
            })
            .collect(),
    )?;

    // A successor may write until it sees that the promotion is gone. If it does, the promotion is restored.
    state_topic.refresh()?;
    undone.retain(|(topic, _)| state_topic.decisions().successor(topic, name).is_some());
    if !undone.is_empty() {
        sleep(2 * TIME_TO_NOTICE);
    }
    for (topic, promotion) in undone {
        let Some(refused) = refusal_to_undo(migration, state_topic.decisions(), topic)? else {
            state_topic.remove(Vec::from_iter(
                state_topic.decisions().successor(topic, name).map(Succession::key),
            ))?;
            continue;
        };
        state_topic.write(vec![Entry::Promotion(promotion.clone())])?;
        state_topic.remove(vec![UndonePromotion::key(&promotion.topic)])?;
        outcomes.retain(|outcome| outcome.topic != refused.topic);
        outcomes.push(refused);
    }
    Ok(outcomes)
}

fn refusal_to_undo(
    migration: &Migration,
    decisions: &Decisions,
    topic: &SourceTopic,
) -> Result<Option<PromotionOutcome>> {
    match decisions.successor(topic, migration.job().name()) {
        Some(succession) if successor::has_written(migration, topic, succession)? => {
            Ok(Some(PromotionOutcome::refused(
                &topic.route.source,
                Refusal::Succeeded(succession.successor.clone()),
            )))
        }
        _ => Ok(None),
    }
}

fn undone_entry(
    migration: &Migration,
    topic: &SourceTopic,
    promotion: &Promotion,
) -> Result<Entry> {
    let mirrors = topic.mirror_partitions();
    let ends = migration.clusters().target.positions(&mirrors, OUTPUT_END)?;
    let mirror_ends = mirrors.iter().map(|at| ends[at]).collect();
    Ok(Entry::Undone(UndonePromotion {
        at_ms: now_ms(),
        promotion: promotion.clone(),
        mirror_ends,
    }))
}

/// The topics are described anew, since a new partition is a change too.
fn source_ends<'n>(
    migration: &Migration,
    names: impl Iterator<Item = &'n Arc<str>>,
) -> Result<Ends> {
    let source = &migration.clusters().source;
    let mut partitions = Vec::new();
    for (name, info) in source.describe(&names.map(AsRef::as_ref).collect::<Vec<_>>())? {
        partitions.extend(info?.partitions(&name));
    }
    let positions = source.positions(&partitions, Lookup::HighWatermark)?;
    let mut ends = Ends::new();
    for partition in partitions {
        ends.entry(Arc::clone(&partition.topic)).or_default().push(positions[&partition]);
    }
    Ok(ends)
}

/// Keeps the topics that are mirrored up to these ends.
fn keep_mirrored(migration: &Migration, ends: &mut Ends) -> Result<()> {
    let mut wanted = HashMap::new();
    for (name, ends) in ends.iter() {
        wanted
            .extend((0..).map(|number| Partition::new(Arc::clone(name), number)).zip(ends.clone()));
    }
    let partitions: Vec<_> = wanted.keys().cloned().collect();
    let committed = look::fetch_checkpoints(migration, &partitions)?;
    for (partition, end) in wanted {
        if committed.get(&partition).is_none_or(|checkpoint| checkpoint.position < end) {
            ends.remove(&partition.topic);
        }
    }
    Ok(())
}

fn audit_and_record(
    migration: &Migration,
    quiet: &Ends,
    options: &PromoteOptions,
    progress: OnProgress,
) -> Result<Vec<PromotionOutcome>> {
    let names = quiet.keys().map(ToString::to_string).collect();
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let mut audited = look::reopen(migration, &TopicChoice { names, patterns: Vec::new() })?;
    let mirrors: Vec<_> =
        audited.topics().iter().flat_map(SourceTopic::mirror_partitions).collect();
    let mirror_ends = migration.clusters().target.positions(&mirrors, OUTPUT_END)?;
    let as_promoted =
        VerifyOptions { depth: Depth::Resumed, by: AuditedBy::Promote, ..VerifyOptions::default() };
    let recorder = if options.apply { Recorder::new(&audited) } else { Recorder::none(&audited) };
    let AuditResult { report, audits, .. } =
        verify::audit_topics(&audited, &as_promoted, &recorder, progress)?;
    recorder.finish()?;
    let mut native = HashMap::<&str, u64>::new();
    for partition in &report.partitions {
        *native.entry(&partition.topic).or_default() += partition.counts.get(Kind::Native);
    }
    let assessments = status::assess(&audited, audits)?.into_assessments();

    let lock = options.apply.then(|| Lock::acquire(&mut state_topic)).transpose()?;
    if lock.is_some() {
        audited = audited.with_decisions(state_topic.decisions());
    }
    let ends_now = source_ends(migration, quiet.keys())?;
    let (mut outcomes, mut entries) = (Vec::new(), Vec::new());
    for topic in audited.topics() {
        let name = &topic.route.source;
        let assessment = &assessments[name];
        if ends_now.get(name) != quiet.get(name) {
            outcomes.push(PromotionOutcome::refused(name, Refusal::StillWritten));
        } else if let Some(why) = assessment.why_not(Gate::Promote) {
            let next = assessment
                .next_step(Gate::Promote)
                .map(|step| step.remedy.line(migration.invocation()));
            outcomes.push(PromotionOutcome {
                next,
                ..PromotionOutcome::refused(name, Refusal::NotProved(why))
            });
        } else if let Some(earlier) = standing_promotion(&audited, topic, &quiet[name]) {
            outcomes.push(PromotionOutcome::new(
                Arc::clone(name),
                PromotionState::AlreadyPromoted,
                Some(earlier),
            ));
        } else {
            let promotion = Promotion {
                topic: name.to_string(),
                at_ms: now_ms(),
                source_id: stored_id(topic.source.described()),
                mirror: topic.route.mirror.to_string(),
                mirror_id: stored_id(topic.mirror.as_ref()),
                source_ends: quiet[name].clone(),
                mirror_ends: topic.mirror_partitions().iter().map(|at| mirror_ends[at]).collect(),
                native: native.get(&**name).copied().unwrap_or_default(),
                output: Some(migration.job().output_hash(&topic.route)),
            };
            let state =
                if options.apply { PromotionState::Promoted } else { PromotionState::Planned };
            outcomes.push(PromotionOutcome::new(Arc::clone(name), state, Some(&promotion)));
            entries.push(Entry::Promotion(promotion));
        }
    }
    if let Some(lock) = lock.filter(|_| !entries.is_empty()) {
        lock.check()?;
        state_topic.write(entries)?;
        drop(lock);
        // The promotion may have been the last proof that was missing, and this look records that.
        status::assess(&audited, Vec::new())?;
    }
    Ok(outcomes)
}

/// The first boundary stands for as long as the source does not pass it.
fn standing_promotion<'m>(
    migration: &'m Migration,
    topic: &SourceTopic,
    ends: &[Position],
) -> Option<&'m Promotion> {
    migration.decisions().promotion(topic).filter(|earlier| earlier.late_records(topic, ends) == 0)
}

impl PromotionOutcome {
    fn new(topic: Arc<str>, state: PromotionState, boundary: Option<&Promotion>) -> Self {
        Self { topic, state, reason: None, next: None, boundary: boundary.cloned() }
    }

    fn refused(topic: &Arc<str>, why: Refusal) -> Self {
        Self { reason: Some(why), ..Self::new(Arc::clone(topic), PromotionState::Refused, None) }
    }
}
