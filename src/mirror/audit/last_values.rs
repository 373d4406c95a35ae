//! Compares each key's last value on the mirror with its last value on the source.
//!
//! A mirror can hold every record and still be the wrong table: a late duplicate brings an old value
//! back, and a tombstone can be cleaned before it is mirrored. Memory is bounded by taking the keys
//! in shares, with one pass over both logs for each.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use super::counts::Kind;
use super::tally::Tally;
use crate::mirror::identity::may_be_older;
use crate::mirror::log::{Log, Logs};
use crate::protocol::TopicConfig;
use crate::record::{Position, Record};
use crate::topology::{Outcome, WaitingProcessor};

/// Just under what makes a hash table of 2^20 entries grow.
const MAX_KEYS: usize = 900_000;
/// While a log is read, compaction can remove a record for one that lies past its bounds. So the
/// reading follows the log this often, or until it has not grown.
const FOLLOW_ROUNDS: usize = 2;

/// The keys whose hash leaves this remainder.
#[derive(Clone, Copy)]
struct Share {
    modulus: u64,
    remainder: u64,
}

/// A key's last record on the mirror.
#[derive(Clone, Copy)]
struct Mirrored {
    source_offset: i64,
    mirror_offset: i64,
    /// The hash of its value; `None` for a tombstone.
    value: Option<NonZeroU64>,
    /// The timestamp of the key's last producer's record, unless a later value has followed it.
    producers_time: Option<Option<i64>>,
}

#[derive(Clone, Copy)]
enum KeyState {
    /// The source has shown neither this record nor a later one with its key.
    Unconfirmed(Mirrored),
    Current(Mirrored),
    /// The source has another value at this offset.
    Outdated(Mirrored, i64),
    /// The source has a value at this offset, and the mirror has none.
    Lacking(i64),
}

pub(super) struct LastValues<'a, 'p, L> {
    pub logs: &'a mut Logs<L>,
    pub processor: &'a mut WaitingProcessor<'p>,
    pub source_config: &'a TopicConfig,
    /// An earlier audit has compared the keys as they were at these places.
    pub source_from: Position,
    pub mirror_from: Position,
    /// Later records are pending, and so no reason for a value to be stale.
    pub committed: Position,
    /// Source records that are accounted for in another way, as dead letters or findings.
    pub explained: &'a RangeSet<i64>,
    /// Where records were taken as compacted without a look for their successors.
    pub untracked: Range<Position>,
    /// A tombstone before this position may have been cleaned unread.
    pub doubt_before: Position,
    pub now_ms: i64,
}

struct Table {
    states: HashMap<u64, KeyState>,
    hasher: RandomState,
    share: Share,
    waiting: Vec<Share>,
}

impl Table {
    /// `None` for a key that belongs to another share.
    fn key_of(&self, record: &Record) -> Option<u64> {
        let hash = self.hasher.hash_one(record.key.as_deref()?);
        (hash % self.share.modulus == self.share.remainder).then_some(hash)
    }

    fn value_of(&self, record: &Record) -> Option<NonZeroU64> {
        record.value.as_deref().map(|value| NonZeroU64::MIN | self.hasher.hash_one(value))
    }

    /// Leaves half of the keys to a later pass when the table is full.
    fn set(&mut self, key: u64, state: KeyState) {
        self.states.insert(key, state);
        if self.states.len() >= MAX_KEYS {
            let Share { modulus, remainder } = self.share;
            self.share = Share { modulus: modulus * 2, remainder };
            self.waiting.push(Share { modulus: modulus * 2, remainder: remainder + modulus });
            self.states =
                self.states.drain().filter(|(hash, _)| hash % (modulus * 2) == remainder).collect();
        }
    }
}

impl<L: Log> LastValues<'_, '_, L> {
    pub fn compare(&mut self, tally: &mut Tally) -> Result<()> {
        let all = Share { modulus: 1, remainder: 0 };
        let mut table = Table {
            states: HashMap::new(),
            hasher: RandomState::new(),
            share: all,
            waiting: vec![all],
        };
        while let Some(share) = table.waiting.pop() {
            table.share = share;
            self.read_mirror(&mut table)?;
            self.read_source(&mut table)?;
            self.judge(&mut table, tally)?;
        }
        Ok(())
    }

    fn read_mirror(&mut self, table: &mut Table) -> Result<()> {
        self.logs.mirror.seek(self.mirror_from..self.logs.mirror.bounds().end)?;
        let mut rounds = FOLLOW_ROUNDS;
        while let Some(record) = read_following(&mut self.logs.mirror, &mut rounds)? {
            let Some(key) = table.key_of(&record) else { continue };
            // A foreign record is a finding of its own, and is treated as newer than any source.
            let origin = self.logs.origin(&record);
            let source_offset = origin.map_or(i64::MAX, |origin| origin.offset());
            let producers_time = match (origin, table.states.get(&key)) {
                (None, _) => Some(record.timestamp),
                (Some(origin), Some(KeyState::Unconfirmed(last))) if !origin.is_out_of_turn() => {
                    last.producers_time.filter(|time| may_be_older(record.timestamp, *time))
                }
                (Some(_), _) => None,
            };
            let mirrored = Mirrored {
                source_offset,
                mirror_offset: record.offset,
                value: table.value_of(&record),
                producers_time,
            };
            table.set(key, KeyState::Unconfirmed(mirrored));
        }
        Ok(())
    }

