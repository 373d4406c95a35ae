//! Judges what the commands say by the model's logs and by what each reader has read.
//!
//! It knows a message by its serial number alone, and uses none of the rules in `mirror`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::agreement::LetterCounts;
use super::answers::Brokers;
use super::ledger::{Kind, Ledger, Serial, serial_of};
use super::readers::Reader;
use super::scenario::{DAY_MS, DEAD_LETTERS, MIRROR_SUFFIX, mirror_of};
use crate::record::{Position, Record};
use crate::simulation::scenario::NAME;

/// "Later" is each of these many days from now. They lie between the retentions that are drawn.
const DAYS_AHEAD: [i64; 3] = [0, 2, 30];
/// A reader that has committed within this time is plainly running.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    GateLosesMessage,
    GateLeavesOldValue,
    GateLeavesOldOutput,
    GateLeavesReader,
    DoneAfterLoss,
    GroupMisses,
    GroupRepeatsOtherwise,
    GroupMovedWhileReading,
    CommandsDisagree,
    CommandFails,
    StepDestroys,
    StepsNeverEnd,
    StuckForNoReason,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub symptom: Symptom,
    pub detail: String,
}

pub fn fail<T>(symptom: Symptom, detail: impl ToString) -> Result<T, Failure> {
    Err(Failure { symptom, detail: detail.to_string() })
}

/// When a command began. It cannot answer for messages, settings and damage that came while it ran.
#[derive(Clone, Copy)]
pub struct Moment {
    next_serial: Serial,
    changes_of_settings: usize,
    damages: usize,
}

pub struct Oracle {
    brokers: Brokers,
    ledger: Ledger,
    changes_of_settings: usize,
    /// How often a log or an offset was damaged.
    damages: usize,
    expects_internal: bool,
    expects_text_headers: bool,
    expects_copies: bool,
    /// Something has happened after which a table may be wrong for good, though no gate may pass then.
    may_be_stale: bool,
    has_lost_offsets: bool,
    purged: BTreeSet<String>,
    dismissed: BTreeSet<Serial>,
    /// What each deletion of a source has cost.
    deletions: BTreeMap<String, Result<(), Failure>>,
    /// By group, how many messages its new offsets make it read again, or what is wrong with them.
    moves: BTreeMap<String, Result<u64, Failure>>,
}

