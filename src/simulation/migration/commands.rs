//! Calls the real commands as `cli` does. Each starts with nothing remembered, as a process would.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::discovery::{Access, MetadataRefresher};
use crate::job::Job;
use crate::migrate::dead_letters::{self, LetterSummary, ReplayOptions, Selection};
use crate::migrate::offsets::{self, GroupChoice, MoveOptions, Moves};
use crate::migrate::promote::{self, PromoteOptions, PromotionOutcome};
use crate::migrate::rebuild::{self, RebuildOutcome};
use crate::migrate::repair::{self, RepairOptions, TopicRepair};
use crate::migrate::status::{MigrationStatus, StatusReader};
use crate::migrate::verify::{self, Depth, Shard, Verification, VerifyOptions};
use crate::migrate::{self, Migration, Sources, TopicChoice};
use crate::mirror::Kind;
use crate::state::Side;

const FILE: &str = "topology.yaml";
/// Shorter than the commands' own, since every simulated second takes real time too.
const QUIET_FOR: Duration = Duration::from_secs(4);
const WAIT: Duration = Duration::from_secs(30);
const ALL_LETTERS: Selection =
    Selection { reasons: Vec::new(), partitions: Vec::new(), offsets: Vec::new() };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OffsetsFlags {
    DryRun,
    Apply,
    AcceptExisting,
}

pub fn status(job: Job) -> Result<MigrationStatus> {
    let (clusters, job, choice) = (job.connect()?, Arc::new(job), TopicChoice::default());
    let invocation = choice.invocation(Path::new(FILE));
    let mut reader = StatusReader::new(&job, &clusters, choice, invocation);
    let status =
        reader.read(MetadataRefresher::new(&job, &clusters, Access::Read).look().as_ref())?;
    reader.record_retirable()?;
    Ok(status)
}

/// `verify --complete`, of one topic or of all.
pub fn verify(job: Job, topic: Option<&str>) -> Result<Verification> {
    let options =
        VerifyOptions { max_named: 10, depth: Depth::Complete, ..VerifyOptions::default() };
    verify::run(&open_one(job, topic)?, &options, &|_, _| {})
}

/// `verify --resume`
pub fn resume(job: Job, shard: Option<Shard>) -> Result<Verification> {
    let options = VerifyOptions { depth: Depth::Resumed, shard, ..VerifyOptions::default() };
    verify::run(&open(job, Sources::Required)?, &options, &|_, _| {})
}

pub fn repair(job: Job, accept: Option<Kind>) -> Result<Vec<TopicRepair>> {
    let options =
        RepairOptions { accept: accept.map(|kind| (kind, "harmless".into())), apply: true };
    repair::run(&open(job, Sources::Required)?, &options, &|_, _| {})
}

pub fn rebuild(job: Job, topic: &str) -> Result<RebuildOutcome> {
    rebuild::run(&open_one(job, Some(topic))?, true, &|_, _| {})
}

pub fn promote(job: Job) -> Result<Vec<PromotionOutcome>> {
    let options = PromoteOptions { quiet_for: QUIET_FOR, wait: Duration::ZERO, apply: true };
    promote::run(&open(job, Sources::Required)?, &options, &|_, _| {})
}

pub fn undo(job: Job) -> Result<Vec<PromotionOutcome>> {
    promote::undo(&open(job, Sources::Optional)?, true)
}

pub fn offsets(job: Job, flags: OffsetsFlags) -> Result<Moves> {
    let options = MoveOptions {
        groups: GroupChoice::new(BTreeSet::new(), None, Vec::new(), None).unwrap(),
        to: Side::Mirror,
        overwrite: false,
        accepts_existing: flags == OffsetsFlags::AcceptExisting,
        leaves_behind: false,
        wait: if flags == OffsetsFlags::Apply { WAIT } else { Duration::ZERO },
        apply: flags != OffsetsFlags::DryRun,
    };
    offsets::run(&open(job, Sources::Required)?, &options, &|_, _| {})
}

pub fn replay(job: Job) -> Result<LetterSummary> {
    let migration = open(job, Sources::Optional)?;
    dead_letters::replay(&migration, &ALL_LETTERS, &ReplayOptions::default(), &|_, _| {})
}

pub fn dismiss(job: Job) -> Result<LetterSummary> {
    dead_letters::dismiss(&open(job, Sources::Optional)?, &ALL_LETTERS, "beyond repair", false)
}

pub fn count_open_letters(job: Job) -> Result<u64> {
    let (summary, _) = dead_letters::list(&open(job, Sources::Optional)?, &ALL_LETTERS, true, 0)?;
    Ok(summary.into_rows().iter().map(|row| row.count).sum())
}

fn open(job: Job, sources: Sources) -> Result<Migration> {
    migrate::open(job, Path::new(FILE), &TopicChoice::default(), sources)
}

fn open_one(job: Job, topic: Option<&str>) -> Result<Migration> {
    let names = topic.into_iter().map(str::to_owned).collect();
    migrate::open(
        job,
        Path::new(FILE),
        &TopicChoice { names, patterns: Vec::new() },
        Sources::Required,
    )
}
