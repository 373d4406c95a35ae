//! Accounts for every source record below the topology's committed position.

mod audit;
mod compare;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use serde::Serialize;

use self::audit::{Audit, Readers};
use super::{Migration, Progress};
use crate::kafka::Lookup;
use crate::record::{Partition, Position};
use crate::runtime::Guarantee;

#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// A window, in epoch milliseconds of the source records' timestamps.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// How many records of each kind are named. All are counted.
    pub max_named: u64,
}

/// What became of a source record, or what a mirror record turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Mirrored,
    Filtered,
    DeadLettered,
    Replayed,
    /// Retention has removed it on one side.
    Expired,
    /// Compaction has removed it on one side.
    Compacted,
    Missing,
    Altered,
    Reordered,
    Duplicated,
    Foreign,
    /// It matches the pipeline's output, and there was no second way to check its payload.
    CheckedOnce,
}

#[derive(Clone, Serialize)]
pub(crate) struct Counts(BTreeMap<Kind, u64>);

/// Every kind is there, so that the JSON always has the same keys.
impl Default for Counts {
    fn default() -> Self {
        use Kind::*;
        let all = [
            Mirrored,
            Filtered,
            DeadLettered,
            Replayed,
            Expired,
            Compacted,
            Missing,
            Altered,
            Reordered,
            Duplicated,
            Foreign,
            CheckedOnce,
        ];
        Self(all.map(|kind| (kind, 0)).into())
    }
}

impl Counts {
    pub fn get(&self, kind: Kind) -> u64 {
        self.0.get(&kind).copied().unwrap_or(0)
    }

    fn of(&mut self, kind: Kind) -> &mut u64 {
        self.0.entry(kind).or_default()
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(kind, count)| *self.of(*kind) += count);
    }
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub kind: Kind,
    pub topic: String,
    pub partition: i32,
    /// In the source.
    pub offset: Option<i64>,
    pub mirror_offset: Option<i64>,
    pub detail: String,
}

#[derive(Serialize)]
pub(crate) struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    /// The source offsets that were audited.
    pub from: Position,
    pub to: Position,
    /// Offsets after the topology's committed position.
    pub pending: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub ok: bool,
    pub totals: Counts,
    pub partitions: Vec<PartitionReport>,
    /// Identical duplicates are named here under either guarantee.
    pub findings: Vec<Finding>,
}

impl Migration {
    pub fn verify(&self, request: Request, progress: Progress) -> Result<Report> {
        let mut windows = Vec::new();
        for topic in &self.topics {
            // A mirror's extra partitions have no source, so all that they hold is foreign.
            let count = topic
                .mirror
                .iter()
                .chain([&topic.source])
                .map(|side| side.info.partition_count())
                .max();
            for number in 0..count.unwrap_or_default() {
                let partition = Partition::new(topic.route.source.clone(), number);
                let has_source = number < topic.source.info.partition_count();
                windows.push((
                    topic,
                    number,
                    if has_source { self.window(&partition, request)? } else { Range::default() },
                ));
            }
        }
        let length = |window: &Range<Position>| window.start.distance_to(window.end);
        let (mut done, total) = (0, windows.iter().map(|(.., window)| length(window)).sum());
        let (mut readers, mut report) = (Readers::new(self)?, Report::default());
        for (topic, number, window) in windows {
            let show = |reached: Position| {
                progress(done + window.start.distance_to(reached.min(window.end)), total)
            };
            show(window.start);
            Audit::run(
                self,
                &mut readers,
                (topic, number),
                window.clone(),
                request,
                &mut report,
                &show,
            )?;
            done += length(&window);
        }
        let duplicates =
            (self.job.settings.guarantee == Guarantee::ExactlyOnce).then_some(Kind::Duplicated);
        let mut wrong = [Kind::Missing, Kind::Altered, Kind::Reordered, Kind::Foreign]
            .into_iter()
            .chain(duplicates);
        report.ok = wrong.all(|kind| report.totals.get(kind) == 0);
        Ok(report)
    }

    fn window(&self, partition: &Partition, request: Request) -> Result<Range<Position>> {
        let position = |lookup| self.clusters.source.position(partition, lookup);
        let from = position(
            request.since.max(self.job.settings.start_at).map_or(Lookup::Start, Lookup::Time),
        )?;
        let committed = self.position(partition).unwrap_or(from);
        let until = request.until.map(|millis| position(Lookup::Time(millis))).transpose()?;
        Ok(from..until.map_or(committed, |until| until.min(committed)).max(from))
    }
}
