//! What an audit has found.

use serde::Serialize;

use super::counts::{Counts, Kind};
use super::mirror_digest::MirrorDigest;
use crate::record::{Partition, Position};

#[derive(Clone, Serialize)]
pub(crate) struct Finding {
    pub kind: Kind,
    pub topic: String,
    pub partition: i32,
    /// In the source.
    pub offset: Option<i64>,
    pub mirror_offset: Option<i64>,
    pub detail: String,
    /// The next step. Only a command knows how it was called, so it fills this in.
    pub remedy: String,
    /// The entry of `accept_gaps` that gives it up, for what left the source unmirrored.
    #[serde(skip)]
    pub gap_token: Option<String>,
}

/// A finding, and those like it at the offsets that follow.
pub(crate) struct FindingRange {
    pub first: Finding,
    pub records: i64,
}

impl FindingRange {
    pub(super) fn is_followed_by(&self, next: &Finding) -> bool {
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
    /// What lies before it was not read again, and is counted as an earlier audit found it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_from: Option<Position>,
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
    /// Appends the report of further partitions, and names at most `max_named` findings of each kind in all.
    pub fn append(&mut self, other: Self, max_named: u64) {
        let has_room = |named: &mut Counts, finding: &Finding| {
            *named.of(finding.kind) += 1;
            named.get(finding.kind) <= max_named || finding.gap_token.is_some()
        };
        if !other.ranges.is_empty() {
            let (mut records, mut ranges) = Default::default();
            self.findings.extend(other.findings);
            self.findings.retain(|finding| has_room(&mut records, finding));
            self.ranges.extend(other.ranges);
            self.ranges.retain(|range| has_room(&mut ranges, &range.first));
        }
        self.totals.add(&other.totals);
        self.open_dead_letters += other.open_dead_letters;
        self.partitions.extend(other.partitions);
    }

    /// For the report of one partition.
    pub fn add_repeated_ids(&mut self, count: u64) {
        *self.partitions[0].counts.of(Kind::RepeatedIds) += count;
        *self.totals.of(Kind::RepeatedIds) += count;
    }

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
