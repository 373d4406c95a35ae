//! Fills a mirror anew without deleting it, which would delete its groups' offsets.
//!
//! It appends a new copy, audits that, moves the groups into it, and only then trims the old stretch.
//! The state topic says where each new copy begins, so any step can be interrupted and run again.

mod groups;
mod partition;
mod trim;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use self::groups::MirrorGroups;
use self::partition::{GroupCarry, PartitionRebuild};
use super::groups::STILL_FOR;
use super::letter_scan::letter_offsets;
use super::migration::Migration;
use super::verify::{self, AuditResult, Recorder, VerifyOptions};
use super::workers::{self, Progress};
use super::{OnProgress, breaks, look, own_offsets};
use crate::clock::{Instant, now_ms, sleep};
use crate::kafka::{Checkpoints, OUTPUT_END};
use crate::log;
use crate::mirror::proofs::{MirrorStart, Proof, keeps};
use crate::mirror::{Kind, SourceTopic};
use crate::protocol::WrittenBy;
use crate::record::{Partition, Position};
use crate::state::{Entry, Lock, Rebuild, StateTopic, stored_id};

#[derive(Default, Serialize)]
pub(crate) struct RebuildOutcome {
    pub topic: Arc<str>,
    pub mirror: Arc<str>,
    pub applied: bool,
    /// It goes on with one that was interrupted.
    pub resumed: bool,
    /// Each says why the mirror cannot be rebuilt now, and what to do.
    pub refusals: Vec<String>,
    /// How many source offsets the new copy covers.
    pub offsets: u64,
    /// Copies that the source has lost and every group has read. They go with the old stretch.
    pub dropped: u64,
    /// Replays with a person's edits, which are carried over as they are.
    pub mended: u64,
    pub groups: Vec<CarriedGroup>,
}

#[derive(Serialize)]
pub(crate) struct CarriedGroup {
    pub group: String,
    /// At most this many records that it has had will come again.
    pub repeats: u64,
}

struct Rebuilder<'a> {
    migration: &'a Migration,
    topic: &'a SourceTopic,
    groups: MirrorGroups,
    listed_at: Instant,
    partitions: Vec<PartitionRebuild<'a>>,
    progress: OnProgress<'a>,
}

/// `migration` has one topic.
pub(crate) fn run(
    migration: &Migration,
    apply: bool,
    progress: OnProgress,
) -> Result<RebuildOutcome> {
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let mut lock = None;
    if apply {
        state_topic.prepare_to_write(migration.topics())?;
        lock = Some(Lock::acquire(&mut state_topic)?);
        migration
            .topics()
            .iter()
            .try_for_each(|topic| own_offsets::await_transactions(migration, topic))?;
    }
    let migration = &look::reopen(migration, migration.choice())?;
    let [topic] = migration.topics() else { bail!("a rebuild is of one topic") };
    let mut outcome = RebuildOutcome {
        topic: Arc::clone(&topic.route.source),
        mirror: Arc::clone(&topic.route.mirror),
        resumed: migration.decisions().is_rebuilding(topic),
        refusals: refusals(migration, topic)?,
        ..RebuildOutcome::default()
    };
    if !outcome.refusals.is_empty() {
        return Ok(outcome);
    }
    let mut rebuilder = Rebuilder::new(migration, topic, progress)?;
    outcome.refusals.clone_from(&rebuilder.groups.refusals);
    outcome.refusals.extend(trim::why_not(
        &migration.clusters().target,
        topic,
        &rebuilder.partitions[0].entry.settings,
    ));
    if apply && !outcome.refusals.is_empty() {
        return Ok(outcome);
    }
    rebuilder.survey(&mut outcome)?;
    let Some(lock) = lock.filter(|_| outcome.refusals.is_empty()) else { return Ok(outcome) };

    let mut audited = rebuilder.copy_and_audit(&state_topic, &lock)?;
    if outcome.resumed && rebuilder.findings(&audited).is_some() && !rebuilder.is_copy_final() {
        log::warn!(
            "the interrupted copy is not sound, as after a start of `run` or another change of the output, so a new one begins behind it"
        );
        rebuilder.start_over()?;
        rebuilder.survey(&mut outcome)?;
        if !outcome.refusals.is_empty() {
            return Ok(outcome);
        }
        audited = rebuilder.copy_and_audit(&state_topic, &lock)?;
    }
    if let Some(findings) = rebuilder.findings(&audited).filter(|_| !rebuilder.is_copy_final()) {
        bail!(
            "the audit of the new copy found {findings}, so nothing is moved or trimmed. Make sure that nobody else writes to the mirror, and run this again"
        );
    }
    rebuilder.move_groups(&audited, &state_topic, &lock)?;
    rebuilder.finish(audited, &state_topic, &lock)?;
    Ok(RebuildOutcome { applied: true, ..outcome })
}

