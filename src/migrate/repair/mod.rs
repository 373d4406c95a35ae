//! Mends what an audit finds by appending to the mirrors, or records that findings are accepted.

mod accept;
mod append;
mod outcome;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;

use self::accept::acceptances;
use self::append::{Appended, Work, append};
use self::outcome::{GroupRepeats, Left};
pub(crate) use self::outcome::{RepairState, TopicRepair};
use super::groups::GroupListing;
use super::letter_scan::letter_offsets;
use super::migration::Migration;
use super::topic_choice::TopicChoice;
use super::verify::{self, AuditResult, Depth, Recorder, VerifyOptions};
use super::workers::{self, Progress};
use super::{OnProgress, breaks, look, own_offsets};
use crate::log;
use crate::mirror::proofs::{AuditedBy, FindingContext, MirrorStart, Proof, Remedy, keeps};
use crate::mirror::{AWAITS_RUN, BreakKind, Damage, Kind, SourceTopic, count};
use crate::protocol::Checkpoint;
use crate::state::{Lock, Side, StateTopic};

/// The kinds that appending can mend.
const MENDABLE: [Kind; 4] = [Kind::Missing, Kind::Lost, Kind::Altered, Kind::Stale];

pub(crate) struct RepairOptions {
    /// With the operator's note. Nothing is appended then.
    pub accept: Option<(Kind, String)>,
    pub apply: bool,
}

/// By partition.
type Plan = BTreeMap<i32, Appended>;

struct Repair<'a> {
    migration: &'a Migration,
    options: &'a RepairOptions,
    state_topic: &'a StateTopic,
    /// Held only where it is to write.
    lock: Option<&'a Lock>,
    found: AuditResult,
    /// It is asked for once a topic has something to append.
    groups: Option<Result<(GroupListing, bool), String>>,
    progress: OnProgress<'a>,
}

pub(crate) fn run(
    migration: &Migration,
    options: &RepairOptions,
    progress: OnProgress,
) -> Result<Vec<TopicRepair>> {
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    // It is held from before the audit, or two repairs would both append what is missing.
    let mut lock = None;
    if options.apply {
        state_topic.prepare_to_write(migration.topics())?;
        lock = Some(Lock::acquire(&mut state_topic)?);
    }
    let migration = &look::reopen(migration, migration.choice())?;
    let found = audit(migration, &VerifyOptions::default(), options.apply, progress)?;
    let mut repair = Repair {
        migration,
        options,
        state_topic: &state_topic,
        lock: lock.as_ref(),
        found,
        groups: None,
        progress,
    };
    migration.topics().iter().map(|topic| repair.topic(topic)).collect()
}

fn audit(
    migration: &Migration,
    options: &VerifyOptions,
    is_recorded: bool,
    progress: OnProgress,
) -> Result<AuditResult> {
    let recorder = if is_recorded { Recorder::new(migration) } else { Recorder::none(migration) };
    let result = verify::audit_topics(migration, options, &recorder, progress)?;
    recorder.finish()?;
    Ok(result)
}

