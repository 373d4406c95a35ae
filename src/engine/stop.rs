//! What the engine says about a partition: how far it is, and why it does not flow.

use std::ops::Range;

use crate::mirror::{Break, BreakKind, ClusterView, Unavailable};
use crate::record::{Partition, Position};

/// A source's end that was seen longer ago than this is not known.
const END_LIFETIME_MS: i64 = 10_000;

/// Why a partition does not flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Starting,
    Schema,
    Source,
    OpenTransaction,
    Target,
    Group,
    OtherGuarantee,
    Memory,
    Gap,
    SourceRecreated,
    SourceTruncated,
    SourceMissing,
    SourceUnreadable,
    MirrorRecreated,
    TargetUnwritable,
    DeadLetterRefused,
    Breaker,
}

impl Cause {
    /// A halt needs a person. A pause ends by itself.
    pub fn is_halt(self) -> bool {
        !matches!(
            self,
            Self::Starting
                | Self::Schema
                | Self::Source
                | Self::OpenTransaction
                | Self::Target
                | Self::Group
                | Self::OtherGuarantee
                | Self::Memory
        )
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Schema => "schema",
            Self::Source => "source",
            Self::OpenTransaction => "open_transaction",
            Self::Target => "target",
            Self::Group => "group",
            Self::OtherGuarantee => "other_guarantee",
            Self::Memory => "memory",
            Self::Gap => "gap",
            Self::SourceRecreated => "source_recreated",
            Self::SourceTruncated => "source_truncated",
            Self::SourceMissing => "source_missing",
            Self::SourceUnreadable => "source_unreadable",
            Self::MirrorRecreated => "mirror_recreated",
            Self::TargetUnwritable => "target_unwritable",
            Self::DeadLetterRefused => "dead_letter_refused",
            Self::Breaker => "breaker",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stop {
    pub cause: Cause,
    /// For a person: what happened, and what to do.
    pub detail: String,
    /// Offsets that left the source before they were mirrored.
    pub lost: Option<Range<Position>>,
    /// The entry of `accept_gaps` that would end this halt.
    pub accept_token: Option<String>,
}

impl Stop {
    pub fn new(cause: Cause, detail: impl std::fmt::Display) -> Self {
        Self { cause, detail: detail.to_string(), lost: None, accept_token: None }
    }
}

impl From<&Unavailable> for Stop {
    fn from(why: &Unavailable) -> Self {
        match why {
            Unavailable::Missing(_) => Self::new(Cause::SourceMissing, why),
            Unavailable::Unreadable(_) => Self::new(Cause::SourceUnreadable, why),
        }
    }
}

impl From<Break> for Stop {
    fn from(broken: Break) -> Self {
        let cause = match broken.kind() {
            BreakKind::Expired => Cause::Gap,
            BreakKind::Truncated => Cause::SourceTruncated,
            BreakKind::SourceReplaced => Cause::SourceRecreated,
            BreakKind::MirrorReplaced => Cause::MirrorRecreated,
        };
        let accept_token = Some(broken.token().to_owned());
        Self { cause, detail: broken.to_string(), lost: broken.lost(), accept_token }
    }
}

/// What keeps a partition from flowing, whatever its records are.
pub(super) fn obstacle(view: &ClusterView, partition: &Partition) -> Option<Stop> {
    let Some(topic) = view.topics.get(&partition.topic) else {
        let unknown = || Stop::new(Cause::Starting, "the topic is not described yet");
        return Some(view.unavailable.get(&partition.topic).map_or_else(unknown, Stop::from));
    };
    if partition.number >= topic.source.partition_count() {
        return Some(Stop::new(Cause::Starting, "the partition is not described yet"));
    }
    let problem = topic.problem_of(partition.number)?;
    if topic.awaits_outputs && topic.problem.is_none() {
        return Some(Stop::new(Cause::Target, "its outputs are being created"));
    }
    Some(Stop::new(Cause::TargetUnwritable, problem))
}

#[derive(Clone, Debug)]
pub(crate) struct PartitionStatus {
    pub partition: Partition,
    pub stop: Option<Stop>,
    /// Its position has been held against the source's log, and accepted.
    pub is_checked: bool,
    /// `None` while the position is not known, or means nothing in the source as it is now.
    pub settled: Option<Position>,
    /// The source's high watermark, and when it was seen in epoch milliseconds.
    pub end: Option<(Position, i64)>,
    /// The timestamp of the oldest record that is not settled, as far as it is known.
    pub oldest_ms: Option<i64>,
}

pub(crate) struct Lag {
    pub records: u64,
    pub seconds: f64,
}

impl PartitionStatus {
    /// Worked out when asked, so that it stays true while a worker is stuck.
    pub fn lag(&self, now_ms: i64) -> Option<Lag> {
        let (end, _) = self.end.filter(|(_, seen_ms)| now_ms - seen_ms < END_LIFETIME_MS)?;
        let records = self.settled?.distance_to(end);
        let oldest_ms = self.oldest_ms.filter(|_| records > 0).unwrap_or(now_ms);
        Some(Lag { records, seconds: now_ms.saturating_sub(oldest_ms).max(0) as f64 / 1000.0 })
    }
}
