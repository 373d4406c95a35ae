//! Walks a source partition, its mirror and its dead letters side by side.
//!
//! Memory grows only with what is wrong or unusual: runs of absent offsets, dead letters and, on a
//! compacted mirror, the keys of absent records.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use super::compare::{Comparer, Likeness};
use super::{Counts, Finding, Kind, PartitionReport, Report, Request};
use crate::clock::now_ms;
use crate::kafka::{Scanner, TopicConfig};
use crate::migrate::Migration;
use crate::migrate::log::{KafkaLog, Log, Logs, Origin};
use crate::migrate::payload::Decoders;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Position, Record};
use crate::runtime::SourceTopic;
use crate::topology::{Outcome, Processor};

/// Beyond this many keys, an absent record on a compacted mirror is taken as compacted unproven.
const MAX_KEYS: usize = 500_000;
/// Reading on through this many offsets is cheaper than a seek.
const NEAR: u64 = 2000;

/// The consumers of an audit, which are used for one partition after another.
pub(super) struct Readers {
    logs: Logs<KafkaLog>,
    dead_letters: KafkaLog,
    /// The source again, for mirror records that come after their turn.
    lookback: KafkaLog,
    scanner: Scanner,
}

impl Readers {
    pub fn new(migration: &Migration) -> Result<Self> {
        Ok(Self {
            logs: migration.logs()?,
            dead_letters: migration.output_log()?,
            lookback: migration.source_log()?,
            scanner: migration.scanner()?,
        })
    }
}

pub(super) struct Audit<'a> {
    migration: &'a Migration,
    readers: &'a mut Readers,
    topic: &'a SourceTopic,
    report: &'a mut Report,
    max_named: u64,
    comparer: Comparer,
    counts: Counts,
    window: Range<Position>,
    /// Every source record before this has had its turn.
    reached: Position,
    looked_back_to: Option<Position>,
    absent: RangeSet<i64>,
    /// Dead letters that no replay has been seen for.
    dead: RangeSet<i64>,
    /// For the hash of each key, the absent record that a later one with that key would excuse.
    keys: HashMap<u64, i64>,
    hasher: RandomState,
    /// Retention has cut the log, and its first record of ours is yet to come.
    is_before_mirror: bool,
    is_before_dead_letters: bool,
}

