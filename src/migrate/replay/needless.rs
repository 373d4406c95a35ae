//! Finds the dead letters that are not to be sent, whatever the topology makes of them.

use std::collections::HashMap;

use anyhow::Result;

use super::successors::Successors;
use super::{Attempt, Letters, Replay};
use crate::clock::now_ms;
use crate::migrate::log::Log;
use crate::mirror::SourceTopic;
use crate::record::Position;
use crate::record::dead_letter::DeadLetter;

impl Replay<'_> {
    /// A pointer holds nothing of its record, and successors are found by key.
    pub(super) fn give_pointers_their_keys(&mut self, letters: &mut Letters) -> Result<()> {
        for (offset, record) in letters {
            if DeadLetter::read(record).is_some_and(|letter| letter.original().is_none()) {
                record.key = self.lookup.record_at(*offset)?.and_then(|source| source.key);
            }
        }
        Ok(())
    }

    /// The dead letters that are not to be sent, each with its outcome.
    pub(super) fn needless(
        &mut self,
        topic: &SourceTopic,
        letters: &Letters,
        mut successors: Option<&mut Successors>,
    ) -> Result<HashMap<i64, Attempt>> {
        let first = Position::before(letters.keys().next().copied().unwrap_or_default());
        let mirror = self.logs.mirror.bounds();
        let oldest_mirrored = if mirror.start > Position::default() {
            self.logs.plain_origin_from(mirror.start)?.unwrap_or(i64::MAX)
        } else {
            0
        };
        // A producer may have written a key straight to the mirror at any time.
        let start =
            if successors.is_some() { mirror.start } else { self.logs.scan_start(first)? };

        let mut needless = HashMap::new();
        self.logs.mirror.seek(start..mirror.end)?;
        while let Some(record) = self.logs.mirror.read()? {
            let origin = self.logs.origin(&record);
            if let Some(origin) = origin.filter(|origin| letters.contains_key(&origin.offset())) {
                needless.insert(origin.offset(), Attempt::AlreadyMirrored);
            }
            if let Some(successors) = &mut successors {
                successors.note_mirrored(&record, origin);
            }
        }

        let mut unknown_before = oldest_mirrored;
        if let Some(successors) = successors {
            successors.read_source(
                &mut self.logs.source,
                letters,
                topic.source.config().is_compacted() && topic.source.is_present(),
            )?;
            for (offset, letter) in letters {
                if !successors.supersedes(letter, *offset) {
                    continue;
                }
                if topic.is_table() {
                    needless.entry(*offset).or_insert(Attempt::Superseded);
                } else if !self.options.sends_unknown {
                    needless.entry(*offset).or_insert(Attempt::Unknown);
                }
            }
            if topic.is_table() && !topic.source.is_present() {
                unknown_before = i64::MAX;
            } else if topic.is_table() {
                unknown_before = unknown_before.max(self.logs.source.bounds().start.next_offset());
            }
        }
        if !self.options.sends_unknown {
            for (offset, _) in letters.range(..unknown_before) {
                needless.entry(*offset).or_insert(Attempt::Unknown);
            }
        }
        Ok(needless)
    }

    /// What the state topic knows comes first, except for a replay that the mirror should still show.
    pub(super) fn note_recorded(
        &self,
        topic: &SourceTopic,
        letters: &Letters,
        needless: &mut HashMap<i64, Attempt>,
    ) {
        let (state, number) = (self.migration.state(), self.logs.partition.number);
        let dismissed = state.dismissed(topic).remove(&number).unwrap_or_default();
        let delivered = state.delivered(topic).remove(&number).unwrap_or_default();
        for (offset, record) in letters {
            let is_undecided = needless.get(offset).is_none_or(|found| *found == Attempt::Unknown);
            let original = DeadLetter::read(record).and_then(|letter| letter.original());
            let timestamp = original.map_or(record.timestamp, |original| original.timestamp);
            let has_expired = topic.mirror.as_ref().is_some_and(|mirror| {
                mirror.config.is_compacted() || mirror.config.is_past_retention(timestamp, now_ms())
            });
            if is_undecided && has_expired && delivered.contains(offset) {
                needless.insert(*offset, Attempt::AlreadyMirrored);
            } else if is_undecided && !self.options.sends_dismissed && dismissed.contains(offset) {
                needless.insert(*offset, Attempt::Dismissed);
            }
        }
    }
}
