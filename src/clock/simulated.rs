//! Lets a test decide how time passes on its own thread. Other threads keep the real time.

use std::cell::RefCell;
use std::ops::Sub;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

/// Real moments come this long after simulated ones, so that a real thread never takes one of those
/// for recent.
const REAL_HEAD_START: Duration = Duration::from_secs(1 << 30);

static REAL_ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

thread_local! {
    static CURRENT: RefCell<Option<Rc<dyn Time>>> = const { RefCell::new(None) };
}

pub(crate) trait Time {
    fn elapsed(&self) -> Duration;
    fn now_ms(&self) -> i64;
    fn pass(&self, duration: Duration);
}

pub(crate) fn current() -> Option<Rc<dyn Time>> {
    CURRENT.with_borrow(Clone::clone)
}

/// Does `work` in this time.
pub(crate) fn within<T>(time: Rc<dyn Time>, work: impl FnOnce() -> T) -> T {
    CURRENT.set(Some(time));
    let result = work();
    CURRENT.set(None);
    result
}

pub(crate) fn sleep(duration: Duration) {
    match current() {
        Some(time) => time.pass(duration),
        None => std::thread::sleep(duration),
    }
}

/// As much of the standard library's as the commands use.
#[derive(Clone, Copy)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        Self(
            current()
                .map_or_else(|| REAL_HEAD_START + REAL_ORIGIN.elapsed(), |time| time.elapsed()),
        )
    }

    pub fn elapsed(&self) -> Duration {
        Self::now() - *self
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