impl Repair<'_> {
    fn topic(&mut self, topic: &SourceTopic) -> Result<TopicRepair> {
        let (mut outcome, mut plan) = (TopicRepair::new(&topic.route.source), Plan::new());
        let refusal = self.refusal(topic)?;
        if refusal.is_none() {
            self.lower_mirror_floor(topic);
            plan = self.append(topic)?;
        }
        match (&self.options.accept, refusal) {
            (Some((kind, _)), _) if plan.values().any(|appended| appended.mends(*kind)) => {
                outcome.refuse(format!(
                    "appending can mend what is {}. Repair it first, and accept what is left",
                    kind.into_str()
                ));
            }
            (Some((kind, _)), Some(why))
                if MENDABLE.contains(kind) && !self.found.has_other_output(topic) =>
            {
                outcome.refuse(why)
            }
            (Some((kind, note)), _) => self.accept(topic, *kind, note, &mut outcome)?,
            (None, Some(why)) => outcome.refuse(why),
            (None, None) => self.describe(topic, &plan, &mut outcome),
        }

        // `repair` is offered again as the remedy, unless it has just been tried and nothing waits for `run`.
        let awaits_run = plan
            .values()
            .any(|appended| appended.unmended.keys().any(|(_, why)| *why == AWAITS_RUN));
        let has_tried = self.options.accept.is_none() && outcome.reason.is_none() && !awaits_run;
        let by = if has_tried { AuditedBy::Repair } else { AuditedBy::Verify };
        let mut after = None;
        if self.options.apply
            && outcome.reason.is_none()
            && !self.found.counts_of(topic).wrong(self.migration.job().guarantee()).is_empty()
        {
            let choice = TopicChoice {
                names: [topic.route.source.to_string()].into(),
                patterns: Vec::new(),
            };
            let options = VerifyOptions { depth: Depth::Resumed, by, ..VerifyOptions::default() };
            after = Some(audit(
                &look::reopen(self.migration, &choice)?,
                &options,
                true,
                self.progress,
            )?);
        }
        outcome.left = self.left(topic, &plan, after.as_ref(), by, outcome.reason.is_some());
        Ok(outcome)
    }

    fn refusal(&self, topic: &SourceTopic) -> Result<Option<String>> {
        let (migration, invocation) = (self.migration, self.migration.invocation());
        let rebuild = Remedy::Rebuild(Arc::clone(&topic.route.source)).line(invocation);
        // A repair mends what the mirror has lost at its start, so only the settings are judged here. They could drop it again.
        let kept = keeps(topic, migration.clusters().target.broker_count()?, &MirrorStart::InTime);
        Ok(if let Proof::Trouble(obstacle) | Proof::Pending(obstacle) = kept {
            Some(format!("the proof `keeps` fails: {}", obstacle.to_sentences(invocation)))
        } else if let Some(why) = self.find_break(topic)? {
            Some(why)
        } else if migration.decisions().is_rebuilding(topic) {
            Some(format!("a rebuild has not ended. Next: {rebuild}"))
        } else if self.found.has_other_output(topic) {
            Some(format!(
                "the stream's output no longer matches its mirror, and appending would double it. Change the output back, or fill the mirror anew. Next: {rebuild}"
            ))
        } else {
            topic.problem_of(topic.source.partition_count() - 1)
        })
    }

    /// Returns a break that forbids a repair, because `run` will write the missing records again or nothing tells which are missing.
    fn find_break(&self, topic: &SourceTopic) -> Result<Option<String>> {
        let counts = self.found.counts_of(topic);
        let mut found =
            breaks::of_topics(self.migration, |other| other.route.source == topic.route.source)?;
        found.retain(|_, broken| match broken.kind() {
            BreakKind::Expired => false,
            // A new mirror that has copies already was restored from elsewhere, so a repair may complete it.
            BreakKind::MirrorRecreated => broken.is_accepted() || counts.get(Kind::Mirrored) == 0,
            _ => true,
        });
        Ok(found.first_key_value().map(|(partition, broken)| format!("{partition}: {broken}")))
    }

    /// `run` halts at a mirror that ends before what it has seen there, until it is told that this is known.
    fn lower_mirror_floor(&self, topic: &SourceTopic) {
        let lower_floor = |checkpoint: &mut Checkpoint, _, end| {
            checkpoint.floors.mirror = checkpoint.floors.mirror.map(|floor| floor.min(end))
        };
        if self.lock.is_some()
            && let Err(error) = own_offsets::amend(self.migration, topic, lower_floor)
        {
            log::warn!(
                "`{}` may have been cut back. If `run` halts there, stop it, and run this again: {error:#}",
                topic.route.mirror
            );
        }
    }

    /// For an acceptance it only plans, to tell what can be mended.
    fn append(&self, topic: &SourceTopic) -> Result<Plan> {
        let size = |damage: &Damage| {
            MENDABLE
                .iter()
                .filter_map(|kind| damage.get(kind))
                .map(|places| count(&places.source))
                .sum::<u64>()
        };
        let mut items = Vec::from_iter(
            topic.partitions().into_iter().map(|at| (at.number, &self.found.damage[&at])),
        );
        items.retain(|(_, damage)| size(damage) > 0);
        let progress =
            Progress::new(items.iter().map(|(_, damage)| size(damage)).sum(), self.progress);
        let (migration, lock) =
            (self.migration, self.lock.filter(|_| self.options.accept.is_none()));
        if items.is_empty() {
            return Ok(Plan::new());
        }
        let (letters, none) = (
            letter_offsets(migration, |other| other.route.source == topic.route.source)?,
            RangeSet::new(),
        );
        let appended =
            workers::each(migration.clusters(), None, items, |worker, (number, damage)| {
                let work = Work {
                    topic,
                    number,
                    damage,
                    dead_letters: letters.get(&topic.partition(number)).unwrap_or(&none),
                };
                Ok((number, append(migration, worker, work, lock, progress.of_one(size(damage)))?))
            })?;
        Ok(appended.into_iter().collect())
    }

    fn describe(&mut self, topic: &SourceTopic, plan: &Plan, outcome: &mut TopicRepair) {
        for appended in plan.values() {
            outcome.dead_letters += appended.dead_letters;
            for (cause, count) in &appended.by_cause {
                *outcome.appended.entry(*cause).or_default() += count;
            }
        }
        if outcome.dead_letters == 0 && outcome.appended.is_empty() {
            return;
        }
        outcome.state =
            if self.options.apply { RepairState::Repaired } else { RepairState::Planned };

        let (job, clusters) = (self.migration.job(), self.migration.clusters());
        let list =
            || Ok((GroupListing::list(job, clusters)?, clusters.target.lists_every_group()?));
        let listed = self
            .groups
            .get_or_insert_with(|| list().map_err(|error: anyhow::Error| error.to_string()));
        let (listing, is_whole) = match listed {
            Ok(listed) => listed,
            Err(why) => return outcome.unseen_groups = Some(why.clone()),
        };
        outcome.unseen_groups =
            listing.hidden(job, Side::Mirror, *is_whole).map(|why| why.to_string());
        for consumer in listing.consumer_groups(job, [topic], self.migration.decisions(), |_| None)
        {
            let on_topic = &consumer.topics[&topic.route.source];
            if on_topic.is_on(Side::Mirror) {
                let read =
                    |number| on_topic.source.positions.get(number).copied().unwrap_or_default();
                let repeats =
                    plan.iter().map(|(number, appended)| appended.repeats(read(number))).sum();
                outcome.groups.push(GroupRepeats { group: consumer.mirror_name, repeats });
            }
        }
    }

    fn accept(
        &self,
        topic: &SourceTopic,
        kind: Kind,
        note: &str,
        outcome: &mut TopicRepair,
    ) -> Result<()> {
        let entries = acceptances(&self.found, topic, kind, note, outcome);
        if !entries.is_empty() {
            outcome.state =
                if self.options.apply { RepairState::Accepted } else { RepairState::Planned };
        }
        let Some(lock) = self.lock else { return Ok(()) };
        lock.check()?;
        self.state_topic.write(entries)
    }

    /// `after` is the audit that has followed the writes. Without one, what they would leave is foreseen.
    fn left(
        &self,
        topic: &SourceTopic,
        plan: &Plan,
        after: Option<&AuditResult>,
        by: AuditedBy,
        is_refused: bool,
    ) -> Vec<Left> {
        let audited = after.unwrap_or(&self.found);
        let (counts, is_foreseen) = (audited.counts_of(topic), after.is_none() && !is_refused);
        let context = FindingContext {
            topic: &topic.route.source,
            by,
            has_other_output: audited.has_other_output(topic),
            may_be_promoted: false,
        };
        let mut left = Vec::new();
        let gaps = audited.report.ranges.iter().filter(|range| {
            range.first.gap_token.is_some() && range.first.topic == *topic.route.source
        });
        for gap in gaps {
            left.push(Left {
                kind: Kind::Lost,
                count: gap.records.unsigned_abs(),
                why: Vec::new(),
                remedy: gap.first.remedy.clone(),
            });
        }
        let in_gaps: u64 = left.iter().map(|gap| gap.count).sum();
        for kind in counts.wrong(self.migration.job().guarantee()) {
            let mut unmended = BTreeMap::<_, u64>::new();
            for ((_, why), count) in plan
                .values()
                .flat_map(|appended| &appended.unmended)
                .filter(|((of, _), _)| *of == kind)
            {
                *unmended.entry(*why).or_default() += count;
            }
            let count = match &self.options.accept {
                Some((accepted, _)) if is_foreseen && *accepted == kind => 0,
                None if is_foreseen && MENDABLE.contains(&kind) => unmended.values().sum(),
                _ if kind == Kind::Lost => counts.get(kind).saturating_sub(in_gaps),
                _ => counts.get(kind),
            };
            if count > 0 {
                let remedy = Remedy::for_finding(kind, context).line(self.migration.invocation());
                left.push(Left { kind, count, why: unmended.into_keys().collect(), remedy });
            }
        }
        left
    }
}
