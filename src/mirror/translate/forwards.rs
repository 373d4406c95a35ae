//! From a source to its mirror.

use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use super::shortcut::Place;
use super::{Landing, Translated, Translator};
use crate::mirror::lacking::Lacking;
use crate::mirror::log::{Log, only};
use crate::record::Position;

pub(crate) struct Forwards {
    /// For each position.
    pub translated: Vec<Translated>,
    /// Whether the mirror partition has records that are no copies of today's source.
    pub has_native_records: bool,
}

/// Where the groups at some sorted positions go on, and how many records they get again.
struct Landings<'a> {
    positions: &'a [Position],
    /// For the first few positions: those whose first unread record has come.
    first_unread: Vec<Position>,
    /// How many more repeats each position has than the one before it. A record counts for a run of
    /// positions, so this takes two steps however many groups there are.
    repeat_steps: Vec<i64>,
}

impl<'a> Landings<'a> {
    fn new(positions: &'a [Position]) -> Self {
        Self { positions, first_unread: Vec::new(), repeat_steps: vec![0; positions.len() + 1] }
    }

    /// No group has read it.
    fn add_native(&mut self, mirror_offset: i64) {
        self.first_unread.resize(self.positions.len(), Position::before(mirror_offset));
    }

    fn add_mirrored(&mut self, mirror_offset: i64, source_offset: i64, is_duplicate: bool) {
        let unread_by =
            self.positions.partition_point(|position| !position.has_passed(source_offset));
        let landed = self.first_unread.len().max(unread_by);
        self.first_unread.resize(landed, Position::before(mirror_offset));
        self.repeat_steps[if is_duplicate { 0 } else { unread_by }] += 1;
        self.repeat_steps[landed] -= 1;
    }

    /// The position of the next group to land, if no record before it changes anything for any group.
    fn next_after(&self, source_offset: i64) -> Option<Position> {
        let (landed, waiting) = self.positions.split_at(self.first_unread.len());
        let gets_repeats = landed.last().is_some_and(|position| position.has_passed(source_offset));
        (!gets_repeats).then(|| waiting.first().copied().unwrap_or(Position::MAX))
    }

    fn finish(mut self, mirror_end: Position) -> Vec<Landing> {
        self.first_unread.resize(self.positions.len(), mirror_end);
        let mut repeats = 0_u64;
        let mut landings = Vec::new();
        for (position, step) in self.first_unread.into_iter().zip(self.repeat_steps) {
            repeats = repeats.saturating_add_signed(step);
            landings.push(Landing { position, repeats, unseen_dead_letters: RangeSet::new() });
        }
        landings
    }
}

impl<L: Log> Translator<'_, L> {
    /// Reads both logs at most once.
    pub(super) fn scan_forwards(&mut self, positions: &[Position]) -> Result<Forwards> {
        let earliest = positions.first().copied().unwrap_or(Position::MAX);
        let mut unseen_dead_letters = self.dead_letters.clone();
        let mut landings = Landings::new(positions);
        let (mut lacking, mut reached) = (Lacking::default(), earliest);
        let (mut has_native_records, mut shortcuts) = (false, self.shortcuts.clone());

        self.logs.source.seek(earliest..self.logs.source.bounds().end)?;
        self.logs.mirror.seek(self.logs.mirror.bounds())?;
        while let Some(record) = self.logs.mirror.read()? {
            let Some(offset) = self.claims.source_offset(self.logs, &record) else {
                has_native_records = true;
                landings.add_native(record.offset);
                continue;
            };
            let mut is_duplicate = false;
            if !earliest.has_passed(offset) {
                let is_in_turn = !reached.has_passed(offset);
                if is_in_turn {
                    self.pass_over(&mut lacking, Position::before(offset))?;
                    reached = Position::after(offset);
                    self.logs.source.read_before(reached)?;
                }
                let was_lacking = lacking.found(offset, record.key.as_deref());
                let was_unseen = unseen_dead_letters.contains(&offset);
                unseen_dead_letters.remove(only(offset));
                // A shortcut may have passed the place where it was lacking.
                let fills_gap = || {
                    self.logs
                        .origin(&record)
                        .and_then(|origin| origin.repair())
                        .is_some_and(|mark| mark.is_only_copy())
                };
                is_duplicate = !is_in_turn && !was_lacking && !was_unseen && !fills_gap();
            }
            landings.add_mirrored(record.offset, offset, is_duplicate);

            // Since the audit, the cleaner may have removed a tombstone that a group has not read.
            let may_skip = !self.topic.has_compacted_mirror() || earliest.has_passed(offset);
            let last = Place { mirror_offset: record.offset, source_offset: offset };
            if let Some(shortcuts) = shortcuts.as_mut().filter(|_| may_skip)
                && let Some(wanted) = landings.next_after(offset)
                && let Some(passed) =
                    shortcuts.take(self.logs, last, wanted, self.logs.mirror.bounds().end)?
            {
                reached = reached.max(Position::after(passed.source_offset));
                self.logs.source.seek(reached..self.logs.source.bounds().end)?;
            }
            self.logs.mirror.recycle(record);
        }
        if let Some(committed) = self.committed {
            self.pass_over(&mut lacking, committed)?;
            // What is not committed yet will be appended, and so come after a group's new position.
            lacking.offsets.remove(committed.next_offset()..i64::MAX);
        }

        let mut translated = Vec::new();
        for (position, mut landing) in
            positions.iter().zip(landings.finish(self.logs.mirror.bounds().end))
        {
            let unread = position.next_offset()..i64::MAX;
            let from_position = |run: &Range<i64>| run.start.max(unread.start)..run.end;
            landing.unseen_dead_letters =
                unseen_dead_letters.overlapping(&unread).map(from_position).collect();
            let first_lacking = lacking.offsets.overlapping(&unread).next().map(from_position);
            translated.push(if reached <= *position && self.committed < Some(*position) {
                Err(mirror_is_behind(self.committed, *position))
            } else if let Some((first, last)) = first_lacking.zip(lacking.offsets.last()) {
                Err(format!(
                    "the mirror lacks offset {}, which the group has not read: it expired or was deleted there, or was never mirrored. Let the group read the source up to {} first, or run `metamirror repair`",
                    first.start, last.end
                ))
            } else {
                Ok(landing)
            });
        }
        Ok(Forwards { translated, has_native_records })
    }

    /// Reads the source up to `limit`, for whose records the mirror had nothing in turn.
    fn pass_over(&mut self, lacking: &mut Lacking, limit: Position) -> Result<()> {
        while let Some(record) = self.logs.source.read_before(limit)? {
            if !self.dead_letters.contains(&record.offset)
                && !self.processor.is_filtered(&record)?
            {
                lacking.add(&record, self.topic.has_compacted_mirror());
            }
        }
        Ok(())
    }
}

fn mirror_is_behind(committed: Option<Position>, group: Position) -> String {
    let progress = match committed {
        Some(committed) => format!("is at {committed}"),
        None => "has not started".into(),
    };
    format!(
        "the mirror is behind the group: it {progress}, and the group is at {group}. Let `metamirror run` catch up, and run this again"
    )
}
