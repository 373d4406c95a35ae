//! The clocks and the sleep of the commands. Only a build for tests can put others in their place.

#[cfg(test)]
pub(crate) mod simulated;

#[cfg(not(test))]
pub(crate) use std::{thread::sleep, time::Instant};

#[cfg(test)]
pub(crate) use self::simulated::{Instant, sleep};

pub(crate) fn now_ms() -> i64 {
    #[cfg(test)]
    if let Some(time) = simulated::current() {
        return time.now_ms();
    }
    jiff::Timestamp::now().as_millisecond()
}
