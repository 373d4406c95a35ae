//! The wall clock.

pub(crate) fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
