//! Passes over the stretches of a mirror that an audit has found in order.
//!
//! There the source offsets rise and no record is lacking, so a place can be found by bisection.

use anyhow::Result;

use crate::mirror::audit::Disorder;
use crate::mirror::log::{Log, Logs};
use crate::record::Position;

/// Where a copy and its source lie.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub mirror_offset: i64,
    pub source_offset: i64,
}

#[derive(Clone)]
pub(super) struct Shortcuts<'a> {
    disorder: &'a Disorder,
    /// In the mirror, where the audit ended.
    end: Position,
    /// In the mirror. A search has shown that the records up to here must be read.
    read_to: Position,
}

impl<'a> Shortcuts<'a> {
    pub fn new(disorder: &'a Disorder, end: Position) -> Self {
        Self { disorder, end, read_to: Position::default() }
    }

    /// Moves the reading of the mirror, which has just given `last` and goes up to `limit`, on past a later
    /// copy whose source lies before `wanted`. Returns that copy, if there is one worth a seek.
    pub fn take<L: Log>(
        &mut self,
        logs: &mut Logs<L>,
        last: Place,
        wanted: Position,
        limit: Position,
    ) -> Result<Option<Place>> {
        let is_far = |low: Place, high: Position| {
            Position::after(low.mirror_offset).distance_to(high) > L::NEAR
                && Position::after(low.source_offset).distance_to(wanted) > L::NEAR
        };
        let (mut low, mut high) =
            (last, self.end.min(limit).min(self.disorder.next_from(last.mirror_offset)));
        if self.read_to.has_passed(last.mirror_offset) || !is_far(low, high) {
            return Ok(None);
        }
        // Both offsets mostly rise in step, so every other guess goes by that.
        let mut interpolates = true;
        while is_far(low, high) {
            let room = high.next_offset() - low.mirror_offset;
            let step = if interpolates {
                (wanted.next_offset() - low.source_offset).min(room) - 1
            } else {
                room / 2
            };
            let guess = Position::before(low.mirror_offset + step.max(1));
            logs.mirror.seek(guess..high)?;
            let found = logs.mirror.read()?.and_then(|record| {
                Some(Place {
                    mirror_offset: record.offset,
                    source_offset: logs.origin(&record)?.offset(),
                })
            });
            match found.filter(|found| wanted.has_passed(found.source_offset)) {
                Some(found) => low = found,
                None => high = guess,
            }
            interpolates = !interpolates;
        }
        self.read_to =
            high.min(Position::before(low.mirror_offset.saturating_add_unsigned(L::NEAR)));
        logs.mirror.seek(Position::after(low.mirror_offset)..limit)?;
        Ok((low.mirror_offset > last.mirror_offset).then_some(low))
    }
}
