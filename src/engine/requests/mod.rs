//! Each file makes one kind of request for all tasks together, and shares the answer out.

pub mod ends;
pub mod fetch;
pub mod inquiry;
pub mod lookback;
pub mod metadata;
pub mod produce;
pub mod start;
