//! The optional limit on records per second.

use std::time::Duration;

use super::clock::Clock;
use super::memory::Traffic;

/// A token bucket that holds a tenth of a second.
pub(super) struct Pace {
    per_second: f64,
    tokens: f64,
    filled_at: Duration,
}

impl Pace {
    pub fn new(per_second: f64) -> Self {
        Self { per_second, tokens: 0.0, filled_at: Duration::ZERO }
    }

    /// Returns how many records may be taken now, and asks for a turn when there will be some. A
    /// backlog waits until the bucket is half full, which keeps its batches large and leaves tokens
    /// for live records.
    pub fn refill(&mut self, clock: &mut Clock, traffic: Traffic) -> usize {
        let capacity = self.per_second / 10.0 + 1.0;
        let earned = clock.since(self.filled_at).as_secs_f64() * self.per_second;
        self.tokens = capacity.min(self.tokens + earned);
        self.filled_at = clock.elapsed();
        let needed = if traffic == Traffic::Live { 1.0 } else { (capacity / 2.0).max(1.0) };
        if self.tokens >= needed {
            return self.tokens as usize;
        }
        let wait = Duration::from_secs_f64((needed - self.tokens) / self.per_second);
        clock.wake_at(clock.elapsed() + wait + Duration::from_micros(1));
        0
    }

    pub fn spend(&mut self, records: usize) {
        self.tokens -= records as f64;
    }
}
