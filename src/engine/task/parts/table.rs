//! The owner of a compacted mirror partition accounts for each of its offsets.
//!
//! An acknowledgement's base offset shows for free that somebody else has written, and on an idle
//! partition the mirror's end does. `mirror/table.rs` then finds out what that was.

use std::collections::BTreeSet;
use std::time::Duration;

use super::positions::MirrorWrite;
use crate::engine::io::RequestId;
use crate::mirror::{ProducersKeys, TableQuestion};
use crate::record::Position;

pub struct Table {
    /// In the mirror. What lies before it is ours and in order, or has its key in `producers`.
    accounted: Position,
    /// The transaction of the write that ends there. Its marker takes the next offset.
    transaction: Option<u64>,
    /// The furthest that the mirror is known to reach.
    end: Position,
    end_request: Option<RequestId>,
    /// Something before `end` is not accounted for, even if the mirror is shared.
    has_gap: bool,
    /// Producers write to it. Their records are read only when a source record waits to be written.
    is_shared: bool,
    producers: ProducersKeys,
    /// When the last survey was asked for.
    surveyed_at: Option<Duration>,
    refused_repairs: BTreeSet<i64>,
}

impl Table {
    pub fn new(floor: Position, shared_from: Option<Position>, end: Position) -> Self {
        Self {
            accounted: floor.min(shared_from.unwrap_or(floor)),
            transaction: None,
            end,
            end_request: None,
            has_gap: false,
            is_shared: shared_from.is_some(),
            producers: ProducersKeys::default(),
            surveyed_at: None,
            refused_repairs: BTreeSet::new(),
        }
    }

    pub fn accounted(&self) -> Position {
        self.accounted
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn producers(&self) -> &ProducersKeys {
        &self.producers
    }

    /// `is_idle` says that no write is on its way, and `waiting_since` when the waiting records came.
    pub fn needs_survey(&self, is_idle: bool, waiting_since: Option<Duration>) -> bool {
        if self.is_shared {
            return self.has_gap || (waiting_since.is_some() && self.surveyed_at < waiting_since);
        }
        let markers = u64::from(self.transaction.is_some());
        self.has_gap || (is_idle && self.accounted.distance_to(self.end) > markers)
    }

    pub fn wants_end(&self) -> bool {
        !self.is_shared && self.end_request.is_none()
    }

    pub fn ask_end(&mut self, id: RequestId) {
        self.end_request = Some(id);
    }

    /// Returns whether this request was its own.
    pub fn take_end_request(&mut self, id: RequestId) -> bool {
        self.end_request.take_if(|own| *own == id).is_some()
    }

    pub fn see_end(&mut self, end: Position) {
        self.end = self.end.max(end);
    }

    pub fn see_write(&mut self, write: &MirrorWrite) {
        let markers =
            i64::from(self.transaction.is_some() && self.transaction != write.transaction);
        let expected = Position::before(self.accounted.next_offset() + markers);
        match write.offsets.clone() {
            Some(offsets) if offsets.start == expected && !self.has_gap => {
                (self.accounted, self.transaction) = (offsets.end, write.transaction);
            }
            _ => self.has_gap = true,
        }
        self.see_end(write.offsets.clone().unwrap_or_default().end);
    }

    pub fn note_refused_repair(&mut self, offset: i64) {
        self.refused_repairs.insert(offset);
    }

    /// The keys go with the question, and come back with its answer.
    pub fn ask(&mut self, now: Duration, floor: Position, position: Position) -> TableQuestion {
        (self.surveyed_at, self.has_gap) = (Some(now), true);
        TableQuestion {
            from: self.accounted,
            floor,
            position,
            producers: std::mem::take(&mut self.producers),
            refused: self.refused_repairs.clone(),
        }
    }

    /// The keys have gone with the question, so they are read again from the first on.
    pub fn on_survey_failed(&mut self, shared_from: Option<Position>) {
        self.accounted = self.accounted.min(shared_from.unwrap_or(Position::MAX));
    }

    /// `to` is `None` while there are repairs to write, after which it surveys again.
    pub fn on_surveyed(&mut self, producers: ProducersKeys, to: Option<Position>, is_shared: bool) {
        (self.producers, self.is_shared) = (producers, is_shared);
        if let Some(to) = to {
            (self.accounted, self.transaction, self.has_gap) = (to, None, to < self.end);
            self.refused_repairs.clear();
        }
    }
}
