//! Sorts out the mirror records that are no copies of today's source, whatever their headers say.
//!
//! This cannot hide a damage. If a real copy were sorted out, its source record would be missing.

use anyhow::Result;

use super::{Boundary, Walk};
use crate::mirror::audit::counts::Kind;
use crate::mirror::identity::{Identity, Sameness};
use crate::mirror::log::Log;
use crate::mirror::origin::{Origin, writer_of};
use crate::record::Record;
use crate::topology::{IdSource, Outcome, ValueStyle};

impl<L: Log> Walk<'_, L> {
    /// `None` for a record that has been accounted for here.
    pub(super) fn believed_origin(&mut self, mirrored: &Record) -> Result<Option<Origin>> {
        let mut origin = self.logs.origin(mirrored);
        if let Some(claim) = origin
            && self.has_forwarded_headers(mirrored, claim)?
        {
            origin = None;
            self.disorder = None;
        }
        let is_earlier = match origin {
            Some(claim) => self.may_have_earlier_source && !self.may_be_copy(mirrored, claim)?,
            None => false,
        };
        if !is_earlier
            && origin.is_some_and(|claim| self.logs.source.bounds().end.has_passed(claim.offset()))
        {
            return Ok(origin);
        }

        self.letters.see_mirrored(mirrored, origin);
        self.disorder.take_if(|_| origin.is_some());
        if is_earlier {
            self.tally.count(Kind::EarlierSource);
        } else if self.logs.is_of_predecessor(mirrored) {
            self.last_native = Some(mirrored.offset);
            self.tally.count(Kind::Native);
        } else if origin.is_some() || self.boundary_at(mirrored.offset).is_none() {
            let detail = "it names no record of this source partition";
            self.tally.find(Kind::Foreign, None, Some(mirrored.offset), detail);
        } else if self.is_wrapped(mirrored) {
            let detail = "a producer wrote it with its metadata in the value, and the mirror's readers do not unwrap";
            self.tally.find(Kind::Wrapped, None, Some(mirrored.offset), detail);
        } else {
            self.last_native = Some(mirrored.offset);
            self.tally.count(Kind::Native);
        }
        Ok(None)
    }

    /// `None` unless producers had a right to write at this mirror offset.
    pub(super) fn boundary_at(&self, mirror_offset: i64) -> Option<Boundary> {
        self.promoted.filter(|_| self.promoted_until.has_passed(mirror_offset))
    }

    /// An application that reads the mirror and writes to it can pass our headers on. Those can only
    /// name an offset that the mirror has named before.
    fn has_forwarded_headers(&mut self, mirrored: &Record, claim: Origin) -> Result<bool> {
        let is_repeat =
            self.mirrored_up_to.is_some_and(|reached| reached.has_passed(claim.offset()));
        let Some(boundary) = self.boundary_at(mirrored.offset).filter(|_| is_repeat) else {
            return Ok(false);
        };
        // The letter of an earlier source has a replay too, and that is no copy of today's record.
        let awaits_replay = self.dead_lettered.contains(&claim.offset())
            || (self.may_have_earlier_source && self.letters.count_at(claim.offset()) > 0);
        if claim.is_replay() && awaits_replay {
            return Ok(false);
        }
        if boundary.rules_out_copy(mirrored.offset, claim.offset()) && !claim.is_out_of_turn() {
            return Ok(true);
        }
        // Without a record to compare with, it is taken for a duplicate.
        Ok(self
            .compare_with_source(mirrored, claim)?
            .is_some_and(|sameness| sameness != Sameness::Same)
            && !claim.is_mended())
    }

    fn may_be_copy(&mut self, mirrored: &Record, claim: Origin) -> Result<bool> {
        if self.logs.source.bounds().start.has_passed(claim.offset()) {
            return Ok(true);
        }
        if claim.is_mended() {
            return Ok(self.letters.is_replay_for(
                claim,
                self.lookups.record_at(self.source_lookup, claim.offset())?.as_ref(),
            ));
        }
        Ok(self.compare_with_source(mirrored, claim)? == Some(Sameness::Same))
    }

    /// `None` if the source has no record at that offset.
    fn compare_with_source(
        &mut self,
        mirrored: &Record,
        claim: Origin,
    ) -> Result<Option<Sameness>> {
        let Some(source) = self.lookups.record_at(self.source_lookup, claim.offset())? else {
            return Ok(None);
        };
        let identity = Identity::of(self.topic, &source, &mut self.comparer.processor)?;
        Ok(Some(identity.compare(self.topic, mirrored)))
    }

    /// A schema that only the mirror's producers know is not waited for, since it is none of Hermes'.
    fn is_wrapped(&mut self, native: &Record) -> bool {
        self.topic.route.value_style() != Some(ValueStyle::Original)
            // A successor's audit judges its records.
            && writer_of(native).is_none()
            && match self.comparer.processor.process_if_ready(native) {
                Some(Outcome::Mirror(_, facts) | Outcome::Filtered(facts)) => {
                    matches!(facts.id_source, IdSource::Body | IdSource::Both)
                }
                _ => false,
            }
    }
}
