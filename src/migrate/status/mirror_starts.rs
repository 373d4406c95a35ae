//! Notices that retention or a deletion has cut a mirror further than its source.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;

use super::movement::Movement;
use crate::clock::now_ms;
use crate::job::{Clusters, Job};
use crate::kafka::Scanner;
use crate::migrate::remembered;
use crate::mirror::proofs::{MirrorStart, first_lost};
use crate::mirror::{
    Kind, Logs, Origin, SourceTopic, StartAt, accepted_breaks, is_same_topic, only,
};
use crate::protocol::{Lookup, Span};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position};
use crate::state::{Decisions, Verdict};
use crate::topology::WaitingProcessor;

/// Brokers remove records by their own clocks, which are not ours.
const CLOCK_SKEW_MS: i64 = 60_000;

#[derive(Default)]
pub(super) struct MirrorStarts {
    /// A mirror partition, its start, and the retention under which that was in time. It then stays
    /// so, since the source owes ever less.
    in_time: HashSet<(Partition, i64, Option<i64>)>,
}

/// A mirror partition that has lost its first records.
struct Cut<'t> {
    topic: &'t SourceTopic,
    mirror: Span,
    source: Partition,
    retention_ms: Option<i64>,
}

impl Cut<'_> {
    /// Compaction, a size limit and an earlier source move a start for reasons that only an audit can judge.
    fn needs_audit(&self, job: &Job) -> bool {
        self.topic.is_table()
            || self
                .topic
                .mirror
                .as_ref()
                .is_some_and(|mirror| mirror.config.retention_bytes().is_some())
            || !accepted_breaks(job.accept_gaps(), &self.source.topic).is_empty()
    }

    fn is_later_than(&self, verdict: &Verdict) -> bool {
        verdict.mirror_start < self.mirror.from
    }

    /// What it means that the mirror's start has passed an owed record. A repair may have appended that
    /// record, and only an audit reads so far.
    fn judge_passed(
        &self,
        offset: i64,
        job: &Job,
        movement: &Movement,
        decisions: &Decisions,
    ) -> MirrorStart {
        let terms = remembered::terms(job, self.topic, movement.last.committed.get(&self.source));
        let audit = decisions.audit(self.topic, self.source.number, job);
        let verdict = audit.and_then(|audit| audit.verdict.as_ref());
        match verdict.filter(|verdict| {
            verdict.settled > 0 && !verdict.findings.contains_key(Kind::Lost.into_str())
        }) {
            None => MirrorStart::Passed(self.source.clone(), offset),
            Some(verdict)
                if self.is_later_than(verdict)
                    || audit.is_some_and(|audit| audit.terms != terms) =>
            {
                MirrorStart::Unaudited
            }
            Some(_) => MirrorStart::InTime,
        }
    }

    fn key(&self) -> (Partition, i64, Option<i64>) {
        (self.mirror.partition.clone(), self.mirror.from.next_offset(), self.retention_ms)
    }
}

impl MirrorStarts {
    /// By source topic, for those that are not in time.
    pub fn look(
        &mut self,
        job: &Job,
        clusters: &Clusters,
        topics: &[&SourceTopic],
        movement: &Movement,
        decisions: &Decisions,
    ) -> Result<HashMap<Arc<str>, MirrorStart>> {
        let mut found = HashMap::new();
        let was_in_time = std::mem::take(&mut self.in_time);
        let mut cuts = Vec::new();
        for cut in find_cuts(clusters, topics, movement)? {
            let name = &cut.topic.route.source;
            if cut.needs_audit(job) {
                if decisions
                    .verdict(cut.topic, cut.source.number, job)
                    .is_some_and(|verdict| cut.is_later_than(verdict))
                {
                    found.entry(Arc::clone(name)).or_insert(MirrorStart::Unaudited);
                }
            } else if was_in_time.contains(&cut.key()) {
                self.in_time.insert(cut.key());
            } else if cut.topic.mirror.as_ref().is_some_and(|mirror| !mirror.info.may_read) {
                found.insert(
                    Arc::clone(name),
                    MirrorStart::Unreadable("the ACL Read on it is missing".into()),
                );
            } else {
                cuts.push(cut);
            }
        }
        let owed = oldest_owed(job, clusters, &cuts, movement)?;
        let first_origins = first_origins(clusters, &cuts)?;
        let mut logs = Logs::connect(&clusters.source, &clusters.target);
        for cut in cuts {
            let owed = owed[&cut.source]..movement.last.position(&cut.source);
            let first = first_origins.get(&cut.mirror.partition).copied().unwrap_or(owed.end);
            let mut lost = Ok(None);
            if first.min(owed.end) > owed.start {
                let mut processor = WaitingProcessor::new(&cut.topic.route, &job.schemas);
                logs.turn_to(cut.topic, cut.source.number)?;
                lost = first_lost(&mut logs, &mut processor, owed, || dead_letters(clusters, &cut));
            }
            let name = Arc::clone(&cut.source.topic);
            match lost {
                Ok(None) => _ = self.in_time.insert(cut.key()),
                Ok(Some(offset)) => match cut.judge_passed(offset, job, movement, decisions) {
                    MirrorStart::InTime => {}
                    passed @ MirrorStart::Passed(..) => _ = found.insert(name, passed),
                    other => _ = found.entry(name).or_insert(other),
                },
                Err(error) => {
                    _ = found.entry(name).or_insert(MirrorStart::Unreadable(format!("{error:#}")))
                }
            }
        }
        Ok(found)
    }
}

