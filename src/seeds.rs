//! How many seeds a property test runs.

/// A build with debug assertions is for the loop between two edits, so it runs few of them.
pub(crate) const fn seeds(in_the_suite: u64) -> u64 {
    if cfg!(debug_assertions) { in_the_suite / 25 } else { in_the_suite }
}
