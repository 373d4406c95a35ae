//! Each file makes one kind of request for all tasks together, and shares the answer out.

pub mod ends;
pub mod fetch;
mod fetch_session;
pub mod inquiry;
pub mod lookback;
pub mod metadata;
pub mod produce;
mod send_window;
pub mod start;
