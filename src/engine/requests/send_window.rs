//! How many bytes may be on their way to one broker.
//!
//! A broker that throttles us stops reading. What has been sent behind the throttled request then
//! arrives late, even if we have stopped by then, and doubles what the next owner writes. A quota
//! lets about ten seconds' worth through at once, so an eighth of what has just got through is read
//! within about a second.

use std::collections::VecDeque;
use std::time::Duration;

use crate::engine::io::RequestId;

const PERIOD: Duration = Duration::from_secs(5);
/// After a throttle, nothing is sent ahead for this long.
const WARY_FOR: Duration = Duration::from_secs(60);
const MIN_AHEAD_BYTES: usize = 128 << 10;
const MIN_REQUEST_BYTES: usize = 1 << 20;
/// Far below the 100 MB that a broker takes, whatever the memory budget is.
const MAX_REQUEST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct SendWindow {
    /// Each request with its size, the oldest first.
    in_flight: VecDeque<(RequestId, usize)>,
    period_began_at: Duration,
    /// The bytes that were answered in the period before, and in this one.
    answered: [usize; 2],
}

/// What the next request to a broker may hold.
pub struct Room {
    pub bytes: usize,
    /// Its first batch goes whatever its size.
    pub is_alone: bool,
    /// The broker has throttled lately, so the next request may be long in coming.
    pub is_wary: bool,
}

impl SendWindow {
    /// `throttled_until` is the end of the broker's latest throttle.
    pub fn room(&mut self, now: Duration, throttled_until: Option<Duration>) -> Room {
        self.turn_period(now);
        let budget = (self.answered[0] + self.answered[1]) / 8;
        let is_wary = throttled_until.is_some_and(|until| now < until + WARY_FOR);
        let is_alone = self.in_flight.is_empty() && throttled_until <= Some(now);
        let ahead: usize = self.in_flight.iter().skip(1).map(|(_, bytes)| bytes).sum();
        let bytes = match (is_alone, is_wary) {
            (true, false) => budget.max(MIN_REQUEST_BYTES),
            (true, true) => budget.max(MIN_AHEAD_BYTES),
            (false, false) => budget.max(MIN_AHEAD_BYTES).saturating_sub(ahead),
            (false, true) => 0,
        };
        Room { bytes: bytes.min(MAX_REQUEST_BYTES), is_alone, is_wary }
    }

    pub fn note_sent(&mut self, id: RequestId, bytes: usize) {
        self.in_flight.push_back((id, bytes));
    }

    /// Passes over a request to another broker.
    pub fn note_ended(&mut self, id: RequestId, is_answered: bool) {
        let index = self.in_flight.iter().position(|(sent, _)| *sent == id);
        if let Some((_, bytes)) = index.and_then(|index| self.in_flight.remove(index))
            && is_answered
        {
            self.answered[1] += bytes;
        }
    }

    fn turn_period(&mut self, now: Duration) {
        let age = now - self.period_began_at;
        if age >= PERIOD {
            self.answered = [if age < PERIOD * 2 { self.answered[1] } else { 0 }, 0];
            self.period_began_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn room(window: &mut SendWindow, second: u64, throttled_until: Option<u64>) -> (usize, bool) {
        let room =
            window.room(Duration::from_secs(second), throttled_until.map(Duration::from_secs));
        (room.bytes, room.is_alone)
    }

    #[test]
    fn what_is_sent_ahead_follows_what_has_just_got_through() {
        let mut window = SendWindow::default();
        window.note_sent(RequestId(1), 32 * MIB);
        assert_eq!(room(&mut window, 0, None), (MIN_AHEAD_BYTES, false));
        window.note_ended(RequestId(1), true);
        window.note_sent(RequestId(2), MIB);
        window.note_sent(RequestId(3), MIB);
        assert_eq!(room(&mut window, 1, None), (3 * MIB, false));
        assert_eq!(room(&mut window, 20, None), (0, false));
    }

    #[test]
    fn after_a_throttle_one_request_goes_at_a_time_and_none_before_its_end() {
        let mut window = SendWindow::default();
        assert_eq!(room(&mut window, 1, Some(2)), (0, false));
        assert_eq!(room(&mut window, 2, Some(2)), (MIN_AHEAD_BYTES, true));
        window.note_sent(RequestId(1), 10);
        assert_eq!(room(&mut window, 3, Some(2)), (0, false));
        assert_eq!(room(&mut window, 62, Some(2)), (MIN_AHEAD_BYTES, false));
    }
}
