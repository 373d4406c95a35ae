//! Finds a place in a mirror without reading all that lies before it.
//!
//! Source offsets on a mirror are not monotonic: a zombie can append late duplicates, and replays
//! come last. So nothing here bisects. What does hold is that first copies are in source order, and
//! that a record is replayed only after all before it were mirrored.

use anyhow::Result;

use super::log::{Log, Logs};
use crate::record::Position;

/// How far before a position to look for a record to start from.
const ANCHOR_DISTANCES: [i64; 3] = [1, 100, 10_000];

impl<L: Log> Logs<L> {
    /// A place in the mirror before which no record has its source at or after `position`.
    ///
    /// A lookup by time lands on a first copy, since an earlier copy would have the same time. If
    /// that copy's source is before `position`, so are those of all records before it. The first
    /// copy might have expired, though, which the mirror's oldest record rules out if its source is
    /// older still.
    pub fn scan_start(&mut self, position: Position) -> Result<Position> {
        let start = self.mirror.bounds().start;
        let Some(oldest) = self.plain_origin_from(start)?.filter(|_| self.is_searchable()) else {
            return Ok(start);
        };
        for distance in ANCHOR_DISTANCES {
            let anchor =
                self.source.first_from(Position::before(position.next_offset() - distance))?;
            let Some(millis) = anchor.and_then(|anchor| anchor.timestamp) else { continue };
            let found = self.mirror.position_at(millis)?;
            if self
                .plain_origin_from(found)?
                .is_some_and(|offset| offset > oldest && position.has_passed(offset))
            {
                return Ok(found);
            }
        }
        Ok(start)
    }

    /// The source offset of the first record from here on, unless it is foreign or a replay.
    pub(super) fn plain_origin_from(&mut self, from: Position) -> Result<Option<i64>> {
        let origin = self.mirror.first_from(from)?.and_then(|record| self.origin(&record));
        Ok(origin.filter(|origin| !origin.is_out_of_turn()).map(|origin| origin.offset()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{Topics, Untidiness, untidy_topics};
    use crate::seeds::seeds;

    const SEEDS: u64 = seeds(600);

    #[test]
    fn the_lookup_by_time_passes_no_record_that_a_plain_scan_finds() {
        let mut shortcuts = 0;
        for seed in 0..SEEDS {
            let (random, mut topics) = (&mut fastrand::Rng::with_seed(seed), Topics::new(&[], &[]));
            let untidiness = Untidiness { duplicates: seed % 3 > 0, natives: true };
            untidy_topics(&mut topics, random, 150, untidiness);
            let logs = &mut topics.logs;
            if seed % 6 == 0 {
                logs.mirror.expire_some(random);
            }
            for position in (0..=logs.source.bounds().end.next_offset() + 1).map(Position::before) {
                let start = logs.scan_start(position).unwrap();
                for record in logs.mirror.records_before(start) {
                    let is_before =
                        logs.origin(record).is_none_or(|o| position.has_passed(o.offset()));
                    assert!(is_before, "seed {seed}, {position}");
                }
                shortcuts += u64::from(start > logs.mirror.bounds().start);
            }
        }
        assert!(shortcuts > 10 * SEEDS, "the shortcut was taken only {shortcuts} times");
    }
}
