//! Accounts for every source record of a partition, and for every record of its mirror.

mod absent;
mod altered;
mod compare;
mod counts;
mod last_values;
mod mirror_digest;
mod report;
mod sample;
mod sound;
mod tally;
#[cfg(test)]
pub(super) mod tests;
mod walk;

pub(crate) use self::counts::{Counts, Kind};
pub(crate) use self::mirror_digest::MirrorDigest;
pub(crate) use self::report::{AuditReport, Finding};
pub(crate) use self::sample::first_altered;
pub(crate) use self::sound::{Disorder, SoundPoint};
pub(crate) use self::tally::{Damage, Places};
pub(crate) use self::walk::{
    AuditOptions, AuditProgress, Audited, AuditedPartition, Boundary, audit,
};
