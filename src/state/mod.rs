//! What operators have decided about a topology's topics, kept in one compacted topic on the target.
//!
//! Without an entry, a dead letter is open, a group has not moved, and a topic is neither audited nor
//! promoted. So a command that cannot read the topic errs on the safe side. `docs/formats.md` has the bytes.

mod decisions;
mod entries;
mod lock;
mod topic;

pub(crate) use self::decisions::Decisions;
pub(crate) use self::entries::{
    Audit, Ending, EndingKind, Entry, GroupMove, MoveRefusal, Promotion, Replay, Retirable, Side,
    Vanished, stored_id,
};
pub(crate) use self::lock::Lock;
pub(crate) use self::topic::StateTopic;