    fn read_source(&mut self, table: &mut Table) -> Result<()> {
        self.logs.source.follow()?;
        self.logs.source.seek(self.source_from..self.logs.source.bounds().end)?;
        let mut rounds = FOLLOW_ROUNDS;
        while let Some(record) = read_following(&mut self.logs.source, &mut rounds)? {
            let Some(key) = table.key_of(&record) else { continue };
            let state = match table.states.get(&key).copied() {
                Some(
                    KeyState::Unconfirmed(last)
                    | KeyState::Current(last)
                    | KeyState::Outdated(last, _),
                ) if record.offset < last.source_offset => {
                    continue;
                }
                Some(KeyState::Unconfirmed(last) | KeyState::Current(last)) => {
                    self.hold_against(last, &record, table)?.unwrap_or(KeyState::Current(last))
                }
                Some(outdated @ KeyState::Outdated(last, _)) => {
                    self.hold_against(last, &record, table)?.unwrap_or(outdated)
                }
                Some(KeyState::Lacking(_)) | None => {
                    if self.must_be_on_mirror(&record, table)? {
                        table.set(key, KeyState::Lacking(record.offset));
                    } else {
                        table.states.remove(&key);
                    }
                    continue;
                }
            };
            table.set(key, state);
        }
        Ok(())
    }

    /// What a source record says about its key's last mirror record, if anything.
    fn hold_against(
        &mut self,
        last: Mirrored,
        source: &Record,
        table: &Table,
    ) -> Result<Option<KeyState>> {
        // The audit has compared the record with its own source.
        if source.offset == last.source_offset {
            return Ok(None);
        }
        Ok(self.expected_value(source, table)?.map(|value| {
            if value == last.value {
                KeyState::Current(last)
            } else {
                KeyState::Outdated(last, source.offset)
            }
        }))
    }

    fn must_be_on_mirror(&mut self, source: &Record, table: &Table) -> Result<bool> {
        Ok(self.untracked.contains(&Position::before(source.offset))
            && !self.source_config.is_past_retention(source.timestamp, self.now_ms)
            && self.expected_value(source, table)?.flatten().is_some())
    }

    /// The value that a source record gives its key on the mirror; `None` if it has not changed it.
    fn expected_value(
        &mut self,
        source: &Record,
        table: &Table,
    ) -> Result<Option<Option<NonZeroU64>>> {
        if !self.committed.has_passed(source.offset) || self.explained.contains(&source.offset) {
            return Ok(None);
        }
        self.processor.process(source, |outcome| match outcome {
            Outcome::Mirror(expected, _) => Some(table.value_of(&expected)),
            _ => None,
        })
    }

    fn judge(&mut self, table: &mut Table, tally: &mut Tally) -> Result<()> {
        let source_start = self.logs.source.refresh_start()?;
        let is_compacted = self.source_config.is_compacted();
        let mut stale = Vec::new();
        for (_, state) in table.states.drain() {
            match state {
                KeyState::Current(last) | KeyState::Unconfirmed(last)
                    if last.producers_time.is_some() && last.source_offset != i64::MAX =>
                {
                    let detail =
                        "it has replaced a newer value that a producer wrote to the mirror";
                    stale.push((last.source_offset, Some(last.mirror_offset), detail));
                }
                KeyState::Current(_) => {}
                KeyState::Outdated(last, offset) => stale.push((
                    offset,
                    Some(last.mirror_offset),
                    "the mirror's last value of this key is an older one",
                )),
                KeyState::Lacking(offset) => {
                    stale.push((offset, None, "the mirror has no value of this key"))
                }
                KeyState::Unconfirmed(last) => {
                    if last.value.is_none()
                        || !self.committed.has_passed(last.source_offset)
                        || !is_compacted
                    {
                        continue;
                    }
                    // Without retention, a start that has moved is no excuse for a key in doubt.
                    let is_in_doubt = self.doubt_before.has_passed(last.source_offset)
                        && self.source_config.retention_ms().is_none()
                        && self.source_config.retention_bytes().is_none();
                    if source_start.has_passed(last.source_offset) && !is_in_doubt {
                        tally.count(Kind::Assumed);
                    } else {
                        stale.push((
                            last.source_offset,
                            Some(last.mirror_offset),
                            "the source has deleted this key, and the mirror keeps a value",
                        ));
                    }
                }
            }
        }
        stale.sort_unstable();
        for (offset, mirror_offset, detail) in stale {
            tally.find(Kind::Stale, Some(offset), mirror_offset, detail);
        }
        Ok(())
    }
}

fn read_following(log: &mut impl Log, rounds: &mut usize) -> Result<Option<Record<'static>>> {
    loop {
        let record = log.read()?;
        if record.is_some() || *rounds == 0 || !log.follow()? {
            return Ok(record);
        }
        *rounds -= 1;
    }
}
