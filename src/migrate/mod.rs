//! The steps around mirroring: check, survey, status, audit, repair, moving consumers, dead letters
//! and promotion.
//!
//! Each command is a function. It fetches what the rules in `mirror` need, and acts on their answer.

// The commands.
pub(crate) mod acls;
pub(crate) mod check;
pub(crate) mod dead_letters;
pub(crate) mod find;
pub(crate) mod inspect;
pub(crate) mod offsets;
pub(crate) mod promote;
pub(crate) mod rebuild;
pub(crate) mod repair;
pub(crate) mod schema_needs;
pub(crate) mod status;
pub(crate) mod verify;
pub(crate) mod watch;

// What they share.
mod absent_sources;
mod appender;
pub(crate) mod backfill;
mod blind_spots;
mod breaks;
pub(crate) mod groups;
mod letter_scan;
mod look;
mod migration;
mod other_output;
mod own_offsets;
mod remembered;
mod sample;
mod successor;
mod topic_choice;
mod workers;

pub(crate) use self::look::{Sources, open};
pub(crate) use self::migration::Migration;
pub(crate) use self::topic_choice::{TopicChoice, shell_word};

/// Is told how much is done, and of how much.
pub(crate) type OnProgress<'a> = &'a (dyn Fn(u64, u64) + Sync);
