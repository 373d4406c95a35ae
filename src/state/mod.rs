//! What operators have decided about a topology's topics, kept in one compacted topic on the target.
//!
//! Without an entry, a dead letter is open, a group has not moved, and a topic is neither audited nor
//! promoted. So a command that cannot read the topic errs on the safe side. `docs/formats.md` has the bytes.

mod audits;
mod decisions;
mod entries;
mod lock;
mod topic;

pub(crate) use self::audits::{Acceptance, Audit, Rebuild, Verdict};
pub(crate) use self::decisions::Decisions;
pub(crate) use self::entries::{
    Ending, EndingKind, Entry, GroupMove, MoveRefusal, Promotion, RUNS_PER_ENTRY, Replay,
    Retirable, Side, Succession, UndonePromotion, Vanished, stored_id,
};
pub(crate) use self::lock::Lock;
pub(crate) use self::topic::{StateTopic, state_topic_of};
