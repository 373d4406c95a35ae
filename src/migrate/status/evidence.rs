//! Turns what has been fetched about one topic into its proofs, and those into its status.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use strum::VariantArray;

use super::letter_index::LetterIndex;
use super::model::{AuditStatus, Stage, TopicStatus};
use super::movement::{Movement, Snapshot};
use super::readers::Readers;
use crate::job::Job;
use crate::migrate::remembered;
use crate::mirror::proofs::{
    Assessment, AuditedBy, Copying, Fleet, Gate, Invocation, LastAudit, MirrorOutput, MirrorStart,
    Observed, OpenLetters, Promoted,
};
use crate::mirror::{SourceTopic, Stretch};
use crate::record::{Partition, Position};
use crate::state::Decisions;

/// What one look has fetched about all topics.
pub(super) struct Evidence<'a> {
    pub job: &'a Job,
    pub invocation: &'a Invocation,
    pub fleet: &'a Fleet,
    pub decisions: &'a Decisions,
    pub letters: &'a LetterIndex,
    /// `None` while the source cluster is off.
    pub movement: Option<&'a Movement>,
    /// From an earlier look, for a steadier rate.
    pub baseline: Option<&'a Snapshot>,
    /// While one backlog shrinks, the others may only be waiting for their turn.
    pub does_a_backlog_move: bool,
}