fn find_cuts<'t>(
    clusters: &Clusters,
    topics: &[&'t SourceTopic],
    movement: &Movement,
) -> Result<Vec<Cut<'t>>> {
    let mut by_mirror = HashMap::new();
    for topic in topics.iter().copied().filter(|topic| topic.are_settings_known()) {
        let Some(mirror) = &topic.mirror else { continue };
        for partition in mirror.partitions_with_leaders(&topic.route.mirror) {
            if movement.starts.contains_key(&topic.partition(partition.number)) {
                by_mirror.insert(partition, topic);
            }
        }
    }
    let mut starts =
        clusters.target.positions(&Vec::from_iter(by_mirror.keys().cloned()), Lookup::Start)?;
    starts.retain(|at, start| *start > by_mirror[at].stretch.start(at.number));
    let mut cuts = Vec::new();
    for mirror in clusters.target.spans(&Vec::from_iter(starts.into_keys()), Lookup::StableEnd)? {
        let topic = by_mirror[&mirror.partition];
        let limits = [topic.source.config().retention_ms(), topic.promised_config().retention_ms()];
        let source = topic.partition(mirror.partition.number);
        cuts.push(Cut { topic, mirror, source, retention_ms: limits.into_iter().flatten().min() });
    }
    // Each look then names the same partition, where several have lost records.
    cuts.sort_by(|a, b| a.source.cmp(&b.source));
    Ok(cuts)
}

/// By source partition: before the oldest record that the mirror must have.
fn oldest_owed(
    job: &Job,
    clusters: &Clusters,
    cuts: &[Cut],
    movement: &Movement,
) -> Result<HashMap<Partition, Position>> {
    let mut by_time = BTreeMap::<i64, Vec<Partition>>::new();
    let (mut owed, now) = (HashMap::new(), now_ms());
    for Cut { source, retention_ms, .. } in cuts {
        let began_at = movement.last.committed.get(source).and_then(|found| found.topics.began_at);
        owed.insert(source.clone(), movement.starts[source].max(began_at.unwrap_or_default()));
        let mut oldest = retention_ms.map(|millis| now.saturating_sub(millis) + CLOCK_SKEW_MS);
        if let StartAt::Time(millis) = job.settings.tuning.start_at {
            oldest = oldest.max(Some(millis));
        }
        if let Some(oldest) = oldest.filter(|oldest| *oldest > 0) {
            by_time.entry(oldest).or_default().push(source.clone());
        }
    }
    for (time, partitions) in by_time {
        for (partition, position) in clusters.source.positions(&partitions, Lookup::Time(time))? {
            owed.entry(partition).and_modify(|owed| *owed = position.max(*owed));
        }
    }
    Ok(owed)
}

/// By mirror partition: before the source record that its first record names. One fetch serves many.
fn first_origins(clusters: &Clusters, cuts: &[Cut]) -> Result<HashMap<Partition, Position>> {
    let by_mirror: HashMap<_, _> = cuts.iter().map(|cut| (&cut.mirror.partition, cut)).collect();
    let spans: Vec<_> = cuts.iter().map(|cut| cut.mirror.clone()).collect();
    let mut origins = HashMap::new();
    Scanner::new(&clusters.target).first_records(&spans, |record| {
        let mirror = Partition::new(&*record.topic, record.partition);
        let Cut { source, topic, .. } = by_mirror[&mirror];
        if let Some(origin) = Origin::of(record, source, topic.route.writer())
            .filter(|origin| !origin.is_out_of_turn())
        {
            origins.insert(mirror, Position::before(origin.offset()));
        }
    })?;
    Ok(origins)
}

/// The offsets of today's source partition that have a dead letter.
fn dead_letters(clusters: &Clusters, Cut { topic, source, .. }: &Cut) -> Result<RangeSet<i64>> {
    let mut offsets = RangeSet::new();
    let mut scanner = Scanner::new(&clusters.target);
    scanner.open(&clusters.target.spans(&topic.dead_letter_partitions(), Lookup::StableEnd)?);
    while let Some(record) = scanner.read()? {
        if let Some(letter) = DeadLetter::read(&record)
            && topic.owns(&letter)
            && is_same_topic(letter.owner().source_id, topic.source.id())
        {
            offsets.extend(letter.source.offset_in(source).map(only));
        }
    }
    Ok(offsets)
}
