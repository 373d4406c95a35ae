//! Where a source partition ends, as it was last seen.

use std::time::Duration;

use crate::engine::clock::{Clock, Now};
use crate::engine::io::RequestId;
use crate::record::Position;

/// An open transaction holds readers up all the time. Only one that lasts is worth telling.
const OPEN_TRANSACTION_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SourceEnd {
    high_watermark: Option<(Position, Now)>,
    /// Where the oldest open transaction starts, and since when it has been seen there.
    open_transaction: Option<(Position, Duration)>,
    /// The ListOffsets that asks for it while no fetch does.
    request: Option<RequestId>,
}

impl SourceEnd {
    pub fn see(&mut self, clock: &Clock, high_watermark: Position) {
        self.high_watermark = Some((high_watermark, clock.now()));
    }

    pub fn see_stable_end(
        &mut self,
        clock: &Clock,
        stable_end: Position,
        high_watermark: Position,
    ) {
        if stable_end >= high_watermark {
            self.open_transaction = None;
        } else if self.open_transaction.is_none_or(|(start, _)| start != stable_end) {
            self.open_transaction = Some((stable_end, clock.elapsed()));
        }
    }

    pub fn is_asked(&self) -> bool {
        self.request.is_some()
    }

    pub fn ask(&mut self, id: RequestId) {
        self.request = Some(id);
    }

    /// Returns whether this request was its own.
    pub fn take_request(&mut self, id: RequestId) -> bool {
        self.request.take_if(|own| *own == id).is_some()
    }

    pub fn forget(&mut self) {
        self.high_watermark = None;
    }

    pub fn last_seen(&self) -> Option<(Position, Now)> {
        self.high_watermark
    }

    pub fn is_past(&self, position: Position) -> bool {
        self.high_watermark.is_some_and(|(end, _)| end > position)
    }

    pub fn is_blocked_at(&self, clock: &Clock, position: Position) -> bool {
        self.open_transaction.is_some_and(|(start, since)| {
            start <= position
                && self.is_past(position)
                && clock.since(since) > OPEN_TRANSACTION_AFTER
        })
    }
}
