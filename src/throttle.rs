//! Rate limits for log lines.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(30);

struct Window {
    opened: Instant,
    suppressed: u64,
}

static WINDOWS: LazyLock<Mutex<HashMap<(String, String), Window>>> = LazyLock::new(Mutex::default);

/// Allows one line for each subject and cause in 30 seconds, and says how many were suppressed
/// since the last. Neither may come from a record, or the table would grow without bound.
pub(crate) fn allow(subject: &str, cause: &str) -> Option<u64> {
    let now = Instant::now();
    let mut windows = WINDOWS.lock();
    // Subjects come and go with their topics. The table is gone through only when it would grow.
    if windows.len() == windows.capacity() {
        windows.retain(|_, window| now - window.opened < INTERVAL * 2);
    }
    let key = (subject.to_owned(), cause.to_owned());
    match windows.get_mut(&key) {
        Some(window) if now - window.opened < INTERVAL => {
            window.suppressed += 1;
            None
        }
        _ => Some(
            windows.insert(key, Window { opened: now, suppressed: 0 }).map_or(0, |w| w.suppressed),
        ),
    }
}

/// A warning, rate-limited by its first two arguments.
macro_rules! warn_throttled {
    ($subject:expr, $cause:expr, $($line:tt)+) => {
        if let Some(suppressed) = $crate::throttle::allow($subject, $cause) {
            $crate::log::warn!(suppressed = (suppressed > 0).then_some(suppressed), $($line)+);
        }
    };
}
pub(crate) use warn_throttled;
