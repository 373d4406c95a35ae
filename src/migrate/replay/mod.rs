//! Sends dead letters through today's topology.

mod needless;
mod outcome;
mod send;
mod successors;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

pub(crate) use self::outcome::Attempt;
use self::successors::Successors;
use super::Migration;
use super::dead_letters::Selection;
use super::log::{KafkaLog, Log, Logs};
use super::state::Lock;
use crate::batch::Codec;
use crate::clock::now_ms;
use crate::kafka::Producer;
use crate::mirror::{SourceTopic, TimeDoubt};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Header, MENDED_HEADER, Partition, Provenance, REPLAY_HEADER, Record};
use crate::throttle::warn_throttled;
use crate::topology::{Outcome, WaitingProcessor};

/// The mirror is searched for earlier replays once for each batch of this size.
const BATCH_BYTES: usize = 32 << 20;

/// Records that stand in for those of some dead letters, by source partition and offset.
pub(crate) type Mended = BTreeMap<(Partition, i64), Record<'static>>;

#[derive(Default)]
pub(crate) struct ReplayOptions {
    pub is_dry_run: bool,
    /// Also send those whose outcome would be [`Attempt::Unknown`].
    pub sends_unknown: bool,
    pub sends_dismissed: bool,
    /// Only the dead letters of these are sent.
    pub mended: Option<Mended>,
}

/// One dead letter, with what became of it.
pub(super) struct Tried<'a> {
    pub topic: &'a SourceTopic,
    pub letter: &'a DeadLetter<'a>,
    pub record: &'a Record<'a>,
    pub attempt: Attempt,
}

/// The dead letters of one source partition, by their sources' offsets.
type Letters = BTreeMap<i64, Record<'static>>;

impl Migration {
    /// The mirror shows what has been replayed, so this is safe to interrupt.
    pub(super) fn try_dead_letters(
        &self,
        selection: &Selection,
        options: &ReplayOptions,
        lock: Option<&Lock>,
        mut visit: impl FnMut(Tried) -> Result<()>,
    ) -> Result<()> {
        let mut replay = Replay {
            migration: self,
            logs: self.logs(),
            lookup: self.source_log(),
            producer: Producer::new(&self.clusters.target),
            options,
            lock,
        };
        let (mut batch, mut bytes) = (BTreeMap::<Partition, Letters>::new(), 0);
        self.each_dead_letter(
            |_| true,
            |topic, letter, record| {
                let partition =
                    Partition::new(Arc::clone(&topic.route.source), letter.source.partition);
                let place = (partition, letter.source.offset);
                if selection.holds(letter)
                    && options.mended.as_ref().is_none_or(|all| all.contains_key(&place))
                {
                    bytes += record.size() + 1024;
                    batch.entry(place.0).or_default().insert(place.1, record.clone().into_owned());
                }
                if bytes > BATCH_BYTES {
                    bytes = 0;
                    replay.batch(std::mem::take(&mut batch), &mut visit)?;
                }
                Ok(())
            },
        )?;
        replay.batch(batch, &mut visit)
    }
}

struct Replay<'a> {
    migration: &'a Migration,
    logs: Logs<KafkaLog>,
    /// The source again, for the records that pointers name.
    lookup: KafkaLog,
    producer: Producer,
    options: &'a ReplayOptions,
    lock: Option<&'a Lock>,
}