impl<'a> Audit<'a> {
    pub fn run(
        migration: &'a Migration,
        readers: &'a mut Readers,
        (topic, number): (&'a SourceTopic, i32),
        window: Range<Position>,
        request: Request,
        report: &'a mut Report,
        progress: &dyn Fn(Position),
    ) -> Result<()> {
        readers.logs.turn_to(topic, number)?;
        readers.lookback.turn_to(&topic.route.source, Some(&topic.source), number)?;
        let wrapped = number
            % topic.dead_letters.as_ref().map_or(1, |found| found.info.partition_count().max(1));
        readers.dead_letters.turn_to(
            &topic.route.dead_letters,
            topic.dead_letters.as_ref(),
            wrapped,
        )?;
        readers.dead_letters.seek(readers.dead_letters.bounds())?;
        let is_before_dead_letters = readers.dead_letters.bounds().start > Position::default();
        let logs = &mut readers.logs;
        let mirror = logs.mirror.bounds();
        let start =
            if request.since.is_some() { logs.scan_start(window.start)? } else { mirror.start };
        logs.mirror.seek(start..mirror.end)?;
        logs.source.seek(window.start..logs.source.bounds().end)?;

        let mut audit = Self {
            comparer: Comparer {
                processor: Processor::new(&topic.route, &migration.job.schemas),
                decoders: Decoders::default(),
            },
            migration,
            readers,
            topic,
            report,
            max_named: request.max_named,
            counts: Counts::default(),
            reached: window.start,
            window,
            looked_back_to: None,
            absent: RangeSet::new(),
            dead: RangeSet::new(),
            keys: HashMap::new(),
            hasher: RandomState::new(),
            is_before_mirror: mirror.start > Position::default(),
            is_before_dead_letters,
        };
        while let Some(mirrored) = audit.readers.logs.mirror.read()? {
            let is_past_window = audit.look_at(&mirrored)?;
            if is_past_window
                && request.until.is_some()
                && audit.reached >= audit.window.end
                && audit.absent.is_empty()
            {
                break;
            }
            if mirrored.offset % 1024 == 0 {
                progress(audit.reached);
            }
        }
        audit.conclude()
    }

    /// Returns whether the record's source is after the window.
    fn look_at(&mut self, mirrored: &Record) -> Result<bool> {
        let source = self.readers.logs.source.bounds();
        let Some(origin) = self
            .readers
            .logs
            .origin(mirrored)
            .filter(|origin| source.end.has_passed(origin.offset))
        else {
            self.find(
                Kind::Foreign,
                None,
                Some(mirrored),
                "it names no record of this source partition",
            );
            return Ok(false);
        };
        let offset = origin.offset;
        let is_past_window = !self.window.end.has_passed(offset);
        if source.start.has_passed(offset) {
            *self.counts.of(Kind::Expired) += 1;
        } else if is_past_window {
            self.pass_over(self.window.end)?;
        } else if self.window.start.has_passed(offset) {
            // Before the window.
        } else if origin.is_replay || self.reached.has_passed(offset) {
            self.pass_over(Position::after(offset))?;
            self.look_at_late(mirrored, origin)?;
        } else {
            self.pass_over(Position::before(offset))?;
            self.reached = Position::after(offset);
            let source = self.readers.logs.source.read_at(offset)?;
            source.iter().for_each(|source| self.excuse_earlier(source));
            if self.matches(source, mirrored, offset)? {
                *self.counts.of(Kind::Mirrored) += 1;
            }
        }
        self.is_before_mirror &= origin.is_replay;
        Ok(is_past_window)
    }

    fn look_at_late(
        &mut self,
        mirrored: &Record,
        Origin { offset, is_replay }: Origin,
    ) -> Result<()> {
        let (lookback, here) = (&mut self.readers.lookback, Position::before(offset));
        if self
            .looked_back_to
            .replace(Position::after(offset))
            .is_none_or(|last| last > here || last.distance_to(here) > NEAR)
        {
            lookback.seek(here..self.window.end)?;
        }
        let source = lookback.read_at(offset)?;
        let was_absent = self.absent.contains(&offset);
        self.absent.remove(offset..offset + 1);
        if !self.matches(source, mirrored, offset)? {
            return Ok(());
        }
        let was_dead = self.dead.contains(&offset);
        if is_replay && (was_absent || was_dead) {
            self.dead.remove(offset..offset + 1);
            *self.counts.of(Kind::Replayed) += 1;
            *self.counts.of(Kind::DeadLettered) -= u64::from(was_dead);
        } else if was_absent && self.compacted_mirror().is_some() {
            // A duplicate whose first copy has been compacted away.
            *self.counts.of(Kind::Mirrored) += 1;
        } else if was_absent {
            self.find(
                Kind::Reordered,
                Some(offset),
                Some(mirrored),
                "it comes after a later record",
            );
        } else {
            self.find(
                Kind::Duplicated,
                Some(offset),
                Some(mirrored),
                "an identical copy of an earlier record",
            );
        }
        Ok(())
    }

    /// Whether a mirror record is what its source gives. If not, it is accounted for here.
    fn matches(&mut self, source: Option<Record>, mirrored: &Record, offset: i64) -> Result<bool> {
        let Some(source) = source else {
            if self.topic.source.config.is_compacted() {
                *self.counts.of(Kind::Compacted) += 1;
            } else if self.readers.lookback.has_expired(offset)? {
                *self.counts.of(Kind::Expired) += 1;
            } else {
                self.find(
                    Kind::Foreign,
                    Some(offset),
                    Some(mirrored),
                    "the source has no record at that offset",
                );
            }
            return Ok(false);
        };
        match self.comparer.compare(&self.migration.job.schemas, &source, mirrored)? {
            Likeness::Same => {}
            Likeness::SameOnce => *self.counts.of(Kind::CheckedOnce) += 1,
            Likeness::Different(how) => {
                self.find(Kind::Altered, Some(offset), Some(mirrored), &how);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Accounts for the source records before `limit`, for which the mirror had nothing in turn.
    fn pass_over(&mut self, limit: Position) -> Result<()> {
        while self.reached < limit
            && self.readers.logs.source.peek()?.is_some_and(|next| limit.has_passed(next.offset))
            && let Some(source) = self.readers.logs.source.read()?
        {
            let offsets = source.offset..source.offset + 1;
            match self.account_for(&source)? {
                Some(Kind::Altered) => self.find(
                    Kind::Altered,
                    Some(source.offset),
                    None,
                    "its dead letter holds another record",
                ),
                Some(kind) => {
                    *self.counts.of(kind) += 1;
                    self.dead.extend((kind == Kind::DeadLettered).then_some(offsets));
                }
                None => self.absent.insert(offsets),
            }
        }
        self.reached = self.reached.max(limit);
        Ok(())
    }

    fn account_for(&mut self, source: &Record) -> Result<Option<Kind>> {
        if let Some(is_intact) = self.take_dead_letter(source)? {
            return Ok(Some(if is_intact { Kind::DeadLettered } else { Kind::Altered }));
        }
        let kind = self.migration.job.schemas.process(
            &mut self.comparer.processor,
            source,
            |outcome| match outcome {
                Outcome::Filtered(_) => Some(Kind::Filtered),
                Outcome::DeadLetter(_) if self.is_before_dead_letters => Some(Kind::Expired),
                _ => self.is_before_mirror.then_some(Kind::Expired),
            },
        )?;
        let (None, Some(mirror), Some(key)) =
            (kind, self.compacted_mirror(), source.key.as_deref())
        else {
            return Ok(kind);
        };
        self.excuse_earlier(source);
        let age = now_ms().saturating_sub(source.timestamp.unwrap_or(0));
        let is_spent_tombstone = source.value.is_none()
            && mirror.number("delete.retention.ms").is_none_or(|kept| age > kept);
        if is_spent_tombstone || self.keys.len() >= MAX_KEYS {
            return Ok(Some(Kind::Compacted));
        }
        self.keys.insert(self.hasher.hash_one(key), source.offset);
        Ok(None)
    }

    /// Whether the record's dead letter holds it unchanged; `None` if that does not come next.
    fn take_dead_letter(&mut self, source: &Record) -> Result<Option<bool>> {
        let Readers { dead_letters, logs, .. } = self.readers;
        while let Some(record) = dead_letters.peek()? {
            let letter = DeadLetter::read(record)
                .filter(|letter| letter.source.offset_in(&logs.partition).is_some());
            if let Some(letter) = &letter {
                if letter.source.offset > source.offset {
                    break;
                }
                self.is_before_dead_letters = false;
                if letter.source.offset == source.offset {
                    let is_same = |copy: Record| {
                        (&copy.key, &copy.value, &copy.headers)
                            == (&source.key, &source.value, &source.headers)
                    };
                    return Ok(Some(letter.original().is_none_or(is_same)));
                }
            }
            dead_letters.read()?;
        }
        Ok(None)
    }

    fn compacted_mirror(&self) -> Option<&'a TopicConfig> {
        self.topic
            .mirror
            .as_ref()
            .map(|mirror| &*mirror.config)
            .filter(|config| config.is_compacted())
    }

    /// Compaction may have removed an absent record once a later one has the same key.
    fn excuse_earlier(&mut self, source: &Record) {
        let key = source.key.as_deref().filter(|_| !self.keys.is_empty());
        let earlier = key.and_then(|key| self.keys.remove(&self.hasher.hash_one(key)));
        if let Some(offset) = earlier.filter(|offset| self.absent.contains(offset)) {
            self.absent.remove(offset..offset + 1);
            *self.counts.of(Kind::Compacted) += 1;
        }
    }

    fn conclude(mut self) -> Result<()> {
        self.pass_over(self.window.end)?;
        while !self.keys.is_empty()
            && let Some(later) = self.readers.logs.source.read()?
        {
            self.excuse_earlier(&later);
        }
        let partition = self.readers.logs.partition.clone();
        if !self.absent.is_empty() {
            // Dead letters can be out of turn, or on another partition if their topic has grown.
            self.migration.each_dead_letter(
                &mut self.readers.scanner,
                self.topic,
                |letter, _| {
                    if let Some(offset) = letter
                        .source
                        .offset_in(&partition)
                        .filter(|offset| self.absent.contains(offset))
                    {
                        self.absent.remove(offset..offset + 1);
                        *self.counts.of(Kind::DeadLettered) += 1;
                    }
                    Ok(())
                },
            )?;
        }
        for offset in std::mem::take(&mut self.absent).into_iter().flatten() {
            self.find(
                Kind::Missing,
                Some(offset),
                None,
                "it is on neither the mirror nor the dead-letter topic",
            );
        }
        self.report.totals.add(&self.counts);
        let source = self.readers.logs.source.bounds();
        self.report.partitions.push(PartitionReport {
            topic: partition.topic.to_string(),
            partition: partition.number,
            from: self.window.start,
            to: self.window.end,
            pending: self
                .migration
                .position(&partition)
                .unwrap_or(source.start)
                .distance_to(source.end),
            counts: self.counts,
        });
        Ok(())
    }

    fn find(&mut self, kind: Kind, offset: Option<i64>, mirrored: Option<&Record>, detail: &str) {
        *self.counts.of(kind) += 1;
        if self.report.totals.get(kind) + self.counts.get(kind) <= self.max_named {
            let partition = &self.readers.logs.partition;
            self.report.findings.push(Finding {
                kind,
                topic: partition.topic.to_string(),
                partition: partition.number,
                offset,
                mirror_offset: mirrored.map(|record| record.offset),
                detail: detail.to_owned(),
            });
        }
    }
}
