//! The records of the state topic.

use serde::{Deserialize, Serialize};

use super::audits::{Acceptance, Audit, Rebuild};
use crate::clock::now_ms;
use crate::mirror::{Boundary, Described, LetterRun, SourceTopic, is_same_topic};
use crate::record::Position;

/// It rises only for a change that an older reader would misread. New fields and kinds need none.
const FORMAT: u32 = 1;
/// Keeps a record far below a broker's size limit.
pub(crate) const RUNS_PER_ENTRY: usize = 5000;

/// Pairs of a partition's number and a position in it.
pub(crate) type PartitionPositions = Vec<(i32, Position)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Entry {
    Promotion(Promotion),
    Move(GroupMove),
    Refusal(MoveRefusal),
    Ending(Ending),
    Audit(Box<Audit>),
    Acceptance(Acceptance),
    Rebuild(Rebuild),
    Undone(UndonePromotion),
    Succession(Succession),
    Replay(Replay),
    Retirable(Retirable),
    Vanished(Vanished),
    Lock,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// The mirror has been handed over to its own producers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Promotion {
    pub topic: String,
    pub at_ms: i64,
    pub source_id: Option<String>,
    pub mirror: String,
    pub mirror_id: Option<String>,
    /// For each partition. The mirror had all of the source up to here.
    pub source_ends: Vec<Position>,
    pub mirror_ends: Vec<Position>,
    /// How many records producers had written straight to the mirror by then.
    pub native: u64,
    /// The hash of the stream's output. Releases that recorded no [`Retirable`] left it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

/// A promotion that was taken back. What its producers wrote meanwhile stays explained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UndonePromotion {
    pub at_ms: i64,
    pub promotion: Promotion,
    /// Where each partition of the mirror ended then.
    pub mirror_ends: Vec<Position>,
}

impl UndonePromotion {
    pub fn key(topic: &str) -> String {
        format!("undone/{topic}")
    }
}

/// One topology goes on in a mirror that another has filled and promoted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Succession {
    /// The predecessor's source.
    pub topic: String,
    pub at_ms: i64,
    pub predecessor: String,
    pub successor: String,
    pub mirror: String,
    pub mirror_id: Option<String>,
    /// Where the successor's stretch of each partition begins.
    pub mirror_starts: Vec<Position>,
}

impl Succession {
    pub fn key(&self) -> String {
        format!("succession/{}/{}", self.mirror, self.successor)
    }
}

/// The last replay of all of a topic's dead letters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replay {
    pub topic: String,
    pub at_ms: i64,
    /// The hash of the stream's output.
    pub output: String,
    pub still_open: u64,
}

/// An operator has given up the dead letters that retention had removed by then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vanished {
    pub topic: String,
    pub at_ms: i64,
    pub dead_letters_id: Option<String>,
    /// Of each partition of the dead-letter topic.
    pub starts: Vec<Position>,
    pub note: String,
}

/// The proofs about a promoted topic itself have held, so its source may go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retirable {
    pub topic: String,
    pub at_ms: i64,
    /// False once a proof has been seen to fail.
    pub holds: bool,
    /// Whether `scope`, which is about all topics, was seen to hold as well.
    pub scope: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Side {
    Source,
    Mirror,
}

/// A group's last move between a source and its mirror.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GroupMove {
    pub topic: String,
    pub at_ms: i64,
    pub group: String,
    pub mirror_group: String,
    pub to: Side,
    /// The offsets that it left behind. They mean nothing for as long as they stay the same.
    pub left: PartitionPositions,
}

/// Why a group's last move to the mirrors was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MoveRefusal {
    pub group: String,
    pub at_ms: i64,
    /// A hash of the group's offsets and of the topology.
    pub about: String,
    pub why: String,
}

/// Some dead letters of one source partition have come to an end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub topic: String,
    pub at_ms: i64,
    pub source_id: Option<String>,
    pub partition: i32,
    /// Runs of source offsets, each from its first up to but without its second.
    pub offsets: Vec<(i64, i64)>,
    /// For each run, the oldest and the newest timestamp of its source records. A run without them
    /// holds every dead letter of its offsets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timestamps: Vec<(i64, i64)>,
    #[serde(flatten)]
    pub end: EndingKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "end", rename_all = "snake_case")]
pub(crate) enum EndingKind {
    Delivered { mirror_id: Option<String> },
    Filtered { topology: String },
    Dismissed { note: String },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    entry: T,
}

impl Entry {
    pub(super) fn parse(value: &[u8]) -> Result<Self, String> {
        let not_ours = |error: serde_json::Error| format!("it is no entry: {error}");
        let versioned: Versioned<serde_json::Value> =
            serde_json::from_slice(value).map_err(not_ours)?;
        if versioned.format != FORMAT {
            return Err(format!("it has format {}, of a later metamirror", versioned.format));
        }
        serde_json::from_value(versioned.entry).map_err(not_ours)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(&Versioned { format: FORMAT, entry: self }).expect("it is plain data")
    }

