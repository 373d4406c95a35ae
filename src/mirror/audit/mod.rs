//! Accounts for every source record of a partition, and for every record of its mirror.

mod absent;
mod compare;
mod last_values;
mod mirror_digest;
mod report;
#[cfg(test)]
mod tests;
mod walk;

pub(crate) use self::report::{AuditReport, Counts, Kind};
pub(crate) use self::walk::{AuditOptions, AuditedPartition, Boundary, audit};
