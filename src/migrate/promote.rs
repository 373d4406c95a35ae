//! Hands mirrors over to their own producers, once their sources are quiet and wholly mirrored.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::OnProgress;
use super::migration::Migration;
use super::state::{Entry, Lock, Promotion, stored_id};
use super::topic_choice::TopicChoice;
use super::verify::{self, VerifyOptions};
use crate::clock::now_ms;
use crate::kafka::OUTPUT_END;
use crate::mirror::{AuditReport, Counts, Kind, SourceTopic};
use crate::protocol::Lookup;
use crate::record::{Partition, Position};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct PromoteOptions {
    pub quiet_for: Duration,
    /// How much longer than `quiet_for` to wait for producers to stop and the mirror to catch up.
    pub wait: Duration,
    pub apply: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
    /// Why it is refused, and what to do.
    pub reason: Option<Refusal>,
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
    NotReady(String),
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
        migration.state_topic().prepare_to_write(migration.topics())?;
    }
    let mut outcomes = Vec::new();
    let mut candidates = BTreeMap::new();
    let mut ends =
        source_ends(migration, migration.topics().iter().map(|topic| &topic.route.source))?;
    let began = Instant::now();
    for topic in migration.topics() {
        let name = Arc::clone(&topic.route.source);
        let ends = ends.remove(&name).unwrap_or_default();
        match migration.decisions().promotion(topic) {
            Some(earlier) if earlier.late_records(topic, &ends) == 0 => {
                outcomes.push(PromotionOutcome::new(
                    name,
                    PromotionState::AlreadyPromoted,
                    Some(earlier),
                ));
            }
            _ => _ = candidates.insert(name, Candidate { ends, still_since: began }),
        }
    }
    if !candidates.is_empty() {
        let quiet_for = humantime::format_duration(options.quiet_for);
        tracing::info!(
            "watching {} source(s) until each has been quiet for {quiet_for}",
            candidates.len()
        );
    }

    while !candidates.is_empty() {
        std::thread::sleep(POLL_INTERVAL.min(options.quiet_for).max(POLL_INTERVAL / 10));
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

pub(crate) fn undo(migration: &mut Migration, apply: bool) -> Result<Vec<PromotionOutcome>> {
    if let Some(why) = migration.decisions().refusal() {
        anyhow::bail!("{why}");
    }
    let (mut outcomes, mut keys) = (Vec::new(), Vec::new());
    for topic in migration.topics() {
        let promotion = migration.decisions().promotion(topic);
        let state = match promotion {
            None => PromotionState::NotPromoted,
            Some(_) if apply => PromotionState::Undone,
            Some(_) => PromotionState::Planned,
        };
        keys.extend(promotion.map(|promotion| Promotion::key(&promotion.topic)));
        outcomes.push(PromotionOutcome::new(Arc::clone(&topic.route.source), state, promotion));
    }
    if apply && !keys.is_empty() {
        migration.state_topic().prepare_to_write(migration.topics())?;
        let _lock = Lock::acquire(migration.state_topic_mut())?;
        migration.state_topic().remove(keys)?;
    }
    Ok(outcomes)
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
    let committed = migration.fetch_checkpoints(&partitions)?;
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
    let choice = TopicChoice { names, patterns: Vec::new() };
    let mut audited = migration.reopen(&choice)?;
    let mirrors: Vec<_> =
        audited.topics().iter().flat_map(SourceTopic::mirror_partitions).collect();
    let mirror_ends = migration.clusters().target.positions(&mirrors, OUTPUT_END)?;
    let as_promoted = VerifyOptions { as_promoted: true, ..VerifyOptions::default() };
    let mut tallies = by_topic(&verify::run(&audited, as_promoted, progress)?);

    let lock = if options.apply { Some(Lock::acquire(audited.state_topic_mut())?) } else { None };
    let ends_now = source_ends(migration, quiet.keys())?;
    let (mut outcomes, mut entries) = (Vec::new(), Vec::new());
    for topic in audited.topics() {
        let name = &topic.route.source;
        let (counts, open_dead_letters) = tallies.remove(&**name).unwrap_or_default();
        let refusal = if ends_now.get(name) != quiet.get(name) {
            Some(Refusal::StillWritten)
        } else {
            why_not_ready(&audited, topic, &counts, open_dead_letters).map(Refusal::NotReady)
        };
        if let Some(why) = refusal {
            outcomes.push(PromotionOutcome::refused(name, why));
            continue;
        }
        let promotion = Promotion {
            topic: name.to_string(),
            at_ms: now_ms(),
            source_id: stored_id(topic.source.described()),
            mirror: topic.route.mirror.to_string(),
            mirror_id: stored_id(topic.mirror.as_ref()),
            source_ends: quiet[name].clone(),
            mirror_ends: topic.mirror_partitions().iter().map(|at| mirror_ends[at]).collect(),
            native: counts.get(Kind::Native),
        };
        // Another operator may have been quicker, and the first boundary stands.
        let earlier = audited.decisions().promotion(topic);
        outcomes.push(
            match earlier.filter(|earlier| earlier.late_records(topic, &quiet[name]) == 0) {
                Some(_) => PromotionOutcome::new(
                    Arc::clone(name),
                    PromotionState::AlreadyPromoted,
                    earlier,
                ),
                None if !options.apply => PromotionOutcome::new(
                    Arc::clone(name),
                    PromotionState::Planned,
                    Some(&promotion),
                ),
                None => {
                    entries.push(Entry::Promotion(promotion.clone()));
                    PromotionOutcome::new(
                        Arc::clone(name),
                        PromotionState::Promoted,
                        Some(&promotion),
                    )
                }
            },
        );
    }
    if let Some(lock) = lock {
        lock.check()?;
        audited.state_topic().write(entries)?;
    }
    Ok(outcomes)
}

fn why_not_ready(
    migration: &Migration,
    topic: &SourceTopic,
    counts: &Counts,
    open_dead_letters: u64,
) -> Option<String> {
    let wrong = counts.wrong(migration.job().guarantee());
    let pending = counts.get(Kind::Pending);
    let has_begun =
        topic.partitions().iter().any(|partition| migration.position(partition).is_some());
    Some(if let Some(problem) = &topic.problem {
        problem.clone()
    } else if topic.mirror.is_none() || !has_begun {
        "it has not been mirrored; start `metamirror run`".into()
    } else if !wrong.is_empty() {
        let found: Vec<_> =
            wrong.iter().map(|kind| format!("{} {}", counts.get(*kind), kind.into_str())).collect();
        format!("the audit found {}; `metamirror verify` names them", found.join(", "))
    } else if pending > 0 {
        format!("{pending} record(s) are pending; let `metamirror run` catch up, or add --wait")
    } else if open_dead_letters > 0 {
        format!("{open_dead_letters} dead letter(s) are open; replay or dismiss them")
    } else if !topic.are_settings_known() {
        "the audit is not complete without the ACL DescribeConfigs on the source and its mirror"
            .into()
    } else {
        return None;
    })
}

/// The counts, and the open dead letters.
fn by_topic(report: &AuditReport) -> HashMap<String, (Counts, u64)> {
    let mut topics = HashMap::<String, (Counts, u64)>::new();
    for partition in &report.partitions {
        let (counts, open) = topics.entry(partition.topic.clone()).or_default();
        counts.add(&partition.counts);
        *open += partition.open_dead_letters;
    }
    topics
}

impl PromotionOutcome {
    fn new(topic: Arc<str>, state: PromotionState, boundary: Option<&Promotion>) -> Self {
        Self { topic, state, reason: None, boundary: boundary.cloned() }
    }

    fn refused(topic: &Arc<str>, why: Refusal) -> Self {
        Self { reason: Some(why), ..Self::new(Arc::clone(topic), PromotionState::Refused, None) }
    }
}