fn refusals(migration: &Migration, topic: &SourceTopic) -> Result<Vec<String>> {
    let (clusters, name) = (migration.clusters(), &topic.route.source);
    let mut refusals = Vec::from_iter(topic.problem_of(topic.source.partition_count() - 1));
    refusals.extend(migration.decisions().refusal().map(str::to_owned));
    if migration.decisions().promotion(topic).is_some() {
        refusals.push(format!("`{name}` is promoted, so its mirror is its producers' own, and the source cannot give their records back"));
    }
    if let Some(predecessor) = topic.route.predecessor() {
        refusals.push(format!("`{name}` comes after the topology `{predecessor}`, whose records its source cannot give back. Use `repair`"));
    }
    if let Proof::Trouble(obstacle) =
        keeps(topic, clusters.target.broker_count()?, &MirrorStart::InTime)
    {
        refusals.push(obstacle.to_sentences(migration.invocation()));
    }
    let broken = breaks::of_topics(migration, |_| true)?;
    refusals.extend(broken.iter().map(|(partition, broken)| format!("{partition}: {broken}")));
    // Without them, the new copy would end before the old one.
    let ends = clusters.target.positions(&topic.mirror_partitions(), OUTPUT_END)?;
    let lacks_offset = |(at, end): (&Partition, &Position)| {
        at.number < topic.source.partition_count()
            && *end > Position::default()
            && migration.position(&topic.partition(at.number)).is_none()
    };
    if migration.checkpoints().is_empty() || ends.iter().any(lacks_offset) {
        refusals.push(format!("the topology has no offsets for `{name}`, so nothing says how far to copy. Let `metamirror run` commit first"));
    }
    Ok(refusals)
}

impl<'a> Rebuilder<'a> {
    fn new(
        migration: &'a Migration,
        topic: &'a SourceTopic,
        progress: OnProgress<'a>,
    ) -> Result<Self> {
        let (groups, listed_at) = (MirrorGroups::list(migration, topic)?, Instant::now());
        let firsts = verify::first_positions(migration)?;
        let mut letters = letter_offsets(migration, |_| true)?;
        let mirrors = topic.mirror_partitions();
        let ends = migration.clusters().target.positions(&mirrors, OUTPUT_END)?;
        let stored = BTreeMap::from_iter(
            migration.decisions().rebuild(topic).map(|entry| (entry.partition, entry)),
        );
        // A partition without an entry was added after the new copy, or was trimmed and has lost its entry.
        let is_trimmed = stored.get(&0).is_some_and(|first| first.is_copy_final);
        let mut partitions = Vec::new();
        for mirror in mirrors {
            let source = topic.partition(mirror.number);
            let first = firsts.get(&source).copied().unwrap_or_default();
            let new = Rebuild {
                topic: source.topic.to_string(),
                partition: mirror.number,
                at_ms: now_ms(),
                mirror_id: stored_id(topic.mirror.as_ref()),
                old_end: if is_trimmed { Position::default() } else { ends[&mirror] },
                source_end: migration.position(&source).unwrap_or(first),
                cut: if is_trimmed { Position::default() } else { ends[&mirror] },
                is_copy_final: is_trimmed,
                landings: Vec::new(),
                settings: trim::settings_to_restore(topic),
            };
            let entry = stored.get(&mirror.number).map_or(new, |stored| (*stored).clone());
            ensure!(
                entry.cut <= ends[&mirror],
                "{mirror} was cut back during the rebuild, so its groups' offsets are in doubt. Give the stream another `to`"
            );
            partitions.push(PartitionRebuild::new(
                migration,
                topic,
                entry,
                first,
                letters.remove(&source).unwrap_or_default(),
            ));
        }
        Ok(Self { migration, topic, groups, listed_at, partitions, progress })
    }

