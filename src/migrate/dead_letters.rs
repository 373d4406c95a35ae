//! Lists dead letters, and sends them through today's topology.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use super::log::{KafkaLog, Log, Logs};
use super::{Migration, Progress};
use crate::clock::now_ms;
use crate::kafka::{Failure, Producer};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Header, Position, Provenance, REPLAY_HEADER, Record, excerpt};
use crate::runtime::SourceTopic;
use crate::runtime::refusal;
use crate::topology::{Outcome, Processor};

/// Other programs may write to a dead-letter topic, with any number of reasons.
const MAX_GROUPS: usize = 10_000;
/// The mirror is searched for earlier replays once for each batch of this size.
const BATCH_BYTES: usize = 32 << 20;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

/// Which dead letters are meant. An empty list allows all.
pub(crate) struct Selection {
    pub reasons: Vec<String>,
    /// Of the source record.
    pub partitions: Vec<i32>,
    pub offsets: Vec<i64>,
}

impl Selection {
    fn holds(&self, letter: &DeadLetter) -> bool {
        (self.reasons.is_empty() || self.reasons.iter().any(|reason| reason == letter.reason))
            && (self.partitions.is_empty() || self.partitions.contains(&letter.source.partition))
            && (self.offsets.is_empty() || self.offsets.contains(&letter.source.offset))
    }
}

