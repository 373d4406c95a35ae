//! Holds the outputs against the ledger. It knows the documented formats and promises, and shares
//! no logic with the engine.

use std::collections::BTreeMap;
use std::fmt;

use super::cluster::Cluster;
use super::ledger::{Delivery, Entry, Kind};
use super::load::TRACE_HEADER;
use super::marks::{Mark, Marks};
use super::scenario::{DEAD_LETTER_PARTITIONS, DEAD_LETTERS, SECOND_SOURCE, mirror_of};
use crate::record::{Partition, Record};

const SOURCE_HEADER: &str = "metamirror.source";
const LETTER_TOPIC_HEADER: &str = "__streams.errors.topic";
const LETTER_PARTITION_HEADER: &str = "__streams.errors.partition";
const LETTER_OFFSET_HEADER: &str = "__streams.errors.offset";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    Lost,
    Duplicate,
    OutOfOrder,
    /// A key, value, timestamp or header is not the source record's.
    Changed,
    /// An output record names no record that the load wrote, or lies in another's partition.
    Invented,
    GoodRecordSetAside,
    BadRecordMirrored,
    FilteredRecordWritten,
    /// A record from before `start_at` is in an output.
    BeforeStart,
    /// Records left the source unread, and the partition went on although nobody accepted that.
    GapSkipped,
    /// A source that was created again is mirrored, although nobody accepted that.
    RecreationIgnored,
    /// A key's last value on a compacted mirror is not its last on the source.
    StaleValue,
    /// All is mirrored and committed on the target, but the copy in the source's group stays behind.
    StaleOffsetCopy,
    Stuck,
    Spinning,
}

pub struct Failure {
    pub symptom: Symptom,
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.symptom, self.detail)
    }
}

/// What may be asked of one source partition at this point of a run.
pub struct Promises {
    /// Every record before this offset is settled. It is `None` while that cannot be told.
    pub settled_before: Option<i64>,
    pub allows_duplicates: bool,
    /// The source was created again, and nobody has accepted that yet.
    pub must_be_halted: bool,
    pub has_last_values: bool,
    pub is_table: bool,
    pub was_truncated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Mirror,
    DeadLetters,
}

/// Judges one source partition.
pub struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub source: &'a Partition,
    pub entries: &'a [Entry],
    pub promises: Promises,
    pub marks: &'a Marks,
}

