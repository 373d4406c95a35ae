//! Lists, exports, replays and dismisses dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;
use serde::Serialize;

use super::log::{Log, only};
use super::replay::{Attempt, ReplayOptions, Tried};
use super::state::{End, Entry, Lock, id_of};
use super::{Migration, Progress};
use crate::mirror::SourceTopic;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Provenance, Record, excerpt};

/// Other programs may write to a dead-letter topic, with any number of reasons.
const MAX_GROUPS: usize = 10_000;

/// Which dead letters are meant. An empty list allows all.
pub(crate) struct Selection {
    pub reasons: Vec<String>,
    /// Of the source record.
    pub partitions: Vec<i32>,
    pub offsets: Vec<i64>,
}

impl Selection {
    pub(super) fn holds(&self, letter: &DeadLetter) -> bool {
        (self.reasons.is_empty() || self.reasons.iter().any(|reason| reason == letter.reason))
            && (self.partitions.is_empty() || self.partitions.contains(&letter.source.partition))
            && (self.offsets.is_empty() || self.offsets.contains(&letter.source.offset))
    }
}

/// Dead letters of one topic that have something in common, with the first of them.
#[derive(Serialize)]
pub(crate) struct Group {
    pub topic: String,
    pub reason: String,
    /// Absent in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'static str>,
    pub count: u64,
    pub partition: i32,
    pub offset: i64,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Groups(BTreeMap<(String, Option<&'static str>, String), Group>);

impl Groups {
    pub fn into_vec(self) -> Vec<Group> {
        self.0.into_values().collect()
    }

    fn add(
        &mut self,
        source: Provenance,
        outcome: Option<&'static str>,
        reason: &str,
        message: &str,
    ) {
        let Provenance { topic, partition, offset } = source;
        let reason = if self.0.len() < MAX_GROUPS {
            excerpt(reason.as_bytes(), 80)
        } else {
            "(others)".into()
        };
        let first = || Group {
            topic: topic.into(),
            reason: reason.clone(),
            outcome,
            count: 0,
            partition,
            offset,
            message: excerpt(message.as_bytes(), 300),
        };
        self.0.entry((topic.to_owned(), outcome, reason.clone())).or_insert_with(first).count += 1;
    }
}

/// The groups of dead letters that a command has met, and whether it left any undone.
#[derive(Default)]
pub(crate) struct Summary {
    pub groups: Groups,
    pub has_failures: bool,
}

/// Source offsets, by partition.
#[derive(Default)]
struct Ended(BTreeMap<Partition, RangeSet<i64>>);

impl Ended {
    fn add(&mut self, tried: &Tried) {
        let source = tried.letter.source;
        let partition = Partition::new(Arc::clone(&tried.topic.route.source), source.partition);
        self.0.entry(partition).or_default().insert(only(source.offset));
    }
}

impl Migration {
    /// Returns the groups, and the first `max_records` dead letters whole.
    pub fn list_dead_letters(
        &self,
        selection: &Selection,
        only_open: bool,
        max_records: usize,
    ) -> Result<(Groups, Vec<Record<'static>>)> {
        let (mut groups, mut records) = (Groups::default(), Vec::new());
        let mut add = |letter: &DeadLetter, record: &Record| {
            groups.add(letter.source, None, letter.reason, letter.message);
            records.extend((records.len() < max_records).then(|| record.clone().into_owned()));
            Ok(())
        };
        if only_open {
            self.each_open(selection, |tried| add(tried.letter, tried.record))?;
        } else {
            self.each_dead_letter(
                |_| true,
                |_, letter, record| {
                    if selection.holds(letter) { add(letter, record) } else { Ok(()) }
                },
            )?;
        }
        Ok((groups, records))
    }

    /// Gives `write` the source record of each open dead letter, with its reason.
    pub fn export_dead_letters(
        &self,
        selection: &Selection,
        mut write: impl FnMut(&Record, &str) -> Result<()>,
    ) -> Result<Summary> {
        let (mut summary, mut source) = (Summary::default(), self.source_log());
        self.each_open(selection, |Tried { topic, letter, .. }| {
            let mut original = letter.original();
            if original.is_none() {
                source.turn_to(
                    &topic.route.source,
                    topic.source.described(),
                    letter.source.partition,
                )?;
                original = source.record_at(letter.source.offset)?;
            }
            let Some(original) = original else {
                let why = "the dead letter is a pointer, and the source's record cannot be had";
                summary.groups.add(letter.source, Some("not_exported"), letter.reason, why);
                summary.has_failures = true;
                return Ok(());
            };
            summary.groups.add(letter.source, Some("exported"), letter.reason, letter.message);
            write(&original, letter.reason)
        })?;
        Ok(summary)
    }

    pub fn dismiss_dead_letters(
        &mut self,
        selection: &Selection,
        note: &str,
        is_dry_run: bool,
    ) -> Result<Summary> {
        let lock = if is_dry_run { None } else { Some(self.lock()?) };
        let (mut summary, mut dismissed) = (Summary::default(), Ended::default());
        let outcome = if is_dry_run { "would_dismiss" } else { "dismissed" };
        self.each_open(selection, |tried| {
            let letter = tried.letter;
            summary.groups.add(letter.source, Some(outcome), letter.reason, letter.message);
            dismissed.add(&tried);
            Ok(())
        })?;
        if let Some(lock) = lock {
            lock.check()?;
            let end = |_: &SourceTopic| End::Dismissed { note: note.to_owned() };
            self.state_topic.write(self.endings(&dismissed, end))?;
        }
        Ok(summary)
    }

    pub fn replay(
        &mut self,
        selection: &Selection,
        options: &ReplayOptions,
        progress: Progress,
    ) -> Result<Summary> {
        let lock = if options.is_dry_run { None } else { self.lock_if_allowed()? };
        let mut summary = Summary::default();
        let (mut delivered, mut filtered) = (Ended::default(), Ended::default());
        let mut unmet: BTreeSet<_> =
            options.mended.iter().flat_map(BTreeMap::keys).cloned().collect();
        self.try_dead_letters(selection, options, lock.as_ref(), |tried| {
            let Tried { letter, attempt, topic, .. } = &tried;
            let done = self.topics.partition_point(|other| other.route.source < topic.route.source);
            progress(done as u64, self.topics.len() as u64);
            let (reason, message) = match attempt {
                Attempt::StillFailing { reason, message } => (&**reason, &**message),
                _ => (letter.reason, ""),
            };
            summary.groups.add(letter.source, Some(attempt.into_str()), reason, message);
            summary.has_failures |= attempt.is_stuck();
            match attempt {
                Attempt::Replayed | Attempt::AlreadyMirrored | Attempt::Superseded => {
                    delivered.add(&tried)
                }
                Attempt::Filtered => filtered.add(&tried),
                _ => {}
            }
            let Provenance { topic, partition, offset } = letter.source;
            unmet.remove(&(Partition::new(topic, partition), offset));
            Ok(())
        })?;
        for (Partition { topic, number }, offset) in &unmet {
            let source = Provenance { topic, partition: *number, offset: *offset };
            let why = "no dead letter that was chosen has this line's topic, partition and offset";
            summary.groups.add(source, Some("no_dead_letter"), "none", why);
            summary.has_failures = true;
        }
        if lock.is_some() {
            self.record_replay(delivered, filtered)?;
        }
        Ok(summary)
    }

    /// So that `status` need not search the mirrors.
    fn record_replay(&self, mut delivered: Ended, mut filtered: Ended) -> Result<()> {
        let (state, fingerprint) = (self.state(), &self.job.fingerprint);
        for topic in &self.topics {
            let known = [state.delivered(topic), state.filtered(topic, fingerprint)];
            for (ended, known) in [&mut delivered, &mut filtered].into_iter().zip(known) {
                for (number, runs) in known {
                    let partition = Partition::new(Arc::clone(&topic.route.source), number);
                    if let Some(offsets) = ended.0.get_mut(&partition) {
                        runs.into_iter().for_each(|run| offsets.remove(run));
                    }
                }
            }
        }
        let mut entries = self.endings(&delivered, |topic| End::Delivered {
            mirror_id: id_of(topic.mirror.as_ref()),
        });
        entries
            .extend(self.endings(&filtered, |_| End::Filtered { topology: fingerprint.clone() }));
        self.state_topic.write(entries)
    }

    fn endings(&self, ended: &Ended, end: impl Fn(&SourceTopic) -> End) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (partition, offsets) in &ended.0 {
            let topic = self.topic(&partition.topic).expect("its dead letters were chosen");
            entries.extend(Entry::endings(topic, partition.number, offsets, &end(topic)));
        }
        entries
    }

    fn each_open(
        &self,
        selection: &Selection,
        mut visit: impl FnMut(Tried) -> Result<()>,
    ) -> Result<()> {
        let options = ReplayOptions { is_dry_run: true, ..ReplayOptions::default() };
        self.try_dead_letters(selection, &options, None, |tried| {
            if tried.attempt.is_open() { visit(tried) } else { Ok(()) }
        })
    }

    /// A replay needs no ACL on the state topic.
    fn lock_if_allowed(&mut self) -> Result<Option<Lock>> {
        match self.state_topic.prepare_to_write(&self.topics) {
            Ok(()) => Lock::acquire(&mut self.state_topic).map(Some),
            Err(error) if is_outage(&error) => Err(error),
            Err(error) => {
                tracing::warn!(
                    "make sure that no other replay runs now, since no lock can be had: {error:#}"
                );
                Ok(None)
            }
        }
    }
}

fn is_outage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(crate::protocol::KafkaError::is_retriable)
}
