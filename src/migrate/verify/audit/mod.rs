//! Walks a source partition, its mirror and its dead letters side by side.
//!
//! Memory grows only with what is wrong or unusual: runs of absent offsets, and dead letters.

mod conclude;

use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use super::absent::Absent;
use super::compare::{Comparer, Likeness};
use super::mirror_digest::MirrorHasher;
use super::report::{Kind, Tally};
use super::{Assignment, Request};
use crate::clock::now_ms;
use crate::migrate::Migration;
use crate::migrate::log::{KafkaLog, Log, Logs, only};
use crate::migrate::open_letters::Letters;
use crate::migrate::payload::Decoders;
use crate::migrate::recent_ids::RecentIds;
use crate::mirror::{Guarantee, Origin, SourceTopic};
use crate::record::{Position, Record};
use crate::topology::{Outcome, WaitingProcessor};

/// Reading on through this many offsets is cheaper than a seek.
const NEAR: u64 = 2000;

/// The consumers of an audit, which are used for one partition after another.
pub(super) struct Readers {
    logs: Logs<KafkaLog>,
    dead_letters: KafkaLog,
    /// The source again, for mirror records that come after their turn.
    lookback: KafkaLog,
    /// Of one topic, since a publisher's retry may go to another partition.
    recent_ids: RecentIds,
}

impl Readers {
    pub fn new(migration: &Migration) -> Self {
        Self {
            logs: migration.logs(),
            dead_letters: migration.output_log(),
            lookback: migration.source_log(),
            recent_ids: RecentIds::default(),
        }
    }

    pub fn begin_topic(&mut self) {
        self.recent_ids = RecentIds::default();
    }

    fn open(&mut self, assignment: &Assignment, request: Request) -> Result<()> {
        let (topic, number, window) =
            (assignment.topic, assignment.partition.number, &assignment.window);
        self.logs.turn_to(topic, number)?;
        self.lookback.turn_to(&topic.route.source, topic.source.described(), number)?;
        let count =
            topic.dead_letters.as_ref().map_or(1, |found| found.info.partition_count().max(1));
        self.dead_letters.turn_to(
            &topic.route.dead_letters,
            topic.dead_letters.as_ref(),
            number % count,
        )?;
        let mirror = self.logs.mirror.bounds();
        let start = if request.since.is_some() {
            self.logs.scan_start(window.start)?
        } else {
            mirror.start
        };
        self.logs.mirror.seek(start..mirror.end)?;
        self.logs.source.seek(window.start..self.logs.source.bounds().end)
    }
}

pub(super) struct Audit<'a> {
    migration: &'a Migration,
    readers: &'a mut Readers,
    topic: &'a SourceTopic,
    tally: Tally<'a>,
    comparer: Comparer<'a>,
    window: Range<Position>,
    /// Every source record before this has had its turn.
    reached: Position,
    /// After the latest source record that the mirror names, inside the window or not.
    mirrored_up_to: Option<Position>,
    looked_back_to: Option<Position>,
    absent: Absent,
    letters: Letters,
    /// Those that are counted as dead letters, until a replay is seen.
    dead: RangeSet<i64>,
    /// The mirror's offsets have had no hole up to here; `None` once they have had one.
    gapless_to: Option<Position>,
    /// The records that the mirror passed over while it had no hole, so that no first copy of
    /// theirs can have been removed.
    never_written: RangeSet<i64>,
    /// Retention has cut the log, and its first record of ours is yet to come.
    is_before_mirror: bool,
    /// Retention has cut the dead-letter topic.
    are_dead_letters_cut: bool,
    is_promoted: bool,
    hasher: Option<MirrorHasher>,
}

impl<'a> Audit<'a> {
    pub fn run(
        migration: &'a Migration,
        readers: &'a mut Readers,
        assignment: Assignment<'a>,
        request: Request,
        tally: Tally<'a>,
        progress: &dyn Fn(Position),
    ) -> Result<()> {
        readers.open(&assignment, request)?;
        let Assignment { topic, window, first, letters, .. } = assignment;
        let mut audit = Self {
            comparer: Comparer {
                processor: WaitingProcessor::new(&topic.route, &migration.job.schemas),
                decoders: Decoders::default(),
            },
            is_before_mirror: readers.logs.mirror.bounds().start > Position::default(),
            is_promoted: request.as_promoted || migration.state().promotion(topic).is_some(),
            hasher: request.with_digests.then(|| MirrorHasher::new(readers.logs.mirror.bounds())),
            are_dead_letters_cut: readers.dead_letters.bounds().start > Position::default(),
            migration,
            readers,
            topic,
            tally,
            reached: window.start,
            window,
            mirrored_up_to: None,
            looked_back_to: None,
            absent: Absent::default(),
            letters,
            dead: RangeSet::new(),
            gapless_to: Some(Position::default()),
            never_written: RangeSet::new(),
        };
        while let Some(mirrored) = audit.readers.logs.mirror.read()? {
            if let Some(hasher) = &mut audit.hasher {
                hasher.add(&mirrored);
            }
            let is_past_window = audit.look_at(&mirrored)?;
            if is_past_window
                && request.until.is_some()
                && audit.reached >= audit.window.end
                && audit.absent.is_empty()
                && audit.dead.is_empty()
            {
                break;
            }
            if mirrored.offset % 1024 == 0 {
                progress(audit.reached);
            }
        }
        audit.conclude(first, request)
    }

