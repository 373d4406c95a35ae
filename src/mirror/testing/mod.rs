//! Topics in memory, for unit tests.

mod fixtures;
mod memory_log;
mod topics;
mod untidy;

pub use self::fixtures::*;
pub use self::memory_log::MemoryLog;
pub use self::topics::Topics;
pub use self::untidy::{Untidiness, untidy_topics};

/// How many seeds a property test runs. A build with debug assertions is for the loop between two
/// edits, so it runs few of them.
pub const fn seeds(in_the_suite: u64) -> u64 {
    if cfg!(debug_assertions) { in_the_suite / 25 } else { in_the_suite }
}
