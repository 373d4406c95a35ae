//! Lists, exports, replays and dismisses dead letters.

mod mended;
mod new_endings;
mod outcome;
mod replayer;
mod selection;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};

pub(crate) use self::mended::Mended;
use self::new_endings::NewEndings;
use self::outcome::ReplayOutcome;
pub(crate) use self::replayer::ReplayOptions;
use self::replayer::{POINTER_TARGET_GONE, Tried, try_letters};
pub(crate) use self::selection::Selection;
pub(crate) use self::summary::{LetterRow, LetterSummary};
use super::OnProgress;
use super::letter_scan::{each_letter, original_of};
use super::migration::Migration;
use crate::clock::now_ms;
use crate::kafka::KafkaLog;
use crate::log;
use crate::mirror::SourceTopic;
use crate::protocol::Lookup;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Provenance, Record};
use crate::state::{EndingKind, Entry, Lock, Replay, StateTopic, Vanished, stored_id};

/// Returns the counts, and the first `max_records` dead letters whole.
pub(crate) fn list(
    migration: &Migration,
    selection: &Selection,
    only_open: bool,
    max_records: usize,
) -> Result<(LetterSummary, Vec<Record<'static>>)> {
    let (mut summary, mut records) = (LetterSummary::default(), Vec::new());
    let mut add = |letter: &DeadLetter, record: &Record| {
        if selection.holds(letter) {
            summary.add(letter.source, None, letter.reason, letter.message);
            if records.len() < max_records {
                records.push(record.clone().into_owned());
            }
        }
        Ok(())
    };
    if only_open {
        each_open(migration, selection, |tried| add(tried.letter, tried.record))?;
    } else {
        each_letter(migration, |_| true, |_, letter, record| add(letter, record))?;
    }
    Ok((summary, records))
}

/// Gives `write` the source record of each open dead letter, with its reason.
pub(crate) fn export(
    migration: &Migration,
    selection: &Selection,
    mut write: impl FnMut(&Record, &str) -> Result<()>,
) -> Result<LetterSummary> {
    let mut summary = LetterSummary::default();
    let mut source = KafkaLog::for_sources(&migration.clusters().source);
    each_open(migration, selection, |Tried { topic, letter, .. }| {
        let Some(original) = original_of(letter, topic, &mut source)? else {
            summary.add(letter.source, Some("not_exported"), letter.reason, POINTER_TARGET_GONE);
            summary.note_failure();
            return Ok(());
        };
        summary.add(letter.source, Some("exported"), letter.reason, letter.message);
        write(&original, letter.reason)
    })?;
    Ok(summary)
}

pub(crate) fn dismiss(
    migration: &Migration,
    selection: &Selection,
    note: &str,
    is_dry_run: bool,
) -> Result<LetterSummary> {
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let (lock, migration) = &lock_unless(is_dry_run, migration, &mut state_topic)?;
    let (mut summary, mut dismissed) = (LetterSummary::default(), NewEndings::default());
    let verb = if is_dry_run { "would_dismiss" } else { "dismissed" };
    let mut delivered = NewEndings::default();
    let options = ReplayOptions { is_dry_run: true, ..ReplayOptions::default() };
    try_letters(migration, selection, &options, None, |tried| {
        let letter = tried.letter;
        if tried.outcome.is_open() {
            summary.add(letter.source, Some(verb), letter.reason, letter.message);
            dismissed.add(&tried);
        } else if tried.outcome.is_delivered()
            && !tried.endings.delivered.contains(letter.source.offset, letter.source_timestamp())
        {
            // It has ended by itself, and `status` would count it for as long as that is not recorded.
            delivered.add(&tried);
        }
        Ok(())
    })?;
    let vanished = if selection.is_whole() { find_vanished(migration, note)? } else { Vec::new() };
    for Vanished { topic, .. } in &vanished {
        log::warn!(
            topic,
            "dead letters that may have been open have vanished, and this gives those up too"
        );
    }
    if let Some(lock) = lock {
        lock.check()?;
        let mut entries =
            dismissed.entries(migration, |_| EndingKind::Dismissed { note: note.to_owned() });
        entries.extend(vanished.into_iter().map(Entry::Vanished));
        entries.extend(delivered.entries(migration, |topic| EndingKind::Delivered {
            mirror_id: stored_id(topic.mirror.as_ref()),
        }));
        state_topic.write(entries)?;
    }
    Ok(summary)
}

