//! Counts, names and locates what is found in one partition.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::counts::{Counts, Kind};
use super::mirror_digest::MirrorDigest;
use super::report::{AuditReport, Finding, FindingRange, PartitionReport};
use crate::mirror::continuity::Break;
use crate::mirror::log::only;
use crate::record::{Partition, Position};

/// Where all findings of one kind lie.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Places {
    pub source: RangeSet<i64>,
    pub mirror: RangeSet<i64>,
}

/// The places of one partition's findings.
pub(crate) type Damage = BTreeMap<Kind, Places>;

impl Places {
    fn covers(&self, offset: Option<i64>, mirror_offset: Option<i64>) -> bool {
        offset.is_none_or(|offset| self.source.contains(&offset))
            && mirror_offset.is_none_or(|offset| self.mirror.contains(&offset))
    }
}

pub(super) struct Tally<'a> {
    partition: Partition,
    counts: Counts,
    /// How many findings of each kind are named.
    max_named: u64,
    findings: Vec<Finding>,
    ranges: Vec<FindingRange>,
    named: Counts,
    ranges_named: Counts,
    damage: Damage,
    accepted: &'a Damage,
}

impl<'a> Tally<'a> {
    pub fn new(partition: Partition, max_named: u64, accepted: &'a Damage) -> Self {
        Self {
            partition,
            counts: Counts::default(),
            max_named,
            findings: Vec::new(),
            ranges: Vec::new(),
            named: Counts::default(),
            ranges_named: Counts::default(),
            damage: Damage::new(),
            accepted,
        }
    }

    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Goes on from an earlier audit's.
    pub fn resume(&mut self, counts: Counts) {
        self.counts = counts;
    }

    pub fn count(&mut self, kind: Kind) {
        self.add(kind, 1);
    }

    pub fn add(&mut self, kind: Kind, count: u64) {
        *self.counts.of(kind) = self.counts.get(kind).saturating_add(count);
    }

    /// An earlier audit may have counted the record as another kind.
    pub fn uncount(&mut self, kind: Kind) {
        *self.counts.of(kind) = self.counts.get(kind).saturating_sub(1);
    }

    pub fn is_accepted(&self, kind: Kind, offset: Option<i64>, mirror_offset: Option<i64>) -> bool {
        self.accepted.get(&kind).is_some_and(|places| places.covers(offset, mirror_offset))
    }

    /// Counts one record, and names it if there is room.
    pub fn find(
        &mut self,
        kind: Kind,
        offset: Option<i64>,
        mirror_offset: Option<i64>,
        detail: &str,
    ) {
        if self.is_accepted(kind, offset, mirror_offset) {
            return self.count(Kind::Accepted);
        }
        self.count(kind);
        let places = self.damage.entry(kind).or_default();
        places.source.extend(offset.map(only));
        places.mirror.extend(mirror_offset.map(only));

        let finding = self.finding(kind, offset, mirror_offset, detail);
        if self.named.get(kind) < self.max_named {
            *self.named.of(kind) += 1;
            self.findings.push(finding.clone());
        }
        match self.ranges.last_mut() {
            Some(last) if last.is_followed_by(&finding) => last.records += 1,
            _ if self.ranges_named.get(kind) < self.max_named => {
                *self.ranges_named.of(kind) += 1;
                self.ranges.push(FindingRange { first: finding, records: 1 });
            }
            _ => {}
        }
    }

    /// Counts offsets that left the source unmirrored, and names them whatever the limit. They are
    /// no damage, since only `accept_gaps` lets `run` go on behind them.
    pub fn find_gap(&mut self, lost: Range<Position>, gap: &Break) {
        let count = lost.start.distance_to(lost.end);
        self.add(Kind::Lost, count);
        let mut first = self.finding(Kind::Lost, Some(lost.start.next_offset()), None, gap.what());
        first.gap_token = Some(gap.token().to_owned());
        self.findings.push(first.clone());
        self.ranges.push(FindingRange { first, records: count.cast_signed() });
    }

    fn finding(
        &self,
        kind: Kind,
        offset: Option<i64>,
        mirror_offset: Option<i64>,
        detail: &str,
    ) -> Finding {
        let (topic, partition) = (self.partition.topic.to_string(), self.partition.number);
        let (detail, remedy) = (detail.to_owned(), String::new());
        Finding { kind, topic, partition, offset, mirror_offset, detail, remedy, gap_token: None }
    }

    pub fn finish(
        self,
        window: Range<Position>,
        resumed_from: Option<Position>,
        open_dead_letters: u64,
        mirror: Option<MirrorDigest>,
    ) -> (AuditReport, Damage) {
        let partition = PartitionReport {
            topic: self.partition.topic.to_string(),
            partition: self.partition.number,
            from: window.start,
            to: window.end,
            resumed_from,
            mirror,
            counts: self.counts.clone(),
            open_dead_letters,
        };
        let report = AuditReport {
            totals: self.counts,
            open_dead_letters,
            partitions: vec![partition],
            findings: self.findings,
            ranges: self.ranges,
            ..AuditReport::default()
        };
        (report, self.damage)
    }
}
