//! Accounts for every source record below the topology's committed position.

mod absent;
mod audit;
mod compare;
mod handover;
mod last_values;
mod mirror_digest;
mod report;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use self::audit::{Audit, Readers};
use self::report::Tally;
pub(crate) use self::report::{Counts, Kind, Report};
use super::open_letters::Letters;
use super::{Migration, Progress};
use crate::mirror::{SourceTopic, StartAt};
use crate::protocol::Lookup;
use crate::record::{Partition, Position};

#[derive(Clone, Copy, Default)]
pub(crate) struct Request {
    /// A window, in epoch milliseconds of the source records' timestamps.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Also fail unless everything has arrived.
    pub complete: bool,
    /// How many records of each kind are named. All are counted.
    pub max_named: u64,
    /// Only without a window.
    pub with_digests: bool,
    /// Judge every mirror as if it were promoted.
    pub as_promoted: bool,
}

/// One partition to audit.
struct Assignment<'a> {
    topic: &'a SourceTopic,
    /// Of the source. A mirror's extra partitions have none, so all that they hold is foreign.
    partition: Partition,
    window: Range<Position>,
    /// Where the topology starts when it has no offset.
    first: Position,
    letters: Letters,
}

impl Migration {
    pub fn verify(&self, request: Request, progress: Progress) -> Result<Report> {
        let partitions = super::source_partitions(&self.topics);
        let mut firsts = self.job.first_positions(&self.clusters, &partitions)?;
        if self.job.settings.tuning.start_at == StartAt::Latest {
            // Where no commit says what was left out, nothing counts as left out.
            for (partition, first) in &mut firsts {
                let began_at =
                    self.committed.get(partition).and_then(|found| found.topics.began_at);
                *first = began_at.unwrap_or_default();
            }
        }
        let windows = self.windows(&partitions, &firsts, request)?;
        let length = |window: &Range<Position>| window.start.distance_to(window.end);
        let (mut done, total) = (0, windows.values().map(length).sum());

        let (mut readers, mut letters) = (Readers::new(self), self.letters(|_| true)?);
        let left_out = self.left_out.iter().map(ToString::to_string).collect();
        let mut report = Report { left_out, ..Report::default() };
        for topic in &self.topics {
            if !topic.are_settings_known() {
                report.unknown_settings.push(topic.route.source.to_string());
            }
            readers.begin_topic();
            for number in 0..topic.max_partition_count() {
                let partition = Partition::new(Arc::clone(&topic.route.source), number);
                let window = windows.get(&partition).cloned().unwrap_or_default();
                let show = |reached: Position| {
                    progress(done + window.start.distance_to(reached.min(window.end)), total)
                };
                show(window.start);
                let tally = Tally::new(&mut report, partition.clone(), request.max_named);
                let assignment = Assignment {
                    topic,
                    first: firsts.get(&partition).copied().unwrap_or_default(),
                    letters: letters.remove(&partition).unwrap_or_default(),
                    partition,
                    window: window.clone(),
                };
                Audit::run(self, &mut readers, assignment, request, tally, &show)?;
                done += length(&window);
            }
        }
        self.count_pending(&partitions, &firsts, &mut report)?;

        report.sound = report.totals.wrong(self.job.guarantee()).is_empty();
        let is_complete = report.totals.get(Kind::Pending) == 0
            && report.open_dead_letters == 0
            && report.unknown_settings.is_empty()
            && report.has_audited_anything();
        report.ok = report.sound && (is_complete || !request.complete);
        Ok(report)
    }

    fn windows(
        &self,
        partitions: &[Partition],
        firsts: &HashMap<Partition, Position>,
        request: Request,
    ) -> Result<HashMap<Partition, Range<Position>>> {
        let at = |time: Option<i64>| match time {
            Some(millis) => self.clusters.source.positions(partitions, Lookup::Time(millis)),
            None => Ok(HashMap::new()),
        };
        let (since, until) = (at(request.since)?, at(request.until)?);
        let mut windows = HashMap::new();
        for partition in partitions {
            let from = firsts[partition].max(since.get(partition).copied().unwrap_or_default());
            let committed = self.position(partition).unwrap_or(from);
            let to = until.get(partition).map_or(committed, |until| committed.min(*until));
            windows.insert(partition.clone(), from..to.max(from));
        }
        Ok(windows)
    }

    /// Comes last, so that it includes what was written during the audit.
    fn count_pending(
        &self,
        partitions: &[Partition],
        firsts: &HashMap<Partition, Position>,
        report: &mut Report,
    ) -> Result<()> {
        let source = &self.clusters.source;
        let (starts, ends) = (
            source.positions(partitions, Lookup::Start)?,
            source.positions(partitions, Lookup::HighWatermark)?,
        );
        for audited in &mut report.partitions {
            let partition = Partition::new(&*audited.topic, audited.partition);
            let Some(end) = ends.get(&partition) else { continue };
            let reached = self.position(&partition).unwrap_or(firsts[&partition]);
            let pending = reached.max(starts[&partition]).distance_to(*end);
            *audited.counts.of(Kind::Pending) = pending;
            *report.totals.of(Kind::Pending) += pending;
        }
        Ok(())
    }
}