    /// Endings, acceptances and locks get a new key each time, so that none can overwrite another.
    pub(super) fn new_key(&self) -> String {
        match self {
            Self::Promotion(promotion) => Promotion::key(&promotion.topic),
            Self::Move(moved) => format!("move/{}/{}", moved.topic, moved.group),
            Self::Refusal(refusal) => format!("refusal/{}", refusal.group),
            Self::Ending(ending) => format!("ending/{}/{}", ending.topic, uuid::Uuid::new_v4()),
            Self::Audit(audit) => Audit::key(&audit.topic, audit.partition),
            Self::Acceptance(accepted) => {
                format!("accepted/{}/{}", accepted.topic, uuid::Uuid::new_v4())
            }
            Self::Rebuild(rebuild) => Rebuild::key(&rebuild.topic, rebuild.partition),
            Self::Undone(undone) => UndonePromotion::key(&undone.promotion.topic),
            Self::Succession(succession) => succession.key(),
            Self::Replay(replay) => format!("replay/{}", replay.topic),
            Self::Retirable(retirable) => Retirable::key(&retirable.topic),
            Self::Vanished(vanished) => format!("vanished/{}", vanished.topic),
            Self::Lock | Self::Unknown => format!("lock/{}", uuid::Uuid::new_v4()),
        }
    }

    pub fn endings(
        topic: &SourceTopic,
        partition: i32,
        runs: &[LetterRun],
        end: &EndingKind,
    ) -> Vec<Self> {
        let ending = |runs: &[LetterRun]| Ending {
            topic: topic.route.source.to_string(),
            at_ms: now_ms(),
            source_id: stored_id(topic.source.described()),
            partition,
            offsets: runs.iter().map(|run| (run.offsets.start, run.offsets.end)).collect(),
            timestamps: runs.iter().map(|run| run.timestamps.clone().into_inner()).collect(),
            end: end.clone(),
        };
        runs.chunks(RUNS_PER_ENTRY).map(ending).map(Self::Ending).collect()
    }
}

impl Ending {
    pub(super) fn runs(&self) -> Vec<LetterRun> {
        let mut runs = Vec::new();
        for (index, (from, to)) in self.offsets.iter().copied().enumerate() {
            let stored = self.timestamps.get(index).map(|(oldest, newest)| *oldest..=*newest);
            runs.push(LetterRun {
                offsets: from..to,
                timestamps: stored.unwrap_or(LetterRun::ANY_TIME),
            });
        }
        runs
    }
}

impl Retirable {
    pub fn key(topic: &str) -> String {
        format!("retirable/{topic}")
    }
}

impl Promotion {
    pub fn key(topic: &str) -> String {
        format!("promotion/{topic}")
    }

    pub(super) fn is_about(&self, topic: &SourceTopic) -> bool {
        self.mirror == *topic.route.mirror && topic.is_mirror(self.mirror_id.as_deref())
    }

    /// A partition that was added since has nothing before it.
    pub fn boundary(&self, partition: i32) -> Boundary {
        let of = |ends: &[Position]| {
            usize::try_from(partition)
                .ok()
                .and_then(|number| ends.get(number).copied())
                .unwrap_or_default()
        };
        Boundary { source: of(&self.source_ends), mirror: of(&self.mirror_ends) }
    }

    /// How many offsets the source has gained since, if these are its ends now. A log that was cut back
    /// or created again counts whole.
    pub fn late_records(&self, topic: &SourceTopic, ends: &[Position]) -> u64 {
        let is_same_source = is_same_topic(self.source_id.as_deref(), topic.source.id());
        let mut late = 0;
        for (number, end) in ends.iter().enumerate() {
            let boundary = self.source_ends.get(number).filter(|at| is_same_source && *at <= end);
            late += boundary.copied().unwrap_or_default().distance_to(*end);
        }
        late
    }
}

/// A topic's id, as an entry holds it.
pub(crate) fn stored_id(topic: Option<&Described>) -> Option<String> {
    topic?.info.id.as_deref().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_is_written_back_the_same() {
        let lines = include_str!("../../tests/released/state-1.jsonl").lines();
        assert_eq!(lines.clone().count(), 6);
        for line in lines {
            let entry = Entry::parse(line.as_bytes()).unwrap();
            assert_eq!(String::from_utf8(entry.to_bytes()).unwrap(), line);
        }
    }

    #[test]
    fn later_kinds_and_fields_are_passed_over_and_a_later_format_is_named() {
        let parse = |text: &str| Entry::parse(text.as_bytes());
        assert_eq!(parse(r#"{"format":1,"kind":"later"}"#), Ok(Entry::Unknown));
        assert_eq!(parse(r#"{"format":1,"kind":"lock","later":1}"#), Ok(Entry::Lock));
        assert!(parse(r#"{"format":2,"kind":"lock"}"#).unwrap_err().contains("format 2"));
    }
}
