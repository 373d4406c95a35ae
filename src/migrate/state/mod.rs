//! What operators have decided about a topology's topics, kept in one compacted topic on the target.
//!
//! Every entry only ever closes something: a dead letter, a group's old offsets, a source. So a command that
//! cannot read the topic errs on the safe side. `docs/formats.md` has the bytes.

mod decisions;
mod entries;
mod lock;
mod topic;

pub(super) use self::decisions::Decisions;
pub(crate) use self::entries::{Ending, EndingKind, Entry, GroupMove, Promotion, Side, stored_id};
pub(super) use self::lock::Lock;
pub(super) use self::topic::StateTopic;
