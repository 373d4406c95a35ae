//! Lists, exports, replays and dismisses dead letters.

mod mended;
mod new_endings;
mod outcome;
mod replayer;
mod selection;
mod summary;

use std::collections::BTreeSet;

use anyhow::Result;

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
use super::state::{EndingKind, Lock, stored_id};
use crate::kafka::KafkaLog;
use crate::protocol::KafkaError;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Provenance, Record};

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
    migration: &mut Migration,
    selection: &Selection,
    note: &str,
    is_dry_run: bool,
) -> Result<LetterSummary> {
    let mut lock = None;
    if !is_dry_run {
        migration.state_topic().prepare_to_write(migration.topics())?;
        lock = Some(Lock::acquire(migration.state_topic_mut())?);
    }
    let (mut summary, mut dismissed) = (LetterSummary::default(), NewEndings::default());
    let verb = if is_dry_run { "would_dismiss" } else { "dismissed" };
    each_open(migration, selection, |tried| {
        let letter = tried.letter;
        summary.add(letter.source, Some(verb), letter.reason, letter.message);
        dismissed.add(&tried);
        Ok(())
    })?;
    if let Some(lock) = lock {
        lock.check()?;
        let entries =
            dismissed.entries(migration, |_| EndingKind::Dismissed { note: note.to_owned() });
        migration.state_topic().write(entries)?;
    }
    Ok(summary)
}

pub(crate) fn replay(
    migration: &mut Migration,
    selection: &Selection,
    options: &ReplayOptions,
    progress: OnProgress,
) -> Result<LetterSummary> {
    let lock = if options.is_dry_run { None } else { lock_if_allowed(migration)? };
    let topics = migration.topics();
    let mut summary = LetterSummary::default();
    let (mut delivered, mut filtered) = (NewEndings::default(), NewEndings::default());
    let mut unmet: BTreeSet<_> = options.mended.iter().flat_map(Mended::keys).cloned().collect();
    try_letters(migration, selection, options, lock.as_ref(), |tried| {
        let Tried { letter, outcome, topic, endings, .. } = &tried;
        let done = topics.partition_point(|other| other.route.source < topic.route.source);
        progress(done as u64, topics.len() as u64);
        let (reason, message) = match outcome {
            ReplayOutcome::StillFailing { reason, message } => (&**reason, &**message),
            _ => (letter.reason, ""),
        };
        summary.add(letter.source, Some(outcome.into_str()), reason, message);
        if outcome.is_stuck() {
            summary.note_failure();
        }
        let (offset, timestamp) = (letter.source.offset, letter.source_timestamp());
        if outcome.is_delivered() && !endings.delivered.contains(offset, timestamp) {
            delivered.add(&tried);
        } else if *outcome == ReplayOutcome::Filtered
            && !endings.filtered.contains(offset, timestamp)
        {
            filtered.add(&tried);
        }
        if let Some(edit) = tried.edit {
            unmet.remove(&mended::key_of(edit));
        }
        Ok(())
    })?;
    for (Partition { topic, number }, offset, _) in &unmet {
        let source = Provenance { topic, partition: *number, offset: *offset };
        let why = "no dead letter that was chosen has this line's topic, partition and offset, and its timestamp if two share those";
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
        migration.state_topic().write(entries)?;
    }
    Ok(summary)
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

/// A replay needs no ACL on the state topic.
fn lock_if_allowed(migration: &mut Migration) -> Result<Option<Lock>> {
    match migration.state_topic().prepare_to_write(migration.topics()) {
        Ok(()) => Lock::acquire(migration.state_topic_mut()).map(Some),
        Err(error) if error.downcast_ref().is_some_and(KafkaError::is_retriable) => Err(error),
        Err(error) => {
            tracing::warn!(
                "make sure that no other replay runs now, since no lock can be had: {error:#}"
            );
            Ok(None)
        }
    }
}
