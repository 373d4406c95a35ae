//! What a replay makes of a dead letter.

use crate::record::Defect;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(super) enum ReplayOutcome {
    Replayed,
    WouldReplay,
    AlreadyMirrored,
    /// On a compacted topic, it would have overwritten a later value of its key, or a deletion.
    Superseded,
    Filtered,
    Dismissed,
    /// It may have been replayed or superseded. See `LetterState::Unknown`.
    Unknown,
    /// The topology may still read it again by itself.
    NotCommitted,
    StillFailing {
        reason: String,
        message: String,
    },
}

impl ReplayOutcome {
    /// Whether a replay cannot end the dead letter.
    pub fn is_stuck(&self) -> bool {
        matches!(self, Self::Unknown | Self::NotCommitted | Self::StillFailing { .. })
    }

    /// Whether the mirror has the record, or something newer in its place.
    pub fn is_delivered(&self) -> bool {
        matches!(self, Self::Replayed | Self::AlreadyMirrored | Self::Superseded)
    }

    pub fn is_open(&self) -> bool {
        self.is_stuck() || *self == Self::WouldReplay
    }
}

impl From<Defect> for ReplayOutcome {
    fn from(defect: Defect) -> Self {
        Self::StillFailing {
            reason: defect.reason().to_string(),
            message: defect.message().to_owned(),
        }
    }
}
