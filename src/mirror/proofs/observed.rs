//! All that has been found out about one topic, as plain data.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::proof::ProofName;
use super::remedy::AuditedBy;
use crate::mirror::continuity::Break;
use crate::mirror::topics::SourceTopic;
use crate::record::Partition;

/// What holds for all topics of a look alike.
#[derive(Default)]
pub(crate) struct Fleet {
    /// Topics that a pattern matches and takes for the output of a metamirror.
    pub left_out: Vec<Arc<str>>,
    /// Patterns that could match a topic which may not be described.
    pub blind_patterns: Vec<String>,
    pub target_brokers: usize,
    /// Whether any replica is in the topology's group; `None` if that cannot be seen.
    pub is_running: Option<bool>,
    /// Why there may be groups that were not seen.
    pub hidden_groups: Option<HiddenGroups>,
    /// Why the state topic cannot be read.
    pub hidden_decisions: Option<String>,
    /// The topology's `assume`, with the operator's notes.
    pub assumptions: BTreeMap<ProofName, String>,
}

impl Fleet {
    /// Sentences for the head of a status, about what would otherwise be repeated for each topic.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(why) = &self.hidden_decisions {
            notes.push(format!("Promotions, moves and dismissals cannot be seen: {why}"));
        }
        if let Some(why) =
            self.hidden_groups.as_ref().filter(|why| **why != HiddenGroups::SourceIsOff)
        {
            notes.push(format!("Whether all readers have moved is not known: {why}."));
        }
        notes
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum HiddenGroups {
    #[error("brokers leave groups out of their lists without the ACL Describe on the cluster")]
    Unlisted,
    #[error("the group `{}` may not be described", .0.escape_debug())]
    Forbidden(String),
    #[error("it is not known what the members of the group `{}` read", .0.escape_debug())]
    Undescribed(String),
    #[error("the groups cannot be listed: {0}")]
    Unanswered(String),
    #[error("the source cluster does not answer")]
    SourceIsOff,
}

pub(crate) struct Observed<'a> {
    pub fleet: &'a Fleet,
    pub topic: &'a SourceTopic,
    /// `None` while the source is deleted, or its cluster is off.
    pub copying: Option<Copying>,
    pub tombstone_doubt: Option<TombstoneDoubt>,
    pub mirror_start: MirrorStart,
    pub output: MirrorOutput,
    /// `None` if they cannot be read.
    pub letters: Option<OpenLetters>,
    /// What the partitions' last audits say, if any was of today's source, mirror and output.
    pub audit: Option<LastAudit>,
    pub unmoved_groups: Vec<(String, Unmoved)>,
    pub promotion: Option<Promoted>,
}

impl Observed<'_> {
    /// An audit reads the mirror, where the count takes the state topic on trust.
    pub fn open_letters(&self) -> Option<u64> {
        let audit = self.audit.as_ref().filter(|audit| !audit.has_later_endings);
        Some(self.letters?.count.max(audit.map_or(0, |audit| audit.open_letters)))
    }
}

#[derive(Clone)]
pub(crate) enum Copying {
    NoLeader,
    /// With whether `run` mends that by itself.
    Unwritable(String, bool),
    Broken(Partition, Break),
    NotStarted,
    /// With why it may not go on in its predecessor's mirror yet.
    AwaitsPredecessor(String),
    /// With a partition that has stood still for so many seconds, while no other backlog moved.
    Behind {
        lag: u64,
        stuck: Option<(Partition, u64)>,
    },
    CaughtUp,
}

/// The source may have cleaned a tombstone before it was read, and no audit has cleared that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TombstoneDoubt {
    Unaudited,
    KeysAreStale,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum MirrorStart {
    /// Whatever has left the mirror, the source need not keep either.
    #[default]
    InTime,
    /// The mirror has lost this source record, which the source still has to keep.
    Passed(Partition, i64),
    /// It has moved since the last audit, in a way that only an audit can judge.
    Unaudited,
    Unreadable(String),
}

/// Whether the mirror is written as the stream's output says, as far as that is known without an audit.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum MirrorOutput {
    #[default]
    NotSeenToDiffer,
    /// With a sentence that says where and how.
    Differs(String),
    Rebuilding,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct OpenLetters {
    pub count: u64,
    /// A replay through today's topology has left at least this many open.
    pub have_been_tried: bool,
    /// Retention has removed letters that no audit had seen ended, and nobody has given them up.
    pub may_have_vanished: bool,
}

#[derive(Clone, Default)]
pub(crate) struct LastAudit {
    /// How many there were of each kind that fails an audit.
    pub findings: BTreeMap<String, u64>,
    pub open_letters: u64,
    /// Some dead letters have been replayed or dismissed since.
    pub has_later_endings: bool,
    /// How many offsets the source has past it.
    pub unaudited: u64,
    /// How many partitions have had no audit, as when a shard is missing.
    pub unaudited_partitions: usize,
    /// Of the partition whose audit is the oldest.
    pub at_ms: i64,
    /// Of the findings.
    pub by: AuditedBy,
    pub has_other_output: bool,
    /// A sentence about a schema that the target's registry lacked.
    pub lacking_schema: Option<String>,
    /// A sentence about a prefix that may be an id of the source's registry, and is not translated.
    pub unclaimed_prefix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unmoved {
    OnSource,
    /// With why its move was refused.
    Refused(String),
    /// Another metamirror's, which has not read the source to its end.
    Topology,
    OnBothSides,
    ShareGroup,
}

#[derive(Clone, Copy)]
pub(crate) struct Promoted {
    /// Offsets that the source has gained since; `None` if its ends are not known.
    pub late_records: Option<u64>,
    pub record: Retirement,
    /// Whether that record speaks for `scope` too.
    pub has_scope: bool,
}

/// What the state topic says about whether a promoted source could be deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retirement {
    NotRecorded,
    /// A command has seen all proofs hold, and none has seen one fail since.
    Recorded,
    /// The release that promoted it recorded no such thing.
    Predates,
}
