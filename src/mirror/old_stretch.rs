//! What a rebuild must know of the part of a mirror that it will remove.
//!
//! The rule for a group is that of every move: it never skips a record that it has not read. So it goes
//! on at the oldest source record that it would still have met, or that the mirror never gave it.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use rangemap::RangeSet;

use super::identity::{Fingerprint, Identity, Sameness};
use super::lacking::Lacking;
use super::log::{Log, Logs, Lookups, only};
use super::topics::SourceTopic;
use crate::record::{Position, Record};
use crate::topology::{Outcome, WaitingProcessor};

pub(crate) struct OldStretchQuestion<'a> {
    pub topic: &'a SourceTopic,
    /// In the mirror, where it ended when the rebuild began.
    pub old_end: Position,
    /// In the mirror, where the new copy begins. An attempt that was given up lies between the two.
    pub cut: Position,
    /// In the source, from where the topology mirrors, and how far it had got at `old_end`.
    pub first: Position,
    pub committed: Position,
    /// The source offsets that have a dead letter.
    pub dead_letters: &'a RangeSet<i64>,
    pub may_have_earlier_source: bool,
    /// Those of the groups, in the mirror.
    pub positions: &'a [Position],
    pub now_ms: i64,
}

#[derive(Default)]
pub(crate) struct OldStretch {
    /// How many records others have written there.
    pub producers_records: u64,
    /// How many copies the source has lost, and the mirror offset of the last.
    pub sole_copies: u64,
    pub last_sole_copy: Option<i64>,
    /// In the source, the last offset that has expired there and has a copy here.
    pub last_expired: Option<i64>,
    /// How many keys end in a value here, although the source has deleted them and cleaned the tombstone.
    pub undeleted_keys: usize,
    /// The source offsets of the dead letters whose records it has.
    pub delivered: RangeSet<i64>,
    /// By source offset, the mirror offsets of replays with a person's edits.
    pub mended: BTreeMap<i64, i64>,
    /// In a compacted mirror, by key, the highest source offset among those two kinds that a new copy will have.
    replayed_keys: HashMap<Fingerprint, i64>,
    /// For each group's position: before the oldest source record from there on, and after the newest before it.
    around: BTreeMap<Position, (Position, Position)>,
    /// What today's topology mirrors, and it lacks.
    lacking: RangeSet<i64>,
    source_start: Position,
    mirror_start: Position,
}

impl OldStretch {
    /// In the source, for a group that has read the source up to `earlier` and then the mirror up to `position`.
    pub fn goes_on_at(&self, position: Position, earlier: Position) -> Position {
        // Retention has overtaken it.
        let unread = if position < self.mirror_start {
            earlier.min(self.around[&position].0)
        } else {
            self.around[&position].0
        };
        let not_read_on_source = earlier.next_offset().min(i64::MAX - 1)..i64::MAX;
        let lacking = self.lacking.overlapping(&not_read_on_source).next();
        let lacking = lacking.map_or(Position::MAX, |run| Position::before(run.start).max(earlier));
        unread.min(lacking).max(self.source_start)
    }

    /// Whether a later record of its key was replayed. A new copy of this one would let the cleaner
    /// remove that replay before it has been carried over.
    pub fn has_later_replay(&self, source: &Record) -> bool {
        let replayed = Fingerprint::of_key(source).and_then(|key| self.replayed_keys.get(&key));
        replayed.is_some_and(|offset| *offset > source.offset)
    }

    /// After the newest source record that a group at this position can have read.
    pub fn read_up_to(&self, position: Position) -> Position {
        self.around[&position].1
    }
}

