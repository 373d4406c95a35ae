//! The kinds of record that an audit tells apart, and how many there are of each.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::VariantArray;

use crate::mirror::promise::Guarantee;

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
    strum::EnumString,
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
    /// It matches the pipeline's output, and no second parser has checked its payload.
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
    /// `repair` wrote it.
    Repaired,
    /// It would be a finding, and an operator has accepted it.
    Accepted,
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

#[derive(Clone, Default)]
pub(crate) struct Counts([u64; Kind::VARIANTS.len()]);

/// Every kind is there, so that the JSON always has the same keys.
impl Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Kind::VARIANTS.iter().zip(&self.0))
    }
}

impl Counts {
    pub fn get(&self, kind: Kind) -> u64 {
        self.0[kind as usize]
    }

    pub(super) fn of(&mut self, kind: Kind) -> &mut u64 {
        &mut self.0[kind as usize]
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
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.saturating_add(other);
        }
    }

    /// As they are stored: by name, and without those that are 0.
    pub fn to_named(&self, kinds: &[Kind]) -> BTreeMap<String, u64> {
        let present = kinds.iter().filter(|kind| self.get(**kind) > 0);
        present.map(|kind| (kind.into_str().to_owned(), self.get(*kind))).collect()
    }

    pub(super) fn from_named(named: &BTreeMap<String, u64>) -> Self {
        let mut counts = Self::default();
        for kind in Kind::VARIANTS {
            *counts.of(*kind) = named.get(kind.into_str()).copied().unwrap_or(0);
        }
        counts
    }
}