    fn is_copy_final(&self) -> bool {
        self.partitions.iter().any(|partition| partition.entry.is_copy_final)
    }

    fn new_progress(&self, step: &str) -> Progress<'a> {
        log::info!("{step}");
        Progress::new(self.partitions.iter().map(PartitionRebuild::size).sum(), self.progress)
    }

    fn survey(&mut self, outcome: &mut RebuildOutcome) -> Result<()> {
        let (progress, groups) = (self.new_progress("reading the old stretch"), &self.groups);
        workers::each(
            self.migration.clusters(),
            None,
            self.partitions.iter_mut().collect(),
            |worker, partition| partition.survey(worker, groups, progress.of_one(partition.size())),
        )?;
        let sum = |of: &dyn Fn(&PartitionRebuild) -> u64| self.partitions.iter().map(of).sum();
        outcome.offsets = sum(&|partition| partition.size());
        outcome.dropped = sum(&|partition| partition.old.sole_copies);
        outcome.mended = sum(&|partition| partition.old.mended.len() as u64);
        let repeats = |group: &str| {
            sum(&|partition| partition.landings.get(group).map_or(0, |landing| landing.repeats))
        };
        outcome.groups = groups
            .groups
            .keys()
            .map(|group| CarriedGroup { group: group.clone(), repeats: repeats(group) })
            .collect();
        outcome
            .refusals
            .extend(self.partitions.iter().flat_map(|partition| partition.refusals(groups)));
        Ok(())
    }

    fn record(&self, state_topic: &StateTopic, lock: &Lock) -> Result<()> {
        lock.check()?;
        state_topic.write(
            self.partitions
                .iter()
                .map(|partition| Entry::Rebuild(partition.entry.clone()))
                .collect(),
        )
    }

    fn copy_and_audit(&self, state_topic: &StateTopic, lock: &Lock) -> Result<AuditResult> {
        if !self.is_copy_final() {
            self.record(state_topic, lock)?;
            let progress = self.new_progress("appending the new copy");
            workers::each(
                self.migration.clusters(),
                None,
                self.partitions.iter().collect(),
                |worker, partition| partition.copy(worker, lock, progress.of_one(partition.size())),
            )?;
        }
        log::info!("auditing the new copy");
        let mirror_starts = self
            .partitions
            .iter()
            .map(|partition| (partition.source(), partition.entry.cut))
            .collect();
        let options = VerifyOptions { mirror_starts, ..VerifyOptions::default() };
        verify::audit_topics(
            self.migration,
            &options,
            &Recorder::none(self.migration),
            self.progress,
        )
    }

    /// Duplicates are findings even under at-least-once. A rebuild writes none, so they show that `run` has interfered.
    fn findings(&self, audited: &AuditResult) -> Option<String> {
        let counts = audited.counts_of(self.topic).to_named(&Kind::WRONG);
        let named = Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}")));
        (!named.is_empty()).then(|| named.join(", "))
    }

    fn start_over(&mut self) -> Result<()> {
        let ends = self
            .migration
            .clusters()
            .target
            .positions(&self.topic.mirror_partitions(), OUTPUT_END)?;
        let mut letters = letter_offsets(self.migration, |_| true)?;
        for partition in &mut self.partitions {
            partition.entry.cut = ends[&partition.mirror()];
            partition.dead_letters = letters.remove(&partition.source()).unwrap_or_default();
        }
        Ok(())
    }

    /// The cut is both the old stretch's end and the new copy's start. So the groups that stand there move
    /// first, and the state topic says that they have, before any other can land there.
    fn move_groups(
        &mut self,
        audited: &AuditResult,
        state_topic: &StateTopic,
        lock: &Lock,
    ) -> Result<()> {
        let letters = letter_offsets(self.migration, |_| true)?;
        let items = self
            .partitions
            .iter_mut()
            .zip(&audited.audits)
            .filter(|(partition, _)| !partition.landings.is_empty());
        workers::each(
            self.migration.clusters(),
            None,
            items.collect(),
            |worker, (partition, audit)| {
                let dead_letters = letters.get(&partition.source()).cloned().unwrap_or_default();
                partition.translate(worker, audit.sound.as_ref(), &dead_letters)
            },
        )?;
        if self.groups.groups.values().any(|group| group.is_memberless) {
            sleep(STILL_FOR.saturating_sub(self.listed_at.elapsed()));
        }
        ensure!(
            MirrorGroups::list(self.migration, self.topic)?.is_unchanged_since(&self.groups)
                && !own_offsets::have_advanced(self.migration, self.topic)?,
            "`run` or a consumer of the mirror has been running meanwhile, so nothing is moved or trimmed. Stop it, and run this again"
        );
        if let Err(error) = self.raise_floors() {
            log::info!("the topology's offsets stay as they are for now: {error:#}");
        }
        self.commit(lock, |landing, cut| landing.from == cut)?;
        self.partitions.iter_mut().for_each(|partition| partition.entry.is_copy_final = true);
        self.record(state_topic, lock)?;
        self.commit(lock, |landing, cut| landing.from != cut)
    }

    fn commit(&self, lock: &Lock, is_due: impl Fn(&GroupCarry, Position) -> bool) -> Result<()> {
        let mut commits = Vec::new();
        for (name, group) in &self.groups.groups {
            let mut checkpoints = Checkpoints::new();
            for partition in &self.partitions {
                if let Some(landing) = partition
                    .landings
                    .get(name)
                    .filter(|landing| is_due(landing, partition.entry.cut))
                {
                    let to = landing.to.expect("it was translated");
                    checkpoints.insert(
                        partition.mirror(),
                        group.on_mirror.carried_to(partition.entry.partition, to),
                    );
                }
            }
            commits.extend((!checkpoints.is_empty()).then(|| (name.clone(), checkpoints)));
        }
        lock.check()?;
        for ((group, _), result) in
            commits.iter().zip(self.migration.clusters().target.commit_for(&commits))
        {
            result.with_context(|| {
                format!(
                    "cannot move `{}`, so nothing is trimmed. It is safe to run this again",
                    group.escape_debug()
                )
            })?;
        }
        Ok(())
    }

    fn finish(&self, audited: AuditResult, state_topic: &StateTopic, lock: &Lock) -> Result<()> {
        lock.check()?;
        let cuts = Vec::from_iter(
            self.partitions.iter().map(|partition| (partition.mirror(), partition.entry.cut)),
        );
        self.groups.rewind_synced(self.migration, &cuts)?;
        trim::trim(
            &self.migration.clusters().target,
            self.topic,
            &cuts,
            &self.partitions[0].entry.settings,
        )?;
        if let Err(error) = self.renew_checkpoints() {
            log::info!(
                "the topology's offsets stay as they are, so `run` may read the new copy once: {error:#}"
            );
        }
        state_topic
            .write(audited.audits.into_iter().map(|audit| Entry::Audit(audit.into())).collect())?;
        let keys = self
            .partitions
            .iter()
            .rev()
            .map(|partition| Rebuild::key(&partition.entry.topic, partition.entry.partition));
        state_topic.remove(keys.collect())
    }

    /// If this is interrupted, `run` must not rely on uncommitted copies in the old stretch, which will be trimmed.
    fn raise_floors(&self) -> Result<()> {
        own_offsets::amend(self.migration, self.topic, |checkpoint, number, _| {
            let cut = self.cut_of(number);
            checkpoint.floors.mirror = checkpoint.floors.mirror.map(|floor| floor.max(cut));
        })
    }

    fn cut_of(&self, number: i32) -> Position {
        let found = self.partitions.iter().find(|partition| partition.entry.partition == number);
        found.expect("the mirror has them all").entry.cut
    }

    /// Tells `run` that the new copy is accounted for, and is all of today's stream.
    fn renew_checkpoints(&self) -> Result<()> {
        let was_interrupted = self.migration.decisions().is_rebuilding(self.topic);
        own_offsets::amend(self.migration, self.topic, |checkpoint, number, end| {
            // After an interruption, `run` may have written past its position, and must find that.
            checkpoint.floors.mirror = checkpoint
                .floors
                .mirror
                .map(|floor| if was_interrupted { floor.min(end) } else { end });
            checkpoint.current_rules_from = Some(self.cut_of(number));
            checkpoint.topics.has_target_ids = self.topic.route.translates_ids();
            checkpoint.topics.written_by = WrittenBy::One(self.topic.route.fingerprint());
        })
    }
}