pub(crate) fn replay(
    migration: &Migration,
    selection: &Selection,
    options: &ReplayOptions,
    progress: OnProgress,
) -> Result<LetterSummary> {
    let mut state_topic = StateTopic::new(migration.job(), &migration.clusters().target);
    let (lock, migration) = &lock_unless(options.is_dry_run, migration, &mut state_topic)?;
    let topics = migration.topics();
    let mut summary = LetterSummary::default();
    let (mut delivered, mut filtered) = (NewEndings::default(), NewEndings::default());
    let mut unmet: BTreeSet<_> = options.mended.iter().flat_map(Mended::keys).cloned().collect();
    let mut still_open = BTreeMap::<Arc<str>, u64>::new();
    try_letters(migration, selection, options, lock.as_ref(), |tried| {
        let Tried { letter, outcome, topic, endings, .. } = &tried;
        let done = topics.partition_point(|other| other.route.source < topic.route.source);
        progress(done as u64, topics.len() as u64);
        let (reason, message) = match outcome {
            ReplayOutcome::StillFailing { reason, message } => (&**reason, &**message),
            ReplayOutcome::Unknown => (
                letter.reason,
                "the mirror may have had it, or a later value of its key; --include-unknown sends it all the same",
            ),
            _ => (letter.reason, ""),
        };
        summary.add(letter.source, Some(outcome.into_str()), reason, message);
        if outcome.is_stuck() {
            summary.note_failure();
            *still_open.entry(Arc::clone(&topic.route.source)).or_default() += 1;
        }
        let (offset, timestamp) = (letter.source.offset, letter.source_timestamp());
        // One that had to be sent a second time is recorded anew, or `status` would offer this for ever.
        let is_news =
            *outcome == ReplayOutcome::Replayed || !endings.delivered.contains(offset, timestamp);
        if outcome.is_delivered() && is_news {
            delivered.add(&tried);
        } else if *outcome == ReplayOutcome::Filtered
            && !endings.filtered.contains(offset, timestamp)
        {
            filtered.add(&tried);
        }
        if let Some(edit) = tried.edit {
            unmet.remove(edit);
        }
        Ok(())
    })?;
    for (Partition { topic, number }, offset, _) in &unmet {
        let source = Provenance { topic, partition: *number, offset: *offset };
        let why = "no dead letter that was chosen has this line's topic, partition and offset, with its timestamp or its key";
        summary.add(source, Some("no_dead_letter"), "none", why);
        summary.note_failure();
    }
    // These are recorded so that `status` need not search the mirrors.
    if lock.is_some() {
        let topology = &migration.job().topology_hash;
        let mut entries = delivered.entries(migration, |topic| EndingKind::Delivered {
            mirror_id: stored_id(topic.mirror.as_ref()),
        });
        entries.extend(
            filtered.entries(migration, |_| EndingKind::Filtered { topology: topology.clone() }),
        );
        // With this, the next step leads on, and is not the same replay again.
        for topic in topics.iter().filter(|_| selection.is_whole() && options.mended.is_none()) {
            let Some(still_open) = still_open.remove(&topic.route.source) else { continue };
            let (output, topic) =
                (migration.job().output_hash(&topic.route), topic.route.source.to_string());
            entries.push(Entry::Replay(Replay { topic, at_ms: now_ms(), output, still_open }));
        }
        state_topic.write(entries)?;
    }
    Ok(summary)
}

/// One for each topic whose dead letters may have vanished while they were open.
fn find_vanished(migration: &Migration, note: &str) -> Result<Vec<Vanished>> {
    let partitions: BTreeSet<_> =
        migration.topics().iter().flat_map(SourceTopic::dead_letter_partitions).collect();
    let all_starts =
        migration.clusters().target.positions(&Vec::from_iter(partitions), Lookup::Start)?;
    let mut vanished = Vec::new();
    for topic in migration.topics() {
        let starts: Vec<_> =
            topic.dead_letter_partitions().iter().map(|at| all_starts[at]).collect();
        if migration.decisions().may_have_lost_letters(topic, &starts, migration.checkpoints()) {
            vanished.push(Vanished {
                topic: topic.route.source.to_string(),
                at_ms: now_ms(),
                dead_letters_id: stored_id(topic.dead_letters.as_ref()),
                starts,
                note: note.to_owned(),
            });
        }
    }
    Ok(vanished)
}

fn each_open(
    migration: &Migration,
    selection: &Selection,
    mut visit: impl FnMut(Tried) -> Result<()>,
) -> Result<()> {
    let options = ReplayOptions { is_dry_run: true, ..ReplayOptions::default() };
    try_letters(migration, selection, &options, None, |tried| {
        if tried.outcome.is_open() { visit(tried) } else { Ok(()) }
    })
}

/// Gives the migration with what other commands have decided while this one waited for the lock.
fn lock_unless(
    is_dry_run: bool,
    migration: &Migration,
    state_topic: &mut StateTopic,
) -> Result<(Option<Lock>, Migration)> {
    if is_dry_run {
        return Ok((None, migration.clone()));
    }
    let prepared = state_topic.prepare_to_write(migration.topics());
    prepared.context("cannot take the lock that keeps two commands from ending one dead letter")?;
    let lock = Lock::acquire(state_topic)?;
    Ok((Some(lock), migration.clone().with_decisions(state_topic.decisions())))
}