    /// Returns whether the record's source is after the window.
    fn look_at(&mut self, mirrored: &Record) -> Result<bool> {
        let is_gapless = self.gapless_to == Some(Position::before(mirrored.offset));
        self.gapless_to = is_gapless.then_some(Position::after(mirrored.offset));
        let source = self.readers.logs.source.bounds();
        let origin = self.readers.logs.origin(mirrored);
        if origin.is_none() && self.is_promoted {
            self.tally.count(Kind::Native);
            self.letters.close_predecessors(i64::MAX, mirrored.key.as_deref());
            return Ok(false);
        }
        let Some(origin) = origin.filter(|origin| source.end.has_passed(origin.offset())) else {
            let detail = "it names no record of this source partition";
            self.tally.find(Kind::Foreign, None, Some(mirrored.offset), detail);
            return Ok(false);
        };
        let offset = origin.offset();
        self.mirrored_up_to = self.mirrored_up_to.max(Some(Position::after(offset)));

        let is_past_window = !self.window.end.has_passed(offset);
        if source.start.has_passed(offset) {
            self.tally.count(Kind::Expired);
        } else if is_past_window {
            self.pass_over(self.window.end)?;
        } else if self.window.start.has_passed(offset) {
            // It lies before the window.
        } else if origin.is_replay() || self.reached.has_passed(offset) {
            self.pass_over(Position::after(offset))?;
            self.look_at_late(mirrored, origin)?;
        } else {
            self.pass_over(Position::before(offset))?;
            self.reached = Position::after(offset);
            let source = self.readers.logs.source.read_at(offset)?;
            self.explain_predecessor(offset, mirrored);
            if self.matches(source, mirrored, offset)? {
                self.tally.count(Kind::Mirrored);
                let id = self.topic.route.id_of(mirrored);
                if id.is_some_and(|id| self.readers.recent_ids.is_repeated(id)) {
                    self.tally.count(Kind::RepeatedIds);
                }
            }
        }
        self.letters.close(offset);
        self.letters.close_predecessors(offset, mirrored.key.as_deref());
        self.is_before_mirror &= origin.is_replay();
        Ok(is_past_window)
    }

    fn look_at_late(&mut self, mirrored: &Record, origin: Origin) -> Result<()> {
        let (offset, is_replay) = (origin.offset(), origin.is_replay());
        let here = Position::before(offset);
        let last = self.looked_back_to.replace(Position::after(offset));
        if last.is_none_or(|last| last > here || last.distance_to(here) > NEAR) {
            self.readers.lookback.seek(here..self.window.end)?;
        }
        let source = self.readers.lookback.read_at(offset)?;
        let was_absent = self.absent.remove(offset);
        self.explain_predecessor(offset, mirrored);
        let is_first_copy = self.never_written.contains(&offset);
        self.never_written.remove(only(offset));
        // Only a record that had a dead letter may differ from its source.
        let is_mended = origin.is_mended()
            && (self.letters.all().contains(&offset) || (was_absent && self.are_dead_letters_cut));
        if is_mended {
            self.tally.count(Kind::Mended);
        } else if !self.matches(source, mirrored, offset)? {
            return Ok(());
        }

        let was_dead = self.dead.contains(&offset);
        let may_be_duplicate = self.topic.has_compacted_mirror()
            && self.migration.job.guarantee() == Guarantee::AtLeastOnce
            && !is_first_copy;
        if is_replay && (was_absent || was_dead) {
            self.tally.count(Kind::Replayed);
            if was_dead {
                self.dead.remove(only(offset));
                self.tally.uncount(Kind::DeadLettered);
            }
        } else if was_absent && may_be_duplicate {
            // Compaction removes a first copy for its own duplicate.
            self.tally.count(Kind::Mirrored);
            self.tally.count(Kind::Assumed);
        } else if was_absent || is_first_copy {
            let detail = "it comes after a later record";
            self.tally.find(Kind::Reordered, Some(offset), Some(mirrored.offset), detail);
        } else {
            let detail = "an identical copy of an earlier record";
            self.tally.find(Kind::Duplicated, Some(offset), Some(mirrored.offset), detail);
        }
        Ok(())
    }

