//! The records of the state topic that are about audits, and about what is done with their findings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::mirror::proofs::AuditedBy;
use crate::mirror::{Places, SoundPoint};
use crate::record::{Bookmark, Position};
use crate::schema::SchemaPair;

/// What audits have found out about one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Audit {
    pub topic: String,
    pub partition: i32,
    pub source_id: Option<String>,
    pub mirror: String,
    pub mirror_id: Option<String>,
    /// The hash of the stream's output.
    pub output: String,
    /// The hash of the settings under which `sound` holds.
    pub terms: String,
    pub sound: Option<SoundPoint>,
    /// Of the last audit that ran to its end.
    pub verdict: Option<Verdict>,
    pub dead_letters_id: Option<String>,
    /// By partition of that topic, without those at 0. This partition's letters before them were all seen ended.
    pub dead_letter_ends: Option<Vec<(i32, Position)>>,
    /// With `target.schemas`, what the ids in the audited records rest on.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub schemas: BTreeSet<SchemaPair>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub at_ms: i64,
    pub by: AuditedBy,
    /// How far it went.
    pub source_end: Position,
    /// After the last record that it read on each side.
    pub source: Bookmark,
    pub mirror: Bookmark,
    /// Where the mirror started then.
    pub mirror_start: Position,
    /// How many there were of each kind that fails an audit.
    pub findings: BTreeMap<String, u64>,
    /// They are the work of another output.
    pub has_other_output: bool,
    /// How many records were repairs, or accepted findings.
    pub settled: u64,
    pub open_dead_letters: u64,
    /// How many entries about ended dead letters it knew of.
    pub endings: usize,
    /// A sentence about a schema of the topic that the target's registry lacked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lacking_schema: Option<String>,
    /// A sentence about a prefix that may be an id of the source's registry, and is not translated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unclaimed_prefix: Option<String>,
}

/// An operator has accepted some findings of one kind in one partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Acceptance {
    pub topic: String,
    pub partition: i32,
    pub at_ms: i64,
    pub source_id: Option<String>,
    pub mirror_id: Option<String>,
    pub finding: String,
    pub note: String,
    /// Runs of offsets, each from its first up to but without its second.
    pub offsets: Vec<(i64, i64)>,
    pub mirror_offsets: Vec<(i64, i64)>,
}

/// A rebuild of one partition that has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rebuild {
    pub topic: String,
    pub partition: i32,
    pub at_ms: i64,
    pub mirror_id: Option<String>,
    /// Where the mirror ended when it began, and how far the topology had got.
    pub old_end: Position,
    pub source_end: Position,
    /// Where the new copy begins.
    pub cut: Position,
    /// The new copy is audited, and the groups that stood at the cut have been moved. Any that
    /// stands there now has all of the new copy before it.
    pub is_copy_final: bool,
    /// Mirror positions, each with the source position at which a group there goes on. Only for a
    /// compacted mirror, whose old stretch the new copy cleans away.
    pub landings: Vec<(Position, Position)>,
    /// The mirror's settings, where they must be changed for the trimming and then put back.
    pub settings: BTreeMap<String, String>,
}

impl Audit {
    pub fn key(topic: &str, partition: i32) -> String {
        format!("audit/{topic}/{partition}")
    }

    /// After the furthest records that it vouches for, in the source and in the mirror.
    pub fn vouches_for(&self) -> Option<[Bookmark; 2]> {
        let verdict = self.verdict.iter().filter(|verdict| verdict.findings.is_empty());
        let places = verdict.map(|verdict| [verdict.source, verdict.mirror]);
        places
            .chain(self.sound.as_ref().map(|point| [point.source, point.mirror]))
            .max_by_key(|[_, mirror]| mirror.position)
    }

    /// Findings, and what it says about dead letters, stay on record.
    pub fn lapsed(&self) -> Self {
        let verdict = self.verdict.clone().filter(|verdict| !verdict.findings.is_empty());
        Self { sound: None, verdict, ..self.clone() }
    }

    /// Whether it has findings or has lapsed.
    pub fn is_bad_news(&self) -> bool {
        self.verdict.as_ref().map_or(self.sound.is_none(), |verdict| !verdict.findings.is_empty())
    }
}

impl Verdict {
    /// How many offsets the source has past it. A log that was cut back counts whole.
    pub fn unaudited(&self, source: &Range<Position>) -> u64 {
        let audited_to = if self.source_end <= source.end { self.source_end } else { source.start };
        audited_to.max(source.start).distance_to(source.end)
    }
}

impl Acceptance {
    pub(super) fn add_to(&self, places: &mut Places) {
        let add = |set: &mut RangeSet<i64>, runs: &[(i64, i64)]| {
            set.extend(runs.iter().map(|(from, to)| *from..*to).filter(|run| !run.is_empty()));
        };
        add(&mut places.source, &self.offsets);
        add(&mut places.mirror, &self.mirror_offsets);
    }
}

impl Rebuild {
    pub fn key(topic: &str, partition: i32) -> String {
        format!("rebuild/{topic}/{partition}")
    }
}
