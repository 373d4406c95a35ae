//! The rare situations that runs must reach. Without this, a scenario could die out unnoticed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    HaltedAtGap,
    GapAccepted,
    HaltedAtRecreation,
    RecreationAccepted,
    HaltedAtTruncation,
    HistoryShowedOtherTopic,
    RequestPassedNotAfter,
    NewOwnerSavedWrites,
    SessionExpiredWhileFrozen,
    OutputRecordsExpired,
    UnreadRecordCompacted,
    MirrorCompacted,
    LateCopyRepaired,
    LastValueWasTombstone,
    SecondSourceWroteDeadLetter,
    StartedAtTime,
    StartedAtLatest,
    HaltedAtRefusedPosition,
    FetchSessionEvicted,
    QuietPartitionGotRecords,
    WriteWaitedBehindThrottle,
    ConnectionWasSlow,
}

impl Mark {
    pub const ALL: [Self; 22] = [
        Self::HaltedAtGap,
        Self::GapAccepted,
        Self::HaltedAtRecreation,
        Self::RecreationAccepted,
        Self::HaltedAtTruncation,
        Self::HistoryShowedOtherTopic,
        Self::RequestPassedNotAfter,
        Self::NewOwnerSavedWrites,
        Self::SessionExpiredWhileFrozen,
        Self::OutputRecordsExpired,
        Self::UnreadRecordCompacted,
        Self::MirrorCompacted,
        Self::LateCopyRepaired,
        Self::LastValueWasTombstone,
        Self::SecondSourceWroteDeadLetter,
        Self::StartedAtTime,
        Self::StartedAtLatest,
        Self::HaltedAtRefusedPosition,
        Self::FetchSessionEvicted,
        Self::QuietPartitionGotRecords,
        Self::WriteWaitedBehindThrottle,
        Self::ConnectionWasSlow,
    ];
}

/// The marks that one run has reached. Clones share them.
#[derive(Clone, Default)]
pub struct Marks(Rc<RefCell<BTreeSet<Mark>>>);

impl Marks {
    pub fn reach(&self, mark: Mark) {
        self.0.borrow_mut().insert(mark);
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.0.borrow().contains(&mark)
    }
}