    /// Whether a mirror record is what its source gives. If not, it is accounted for here.
    fn matches(&mut self, source: Option<Record>, mirrored: &Record, offset: i64) -> Result<bool> {
        let Some(source) = source else {
            if self.topic.source.config().is_compacted() {
                self.tally.count(Kind::Compacted);
            } else if self.readers.lookback.has_expired(offset)? {
                self.tally.count(Kind::Expired);
            } else {
                let detail = "the source has no record at that offset";
                self.tally.find(Kind::Foreign, Some(offset), Some(mirrored.offset), detail);
            }
            return Ok(false);
        };
        match self.comparer.compare(&source, mirrored)? {
            Likeness::Same => {}
            Likeness::SameOnce => self.tally.count(Kind::CheckedOnce),
            Likeness::Different(how) => {
                self.tally.find(Kind::Altered, Some(offset), Some(mirrored.offset), &how);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Accounts for the source records before `limit`, for which the mirror had nothing in turn.
    fn pass_over(&mut self, limit: Position) -> Result<()> {
        while self.reached < limit
            && let Some(source) = self.readers.logs.source.read_before(limit)?
        {
            self.account_for(&source)?;
        }
        self.reached = self.reached.max(limit);
        Ok(())
    }

    fn account_for(&mut self, source: &Record) -> Result<()> {
        let offset = source.offset;
        if self.letters.differs_from(source) {
            self.tally.find(
                Kind::Altered,
                Some(offset),
                None,
                "its dead letter holds another record",
            );
            return Ok(());
        }
        let (is_filtered, is_defective) = self.comparer.processor.process(source, |outcome| {
            (matches!(outcome, Outcome::Filtered(_)), matches!(outcome, Outcome::DeadLetter(_)))
        })?;
        if is_filtered {
            self.letters.close(offset);
        } else {
            self.letters.close_predecessors(offset, source.key.as_deref());
        }
        if self.letters.all().contains(&offset) {
            self.tally.count(Kind::DeadLettered);
            self.dead.insert(only(offset));
            // The dead letter lacks the key if it is a pointer.
            if let Some(key) = source.key.as_deref().filter(|_| self.topic.is_table()) {
                self.letters.await_successor(offset, key);
            }
            return Ok(());
        }
        if is_filtered {
            self.tally.count(Kind::Filtered);
            return Ok(());
        }

        let is_before_dead_letters = self.are_dead_letters_cut
            && self.letters.all().first().is_none_or(|first| offset < first.start);
        let is_before_start = self.is_before_mirror || (is_defective && is_before_dead_letters);
        let may_be_compacted = self.topic.has_compacted_mirror() && !is_defective;
        if may_be_compacted {
            self.explain_predecessor(offset, source);
            if self.gapless_to.is_some() {
                self.never_written.insert(only(offset));
            }
        }
        if is_before_start
            && self.topic.source.config().is_past_retention(source.timestamp, now_ms())
        {
            self.tally.count(Kind::Expired);
        } else if let Some(key) = source.key.as_deref().filter(|_| may_be_compacted)
            && (self.is_spent_tombstone(source) || !self.absent.await_successor(offset, key))
        {
            // The comparison of last values finds out if its key is wrong for the lack of it.
            self.tally.count(Kind::Compacted);
        } else {
            self.absent.insert(offset, is_before_start);
        }
        Ok(())
    }

    /// Whether the mirror's cleaner may have removed this record by itself.
    fn is_spent_tombstone(&self, source: &Record) -> bool {
        let kept = self
            .topic
            .mirror
            .as_ref()
            .and_then(|mirror| mirror.config.number("delete.retention.ms"));
        let age = now_ms().saturating_sub(source.timestamp.unwrap_or(0));
        source.value.is_none() && kept.is_none_or(|kept| age > kept)
    }

    /// Compaction may have removed an absent record once a later one has the same key.
    fn explain_predecessor(&mut self, source_offset: i64, later: &Record) {
        if self.absent.remove_predecessor(source_offset, later.key.as_deref()) {
            self.tally.count(Kind::Compacted);
        }
    }
}
