//! Where a migration stands. `metamirror status`, the status page and the metrics all show this.
//!
//! What is not known is `None`, never 0.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use strum::VariantArray;

use crate::migrate::groups::GroupPlace;
use crate::mirror::proofs::{Assessment, Gate, Invocation, ProofName, ProofText, Remedy};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    clap::ValueEnum,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum Stage {
    NotStarted,
    Copying,
    CaughtUp,
    ReadersMoved,
    Promoted,
    Retirable,
}

impl Stage {
    /// `None` for one that is a fact, and needs no proof.
    pub fn gate(self) -> Option<Gate> {
        match self {
            Self::NotStarted | Self::Copying | Self::Promoted => None,
            Self::CaughtUp => Some(Gate::CaughtUp),
            Self::ReadersMoved => Some(Gate::ReadersMoved),
            Self::Retirable => Some(Gate::Retirable),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct MigrationStatus {
    pub at_ms: i64,
    pub summary: MigrationSummary,
    /// Sentences about what could not be found out.
    pub notes: Vec<String>,
    /// The worst first.
    pub topics: Vec<TopicStatus>,
    /// `None` if they cannot be listed.
    pub groups: Option<Vec<GroupStatus>>,
    /// False if an ACL or a cluster that is off may hide some groups.
    pub has_all_groups: bool,
    /// The topology's `accept_gaps` with every break that waits to be accepted, if one does.
    pub accept_gaps: Option<Vec<String>>,
}

#[derive(Serialize)]
pub(crate) struct MigrationSummary {
    pub topics: usize,
    /// How many topics are in each.
    pub stages: BTreeMap<Stage, usize>,
    pub in_trouble: usize,
    /// Whether any replica is in the topology's group.
    pub running: Option<bool>,
    pub lag: Option<u64>,
    pub eta_seconds: Option<u64>,
    pub open_dead_letters: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct TopicStatus {
    pub topic: Arc<str>,
    pub mirror: Option<Arc<str>>,
    /// The last of those that hold.
    pub stage: Option<Stage>,
    #[serde(skip)]
    pub holding: BTreeSet<Stage>,
    /// Mirroring cannot go on until an operator acts.
    pub halted: bool,
    /// How many offsets lie before the topology's positions, those that have expired included.
    pub settled: Option<u64>,
    /// From 0 to 1, of the offsets that the source holds.
    pub copied: Option<f64>,
    pub lag: Option<u64>,
    pub eta_seconds: Option<u64>,
    pub last_source_write_ms: Option<i64>,
    pub groups: Option<usize>,
    pub groups_moved: Option<usize>,
    pub open_dead_letters: Option<u64>,
    pub open_dead_letters_by_reason: BTreeMap<&'static str, u64>,
    /// Offsets that a promoted source has gained since.
    pub late_records: Option<u64>,
    pub audit: Option<AuditStatus>,
    pub trouble: Option<String>,
    /// What a person must decide about, if that is the next step.
    pub to_decide: Option<String>,
    /// A command, a shell's comment that says what a person must decide, `wait` or `done`.
    pub next: String,
    pub proofs: BTreeMap<ProofName, ProofText>,
    #[serde(skip)]
    pub assessment: Assessment,
    /// Its source has gone after it was retirable.
    #[serde(skip)]
    pub is_retired: bool,
}

/// How far and how lately a topic was audited.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct AuditStatus {
    /// Of the partition whose last audit is the oldest; `None` while one has had none.
    pub at_ms: Option<i64>,
    /// From 0 to 1, of the offsets that the source holds, those that audits have found sound.
    pub sound: f64,
    /// How many the others are.
    pub unaudited: u64,
}

#[derive(Serialize)]
pub(crate) struct GroupStatus {
    pub group: String,
    /// Its name on the mirrors.
    pub to_group: String,
    pub place: GroupPlace,
    /// The source topics that it reads, on either side.
    pub topics: Vec<Arc<str>>,
    pub members: Option<usize>,
    pub lag: Option<u64>,
    /// Whether `groups.sync` keeps offsets for it on the mirrors.
    pub synced: bool,
}

impl MigrationStatus {
    pub fn into_assessments(self) -> HashMap<Arc<str>, Assessment> {
        self.topics.into_iter().map(|status| (status.topic, status.assessment)).collect()
    }
}

impl TopicStatus {
    /// With no stage and no figures.
    pub(super) fn new(topic: Arc<str>, assessment: Assessment, invocation: &Invocation) -> Self {
        let next = assessment.next_step(Gate::Retirable).cloned();
        let to_decide = next.as_ref().filter(|obstacle| obstacle.remedy.needs_a_person());
        let to_decide = to_decide.map(|obstacle| crate::secret::scrub(&obstacle.why));
        let trouble =
            assessment.troubles().next().map(|(_, trouble)| crate::secret::scrub(&trouble.why));
        Self {
            topic,
            to_decide,
            mirror: None,
            stage: None,
            holding: BTreeSet::new(),
            halted: false,
            settled: None,
            copied: None,
            lag: None,
            eta_seconds: None,
            last_source_write_ms: None,
            groups: None,
            groups_moved: None,
            open_dead_letters: None,
            open_dead_letters_by_reason: BTreeMap::new(),
            late_records: None,
            audit: None,
            trouble,
            next: next.map_or(Remedy::Done, |obstacle| obstacle.remedy).line(invocation),
            proofs: assessment.to_text(invocation),
            is_retired: false,
            assessment,
        }
    }
}

impl MigrationSummary {
    pub(super) fn of(topics: &[TopicStatus], running: Option<bool>) -> Self {
        let mut stages: BTreeMap<_, _> = Stage::VARIANTS.iter().map(|stage| (*stage, 0)).collect();
        for stage in topics.iter().filter_map(|topic| topic.stage) {
            *stages.entry(stage).or_default() += 1;
        }
        Self {
            topics: topics.len(),
            stages,
            in_trouble: topics.iter().filter(|topic| topic.trouble.is_some()).count(),
            running,
            lag: topics.iter().map(|topic| topic.lag).sum(),
            eta_seconds: time_left(topics),
            open_dead_letters: topics.iter().map(|topic| topic.open_dead_letters).sum(),
        }
    }
}

/// That of the slowest topic. While some wait for their turn, it is the whole lag at the others' pace.
fn time_left(topics: &[TopicStatus]) -> Option<u64> {
    let slowest = topics.iter().filter_map(|topic| topic.eta_seconds).max()?;
    if topics.iter().all(|topic| topic.eta_seconds.is_some()) {
        return Some(slowest);
    }
    let (mut lag, mut per_second) = (0.0, 0.0);
    for topic in topics {
        let own_lag = topic.lag? as f64;
        lag += own_lag;
        match topic.eta_seconds {
            Some(0) => {}
            Some(seconds) => per_second += own_lag / seconds as f64,
            None if topic.trouble.is_some() => return None,
            None => {}
        }
    }
    (per_second > 0.0).then(|| slowest.max((lag / per_second).ceil() as u64))
}
