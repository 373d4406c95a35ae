//! One partition of a rebuild: what its old stretch holds, its new copy, and where its groups go on.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rangemap::RangeSet;

use super::groups::MirrorGroups;
use crate::clock::now_ms;
use crate::migrate::appender::Appender;
use crate::migrate::migration::Migration;
use crate::migrate::workers::Worker;
use crate::mirror::{
    Log, Lookups, OldStretch, OldStretchQuestion, SoundPoint, SourceTopic, Translator,
    accepted_breaks,
};
use crate::record::{Partition, Position};
use crate::state::{Lock, Rebuild};
use crate::topology::{Outcome, WaitingProcessor};

/// How many of its last offsets are searched for the new copy's last record.
const TAIL_OFFSETS: i64 = 1000;

pub(super) struct PartitionRebuild<'a> {
    migration: &'a Migration,
    topic: &'a SourceTopic,
    pub entry: Rebuild,
    /// In the source, from where the topology mirrors.
    first: Position,
    pub dead_letters: RangeSet<i64>,
    pub old: OldStretch,
    /// For each group that has not reached the new copy.
    pub landings: BTreeMap<String, GroupCarry>,
}

pub(super) struct GroupCarry {
    /// In the mirror.
    pub from: Position,
    /// In the source.
    pub goes_on_at: Position,
    /// At most.
    pub repeats: u64,
    /// In the mirror, once the new copy is there.
    pub to: Option<Position>,
}

impl<'a> PartitionRebuild<'a> {
    pub fn new(
        migration: &'a Migration,
        topic: &'a SourceTopic,
        entry: Rebuild,
        first: Position,
        dead_letters: RangeSet<i64>,
    ) -> Self {
        Self {
            migration,
            topic,
            entry,
            first,
            dead_letters,
            old: OldStretch::default(),
            landings: BTreeMap::new(),
        }
    }

    pub fn source(&self) -> Partition {
        self.topic.partition(self.entry.partition)
    }

    pub fn mirror(&self) -> Partition {
        Partition::new(self.topic.route.mirror.clone(), self.entry.partition)
    }

    /// In source offsets.
    pub fn size(&self) -> u64 {
        self.first.distance_to(self.committed())
    }

    /// Reads the old stretch. `show` is told how many offsets are done.
    pub fn survey(
        &mut self,
        worker: &mut Worker,
        groups: &MirrorGroups,
        mut show: impl FnMut(u64),
    ) -> Result<()> {
        let (topic, entry) = (self.topic, &mut self.entry);
        worker.turn_to(topic, entry.partition)?;
        let start = worker.logs.mirror.bounds().start;
        // Whoever stands in an attempt that was given up has read the old stretch, and no more for certain.
        let in_old_stretch = |position: Position| position.min(entry.old_end);
        let positions = groups
            .groups
            .values()
            .map(|group| in_old_stretch(group.position(entry.partition, start)));
        let question = OldStretchQuestion {
            topic,
            old_end: entry.old_end,
            cut: entry.cut,
            first: self.first,
            committed: entry.source_end,
            dead_letters: &self.dead_letters,
            may_have_earlier_source: !accepted_breaks(
                self.migration.job().accept_gaps(),
                &topic.route.source,
            )
            .is_empty(),
            positions: &Vec::from_iter(positions),
            now_ms: now_ms(),
        };
        let mut processor = WaitingProcessor::new(&topic.route, &self.migration.job().schemas);
        self.old =
            question.answer(&mut worker.logs, &mut worker.source_lookup, &mut processor, |at| {
                show(start.distance_to(at))
            })?;

        let stored = BTreeMap::from_iter(entry.landings.iter().copied());
        let mut to_store = BTreeMap::from([(Position::default(), self.first)]);
        self.landings.clear();
        for (name, group) in &groups.groups {
            let from = group.position(entry.partition, start);
            if from > entry.cut
                || (from == entry.cut
                    && entry.is_copy_final
                    && group.on_mirror.positions.contains_key(&entry.partition))
            {
                continue;
            }
            let goes_on_at = match stored.range(..=from).next_back() {
                Some((_, stored)) => *stored,
                None => {
                    self.old.goes_on_at(in_old_stretch(from), group.read_on_source(entry.partition))
                }
            };
            let lowest = to_store.get(&from);
            to_store.insert(from, lowest.map_or(goes_on_at, |lowest| goes_on_at.min(*lowest)));
            let has_read = self
                .old
                .read_up_to(in_old_stretch(from))
                .max(group.read_on_source(entry.partition));
            self.landings.insert(
                name.clone(),
                GroupCarry {
                    from,
                    goes_on_at,
                    repeats: goes_on_at.distance_to(has_read),
                    to: None,
                },
            );
        }
        if topic.has_compacted_mirror() && stored.is_empty() {
            entry.landings = to_store.into_iter().collect();
        }
        Ok(())
    }