impl Judge<'_> {
    pub fn check(&self) -> Result<(), Failure> {
        let mirrored = self.read_mirror()?;
        let set_aside = self.read_dead_letters()?;
        let mut copies = vec![0; self.entries.len()];
        for index in mirrored.iter().chain(&set_aside) {
            copies[*index] += 1;
        }
        for (entry, copies) in self.entries.iter().zip(copies) {
            self.check_copies(entry, copies)?;
        }
        self.check_order(&mirrored)?;
        if self.promises.has_last_values {
            self.check_last_values(&mirrored)?;
        }
        Ok(())
    }

    /// The index of the entry for each record of the mirror.
    fn read_mirror(&self) -> Result<Vec<usize>, Failure> {
        let mirror = mirror_of(self.source);
        let prefix = format!("{}:{}:", self.source.topic, self.source.number);
        let mut indexes = Vec::new();
        for record in self.cluster.logs[&mirror].records_ever_committed() {
            let offset = header(record, SOURCE_HEADER).strip_prefix(&prefix).unwrap_or_default();
            indexes.push(self.identify(record, offset, Output::Mirror)?);
        }
        Ok(indexes)
    }

    /// The index of the entry for each dead letter that names this source partition.
    fn read_dead_letters(&self) -> Result<Vec<usize>, Failure> {
        let letters = Partition::new(DEAD_LETTERS, self.source.number % DEAD_LETTER_PARTITIONS);
        let mut indexes = Vec::new();
        for record in self.cluster.logs[&letters].records_ever_committed() {
            if letter_source(record).as_ref() == Some(self.source) {
                let offset = header(record, LETTER_OFFSET_HEADER);
                indexes.push(self.identify(record, offset, Output::DeadLetters)?);
                if *self.source.topic == *SECOND_SOURCE {
                    self.marks.reach(Mark::SecondSourceWroteDeadLetter);
                }
            }
        }
        Ok(indexes)
    }

    /// Finds the entry that an output record names, and checks that it is a true copy in its place.
    fn identify(&self, copy: &Record, offset: &str, output: Output) -> Result<usize, Failure> {
        let offset = offset.parse().ok();
        let mut differing = None;
        // Several records can have had one offset, after a truncation or in a topic created again.
        for (index, entry) in self.entries.iter().enumerate() {
            if Some(entry.record.offset) != offset {
                continue;
            }
            if is_true_copy(copy, &entry.record) {
                return self.check_output(entry, output).map(|()| index);
            }
            differing = Some(entry);
        }
        let copy = describe(copy);
        Err(match differing {
            Some(entry) => {
                let detail = format!("{} came out as {copy}", describe(&entry.record));
                Failure { symptom: Symptom::Changed, detail }
            }
            None => {
                Failure { symptom: Symptom::Invented, detail: format!("{}: {copy}", self.source) }
            }
        })
    }

    fn check_output(&self, entry: &Entry, output: Output) -> Result<(), Failure> {
        if entry.kind == Kind::Filtered {
            return self.fail(Symptom::FilteredRecordWritten, entry);
        }
        // Once a table's offsets hold other records, its earlier copies can pass for a producer's.
        let may_be_overtaken =
            self.promises.is_table && (self.promises.was_truncated || entry.is_of_deleted_topic);
        if entry.kind.is_good() && output == Output::DeadLetters && !may_be_overtaken {
            return self.fail(Symptom::GoodRecordSetAside, entry);
        }
        if !entry.kind.is_good() && output == Output::Mirror {
            return self.fail(Symptom::BadRecordMirrored, entry);
        }
        if entry.delivery == Delivery::Forbidden {
            return self.fail(Symptom::BeforeStart, entry);
        }
        if self.promises.must_be_halted && !entry.is_of_deleted_topic {
            return self.fail(Symptom::RecreationIgnored, entry);
        }
        Ok(())
    }

    fn check_copies(&self, entry: &Entry, copies: u32) -> Result<(), Failure> {
        let is_due = entry.delivery == Delivery::Required
            && entry.kind != Kind::Filtered
            && self
                .promises
                .settled_before
                .is_some_and(|end| entry.is_of_deleted_topic || entry.record.offset < end);
        if copies == 0 && is_due {
            return self
                .fail(if entry.is_removed { Symptom::GapSkipped } else { Symptom::Lost }, entry);
        }
        if copies > 1 && !self.promises.allows_duplicates {
            return self.fail(Symptom::Duplicate, entry);
        }
        Ok(())
    }

    /// First copies are in source order.
    fn check_order(&self, mirrored: &[usize]) -> Result<(), Failure> {
        let mut is_seen = vec![false; self.entries.len()];
        let mut latest = 0;
        for &index in mirrored {
            let entry = &self.entries[index];
            // A late write or a reset can bring a record that was rightly passed over before.
            let may_be_late =
                self.promises.allows_duplicates && entry.delivery == Delivery::Optional;
            if !is_seen[index] && index < latest && !may_be_late {
                return self.fail(Symptom::OutOfOrder, entry);
            }
            is_seen[index] = true;
            latest = latest.max(index);
        }
        Ok(())
    }

    fn check_last_values(&self, mirrored: &[usize]) -> Result<(), Failure> {
        let mut last_on_source = BTreeMap::new();
        for (index, entry) in self.entries.iter().enumerate() {
            last_on_source.insert(&entry.record.key, index);
        }
        let mut last_on_mirror = BTreeMap::new();
        for &index in mirrored {
            last_on_mirror.insert(&self.entries[index].record.key, index);
        }
        for (key, index) in last_on_source {
            let entry = &self.entries[index];
            if !entry.kind.is_good() || entry.delivery != Delivery::Required {
                continue;
            }
            // After a reset, older values are read again, and a tombstone may be gone by its turn.
            if entry.is_removed && self.promises.allows_duplicates {
                continue;
            }
            if last_on_mirror.get(key) != Some(&index) {
                return self.fail(Symptom::StaleValue, entry);
            }
            if entry.record.value.is_none() {
                self.marks.reach(Mark::LastValueWasTombstone);
            }
        }
        Ok(())
    }

    fn fail(&self, symptom: Symptom, entry: &Entry) -> Result<(), Failure> {
        Err(Failure { symptom, detail: format!("{}: {}", self.source, describe(&entry.record)) })
    }
}

/// Each dead letter must name a source partition whose letters go where it is, or no [`Judge`] would
/// look at it.
pub fn check_letters_have_sources(cluster: &Cluster, sources: &[Partition]) -> Result<(), Failure> {
    for number in 0..DEAD_LETTER_PARTITIONS {
        for record in cluster.logs[&Partition::new(DEAD_LETTERS, number)].records_ever_committed() {
            let is_in_place = letter_source(record).is_some_and(|source| {
                sources.contains(&source) && source.number % DEAD_LETTER_PARTITIONS == number
            });
            if !is_in_place {
                let detail = format!("{DEAD_LETTERS}:{number}: {}", describe(record));
                return Err(Failure { symptom: Symptom::Invented, detail });
            }
        }
    }
    Ok(())
}

fn is_true_copy(copy: &Record, original: &Record) -> bool {
    copy.key == original.key
        && copy.value == original.value
        && copy.timestamp == original.timestamp
        && header(copy, TRACE_HEADER) == header(original, TRACE_HEADER)
}

fn letter_source(letter: &Record) -> Option<Partition> {
    let number = header(letter, LETTER_PARTITION_HEADER).parse().ok()?;
    Some(Partition::new(header(letter, LETTER_TOPIC_HEADER), number))
}

/// Empty if the record lacks it.
fn header<'a>(record: &'a Record, name: &str) -> &'a str {
    std::str::from_utf8(record.header(name).unwrap_or_default()).unwrap_or_default()
}

fn describe(record: &Record) -> String {
    let key = String::from_utf8_lossy(record.key.as_deref().unwrap_or_default());
    let value = record.value.as_deref().map(String::from_utf8_lossy);
    format!("{key} at offset {}, time {:?}, value {value:?}", record.offset, record.timestamp)
}
