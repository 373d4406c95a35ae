//! From a mirror back to its source.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use super::shortcut::{Place, Shortcuts};
use super::{Landing, Translated, Translator};
use crate::mirror::log::{Log, only};
use crate::record::Position;

/// What lies on the mirror after a group's position.
#[derive(Default)]
struct Unread {
    natives: u64,
    /// The lowest source offset among the records that come in their turn.
    first_in_turn: Option<i64>,
    /// The source offsets of replays and duplicates that lie behind what the group has read.
    late: RangeSet<i64>,
    /// On a compacted source, the keys whose last unread record is a tombstone.
    deletions: HashMap<Vec<u8>, i64>,
}

impl<L: Log> Translator<'_, L> {
    /// `position` is within the mirror's bounds.
    pub(super) fn scan_backwards(
        &mut self,
        position: Position,
        earlier: Option<Position>,
    ) -> Result<Translated> {
        let (mirror, source) = (self.logs.mirror.bounds(), self.logs.source.bounds());
        let mut read_up_to = None;
        let mut unread_dead_letters = self.dead_letters.clone();
        self.each_origin_before(position, self.shortcuts.clone(), |offset| {
            read_up_to = read_up_to.max(Some(Position::after(offset)));
            unread_dead_letters.remove(only(offset));
        })?;
        let mut unread = self.unread(position, read_up_to)?;
        if unread.natives > 0 {
            return Ok(Err(format!(
                "{} unread record(s) were written straight to the mirror or come from an earlier source, and the source lacks them. Let the group read them first",
                unread.natives
            )));
        }
        if let Some(earlier) = earlier.filter(|earlier| *earlier > Position::default()) {
            unread.late.remove(0..earlier.next_offset());
        }
        if !unread.late.is_empty() {
            self.each_origin_before(position, None, |offset| unread.late.remove(only(offset)))?;
        }

        let first_unread = unread.late.first().map(|run| run.start).or(unread.first_in_turn);
        let first_unread = first_unread.map(Position::before);
        if let Some(first) = first_unread.filter(|first| *first < source.start) {
            return Ok(Err(format!(
                "the source starts at {}, and the group would have to go on at {first}. Let it read further on the mirror first",
                source.start
            )));
        }
        let reached = match read_up_to {
            Some(reached) => reached,
            // What has expired lay before the group's position, so the group has read it.
            None if mirror.start > Position::default() => {
                first_unread.or(self.committed).unwrap_or(source.start)
            }
            None => earlier.unwrap_or(source.start),
        };
        let answer = first_unread.map_or(reached, |first| first.min(reached));
        let answer = answer.clamp(source.start, source.end.max(source.start));

        if let Some(offset) = self.first_cleaned_deletion(answer, &mut unread)? {
            return Ok(Err(format!(
                "the source has cleaned its tombstone at offset {offset}, which the group has not read. Let it read further on the mirror first"
            )));
        }
        let mut passed = RangeSet::new();
        let read_before = earlier.unwrap_or_default();
        if read_before < answer {
            passed.insert(read_before.next_offset()..answer.next_offset());
        }
        let unseen_dead_letters = unread_dead_letters.intersection(&passed).collect();
        let mut not_read = unread_dead_letters;
        not_read.extend(unread.late);
        let repeats = self.count_records(answer..read_up_to.unwrap_or(answer), &not_read)?;
        Ok(Ok(Landing { position: answer, repeats, unseen_dead_letters }))
    }

    /// With `shortcuts` it leaves out copies that are in order, but not the last of a stretch.
    fn each_origin_before(
        &mut self,
        position: Position,
        mut shortcuts: Option<Shortcuts>,
        mut visit: impl FnMut(i64),
    ) -> Result<()> {
        self.logs.mirror.seek(self.logs.mirror.bounds().start..position)?;
        while let Some(record) = self.logs.mirror.read()? {
            if let Some(offset) = self.claims.source_offset(self.logs, &record) {
                visit(offset);
                let last = Place { mirror_offset: record.offset, source_offset: offset };
                if let Some(shortcuts) = &mut shortcuts
                    && let Some(passed) =
                        shortcuts.take(self.logs, last, Position::MAX, position)?
                {
                    visit(passed.source_offset);
                }
            }
        }
        Ok(())
    }

    fn unread(&mut self, position: Position, read_up_to: Option<Position>) -> Result<Unread> {
        let mut unread = Unread::default();
        self.logs.mirror.seek(position..self.logs.mirror.bounds().end)?;
        while let Some(record) = self.logs.mirror.read()? {
            let Some(offset) = self.claims.source_offset(self.logs, &record) else {
                unread.natives += 1;
                continue;
            };
            if read_up_to.is_some_and(|reached| reached.has_passed(offset)) {
                unread.late.insert(only(offset));
            } else {
                unread.first_in_turn =
                    Some(unread.first_in_turn.map_or(offset, |first| first.min(offset)));
            }
            if self.topic.source.config().is_compacted()
                && let Some(key) = record.key
            {
                if record.value.is_none() {
                    let last = unread.deletions.entry(key.into_owned()).or_insert(offset);
                    *last = offset.max(*last);
                } else if unread.deletions.get(&*key).is_some_and(|deleted| *deleted < offset) {
                    unread.deletions.remove(&*key);
                }
            }
        }
        Ok(unread)
    }

    /// An unread tombstone for whose key the source has neither it nor anything later.
    fn first_cleaned_deletion(
        &mut self,
        from: Position,
        unread: &mut Unread,
    ) -> Result<Option<i64>> {
        let deletions = &mut unread.deletions;
        // One that lies before `from` is a duplicate of a tombstone that the group has read.
        deletions.retain(|_, offset| !from.has_passed(*offset));
        if !deletions.is_empty() {
            self.logs.source.seek(from..self.logs.source.bounds().end)?;
        }
        while !deletions.is_empty()
            && let Some(record) = self.logs.source.read()?
        {
            if let Some(key) = record.key.as_deref()
                && deletions.get(key).is_some_and(|deleted| *deleted <= record.offset)
            {
                deletions.remove(key);
            }
        }
        Ok(deletions.values().copied().min())
    }

    /// How many source records in `range` are neither among `excluded` nor filtered.
    fn count_records(&mut self, range: Range<Position>, excluded: &RangeSet<i64>) -> Result<u64> {
        if range.is_empty() {
            return Ok(0);
        }
        let mut count = 0;
        self.logs.source.seek(range)?;
        while let Some(record) = self.logs.source.read()? {
            count += u64::from(
                !excluded.contains(&record.offset) && !self.processor.is_filtered(&record)?,
            );
        }
        Ok(count)
    }
}
