//! Topics in memory, for unit tests.

mod auditing;
mod fixtures;
mod memory_log;
mod topics;
mod untidy;

pub use self::auditing::Auditing;
pub use self::fixtures::*;
pub use self::memory_log::MemoryLog;
pub use self::topics::Topics;
pub use self::untidy::{Untidiness, untidy_topics};
