//! Which mirror records are not the copies that their headers say they are.
//!
//! After a source is created again or cut back, the mirror names some offsets twice. Taking the
//! older record for the newer one would move a group past a record that it has not read.
//!
//! Comparing every record costs a pass over the source. So the claims are believed if they form
//! one rising run whose first and last records are confirmed.

use anyhow::Result;
use rangemap::RangeSet;

use crate::mirror::identity::{Identity, Sameness};
use crate::mirror::log::{Log, Logs, Lookups, only};
use crate::mirror::origin::Origin;
use crate::mirror::topics::SourceTopic;
use crate::record::{Position, Record};
use crate::topology::WaitingProcessor;

pub(super) enum Claims {
    /// They are believed for now, and watched as the mirror is read.
    Unchecked(RisingRun),
    /// The mirror offsets of the records that do not count as copies.
    Checked(RangeSet<i64>),
}

#[derive(Default)]
pub(super) struct RisingRun {
    /// In the mirror, which is read more than once.
    watched_to: Position,
    /// Mirror offsets, among the records whose sources have not expired.
    first_and_last: Option<[i64; 2]>,
    highest_claim: Option<i64>,
    is_broken: bool,
}

/// What it takes to hold a mirror record against its source.
pub(super) struct Checker<'a, 'p, L> {
    pub logs: &'a mut Logs<L>,
    pub topic: &'a SourceTopic,
    pub processor: &'a mut WaitingProcessor<'p>,
    /// How far the topology has got in today's source.
    pub committed: Position,
}

impl Claims {
    /// The source offset that a mirror record is the copy of. Records come in their order.
    pub fn source_offset<L: Log>(&mut self, logs: &Logs<L>, mirrored: &Record) -> Option<i64> {
        let origin = logs.origin(mirrored)?;
        match self {
            Self::Unchecked(run) => run.watch(mirrored.offset, origin, logs.source.bounds().start),
            Self::Checked(false_ones) if false_ones.contains(&mirrored.offset) => return None,
            Self::Checked(_) => {}
        }
        Some(origin.offset())
    }

    /// Call it once the whole mirror has been seen. Returns whether a claim that was believed is false.
    pub fn check<L: Log>(&mut self, mut checker: Checker<L>) -> Result<bool> {
        let Self::Unchecked(run) = self else { return Ok(false) };
        let false_ones = if checker.confirms(run)? {
            RangeSet::new()
        } else {
            checker.find_false_claims(Position::default())?
        };
        let has_false_ones = !false_ones.is_empty();
        *self = Self::Checked(false_ones);
        Ok(has_false_ones)
    }
}

impl RisingRun {
    fn watch(&mut self, mirror_offset: i64, origin: Origin, source_start: Position) {
        if self.watched_to.has_passed(mirror_offset) {
            return;
        }
        self.watched_to = Position::after(mirror_offset);
        if !source_start.has_passed(origin.offset()) {
            self.is_broken |=
                origin.is_out_of_turn() || Some(origin.offset()) <= self.highest_claim;
            self.first_and_last.get_or_insert([mirror_offset; 2])[1] = mirror_offset;
        }
        self.highest_claim = self.highest_claim.max(Some(origin.offset()));
    }
}

impl<L: Log> Checker<'_, '_, L> {
    fn confirms(&mut self, run: &RisingRun) -> Result<bool> {
        if run.is_broken {
            return Ok(false);
        }
        for mirror_offset in run.first_and_last.into_iter().flatten() {
            let Some(mirrored) = self.logs.mirror.record_at(mirror_offset)? else {
                return Ok(false);
            };
            let Some(origin) = self.logs.origin(&mirrored) else { return Ok(false) };
            let source = self.logs.source.record_at(origin.offset())?;
            if self.compare(source, &mirrored)? != Some(Sameness::Same) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A claim that cannot be confirmed counts as false once the mirror gives a reason for doubt.
    /// Its record is then unread for every group, which cannot lose it. It reads the mirror from `from` on.
    pub fn find_false_claims(&mut self, from: Position) -> Result<RangeSet<i64>> {
        let mut disproved = RangeSet::new();
        // Key and time agree with the source's record, and the rest does not.
        let mut lookalikes = RangeSet::new();
        // The source has no record to compare it with, or a person has edited it.
        let mut unprovable = RangeSet::new();
        // Today's source is not known to be mirrored this far.
        let mut premature = RangeSet::new();
        let (mut highest_claim, mut goes_back) = (None, false);

        let (source_bounds, mut lookups) = (self.logs.source.bounds(), Lookups::default());
        self.logs.mirror.seek(from..self.logs.mirror.bounds().end)?;
        while let Some(mirrored) = self.logs.mirror.read()? {
            let Some(origin) = self.logs.origin(&mirrored) else { continue };
            let (offset, here) = (origin.offset(), only(mirrored.offset));
            if !origin.is_out_of_turn() {
                goes_back |= Some(offset) <= highest_claim;
                highest_claim = highest_claim.max(Some(offset));
            }
            // No group can read that part of the source any more, so nothing there can be skipped.
            if source_bounds.start.has_passed(offset) {
                continue;
            }
            if !source_bounds.end.has_passed(offset) {
                disproved.insert(here);
                continue;
            }
            let source = lookups.record_at(&mut self.logs.source, offset)?;
            match self.compare(source.filter(|_| !origin.is_mended()), &mirrored)? {
                Some(Sameness::Same) => {}
                Some(Sameness::Different) => disproved.insert(here),
                _ if !self.committed.has_passed(offset) => premature.insert(here),
                Some(Sameness::Unknown) => lookalikes.insert(here),
                None => unprovable.insert(here),
            }
        }

        let mut false_ones = premature;
        if goes_back || !disproved.is_empty() {
            false_ones.extend(lookalikes);
        }
        if !disproved.is_empty() {
            false_ones.extend(unprovable);
        }
        false_ones.extend(disproved);
        Ok(false_ones)
    }

    fn compare(&mut self, source: Option<Record>, mirrored: &Record) -> Result<Option<Sameness>> {
        let Some(source) = source else { return Ok(None) };
        Ok(Some(Identity::of(self.topic, &source, self.processor)?.compare(self.topic, mirrored)))
    }
}