/// Dead letters of one topic that have something in common, with the first of them.
#[derive(Serialize)]
pub(crate) struct Group {
    pub topic: String,
    pub reason: String,
    /// Only in a replay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'static str>,
    pub count: u64,
    pub partition: i32,
    pub offset: i64,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Groups(BTreeMap<(String, Option<&'static str>, String), Group>);

impl Groups {
    pub fn into_vec(self) -> Vec<Group> {
        self.0.into_values().collect()
    }

    fn add(
        &mut self,
        source: Provenance,
        outcome: Option<&'static str>,
        reason: &str,
        message: &str,
    ) {
        let Provenance { topic, partition, offset } = source;
        let reason = if self.0.len() < MAX_GROUPS {
            excerpt(reason.as_bytes(), 80)
        } else {
            "(others)".into()
        };
        let first = || Group {
            topic: topic.into(),
            reason: reason.clone(),
            outcome,
            count: 0,
            partition,
            offset,
            message: excerpt(message.as_bytes(), 300),
        };
        self.0.entry((topic.to_owned(), outcome, reason.clone())).or_insert_with(first).count += 1;
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ReplayOptions {
    pub is_dry_run: bool,
    /// Also send those whose outcome would be [`outcome::UNKNOWN`].
    pub sends_unknown: bool,
}

/// What a replay did with a dead letter.
pub(crate) mod outcome {
    pub const REPLAYED: &str = "replayed";
    pub const WOULD_REPLAY: &str = "would_replay";
    pub const ALREADY_MIRRORED: &str = "already_mirrored";
    /// On a compacted mirror, it would have overwritten a later value of its key.
    pub const SUPERSEDED: &str = "superseded";
    /// The mirror has expired past it, and with that any record of an earlier replay.
    pub const UNKNOWN: &str = "unknown";
    pub const FILTERED: &str = "filtered";
    /// The topology may still read it again by itself.
    pub const NOT_COMMITTED: &str = "not_committed";
    pub const STILL_FAILING: &str = "still_failing";
}

impl Migration {
    /// Returns the groups, and the first `max_records` dead letters whole.
    pub fn list_dead_letters(
        &self,
        selection: &Selection,
        max_records: usize,
        progress: Progress,
    ) -> Result<(Groups, Vec<Record<'static>>)> {
        let (mut scanner, mut groups, mut records) =
            (self.scanner()?, Groups::default(), Vec::new());
        for (done, topic) in self.topics.iter().enumerate() {
            self.each_dead_letter(&mut scanner, topic, |letter, record| {
                progress(done as u64, self.topics.len() as u64);
                if selection.holds(letter) {
                    groups.add(letter.source, None, letter.reason, letter.message);
                    records
                        .extend((records.len() < max_records).then(|| record.clone().into_owned()));
                }
                Ok(())
            })?;
        }
        Ok((groups, records))
    }

    /// Keeps no state of its own: the mirror shows what has been replayed.
    pub fn replay(
        &self,
        selection: &Selection,
        options: ReplayOptions,
        progress: Progress,
    ) -> Result<Groups> {
        let mut scanner = self.scanner()?;
        let mut replay = Replay {
            migration: self,
            logs: self.logs()?,
            producer: None,
            options,
            groups: Groups::default(),
        };
        for (done, topic) in self.topics.iter().enumerate() {
            let (mut batch, mut bytes) = (Batch::new(), 0);
            let progress = || progress(done as u64, self.topics.len() as u64);
            self.each_dead_letter(&mut scanner, topic, |letter, record| {
                if selection.holds(letter) {
                    bytes += record.size() + 1024;
                    batch
                        .entry(letter.source.partition)
                        .or_default()
                        .insert(letter.source.offset, record.clone().into_owned());
                }
                if bytes > BATCH_BYTES {
                    bytes = 0;
                    replay.batch(topic, std::mem::take(&mut batch), &progress)?;
                }
                Ok(())
            })?;
            replay.batch(topic, batch, &progress)?;
        }
        Ok(replay.groups)
    }
}

/// Dead letters by their sources' partitions and offsets.
type Batch = BTreeMap<i32, BTreeMap<i64, Record<'static>>>;

struct Replay<'a> {
    migration: &'a Migration,
    logs: Logs<KafkaLog>,
    producer: Option<Producer>,
    options: ReplayOptions,
    groups: Groups,
}

impl Replay<'_> {
    fn batch(&mut self, topic: &SourceTopic, batch: Batch, progress: &dyn Fn()) -> Result<()> {
        let mut processor = Processor::new(&topic.route, &self.migration.job.schemas);
        for (number, letters) in batch {
            self.logs.turn_to(topic, number)?;
            let needless = self.needless(topic, &letters)?;
            let committed = self.migration.position(&self.logs.partition).unwrap_or_default();
            for (offset, record) in &letters {
                let Some(letter) = DeadLetter::read(record) else { continue };
                let result = match needless.get(offset) {
                    Some(outcome) => Ok(*outcome),
                    None if !committed.has_passed(*offset) => Ok(outcome::NOT_COMMITTED),
                    None => self.one(topic, &mut processor, &letter, record)?,
                };
                match result {
                    Ok(outcome) => self.groups.add(letter.source, Some(outcome), letter.reason, ""),
                    Err((reason, message)) => self.groups.add(
                        letter.source,
                        Some(outcome::STILL_FAILING),
                        &reason,
                        &message,
                    ),
                }
                progress();
            }
        }
        Ok(())
    }

    /// The dead letters that the mirror has, or has something newer for.
    fn needless(
        &mut self,
        topic: &SourceTopic,
        letters: &BTreeMap<i64, Record>,
    ) -> Result<HashMap<i64, &'static str>> {
        let is_compacted = topic.mirror.as_ref().is_some_and(|mirror| mirror.config.is_compacted());
        let mut by_key = HashMap::<&[u8], Vec<i64>>::new();
        for (offset, letter) in letters.iter().filter(|_| is_compacted) {
            letter.key.iter().for_each(|key| by_key.entry(key).or_default().push(*offset));
        }
        let first = letters.keys().next().copied().unwrap_or_default();
        let start = self.logs.scan_start(Position::before(first))?;
        self.logs.mirror.seek(start..self.logs.mirror.bounds().end)?;
        let mut needless = HashMap::new();
        while let Some(record) = self.logs.mirror.read()? {
            let Some(origin) = self.logs.origin(&record) else { continue };
            if letters.contains_key(&origin.offset) {
                needless.insert(origin.offset, outcome::ALREADY_MIRRORED);
            }
            let same_key =
                record.key.as_deref().and_then(|key| by_key.get(key)).into_iter().flatten();
            for earlier in same_key.filter(|offset| **offset < origin.offset) {
                needless.entry(*earlier).or_insert(outcome::SUPERSEDED);
            }
        }
        let start = self.logs.mirror.bounds().start;
        if start > Position::default() && !self.options.sends_unknown {
            let oldest = self.logs.plain_origin_from(start)?.unwrap_or(i64::MAX);
            for (offset, _) in letters.range(..oldest) {
                needless.entry(*offset).or_insert(outcome::UNKNOWN);
            }
        }
        Ok(needless)
    }

    /// The outcome, or the reason and message with which it still fails.
    fn one(
        &mut self,
        topic: &SourceTopic,
        processor: &mut Processor,
        letter: &DeadLetter,
        record: &Record,
    ) -> Result<Result<&'static str, (String, String)>> {
        let offset = letter.source.offset;
        let source = match letter.original() {
            Some(source) => Some(source),
            None => self
                .logs
                .source
                .first_from(Position::before(offset))?
                .filter(|source| source.offset == offset),
        };
        let Some(source) = source else {
            return Ok(Err((
                letter.reason.into(),
                "the dead letter is a pointer, and the source no longer has the record".into(),
            )));
        };
        let processed =
            self.migration.job.schemas.process(processor, &source, |outcome| match outcome {
                Outcome::Mirror(mirrored, _) => Ok(Some(mirrored.into_owned())),
                Outcome::DeadLetter(defect) => Err(defect),
                Outcome::Filtered(_) | Outcome::NotReady => Ok(None),
            })?;
        let failing = |defect: crate::Defect| {
            Ok(Err((defect.reason().to_string(), defect.message().to_owned())))
        };
        let mut mirrored = match processed {
            Ok(Some(mirrored)) => mirrored,
            Ok(None) => return Ok(Ok(outcome::FILTERED)),
            Err(defect) => return failing(defect),
        };
        mirrored.headers.push(Header::named(REPLAY_HEADER, Provenance::of(record).to_bytes()));

        let mut target = self.migration.job.target().clone();
        let limits = topic.mirror.as_ref().map(|mirror| mirror.config.limits()).unwrap_or_default();
        let size = (!target.compresses()).then(|| mirrored.size());
        if let Some(defect) = limits.objection(&mirrored, size, now_ms()) {
            return failing(defect);
        }
        if self.options.is_dry_run {
            return Ok(Ok(outcome::WOULD_REPLAY));
        }
        // One at a time, so that a rejection is known to be this record's and takes no other with it.
        target.properties.insert("linger.ms".into(), "0".into());
        let mut producer =
            self.producer.take().map_or_else(|| Producer::new(&target, None, usize::MAX), Ok)?;
        match producer.deliver(&[mirrored], DELIVERY_TIMEOUT) {
            Ok(()) => self.producer = Some(producer),
            Err(Failure::Rejected(reason)) => {
                return failing(refusal(reason));
            }
            Err(failure) => bail!(
                "cannot write to `{}`: {failure}. It is safe to run the replay again",
                topic.route.mirror
            ),
        }
        Ok(Ok(outcome::REPLAYED))
    }
}