    /// Why the old stretch must stay.
    pub fn refusals(&self, groups: &MirrorGroups) -> Vec<String> {
        let (mirror, mut refusals) = (self.mirror(), Vec::new());
        if self.old.producers_records > 0 {
            refusals.push(format!(
                "{mirror} has {} record(s) that other producers wrote, and the source cannot give them back. Give the stream another `to` instead",
                self.old.producers_records
            ));
        }
        // Once the new copy is audited, it has what the source may have lost since.
        if self.entry.is_copy_final {
            return refusals;
        }
        for (group, positions) in &groups.on_source {
            let position = positions.get(&self.entry.partition);
            if position
                .zip(self.old.last_expired)
                .is_some_and(|(at, offset)| !at.has_passed(offset))
            {
                refusals.push(format!(
                    "{mirror} has records that the source has lost, and `{group}` is still on the source and has not read them. Move it under the earlier output and let it read them, or add it to `groups.exclude`"
                ));
            }
        }
        for (group, landing) in &self.landings {
            if self.old.undeleted_keys > 0 {
                refusals.push(format!(
                    "{mirror} lacks the deletion of {} key(s), which `{group}` would keep for good. Run `metamirror repair` under the earlier output and let it read to the end, or delete its offsets and let it start with an empty table",
                    self.old.undeleted_keys
                ));
            }
            if let Some(offset) =
                self.old.last_sole_copy.filter(|offset| !landing.from.has_passed(*offset))
            {
                refusals.push(format!(
                    "{mirror} has records that the source has lost, and `{group}` has not read them. Let it read up to offset {} first",
                    Position::after(offset)
                ));
            }
        }
        refusals
    }

    /// Appends what the new copy still lacks. `show` is told how many source offsets are done.
    pub fn copy(&self, worker: &mut Worker, lock: &Lock, mut show: impl FnMut(u64)) -> Result<()> {
        let (topic, mut appender) = (self.topic, Appender::new(self.migration, self.topic, lock));
        worker.turn_to(topic, self.entry.partition)?;
        let from = self.copied_up_to(worker)?.unwrap_or(self.first);
        let logs = &mut worker.logs;
        let (mut processor, mut in_mirror) = (
            WaitingProcessor::new(&topic.route, &self.migration.job().schemas),
            Lookups::default(),
        );
        logs.source.seek(from..self.committed())?;
        while let Some(source) = logs.source.read()? {
            show(self.first.distance_to(Position::after(source.offset)));
            let (has_letter, codec) =
                (self.dead_letters.contains(&source.offset), logs.source.last_codec());
            if self.old.has_later_replay(&source) {
                continue;
            }
            // Only the old stretch has a person's edits.
            if let Some(mirror_offset) = self.old.mended.get(&source.offset) {
                let mended = in_mirror.record_at(&mut logs.mirror, *mirror_offset)?.with_context(|| {
                    format!("offset {mirror_offset} of {} has gone meanwhile. It is safe to run this again", self.mirror())
                })?;
                appender.add(source, mended, codec)?;
                continue;
            }
            // An open letter is left to a replay, which also reaches the groups that have passed its place.
            if has_letter && !self.old.delivered.contains(&source.offset) {
                continue;
            }
            let made = processor.process(&source, |outcome| match outcome {
                Outcome::Mirror(copy, _) => Some(Ok(copy.into_owned())),
                Outcome::DeadLetter(defect) => (!has_letter).then_some(Err(defect)),
                Outcome::Filtered(_) => None,
            })?;
            match made {
                Some(Ok(copy)) => appender.add(source, copy, codec)?,
                Some(Err(defect)) => appender.set_aside(&source, &defect)?,
                None => {}
            }
        }
        appender.flush()?;

        let start = logs.source.bounds().start;
        let skipped_to =
            logs.source.overtaken_to().or((start > from).then_some(start)).unwrap_or_default();
        ensure!(
            self.landings.values().all(|landing| landing.goes_on_at >= skipped_to),
            "{} has meanwhile lost records that a group has not read, so the old stretch stays. Run this again to see what to do",
            self.source()
        );
        Ok(())
    }

    /// Finds each group's place in the new copy, which an audit has found sound up to `audited`.
    /// `dead_letters` include those that the copying has written.
    pub fn translate(
        &mut self,
        worker: &mut Worker,
        audited: Option<&SoundPoint>,
        dead_letters: &RangeSet<i64>,
    ) -> Result<()> {
        worker.turn_to(self.topic, self.entry.partition)?;
        worker.logs.mirror.hide_before(self.entry.cut);
        let (committed, source) = (self.committed(), self.source());
        let processor = WaitingProcessor::new(&self.topic.route, &self.migration.job().schemas);
        let mut translator =
            Translator::new(&mut worker.logs, self.topic, processor, Some(committed), dead_letters);
        if let Some(audited) = audited {
            translator.rely_on(audited)?;
        }
        let mut landings = Vec::from_iter(self.landings.values_mut());
        landings.sort_by_key(|landing| landing.goes_on_at);
        let positions =
            Vec::from_iter(landings.iter().map(|landing| landing.goes_on_at.min(committed)));
        for (landing, translated) in
            landings.into_iter().zip(translator.forwards(&positions)?.translated)
        {
            landing.to =
                Some(translated.map_err(|why| anyhow::anyhow!("{source}: {why}"))?.position);
        }
        Ok(())
    }

    fn committed(&self) -> Position {
        self.migration.position(&self.source()).unwrap_or(self.first)
    }

    /// In the source. The new copy is in order, so its last record tells.
    fn copied_up_to(&self, worker: &mut Worker) -> Result<Option<Position>> {
        let (logs, mut reached) = (&mut worker.logs, None);
        let end = logs.mirror.bounds().end;
        logs.mirror
            .seek(self.entry.cut.max(Position::before(end.next_offset() - TAIL_OFFSETS))..end)?;
        while let Some(copy) = logs.mirror.read()? {
            reached =
                reached.max(logs.origin(&copy).map(|origin| Position::after(origin.offset())));
        }
        Ok(reached)
    }
}