impl<'a> Replay<'a> {
    fn batch(
        &mut self,
        batch: BTreeMap<Partition, Letters>,
        visit: &mut impl FnMut(Tried) -> Result<()>,
    ) -> Result<()> {
        let schemas = &self.migration.job.schemas;
        for (partition, mut letters) in batch {
            let topic =
                self.migration.topic(&partition.topic).expect("its dead letters were chosen");
            let mut processor = WaitingProcessor::new(&topic.route, schemas);
            self.logs.turn_to(topic, partition.number)?;
            self.lookup.turn_to(&topic.route.source, topic.source.described(), partition.number)?;
            let mut successors = None;
            if topic.is_table() || !topic.are_settings_known() {
                self.give_pointers_their_keys(&mut letters)?;
                let edits = letters.keys().filter_map(|offset| self.edit_of(*offset));
                successors =
                    Some(Successors::new(letters.values().chain(edits), &topic.route, schemas));
            }
            let mut needless = self.needless(topic, &letters, successors.as_mut())?;
            self.note_recorded(topic, &letters, &mut needless);
            let mut successors = successors.filter(|_| topic.is_table());
            let committed = self.migration.position(&partition).unwrap_or_default();
            for (offset, record) in &letters {
                let Some(letter) = DeadLetter::read(record) else { continue };
                let attempt = match needless.remove(offset) {
                    Some(attempt) => attempt,
                    None if topic.source.is_present() && !committed.has_passed(*offset) => {
                        Attempt::NotCommitted
                    }
                    None => match self.normalize(topic, &mut processor, &letter, record)? {
                        Ok(mirrored) => {
                            self.send(topic, &mirrored, *offset, successors.as_mut())?
                        }
                        Err(attempt) => attempt,
                    },
                };
                visit(Tried { topic, letter: &letter, record, attempt })?;
            }
        }
        Ok(())
    }

    fn edit_of(&self, offset: i64) -> Option<&'a Record<'static>> {
        self.options.mended.as_ref()?.get(&(self.logs.partition.clone(), offset))
    }

    /// The mirror record that today's topology makes of a dead letter, or why there is none.
    fn normalize(
        &mut self,
        topic: &SourceTopic,
        processor: &mut WaitingProcessor,
        letter: &DeadLetter,
        record: &Record,
    ) -> Result<Result<Record<'static>, Attempt>> {
        let offset = letter.source.offset;
        let failing = |message: &str| {
            Ok(Err(Attempt::StillFailing { reason: letter.reason.into(), message: message.into() }))
        };
        let original = match letter.original() {
            Some(original) => Some(original),
            None => self.lookup.record_at(offset)?,
        };
        let edit = self.edit_of(offset).filter(|edit| Some(*edit) != original.as_ref());
        let Some(source) = edit.or(original.as_ref()) else {
            return failing("the dead letter is a pointer, and the source's record cannot be had");
        };
        if topic.is_table() && record.key.is_some() && record.key != source.key {
            return failing("the topic is compacted, so a mended record must keep its key");
        }
        let processed = processor.process(source, |outcome| match outcome {
            Outcome::Mirror(mirrored, facts) => Ok((mirrored.into_owned(), facts)),
            Outcome::DeadLetter(defect) => Err(defect.into()),
            Outcome::Filtered(_) => Err(Attempt::Filtered),
        })?;
        let (mut mirrored, facts) = match processed {
            Ok(processed) => processed,
            Err(Attempt::Filtered) if edit.is_some() => {
                return failing("the topology filters the mended record out; dismiss it instead");
            }
            Err(attempt) => return Ok(Err(attempt)),
        };
        mirrored.headers.push(Header::named(REPLAY_HEADER, Provenance::of(record).to_bytes()));
        mirrored.headers.extend(edit.map(|_| Header::new(MENDED_HEADER, "true")));

        let limits = topic.mirror.as_ref().map(|mirror| mirror.config.limits()).unwrap_or_default();
        let size = (self.codecs(topic) == [Codec::None]).then(|| mirrored.size());
        if let Some(defect) = limits.objection(&mirrored, size, now_ms()) {
            return Ok(Err(defect.into()));
        }
        for doubt in TimeDoubt::about(&mirrored, &facts, &limits, now_ms()) {
            warn_throttled!(
                &topic.route.source,
                doubt.into_str(),
                topic = &*topic.route.source,
                partition = source.partition,
                offset,
                "{doubt}"
            );
        }
        Ok(Ok(mirrored))
    }
}
