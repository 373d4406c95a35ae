//! Time as the engine is told it, and the one timer that it asks for.

use std::time::Duration;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    /// Monotonic, since the worker started.
    pub elapsed: Duration,
    pub epoch_micros: i64,
}

impl Now {
    pub fn epoch_millis(self) -> i64 {
        self.epoch_micros / 1000
    }
}

/// Each turn starts without a timer, and whoever still waits for a moment sets it again. So no timer
/// has to be cancelled.
#[derive(Default)]
pub(super) struct Clock {
    now: Now,
    next_timeout: Option<Duration>,
}

impl Clock {
    pub fn set(&mut self, now: Now) {
        self.now = now;
    }

    pub fn now(&self) -> Now {
        self.now
    }

    pub fn elapsed(&self) -> Duration {
        self.now.elapsed
    }

    pub fn since(&self, earlier: Duration) -> Duration {
        self.now.elapsed.saturating_sub(earlier)
    }

    /// Whether `moment` has been reached. If not, it asks for a turn at that moment.
    #[must_use]
    pub fn is_past_or_wake(&mut self, moment: Duration) -> bool {
        let is_past = moment <= self.now.elapsed;
        if !is_past {
            self.wake_at(moment);
        }
        is_past
    }

    pub fn wake_at(&mut self, moment: Duration) {
        self.next_timeout = Some(self.next_timeout.map_or(moment, |next| next.min(moment)));
    }

    /// Asks for another turn as soon as the sockets have been served.
    pub fn wake_at_once(&mut self) {
        self.wake_at(self.now.elapsed);
    }

    pub fn begin_turn(&mut self) {
        self.next_timeout = None;
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.next_timeout
    }
}

/// A wait that doubles with each failure in a row, up to a cap.
#[derive(Clone, Copy, Default)]
pub(super) struct Backoff {
    until: Duration,
    consecutive_failures: u32,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(2);
    pub const CAP: Duration = Duration::from_millis(500);

    pub fn fail(&mut self, clock: &Clock) {
        self.fail_up_to(clock, Self::CAP);
    }

    pub fn fail_up_to(&mut self, clock: &Clock, cap: Duration) {
        self.wait(clock, cap.min(Self::FIRST * (1 << self.consecutive_failures.min(16))));
    }

    pub fn wait(&mut self, clock: &Clock, duration: Duration) {
        self.until = self.until.max(clock.elapsed() + duration);
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
    }

    #[must_use]
    pub fn is_over_or_wake(&self, clock: &mut Clock) -> bool {
        clock.is_past_or_wake(self.until)
    }

    pub fn until(&self) -> Duration {
        self.until
    }

    /// Whether the failures have gone on for longer than a change of leaders explains.
    pub fn is_lasting(&self) -> bool {
        self.consecutive_failures > 9
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