impl OldStretchQuestion<'_> {
    /// `progress` is told how far in the mirror it has got.
    pub fn answer<L: Log>(
        &self,
        logs: &mut Logs<L>,
        source_lookup: &mut L,
        processor: &mut WaitingProcessor,
        mut progress: impl FnMut(Position),
    ) -> Result<OldStretch> {
        let (source, mirror_start) = (logs.source.bounds(), logs.mirror.bounds().start);
        let mut found = OldStretch {
            source_start: source.start.max(self.first),
            mirror_start,
            ..OldStretch::default()
        };
        // Each covers the records from its position up to the next one's.
        let mut lowest: BTreeMap<_, _> = self
            .positions
            .iter()
            .chain([&Position::default()])
            .map(|at| (*at, self.committed))
            .collect();
        let mut highest = BTreeMap::<Position, Position>::new();
        let (mut lacking, mut lookups) = (Lacking::default(), Lookups::default());
        let mut cleaned_tombstones = HashMap::new();
        // The keys whose last copy so far is a value that compaction has removed from the source.
        let mut cleaned_values = HashSet::new();
        let (mut reached, mut is_before_mirror) = (self.first, mirror_start > Position::default());

        logs.source.seek(self.first..source.end)?;
        logs.mirror.seek(mirror_start..self.cut)?;
        while let Some(mirrored) = logs.mirror.read()? {
            progress(Position::after(mirrored.offset));
            let Some(origin) = logs.origin(&mirrored) else {
                found.producers_records += 1;
                continue;
            };
            let offset = origin.offset();
            let original = lookups.record_at(source_lookup, offset)?;
            let sameness = match &original {
                Some(original) if !origin.is_mended() => Some(
                    Identity::of(self.topic, original, processor)?.compare(self.topic, &mirrored),
                ),
                other => other.as_ref().map(|_| Sameness::Same),
            };
            let is_repeat = reached.has_passed(offset);
            let key = Fingerprint::of_key(&mirrored);
            cleaned_values.remove(&key);
            if source.start.has_passed(offset) {
                found.last_expired = found.last_expired.max(Some(offset));
            }
            match sameness {
                Some(Sameness::Different) if self.may_have_earlier_source => {
                    found.add_sole_copy(mirrored.offset)
                }
                // An application that reads the mirror and writes to it can pass our headers on.
                Some(Sameness::Different) if is_repeat => found.producers_records += 1,
                Some(_) if !self.first.has_passed(offset) => _ = cleaned_tombstones.remove(&key),
                // Compaction has removed it for a later record of its key, unless it was the last.
                None if self.topic.source.config().is_compacted()
                    && source.contains(&Position::before(offset)) =>
                {
                    cleaned_tombstones
                        .extend(mirrored.value.is_none().then_some((key, mirrored.offset)));
                    cleaned_values.extend(mirrored.value.is_some().then_some(key));
                }
                _ => found.add_sole_copy(mirrored.offset),
            }
            if sameness.is_some_and(|sameness| sameness != Sameness::Different) {
                found.note_letter(self.dead_letters, &mirrored, offset, origin.is_mended());
                if let Some((key, original)) = key.zip(original.as_ref())
                    && self.topic.has_compacted_mirror()
                    && self.dead_letters.contains(&offset)
                    && (origin.is_mended()
                        || processor
                            .process(original, |outcome| matches!(outcome, Outcome::Mirror(..)))?)
                {
                    let highest = found.replayed_keys.entry(key).or_default();
                    *highest = offset.max(*highest);
                }
            }

            if self.old_end.has_passed(mirrored.offset) {
                let (position, low) = lowest
                    .range_mut(..=Position::before(mirrored.offset))
                    .next_back()
                    .expect("one is 0");
                *low = Position::before(offset).min(*low);
                highest
                    .entry(*position)
                    .and_modify(|high| *high = Position::after(offset).max(*high))
                    .or_insert(Position::after(offset));
                if !is_repeat && sameness != Some(Sameness::Different) {
                    self.pass_over(
                        logs,
                        processor,
                        &mut lacking,
                        Position::before(offset),
                        is_before_mirror,
                    )?;
                    logs.source.read_before(Position::after(offset))?;
                    reached = Position::after(offset);
                }
                is_before_mirror &= origin.is_out_of_turn();
                lacking.found(offset, mirrored.key.as_deref());
            }
        }
        self.pass_over(logs, processor, &mut lacking, self.committed, is_before_mirror)?;
        cleaned_tombstones
            .into_values()
            .for_each(|mirror_offset| found.add_sole_copy(mirror_offset));
        logs.source.seek(source)?;
        while !cleaned_values.is_empty()
            && let Some(record) = logs.source.read()?
        {
            cleaned_values.remove(&Fingerprint::of_key(&record));
        }
        found.undeleted_keys = cleaned_values.len();
        found.lacking = lacking.offsets;
        for position in self.positions {
            let low =
                lowest.range(position..).map(|(_, low)| *low).min().expect("it is among them");
            let high = highest.range(..position).map(|(_, high)| *high).max().unwrap_or_default();
            found.around.insert(*position, (low, high));
        }
        Ok(found)
    }

    /// Notes the source records before `limit` that the old stretch lacks. Dead letters are left out because a
    /// replay reaches every group, and expired records because the mirror once had them.
    fn pass_over<L: Log>(
        &self,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        lacking: &mut Lacking,
        limit: Position,
        is_before_mirror: bool,
    ) -> Result<()> {
        let promised = self.topic.promised_config();
        while let Some(record) = logs.source.read_before(limit)? {
            let has_expired = is_before_mirror
                && [self.topic.source.config(), &promised]
                    .iter()
                    .any(|config| config.is_past_retention(record.timestamp, self.now_ms));
            if !has_expired
                && !self.dead_letters.contains(&record.offset)
                && processor.process(&record, |outcome| matches!(outcome, Outcome::Mirror(..)))?
            {
                lacking.add(&record, self.topic.has_compacted_mirror());
            }
        }
        Ok(())
    }
}

impl OldStretch {
    fn add_sole_copy(&mut self, mirror_offset: i64) {
        self.sole_copies += 1;
        self.last_sole_copy = self.last_sole_copy.max(Some(mirror_offset));
    }

    fn note_letter(
        &mut self,
        dead_letters: &RangeSet<i64>,
        mirrored: &Record,
        offset: i64,
        is_mended: bool,
    ) {
        if dead_letters.contains(&offset) {
            self.delivered.insert(only(offset));
        }
        if is_mended {
            self.mended.insert(offset, mirrored.offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{COMPACTED, Topics, order, processor};

    #[test]
    fn a_key_is_undeleted_only_if_the_source_has_no_record_of_it_left() {
        let mut topics = Topics::new(COMPACTED, COMPACTED);
        for (serial, key) in (0..).zip(["deleted", "updated", "kept"]) {
            topics.mirror(order(serial).with_key(key));
        }
        let committed = topics.logs.source.bounds().end;
        topics.logs.source.append(order(3).with_key("updated"));
        topics.logs.source.records.drain(..2);
        let (end, mut lookup) = (topics.logs.mirror.bounds().end, topics.logs.source.clone());
        let question = OldStretchQuestion {
            topic: &topics.topic,
            old_end: end,
            cut: end,
            first: Position::default(),
            committed,
            dead_letters: &RangeSet::new(),
            may_have_earlier_source: false,
            positions: &[],
            now_ms: 0,
        };
        let found =
            question.answer(&mut topics.logs, &mut lookup, &mut processor(&topics.topic), |_| {});
        assert_eq!(found.unwrap().undeleted_keys, 1);
    }
}
