//! What a task is made of. Each part keeps its own rules, and none knows the task.

pub mod build;
pub mod decide;
pub mod intake;
pub mod lookback;
pub mod outflow;
pub mod partitions;
pub mod pipe;
pub mod positions;
pub mod rejection;
pub mod retry;
pub mod source_end;
pub mod starting;
pub mod table;
pub mod tombstones;
