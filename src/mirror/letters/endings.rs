//! What the state topic says about the ends of a source partition's dead letters.

use std::ops::{Range, RangeInclusive};

use rangemap::RangeMap;

use crate::record::{NO_TIMESTAMP, Position};

/// The dead letters of neighbouring source offsets.
///
/// An offset can get another dead letter after the source is created again or cut back. The
/// timestamps keep that one from passing for ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LetterRun {
    pub offsets: Range<i64>,
    /// Of the source records.
    pub timestamps: RangeInclusive<i64>,
}

impl LetterRun {
    /// For a run that was stored without its timestamps.
    pub const ANY_TIME: RangeInclusive<i64> = i64::MIN..=i64::MAX;
}

/// Joins dead letters into runs, in the order of their source offsets.
#[derive(Default)]
pub(crate) struct RunBuilder {
    runs: Vec<LetterRun>,
    may_extend_last: bool,
}

impl RunBuilder {
    /// A letter that shares its offset with another gets a run of its own, so that the run's
    /// timestamps cannot take in the other one. `timestamps` are those of its first and last copy,
    /// which differ where the broker sets them.
    pub fn add(&mut self, offset: i64, timestamps: [Option<i64>; 2], shares_offset: bool) {
        let [first, last] = timestamps.map(|timestamp| timestamp.unwrap_or(NO_TIMESTAMP));
        let (oldest, newest) = (first.min(last), first.max(last));
        match self.runs.last_mut() {
            Some(run) if run.offsets.end == offset && self.may_extend_last && !shares_offset => {
                run.offsets.end += 1;
                run.timestamps =
                    oldest.min(*run.timestamps.start())..=newest.max(*run.timestamps.end());
            }
            _ => self
                .runs
                .push(LetterRun { offsets: offset..offset + 1, timestamps: oldest..=newest }),
        }
        self.may_extend_last = !shares_offset;
    }

    pub fn runs(&self) -> &[LetterRun] {
        &self.runs
    }
}

/// Runs that may overlap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RunSet(RangeMap<i64, Vec<RangeInclusive<i64>>>);

impl RunSet {
    pub fn insert(&mut self, LetterRun { offsets, timestamps }: LetterRun) {
        if offsets.is_empty() {
            return;
        }
        let mut overlaps = Vec::new();
        for (known, known_timestamps) in self.0.overlapping(&offsets) {
            let shared = known.start.max(offsets.start)..known.end.min(offsets.end);
            overlaps.push((shared, known_timestamps.clone()));
        }
        self.0.insert(offsets, vec![timestamps.clone()]);
        for (shared, mut both) in overlaps {
            both.push(timestamps.clone());
            self.0.insert(shared, both);
        }
    }

    /// Leaves out the runs that hold every letter of their offsets.
    pub(super) fn contains_by_timestamp(&self, offset: i64, timestamp: Option<i64>) -> bool {
        let timestamp = timestamp.unwrap_or(NO_TIMESTAMP);
        let mut all = self.0.get(&offset).into_iter().flatten();
        all.any(|range| *range != LetterRun::ANY_TIME && range.contains(&timestamp))
    }

    pub fn contains(&self, offset: i64, timestamp: Option<i64>) -> bool {
        let timestamp = timestamp.unwrap_or(NO_TIMESTAMP);
        self.0.get(&offset).is_some_and(|all| all.iter().any(|range| range.contains(&timestamp)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Endings {
    /// A replay has found them on today's mirror, or superseded there.
    pub delivered: RunSet,
    /// Today's topology filters them out.
    pub filtered: RunSet,
    pub dismissed: RunSet,
    /// An audit found none open before this.
    pub audited_to: Position,
    /// The topic is or was promoted, so a producer may have deleted a key on the mirror.
    pub has_producers: bool,
    /// Those that were recorded before the source was created again. They end no letter of today's.
    pub earlier: Option<Box<Self>>,
}

impl Endings {
    /// For `status`, which reads neither the mirror nor the source, and so takes all of this on trust.
    pub fn has_ended(
        &self,
        offset: i64,
        timestamp: Option<i64>,
        is_of_earlier_source: bool,
    ) -> bool {
        self.any(is_of_earlier_source, |endings| {
            endings.audited_to.has_passed(offset)
                || endings.delivered.contains(offset, timestamp)
                || endings.filtered.contains(offset, timestamp)
                || endings.dismissed.contains(offset, timestamp)
        })
    }

    /// Whether `says` holds for any of the endings that can be about a letter.
    pub(super) fn any(&self, is_of_earlier_source: bool, says: impl Fn(&Self) -> bool) -> bool {
        says(self)
            || self.earlier.as_deref().is_some_and(|earlier| is_of_earlier_source && says(earlier))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_holds_no_other_letter_at_its_offsets() {
        let mut builder = RunBuilder::default();
        for (offset, timestamp, shares_offset) in
            [(1, 10, false), (2, 90, false), (3, 12, true), (4, 95, false), (6, 96, false)]
        {
            builder.add(offset, [Some(timestamp); 2], shares_offset);
        }
        let offsets: Vec<_> = builder.runs().iter().map(|run| run.offsets.clone()).collect();
        assert_eq!(offsets, [1..3, 3..4, 4..5, 6..7]);

        let mut set = RunSet::default();
        builder.runs().iter().for_each(|run| set.insert(run.clone()));
        set.insert(LetterRun { offsets: 0..2, timestamps: 500..=500 });
        for (offset, timestamp) in [(1, 10), (1, 500), (2, 90), (3, 12)] {
            assert!(set.contains(offset, Some(timestamp)));
        }
        for (offset, timestamp) in [(1, 91), (2, 500), (3, 91), (5, 95)] {
            assert!(!set.contains(offset, Some(timestamp)));
        }
    }
}
