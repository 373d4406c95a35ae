//! What can be said about one thing that a gate needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::remedy::{Invocation, Remedy};

/// What must be true before a source may be deleted.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum ProofName {
    /// Every topic that a pattern matches is mirrored or excluded.
    Scope,
    /// The source goes on from the topology's position, and nothing waits.
    Copied,
    /// The mirror keeps at least what its source keeps.
    Keeps,
    /// No dead letter is open, and none has vanished while it was.
    Letters,
    /// An audit of today's output has found nothing wrong, up to the source's end.
    Audited,
    /// With `target.schemas`, the audit has found each of the topic's schemas in the target's registry.
    Schemas,
    /// Every consumer group is known, and none reads the source.
    Readers,
    /// The topic is promoted, and its producers write plain records to the mirror alone.
    Producers,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Proof {
    Holds,
    /// With what it rests on, which is not evidence: an operator's word, or an earlier look.
    HoldsByNote(String),
    /// It does not hold yet, as is ordinary in a migration.
    Pending(Obstacle),
    /// It does not hold, because something has gone wrong.
    Trouble(Obstacle),
    Unknown(Obstacle),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Obstacle {
    pub why: String,
    pub remedy: Remedy,
}

impl Obstacle {
    /// Why, and what to do, for the middle of other text.
    pub fn to_sentences(&self, invocation: &Invocation) -> String {
        match &self.remedy {
            Remedy::Decide(sentence) => format!("{}. {sentence}", self.why),
            remedy => format!("{}. Next: {}", self.why, remedy.line(invocation)),
        }
    }
}

impl Proof {
    pub(super) fn pending(why: impl ToString, remedy: Remedy) -> Self {
        Self::Pending(Obstacle { why: why.to_string(), remedy })
    }

    pub(super) fn trouble(why: impl ToString, remedy: Remedy) -> Self {
        Self::Trouble(Obstacle { why: why.to_string(), remedy })
    }

    /// `to_find_out` is what would settle it, short of an operator's word.
    pub(super) fn unknown(name: ProofName, why: impl ToString, to_find_out: &str) -> Self {
        let key = name.into_str();
        let remedy = Remedy::Decide(format!(
            "{to_find_out}, or vouch for it with `assume: {{ {key}: NOTE }}` in the topology"
        ));
        Self::Unknown(Obstacle { why: why.to_string(), remedy })
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        match self {
            Self::Holds | Self::HoldsByNote(_) => None,
            Self::Pending(obstacle) | Self::Trouble(obstacle) | Self::Unknown(obstacle) => {
                Some(obstacle)
            }
        }
    }

    pub fn fails(&self) -> bool {
        matches!(self, Self::Pending(_) | Self::Trouble(_))
    }

    /// The word for it in JSON and in metrics.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Holds | Self::HoldsByNote(_) => "holds",
            Self::Pending(_) | Self::Trouble(_) => "fails",
            Self::Unknown(_) => "unknown",
        }
    }
}
