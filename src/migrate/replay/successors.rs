//! Finds what is newer than a dead letter on a compacted topic, where a replay would overwrite it.
//!
//! The mirror alone cannot tell. It may have cleaned a tombstone already, or not have it yet.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::Letters;
use crate::migrate::log::{KafkaLog, Log, Logs};
use crate::mirror::Origin;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Position, Record};
use crate::schema::Schemas;
use crate::topology::{Outcome, Route, WaitingProcessor};

/// Stands for the source offset of a record that a producer wrote straight to the mirror.
const NATIVE: i64 = i64::MAX;

pub(super) struct Successors<'a> {
    /// For each dead letter's key, the highest source offset that has been seen with it.
    newest: HashMap<Vec<u8>, i64>,
    /// The values that compaction has removed from the source, which it does only for a successor.
    compacted: HashSet<i64>,
    processor: WaitingProcessor<'a>,
}

impl<'a> Successors<'a> {
    pub fn new<'r>(
        letters: impl Iterator<Item = &'r Record<'static>>,
        route: &Route,
        schemas: &'a Schemas,
    ) -> Self {
        let keys = letters.filter_map(|letter| letter.key.as_deref());
        Self {
            newest: keys.map(|key| (key.to_vec(), -1)).collect(),
            compacted: HashSet::new(),
            processor: WaitingProcessor::new(route, schemas),
        }
    }

    /// `record` has the key of the dead letter of `offset`.
    pub fn supersedes(&self, record: &Record, offset: i64) -> bool {
        let newest = record.key.as_deref().and_then(|key| self.newest.get(key));
        newest.is_some_and(|newest| *newest > offset) || self.compacted.contains(&offset)
    }

    pub fn note_mirrored(&mut self, record: &Record, origin: Option<Origin>) {
        self.note(record, origin.map_or(NATIVE, |origin| origin.offset()));
    }

    pub fn read_source(
        &mut self,
        source: &mut KafkaLog,
        letters: &Letters,
        is_compacted: bool,
    ) -> Result<()> {
        let first = Position::before(letters.keys().next().copied().unwrap_or_default());
        let values = letters.iter().filter(|(_, record)| {
            DeadLetter::read(record).is_some_and(|letter| !letter.is_tombstone())
        });
        let mut not_seen: HashSet<i64> = values.map(|(offset, _)| *offset).collect();
        source.seek(first..source.bounds().end)?;
        while let Some(record) = source.read()? {
            not_seen.remove(&record.offset);
            self.note_source(&record)?;
        }
        if is_compacted {
            let start = source.current_start()?;
            not_seen.retain(|offset| !start.has_passed(*offset));
            self.compacted = not_seen;
        }
        Ok(())
    }

    /// Reads what was written to either side since they were last read.
    pub fn catch_up(&mut self, logs: &mut Logs<KafkaLog>) -> Result<()> {
        logs.mirror.follow()?;
        while let Some(record) = logs.mirror.read()? {
            self.note_mirrored(&record, logs.origin(&record));
        }
        logs.source.follow()?;
        while let Some(record) = logs.source.read()? {
            self.note_source(&record)?;
        }
        Ok(())
    }

    /// After a write with the key of `written`: the newest record of that key, if it is not the
    /// mirror's last.
    pub fn overwritten(
        &mut self,
        logs: &mut Logs<KafkaLog>,
        written: &Record,
        restored: Option<&Record>,
    ) -> Result<Option<Record<'static>>> {
        let mut newest: Option<(i64, Record)> = None;
        let mut is_last = true;
        logs.mirror.follow()?;
        while let Some(record) = logs.mirror.read()? {
            let origin = logs.origin(&record);
            self.note_mirrored(&record, origin);
            if record.key.is_some() && record.key == written.key {
                // Our copy of a native record is older than any that its producer has written since.
                let is_copy = restored.is_some_and(|ours| {
                    (&ours.value, ours.timestamp) == (&record.value, record.timestamp)
                });
                let offset = origin.map_or(NATIVE - i64::from(is_copy), |origin| origin.offset());
                is_last = newest.as_ref().is_none_or(|(newest, _)| offset >= *newest);
                if is_last {
                    newest = Some((offset, record));
                }
            }
        }
        Ok(newest.filter(|_| !is_last).map(|(_, record)| record))
    }

    /// A record that the topology filters out never changes its key on the mirror.
    fn note_source(&mut self, record: &Record) -> Result<()> {
        let is_filtered = |outcome: Outcome| matches!(outcome, Outcome::Filtered(_));
        if record.key.as_deref().is_some_and(|key| self.newest.contains_key(key))
            && !self.processor.process(record, is_filtered)?
        {
            self.note(record, record.offset);
        }
        Ok(())
    }

    fn note(&mut self, record: &Record, offset: i64) {
        if let Some(newest) = record.key.as_deref().and_then(|key| self.newest.get_mut(key)) {
            *newest = offset.max(*newest);
        }
    }
}
