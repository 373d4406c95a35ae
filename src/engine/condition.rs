//! What the engine says about a partition: how far it is, and why it does not flow.

use std::fmt::Display;
use std::ops::Range;

use crate::batch::BatchError;
use crate::mirror::{Break, BreakKind, ClusterView, Unavailable};
use crate::record::{Partition, Position};

/// A source's end that was seen longer ago than this is not known.
const END_LIFETIME_MS: i64 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    #[default]
    Flowing,
    /// It waits for something that comes by itself. The sentence is for a person.
    Paused(PauseCause, String),
    /// It waits for an operator.
    Halted(Halt),
}

/// The names are the `cause` label of `metamirror_partition_paused`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum PauseCause {
    Starting,
    Schema,
    Source,
    OpenTransaction,
    Target,
    Group,
    OtherGuarantee,
    Predecessor,
    Memory,
    /// Records wait and none is settled, for none of the other causes.
    Stalled,
}

/// The names are the `cause` label of `metamirror_partition_halted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum HaltCause {
    Gap,
    SourceRecreated,
    SourceTruncated,
    SourceMissing,
    SourceUnreadable,
    MirrorRecreated,
    OtherProducer,
    TargetUnwritable,
    DeadLetterRefused,
    Breaker,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Halt {
    cause: HaltCause,
    detail: String,
    lost: Option<Range<Position>>,
    accept_token: Option<String>,
}

impl Condition {
    pub(super) fn paused(cause: PauseCause, detail: impl Display) -> Self {
        Self::Paused(cause, detail.to_string())
    }

    /// What the topics say about a partition, whatever its records are.
    pub(super) fn in_view(view: &ClusterView, partition: &Partition) -> Self {
        let Some(topic) = view.topics.get(&partition.topic) else {
            return match view.unavailable.get(&partition.topic) {
                Some(why) => Self::Halted(why.into()),
                None => Self::paused(PauseCause::Starting, "the topic is not described yet"),
            };
        };
        if partition.number >= topic.source.partition_count() {
            return Self::paused(PauseCause::Starting, "the partition is not described yet");
        }
        if let Some(why) = topic.stretch.why_waiting().filter(|_| topic.problem.is_none()) {
            return Self::paused(PauseCause::Predecessor, why);
        }
        let Some(problem) = topic.problem_of(partition.number) else { return Self::Flowing };
        if topic.awaits_outputs && topic.problem.is_none() {
            return Self::paused(PauseCause::Target, "its outputs are being created");
        }
        Self::Halted(Halt::new(HaltCause::TargetUnwritable, problem))
    }

    pub fn is_flowing(&self) -> bool {
        *self == Self::Flowing
    }

    pub fn is_paused_by(&self, cause: PauseCause) -> bool {
        matches!(self, Self::Paused(own, _) if *own == cause)
    }

    pub fn halt(&self) -> Option<&Halt> {
        match self {
            Self::Halted(halt) => Some(halt),
            Self::Flowing | Self::Paused(..) => None,
        }
    }

    /// The name of its cause and the sentence about it, unless it flows.
    pub fn explanation(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::Flowing => None,
            Self::Paused(cause, detail) => Some((cause.into_str(), detail)),
            Self::Halted(halt) => Some((halt.cause.into_str(), &halt.detail)),
        }
    }
}

impl Halt {
    pub(super) fn new(cause: HaltCause, detail: impl Display) -> Self {
        Self { cause, detail: detail.to_string(), lost: None, accept_token: None }
    }

    pub fn cause(&self) -> HaltCause {
        self.cause
    }

    /// For a person: what happened, and what to do.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// Offsets that left the source before they were mirrored.
    pub fn lost(&self) -> Option<&Range<Position>> {
        self.lost.as_ref()
    }

    /// The entry of `accept_gaps` that would end this halt.
    pub fn accept_token(&self) -> Option<&str> {
        self.accept_token.as_deref()
    }
}

impl From<&Unavailable> for Halt {
    fn from(why: &Unavailable) -> Self {
        match why {
            Unavailable::Missing(_) => Self::new(HaltCause::SourceMissing, why),
            Unavailable::Unreadable(_) => Self::new(HaltCause::SourceUnreadable, why),
        }
    }
}

impl From<BatchError> for Halt {
    fn from(error: BatchError) -> Self {
        let accept_token = Some(error.token().to_owned());
        Self { accept_token, ..Self::new(HaltCause::SourceUnreadable, error) }
    }
}

impl From<Break> for Halt {
    fn from(broken: Break) -> Self {
        let cause = match broken.kind() {
            BreakKind::Expired => HaltCause::Gap,
            BreakKind::Truncated => HaltCause::SourceTruncated,
            BreakKind::SourceRecreated => HaltCause::SourceRecreated,
            BreakKind::MirrorRecreated => HaltCause::MirrorRecreated,
            BreakKind::OtherProducer => HaltCause::OtherProducer,
        };
        let accept_token = Some(broken.token().to_owned());
        Self { cause, detail: broken.to_string(), lost: broken.lost(), accept_token }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PartitionStatus {
    pub partition: Partition,
    pub condition: Condition,
    /// Its position has been held against the source's log and accepted, and no survey of its mirror is due.
    pub is_checked: bool,
    /// The topology has never caught up with it, so the records that wait are not live ones.
    pub is_backfill: bool,
    /// `None` while the position is not known, or means nothing in the source as it is now.
    pub settled: Option<Position>,
    /// The source's high watermark, and when it was seen in epoch milliseconds.
    pub end: Option<(Position, i64)>,
    /// The timestamp of the oldest record that is not settled, as far as it is known.
    pub oldest_ms: Option<i64>,
}

pub(crate) struct Lag {
    pub records: u64,
    /// `None` for a backfill of which no record has been read yet.
    pub seconds: Option<f64>,
}

impl PartitionStatus {
    /// Worked out when asked, so that it stays true while a worker is stuck.
    pub fn lag(&self, now_ms: i64) -> Option<Lag> {
        let (end, _) = self.end.filter(|(_, seen_ms)| now_ms - seen_ms < END_LIFETIME_MS)?;
        let records = self.settled?.distance_to(end);
        let oldest_ms = if records == 0 { Some(now_ms) } else { self.oldest_ms };
        let seconds = oldest_ms.map(|at_ms| now_ms.saturating_sub(at_ms).max(0) as f64 / 1000.0);
        Some(Lag { records, seconds })
    }
}
