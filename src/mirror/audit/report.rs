//! What an audit has found.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use strum::VariantArray;

use super::mirror_digest::MirrorDigest;
use crate::mirror::promise::Guarantee;
use crate::record::{Partition, Position};

/// What became of a source record, or what a mirror record turned out to be.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum Kind {
    Mirrored,
    Filtered,
    DeadLettered,
    Replayed,
    /// It has left the source, or has left an output and is past the source's retention too.
    Expired,
    /// Compaction has removed it on one side.
    Compacted,
    Missing,
    /// It has left an output though the source must keep it, or left the source unmirrored.
    Lost,
    /// Counts keys whose last value on the mirror is not the source's.
    Stale,
    Altered,
    Reordered,
    Duplicated,
    Foreign,
    /// It matches the pipeline's output, and there was no second way to check its payload.
    CheckedOnce,
    /// It was taken as sound, although the evidence has gone.
    Assumed,
    /// Counts offsets that `start_at` or `accept_gaps` leaves out.
    Skipped,
    /// Counts offsets after the topology's committed position.
    Pending,
    /// A producer wrote it straight to a promoted mirror.
    Native,
    /// It was replayed with a person's edits, so it cannot be held against its source.
    Mended,
    /// A dead letter that an operator has given up.
    Dismissed,
    /// It has the message id of a recent earlier record.
    RepeatedIds,
    /// A producer wrote it straight to a promoted mirror, with its metadata still inside the value.
    Wrapped,
    /// It comes from before the source was created again or cut back, as `accept_gaps` has accepted.
    EarlierSource,
    /// An earlier release wrote it, rightly by its own rules, and today's give something else.
    EarlierRules,
}

impl Kind {
    /// These fail an audit, though at-least-once allows duplicates.
    pub const WRONG: [Self; 8] = [
        Self::Missing,
        Self::Lost,
        Self::Stale,
        Self::Altered,
        Self::Reordered,
        Self::Duplicated,
        Self::Foreign,
        Self::Wrapped,
    ];
}

#[derive(Clone, Serialize)]
pub(crate) struct Counts(BTreeMap<Kind, u64>);

/// Every kind is there, so that the JSON always has the same keys.
impl Default for Counts {
    fn default() -> Self {
        Self(Kind::VARIANTS.iter().map(|kind| (*kind, 0)).collect())
    }
}

impl Counts {
    pub fn get(&self, kind: Kind) -> u64 {
        self.0.get(&kind).copied().unwrap_or(0)
    }

    fn of(&mut self, kind: Kind) -> &mut u64 {
        self.0.entry(kind).or_default()
    }

    /// The kinds that fail an audit, of which there is at least one.
    pub fn wrong(&self, guarantee: Guarantee) -> Vec<Kind> {
        let mut kinds = Kind::WRONG.to_vec();
        kinds.retain(|kind| {
            self.get(*kind) > 0
                && (*kind != Kind::Duplicated || guarantee == Guarantee::ExactlyOnce)
        });
        kinds
    }

    pub fn add(&mut self, other: &Self) {
        for (kind, count) in &other.0 {
            *self.of(*kind) += count;
        }
    }
}

#[derive(Clone, Serialize)]
pub(crate) struct Finding {
    pub kind: Kind,
    pub topic: String,
    pub partition: i32,
    /// In the source.
    pub offset: Option<i64>,
    pub mirror_offset: Option<i64>,
    pub detail: String,
}

/// A finding, and those like it at the offsets that follow.
pub(crate) struct FindingRange {
    pub first: Finding,
    pub records: i64,
}

impl FindingRange {
    fn is_followed_by(&self, next: &Finding) -> bool {
        let after = |offset: Option<i64>| offset.map(|offset| offset.saturating_add(self.records));
        let first = &self.first;
        (first.kind, &first.topic, first.partition, &first.detail)
            == (next.kind, &next.topic, next.partition, &next.detail)
            && (after(first.offset), after(first.mirror_offset))
                == (next.offset, next.mirror_offset)
    }
}

#[derive(Serialize)]
pub(crate) struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    /// The source offsets that were audited.
    pub from: Position,
    pub to: Position,
    #[serde(flatten)]
    pub counts: Counts,
    pub open_dead_letters: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<MirrorDigest>,
}

