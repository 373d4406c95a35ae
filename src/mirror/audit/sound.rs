//! How far a partition is known to be sound, with all that it takes to go on from there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::mirror::letters::LetterMark;
use crate::record::{Bookmark, Position};

/// Past this many, the nearest are joined.
const MAX_RUNS: usize = 500;

/// Every source record before `source` is accounted for by the mirror before `mirror`, and every
/// mirror record before that by the source. None of them is a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SoundPoint {
    pub source: Bookmark,
    pub mirror: Bookmark,
    /// In the source, where the first of the audits that led here began.
    pub(super) from: Position,
    /// Where the mirror started when its start was last judged.
    pub(super) mirror_start: Position,
    /// After the latest source record that the mirror names.
    pub(super) mirrored_up_to: Option<Position>,
    /// The mirror offset of the last record that a producer wrote.
    pub(super) last_native: Option<i64>,
    pub(super) counts: BTreeMap<String, u64>,
    /// Without it no audit can go on from here.
    pub(super) letters: Option<LetterMark>,
    /// `None` if the mirror lacks a record, or has one that is not the copy which it claims to be.
    pub disorder: Option<Disorder>,
}

/// Runs of mirror offsets, each from its first up to but without its second. All records outside them
/// are copies whose source offsets rise, and none of those has a dead letter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Disorder(Vec<(i64, i64)>);

impl Disorder {
    /// Offsets come in their order.
    pub(super) fn add(&mut self, offset: i64) {
        match self.0.last_mut() {
            Some((_, end)) if *end == offset => *end += 1,
            _ => self.0.push((offset, offset + 1)),
        }
        if self.0.len() > MAX_RUNS {
            let mut gaps = Vec::from_iter(self.0.windows(2).map(|pair| pair[1].0 - pair[0].1));
            let median = *gaps.select_nth_unstable(MAX_RUNS / 2).1;
            self.0.dedup_by(|later, earlier| {
                let is_near = later.0 - earlier.1 <= median;
                if is_near {
                    earlier.1 = later.1;
                }
                is_near
            });
        }
    }

    /// Before the first offset from this one on that lies in a run.
    pub fn next_from(&self, offset: i64) -> Position {
        let run = self.0.get(self.0.partition_point(|(_, end)| *end <= offset));
        run.map_or(Position::MAX, |(start, _)| Position::before(offset.max(*start)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_runs_are_joined_and_none_is_dropped() {
        let (mut disorder, offsets) = (Disorder::default(), (0..5000).map(|step| step * step));
        offsets.clone().for_each(|offset| disorder.add(offset));
        assert!(disorder.0.len() <= MAX_RUNS);
        assert!(offsets.clone().all(|at| disorder.next_from(at) == Position::before(at)));
        assert_eq!(disorder.next_from(4998 * 4998 + 1), Position::before(4999 * 4999));
    }
}