impl Oracle {
    pub fn new(brokers: &Brokers) -> Self {
        Self {
            brokers: brokers.clone(),
            ledger: Ledger::default(),
            changes_of_settings: 0,
            damages: 0,
            expects_internal: false,
            expects_text_headers: false,
            expects_copies: false,
            may_be_stale: false,
            has_lost_offsets: false,
            purged: BTreeSet::new(),
            dismissed: BTreeSet::new(),
            deletions: BTreeMap::new(),
            moves: BTreeMap::new(),
        }
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn moment(&self) -> Moment {
        Moment {
            next_serial: self.ledger.next_serial(),
            changes_of_settings: self.changes_of_settings,
            damages: self.damages,
        }
    }

    pub fn is_undamaged_since(&self, began: Moment) -> bool {
        began.damages == self.damages
    }

    pub fn note_change_of_settings(&mut self) {
        self.changes_of_settings += 1;
    }

    pub fn note_damage(&mut self) {
        self.damages += 1;
    }

    pub fn expect_copies(&mut self) {
        self.expects_copies = true;
    }

    pub fn expect_text_headers(&mut self) {
        self.expects_text_headers = true;
    }

    pub fn note_risk_of_stale_keys(&mut self) {
        self.may_be_stale = true;
    }

    pub fn note_lost_offsets(&mut self) {
        self.has_lost_offsets = true;
    }

    pub fn note_purge(&mut self, topic: &str) {
        self.purged.insert(topic.into());
        // Nothing then shows whether a key that the source lacks was purged or deleted.
        self.may_be_stale |=
            self.brokers.source().config(topic).is_some_and(|it| it.is_compacted());
    }

    pub fn expect_internal_messages(&mut self) {
        self.expects_internal = true;
    }

    /// The operator has given up every dead letter that there is.
    pub fn note_dismissal(&mut self) {
        let target = self.brokers.target();
        self.dismissed.extend(target.kept_until(DEAD_LETTERS, 0).into_iter().map(serial_of));
    }

    pub fn note_deletion(&mut self, topic: &str, readers: &[Reader]) {
        let cost = self.check_retirable(topic, self.moment(), readers);
        self.deletions.insert(topic.into(), cost);
    }

    /// For a gate that has passed: the mirror keeps all that the source would, now and later.
    /// Returns how many of the source's messages are lacking because they were dismissed.
    pub fn check_copy(&self, topic: &str, began: Moment) -> Result<u64, Failure> {
        let mut given_up = BTreeSet::new();
        if began.changes_of_settings != self.changes_of_settings || !self.is_undamaged_since(began)
        {
            return Ok(0);
        }
        let is_table =
            self.brokers.source().config(topic).is_some_and(|config| config.is_compacted());
        let replaced = if is_table { self.check_table(topic, began)? } else { BTreeSet::new() };
        for days in DAYS_AHEAD {
            let time_ms = self.brokers.source().now_ms() + days * DAY_MS;
            let owed = serials(self.brokers.source().kept_until(topic, time_ms));
            let kept = serials(self.brokers.target().kept_until(&mirror_of(topic), time_ms));
            for &serial in owed.difference(&kept) {
                let kind = self.ledger.kind(serial);
                if serial >= began.next_serial
                    || replaced.contains(&serial)
                    // A lost one looks like a cleaned one. `check_table` sees whether its key is the worse for it.
                    || (kind == Kind::Tombstone && self.damages > 0)
                    || (kind == Kind::Internal && !self.expects_internal && !self.expects_copies)
                {
                    continue;
                }
                if !self.dismissed.contains(&serial) {
                    let detail = format!("{topic}: message {serial}, {kind:?}, in {days} days");
                    return fail(Symptom::GateLosesMessage, detail);
                }
                given_up.insert(serial);
            }
        }
        self.check_output(topic)?;
        Ok(given_up.len() as u64)
    }

    /// Each message that both sides have is on the mirror as today's output says.
    fn check_output(&self, topic: &str) -> Result<(), Failure> {
        let owed = serials(self.brokers.source().kept_until(topic, 0));
        let values = BTreeMap::from_iter(
            self.brokers
                .source()
                .kept_until(topic, 0)
                .into_iter()
                .map(|it| (serial_of(it), it.value.clone())),
        );
        let target = self.brokers.target();
        for copy in
            target.kept_until(&mirror_of(topic), 0).into_iter().filter(|_| self.expects_copies)
        {
            if values
                .get(&serial_of(copy))
                .is_some_and(|value| *value != copy.value || copy.header("id").is_some())
            {
                return fail(
                    Symptom::GateLeavesOldOutput,
                    format!("{topic}: message {} is no copy", serial_of(copy)),
                );
            }
        }
        let (new, old): (Vec<_>, Vec<_>) = target
            .kept_until(&mirror_of(topic), 0)
            .into_iter()
            .partition(|it| it.header("messageId").is_some());
        let (new, old) = (serials(new), serials(old));
        match old.difference(&new).find(|serial| self.expects_text_headers && owed.contains(serial))
        {
            Some(serial) => {
                fail(Symptom::GateLeavesOldOutput, format!("{topic}: message {serial}"))
            }
            None => Ok(()),
        }
    }

    /// No key has an older value than its deletion or its producer's. Returns the messages that a
    /// producer has replaced on the mirror.
    fn check_table(&self, topic: &str, began: Moment) -> Result<BTreeSet<Serial>, Failure> {
        let mut replaced = BTreeSet::new();
        for (key, last) in self.last_values(topic) {
            let serials = self.ledger.with_key(&key);
            for &serial in serials {
                let kind = self.ledger.kind(serial);
                // Once the key has a later record, nothing in the source shows that it was deleted.
                let leaves_trace = !self.purged.contains(topic) && serials.last() == Some(&serial);
                // A producer's value stands, whatever the source has said since.
                let leaves_trace = leaves_trace && self.ledger.kind(last) != Kind::Native;
                let must_stand = kind == Kind::Native || (kind == Kind::Tombstone && leaves_trace);
                if must_stand
                    && (last + 1..began.next_serial).contains(&serial)
                    && !self.dismissed.contains(&serial)
                    && self.ledger.kind(last) != Kind::Tombstone
                {
                    return fail(
                        Symptom::GateLeavesOldValue,
                        format!("{topic}: message {last} stands in place of {serial}, {kind:?}"),
                    );
                }
                if kind == Kind::Native {
                    replaced.extend(
                        self.ledger.with_key(&key).iter().filter(|earlier| **earlier < serial),
                    );
                }
            }
        }
        Ok(replaced)
    }

    pub fn check_retirable(
        &self,
        topic: &str,
        began: Moment,
        readers: &[Reader],
    ) -> Result<(), Failure> {
        for reader in readers {
            if reader.topics().contains(&topic) && !reader.is_on_mirror() {
                return fail(Symptom::GateLeavesReader, format!("{} on {topic}", reader.group()));
            }
        }
        self.check_copy(topic, began).map(drop)
    }

    /// For a source that has gone without the operator's doing, and is called done.
    pub fn check_done(&self, topic: &str) -> Result<(), Failure> {
        match self.deletions.get(topic) {
            Some(Ok(())) => Ok(()),
            Some(Err(cost)) => fail(Symptom::DoneAfterLoss, &cost.detail),
            None => fail(Symptom::DoneAfterLoss, format!("{topic} still exists")),
        }
    }

    /// Whether anything has happened that can leave a mirror lacking for good.
    pub fn may_mirror_lack(&self) -> bool {
        // Nothing then shows whether the last records that have gone had been filtered or were unread.
        let has_lost_records = !self.purged.is_empty() || self.brokers.source().has_cleaned();
        let may_show_gap = self.has_lost_offsets && has_lost_records;
        self.changes_of_settings > 0 || self.expects_internal || self.may_be_stale || may_show_gap
    }

    /// `has_table` is whether a source is compacted.
    pub fn letter_counts(&self, has_table: bool) -> LetterCounts {
        if self.damages > 0 || (self.changes_of_settings > 0 && self.brokers.target().has_cleaned())
        {
            LetterCounts::MayDiffer
        } else if has_table || self.has_lost_offsets {
            LetterCounts::StatusMayCountMore
        } else {
            LetterCounts::Equal
        }
    }

    /// Judges new offsets at the moment of their commit, before any reader goes on.
    pub fn watch_moves(&mut self, readers: &[Reader], now: Duration) {
        let mut commits = self.brokers.source().take_outside_commits();
        commits.extend(self.brokers.target().take_outside_commits());
        for reader in readers {
            let mut own = commits.iter().filter(|(group, _)| **group == *reader.group()).peekable();
            if own.peek().is_none() {
                continue;
            }
            let verdict = match own.find(|(_, at)| !at.topic.ends_with(MIRROR_SUFFIX)) {
                Some((_, at)) => {
                    fail(Symptom::StepDestroys, format!("an offset on {at} is changed"))
                }
                None => self.judge_move(reader, now),
            };
            self.moves.insert(reader.group().into(), verdict);
        }
    }

    /// For a command that has no plan to compare with, or was interrupted. Each commit must be right by itself.
    pub fn check_carried(&mut self) -> Result<(), Failure> {
        std::mem::take(&mut self.moves).into_values().try_for_each(|verdict| verdict.map(drop))
    }

    /// `planned` has the repeats of each group that `offsets` says it has moved.
    pub fn check_moves(&mut self, planned: &BTreeMap<String, u64>) -> Result<(), Failure> {
        let moves = std::mem::take(&mut self.moves);
        if !moves.keys().eq(planned.keys()) {
            return fail(Symptom::CommandsDisagree, format!("moved {moves:?}, said {planned:?}"));
        }
        // Cleaning removes repeats, and lets a reader pass over messages that a plan counts as read.
        let has_cleaned_source = self.brokers.source().has_cleaned();
        // A restart with another filter writes records again, which can be after the plan was made.
        let is_exact = !has_cleaned_source
            && !self.brokers.target().has_cleaned()
            && !self.expects_internal
            && !self.expects_text_headers;
        // Without a checkpoint, a copy whose source record is gone may be anybody's, and so unread.
        let may_say_less = (has_cleaned_source && self.has_lost_offsets)
            || self.expects_internal
            || self.expects_text_headers;
        for (group, verdict) in moves {
            let (repeats, said) = (verdict?, planned[&group]);
            if (repeats > said && !may_say_less) || (is_exact && repeats != said) {
                let detail = format!("{group} repeats {repeats}, and its plan said {said}");
                return fail(Symptom::GroupRepeatsOtherwise, detail);
            }
        }
        Ok(())
    }

    /// The last message of each key, on a mirror whose source is a table.
    pub fn last_values(&self, topic: &str) -> BTreeMap<Vec<u8>, Serial> {
        let (target, mut last_values) = (self.brokers.target(), BTreeMap::new());
        for partition in target.partitions(&mirror_of(topic)) {
            for record in target.log(&partition).readable_records() {
                last_values.insert(record.key.as_deref().unwrap().to_vec(), serial_of(record));
            }
        }
        last_values
    }

    /// By partition under at-least-once: the floor of `run` in the mirror, and the messages past its position.
    fn uncommitted(&self, topic: &str) -> BTreeMap<i32, (Position, BTreeSet<Serial>)> {
        let (mut source, mut found) = (self.brokers.source(), BTreeMap::new());
        for partition in source.partitions(topic) {
            if let Some(checkpoint) = source.group(NAME).checkpoint(&partition)
                && let Some(floor) = checkpoint.floors.mirror
            {
                let records = source.log(&partition).readable_records();
                let past = records.filter(|record| !checkpoint.position.has_passed(record.offset));
                found.insert(partition.number, (floor, past.map(serial_of).collect()));
            }
        }
        found
    }

    fn judge_move(&self, reader: &Reader, now: Duration) -> Result<u64, Failure> {
        let group = reader.group();
        if reader.last_read_on_source().is_some_and(|at| now < at + COMMIT_INTERVAL) {
            return fail(Symptom::GroupMovedWhileReading, group);
        }
        let mut repeats = 0;
        for topic in reader.topics() {
            let on_source = serials(self.brokers.source().kept_until(topic, 0));
            if on_source.is_empty() && self.deletions.contains_key(*topic) {
                continue;
            }
            let (uncommitted, nothing) = (self.uncommitted(topic), Default::default());
            let target = self.brokers.target();
            let (mut passed, mut ahead) = (BTreeSet::new(), BTreeSet::new());
            for partition in target.partitions(&mirror_of(topic)) {
                let position = reader.position_on_mirror(&target, &partition);
                let (floor, uncommitted) = uncommitted.get(&partition.number).unwrap_or(&nothing);
                for record in target.log(&partition).readable_records() {
                    let serial = serial_of(record);
                    // `run` looks back no further than its floor, so it writes this one again.
                    if record.offset < position
                        && floor.has_passed(record.offset)
                        && uncommitted.contains(&serial)
                    {
                        continue;
                    }
                    if record.offset < position {
                        passed.insert(serial);
                    } else {
                        let comes_twice = !ahead.insert(serial);
                        repeats += u64::from(comes_twice || reader.has_read(serial));
                    }
                }
            }
            for &serial in passed.difference(&ahead) {
                // What has left the source, the reader would not have got there either.
                let is_owed =
                    on_source.contains(&serial) || self.ledger.kind(serial) == Kind::Native;
                if is_owed && !reader.has_read(serial) {
                    return fail(Symptom::GroupMisses, format!("{group}: message {serial}"));
                }
            }
        }
        Ok(repeats)
    }
}

fn serials(records: Vec<&Record>) -> BTreeSet<Serial> {
    records.into_iter().map(serial_of).collect()
}