impl Evidence<'_> {
    pub fn judge(
        &self,
        topic: &SourceTopic,
        readers: Readers,
        mirror_start: MirrorStart,
        output: MirrorOutput,
    ) -> TopicStatus {
        let movement = self.movement.filter(|_| topic.source.is_present());
        let logs = movement.and_then(|movement| movement.logs_of(topic));
        let by_reason = self.letters.count_open(topic);
        let open_dead_letters = by_reason.as_ref().map(|counts| counts.values().sum());
        let groups = readers.moved + readers.unmoved.len();
        let observed = Observed {
            fleet: self.fleet,
            topic,
            copying: movement.map(|movement| self.copying(topic, movement)),
            tombstone_doubt: movement.and_then(|movement| {
                self.decisions.tombstone_doubt(topic, &movement.last.committed)
            }),
            mirror_start,
            output,
            letters: open_dead_letters.map(|count| self.open_letters(topic, count)),
            audit: self.last_audit(topic, logs.as_deref()),
            unmoved_groups: readers.unmoved,
            promotion: self.promotion(topic, logs.as_deref()),
        };
        let assessment = Assessment::of(&observed);
        let are_groups_known = self.fleet.hidden_groups.is_none();
        let mut status = TopicStatus {
            mirror: Some(topic.route.mirror.clone()),
            halted: match &observed.copying {
                Some(Copying::Broken(_, broken)) => !broken.is_accepted(),
                Some(Copying::Unwritable(_, will_be_created)) => !will_be_created,
                _ => false,
            },
            groups: are_groups_known.then_some(groups),
            groups_moved: are_groups_known.then_some(readers.moved),
            open_dead_letters: observed.open_letters(),
            open_dead_letters_by_reason: by_reason.unwrap_or_default(),
            late_records: observed.promotion.and_then(|promoted| promoted.late_records),
            audit: logs
                .as_deref()
                .filter(|_| self.fleet.hidden_decisions.is_none())
                .map(|logs| self.audit_status(topic, logs, observed.audit.as_ref())),
            holding: stages(&observed, &assessment),
            ..TopicStatus::new(topic.route.source.clone(), assessment, self.invocation)
        };
        status.stage = status.holding.last().copied();
        match (movement, &observed.copying) {
            (
                Some(movement),
                Some(
                    copying @ (Copying::NotStarted
                    | Copying::AwaitsPredecessor(_)
                    | Copying::Behind { .. }
                    | Copying::CaughtUp),
                ),
            ) => {
                self.add_figures(topic, movement, copying, &mut status);
            }
            (None, _) if status.assessment.passes(Gate::Deletable) => {
                status.is_retired = true;
                (status.lag, status.eta_seconds, status.late_records) = (Some(0), Some(0), Some(0));
            }
            _ => {}
        }
        status
    }

    fn copying(&self, topic: &SourceTopic, movement: &Movement) -> Copying {
        let Movement { starts, first, last, breaks } = movement;
        let partitions = topic.partitions();
        let Some(lag) = movement.lag(last, &partitions) else { return Copying::NoLeader };
        if let (Stretch::Awaited(why), None) = (&topic.stretch, &topic.problem) {
            return Copying::AwaitsPredecessor(why.clone());
        }
        let has_begun = partitions.iter().any(|partition| last.committed.contains_key(partition));
        let problem = if has_begun {
            topic.problem_of(topic.source.partition_count() - 1)
        } else {
            topic.problem.clone()
        };
        if let Some((partition, broken)) = partitions.iter().find_map(|at| breaks.get_key_value(at))
        {
            return Copying::Broken(partition.clone(), broken.clone());
        }
        if let Some(problem) = problem {
            return Copying::Unwritable(
                problem,
                topic.problem.is_none() && self.job.settings.create_topics,
            );
        }
        if !has_begun {
            return Copying::NotStarted;
        }
        let reached = |at: &Partition| last.position(at).max(starts[at]);
        if partitions.iter().all(|at| reached(at) >= first.ends[at]) {
            // Only `run` can tell whether the records that have left such a partition were mirrored.
            let is_unaccounted = |at: &Partition| {
                !last.committed.contains_key(at) && starts[at] > Position::default()
            };
            let has_all_offsets = !partitions.iter().any(is_unaccounted);
            return if has_all_offsets { Copying::CaughtUp } else { Copying::NotStarted };
        }
        let earlier = self.baseline.unwrap_or(first);
        let stands_still = |at: &Partition| {
            earlier.ends.get(at).is_some_and(|end| reached(at) < *end)
                && last.position(at) == earlier.position(at)
        };
        let stuck = partitions.into_iter().find(stands_still).filter(|_| !self.does_a_backlog_move);
        Copying::Behind {
            lag,
            stuck: stuck.map(|partition| (partition, (last.at - earlier.at).as_secs())),
        }
    }

    fn add_figures(
        &self,
        topic: &SourceTopic,
        movement: &Movement,
        copying: &Copying,
        status: &mut TopicStatus,
    ) {
        let (partitions, last) = (topic.partitions(), &movement.last);
        let Some(lag) = movement.lag(last, &partitions) else { return };
        let size: u64 =
            partitions.iter().map(|at| movement.starts[at].distance_to(last.ends[at])).sum();
        let ever_written: u64 =
            partitions.iter().map(|at| Position::default().distance_to(last.ends[at])).sum();
        (status.lag, status.settled) = (Some(lag), Some(ever_written.saturating_sub(lag)));
        status.copied = Some(if size == 0 { 1.0 } else { 1.0 - lag as f64 / size as f64 });
        status.eta_seconds = match copying {
            Copying::CaughtUp => Some(0),
            Copying::Behind { .. } => {
                let has_lag = |snapshot: &&Snapshot| movement.lag(snapshot, &partitions).is_some();
                let earlier = self.baseline.filter(has_lag).unwrap_or(&movement.first);
                let gained =
                    movement.lag(earlier, &partitions).unwrap_or_default().saturating_sub(lag);
                let seconds = (last.at - earlier.at).as_secs_f64() * lag as f64 / gained as f64;
                (gained > 0).then(|| seconds.ceil() as u64)
            }
            _ => None,
        };
    }

    fn open_letters(&self, topic: &SourceTopic, count: u64) -> OpenLetters {
        let starts = self.letters.starts(topic).unwrap_or_default();
        let none = HashMap::new();
        let checkpoints = self.movement.map_or(&none, |movement| &movement.last.committed);
        OpenLetters {
            count,
            have_been_tried: self
                .decisions
                .replay(topic, self.job)
                .is_some_and(|replay| replay.still_open >= count.max(1)),
            may_have_vanished: self.decisions.may_have_lost_letters(topic, &starts, checkpoints),
        }
    }

    fn last_audit(
        &self,
        topic: &SourceTopic,
        logs: Option<&[Range<Position>]>,
    ) -> Option<LastAudit> {
        // Without the source's ends, nothing shows that the audit reaches them.
        if topic.source.is_present() && logs.is_none() {
            return None;
        }
        let endings = self.decisions.ending_entries(topic).count();
        let mut last = LastAudit { at_ms: i64::MAX, ..LastAudit::default() };
        let mut with_findings = Vec::new();
        for (index, number) in (0..topic.max_partition_count()).enumerate() {
            let Some(verdict) = self.decisions.verdict(topic, number, self.job) else {
                last.unaudited_partitions += 1;
                continue;
            };
            for (kind, count) in &verdict.findings {
                *last.findings.entry(kind.clone()).or_default() += count;
                with_findings.push(verdict.by);
            }
            last.at_ms = last.at_ms.min(verdict.at_ms);
            last.open_letters += verdict.open_dead_letters;
            last.has_later_endings |= verdict.open_dead_letters > 0 && endings > verdict.endings;
            last.lacking_schema = last.lacking_schema.or(verdict.lacking_schema.clone());
            last.unclaimed_prefix = last.unclaimed_prefix.or(verdict.unclaimed_prefix.clone());
            last.has_other_output |= verdict.has_other_output;
            last.unaudited +=
                logs.and_then(|logs| logs.get(index)).map_or(0, |log| verdict.unaudited(log));
        }
        with_findings.dedup();
        last.by = if let [by] = with_findings[..] { by } else { AuditedBy::Verify };
        (last.at_ms < i64::MAX).then_some(last)
    }

    fn audit_status(
        &self,
        topic: &SourceTopic,
        logs: &[Range<Position>],
        last: Option<&LastAudit>,
    ) -> AuditStatus {
        let (mut size, mut unaudited) = (0, 0);
        for (number, log) in (0..).zip(logs) {
            let audit = self.decisions.audit(topic, number, self.job);
            let passed = audit
                .and_then(|audit| audit.verdict.as_ref())
                .filter(|verdict| verdict.findings.is_empty());
            let checkpoint = self
                .movement
                .and_then(|movement| movement.last.committed.get(&topic.partition(number)));
            let point =
                remembered::sound_point(self.job, self.decisions, topic, number, checkpoint)
                    .map(|point| point.source.position);
            let sound_to =
                passed.map(|verdict| verdict.source_end).max(point).filter(|to| *to <= log.end);
            size += log.start.distance_to(log.end);
            unaudited += sound_to.unwrap_or_default().max(log.start).distance_to(log.end);
        }
        AuditStatus {
            at_ms: last.filter(|last| last.unaudited_partitions == 0).map(|last| last.at_ms),
            sound: if size == 0 { 1.0 } else { 1.0 - unaudited as f64 / size as f64 },
            unaudited,
        }
    }

    fn promotion(&self, topic: &SourceTopic, logs: Option<&[Range<Position>]>) -> Option<Promoted> {
        let promotion = self.decisions.promotion(topic)?;
        let ends = logs.map(|logs| logs.iter().map(|log| log.end).collect::<Vec<_>>());
        Some(Promoted {
            late_records: ends.map(|ends| promotion.late_records(topic, &ends)),
            record: self.decisions.retirement(topic),
            has_scope: self.decisions.has_recorded_scope(topic),
        })
    }
}

fn stages(observed: &Observed, assessment: &Assessment) -> BTreeSet<Stage> {
    let mut holding = BTreeSet::new();
    match observed.copying {
        Some(Copying::NotStarted | Copying::AwaitsPredecessor(_)) => {
            _ = holding.insert(Stage::NotStarted)
        }
        Some(Copying::Unwritable(..)) if observed.topic.mirror.is_none() => {
            _ = holding.insert(Stage::NotStarted)
        }
        Some(Copying::Unwritable(..) | Copying::Broken(..) | Copying::Behind { .. }) => {
            _ = holding.insert(Stage::Copying)
        }
        Some(Copying::NoLeader | Copying::CaughtUp) | None => {}
    }
    for stage in Stage::VARIANTS.iter().copied() {
        holding.extend(stage.gate().filter(|gate| assessment.passes(*gate)).map(|_| stage));
    }
    holding.extend(observed.promotion.map(|_| Stage::Promoted));
    holding
}