#[derive(Default, Serialize)]
pub(crate) struct AuditReport {
    pub totals: Counts,
    /// Those that are neither replayed, dismissed, nor superseded by a later value of their key.
    pub open_dead_letters: u64,
    /// Topics whose settings cannot be read, so that a table among them is not compared as one.
    pub unknown_settings: Vec<String>,
    /// Topics that a pattern matches and leaves out, because a metamirror wrote them.
    pub left_out: Vec<String>,
    pub partitions: Vec<PartitionReport>,
    /// Identical duplicates are named here under either guarantee.
    pub findings: Vec<Finding>,
    /// The same, with neighbours joined. As many ranges are named as records are above.
    #[serde(skip)]
    pub ranges: Vec<FindingRange>,
}

impl AuditReport {
    /// `pending` gives how many offsets of a partition lie past the committed position.
    pub fn count_pending(&mut self, pending: impl Fn(&Partition) -> u64) {
        for audited in &mut self.partitions {
            let count = pending(&Partition::new(&*audited.topic, audited.partition));
            *audited.counts.of(Kind::Pending) = count;
            *self.totals.of(Kind::Pending) += count;
        }
    }

    pub fn has_audited_anything(&self) -> bool {
        self.partitions.iter().any(|partition| partition.from < partition.to)
    }
}

/// Counts and names what is found in one partition.
pub(super) struct Tally<'a> {
    report: &'a mut AuditReport,
    partition: Partition,
    counts: Counts,
    /// How many findings of each kind the whole report names.
    max_named: u64,
    ranges_named: Counts,
}

impl<'a> Tally<'a> {
    pub fn new(report: &'a mut AuditReport, partition: Partition, max_named: u64) -> Self {
        let mut ranges_named = Counts::default();
        for range in &report.ranges {
            *ranges_named.of(range.first.kind) += 1;
        }
        Self { report, partition, counts: Counts::default(), max_named, ranges_named }
    }

    pub fn count(&mut self, kind: Kind) {
        self.add(kind, 1);
    }

    pub fn add(&mut self, kind: Kind, count: u64) {
        *self.counts.of(kind) += count;
    }

    pub fn uncount(&mut self, kind: Kind) {
        *self.counts.of(kind) -= 1;
    }

    /// Counts one record, and names it if there is room.
    pub fn find(
        &mut self,
        kind: Kind,
        offset: Option<i64>,
        mirror_offset: Option<i64>,
        detail: &str,
    ) {
        let finding = self.finding(kind, offset, mirror_offset, detail);
        if self.report.totals.get(kind) + self.counts.get(kind) < self.max_named {
            self.report.findings.push(finding.clone());
        }
        self.count(kind);
        match self.report.ranges.last_mut() {
            Some(last) if last.is_followed_by(&finding) => last.records += 1,
            _ if self.ranges_named.get(kind) < self.max_named => {
                *self.ranges_named.of(kind) += 1;
                self.report.ranges.push(FindingRange { first: finding, records: 1 });
            }
            _ => {}
        }
    }

    /// Counts offsets that left the source unmirrored, and names them whatever the limit.
    pub fn find_gap(&mut self, lost: Range<Position>, detail: &str) {
        let count = lost.start.distance_to(lost.end);
        self.add(Kind::Lost, count);
        let first = self.finding(Kind::Lost, Some(lost.start.next_offset()), None, detail);
        self.report.findings.push(first.clone());
        self.report.ranges.push(FindingRange { first, records: count.cast_signed() });
    }

    fn finding(
        &self,
        kind: Kind,
        offset: Option<i64>,
        mirror_offset: Option<i64>,
        detail: &str,
    ) -> Finding {
        let (topic, partition) = (self.partition.topic.to_string(), self.partition.number);
        Finding { kind, topic, partition, offset, mirror_offset, detail: detail.to_owned() }
    }

    pub fn finish(
        self,
        window: Range<Position>,
        open_dead_letters: u64,
        mirror: Option<MirrorDigest>,
    ) {
        self.report.totals.add(&self.counts);
        self.report.open_dead_letters += open_dead_letters;
        self.report.partitions.push(PartitionReport {
            topic: self.partition.topic.to_string(),
            partition: self.partition.number,
            from: window.start,
            to: window.end,
            mirror,
            counts: self.counts,
            open_dead_letters,
        });
    }
}
