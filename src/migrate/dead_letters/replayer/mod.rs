//! Sends dead letters through today's topology.

mod send;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use self::send::{deliver, deliver_to_table};
use super::mended::{Mended, MendedKey};
use super::outcome::ReplayOutcome;
use super::selection::Selection;
use crate::batch::Codec;
use crate::clock::now_ms;
use crate::kafka::KafkaLog;
use crate::migrate::appender::Sender;
use crate::migrate::letter_scan::{each_letter, load_letters, original_of};
use crate::migrate::migration::Migration;
use crate::mirror::{
    Endings, LetterId, LetterPlace, LetterState, Letters, Log, Logs, SourceTopic, TimeDoubt,
};
use crate::record::dead_letter::DeadLetter;
use crate::record::file::Line;
use crate::record::{
    Header, MENDED_HEADER, Partition, Position, Provenance, REPLAY_HEADER, Record,
};
use crate::state::Lock;
use crate::throttle::warn_throttled;
use crate::topology::{Outcome, WaitingProcessor};

/// The mirror is searched for earlier replays once for each chunk of this size.
const CHUNK_BYTES: usize = 32 << 20;
/// What a record in a chunk takes beside its own bytes.
const RECORD_OVERHEAD: usize = 1024;
pub(super) const POINTER_TARGET_GONE: &str =
    "the dead letter is a pointer, and the source's record cannot be had";

#[derive(Default)]
pub(crate) struct ReplayOptions {
    pub is_dry_run: bool,
    /// Also send those whose outcome would be [`ReplayOutcome::Unknown`].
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
    /// What was sent in its place, or would have been.
    pub edit: Option<&'a MendedKey>,
    /// Of its source record, as its first and its last copy have it.
    pub timestamps: [Option<i64>; 2],
    /// Another dead letter has the same source offset.
    pub shares_offset: bool,
    /// What the state topic knew about its partition beforehand.
    pub endings: &'a Endings,
    pub outcome: ReplayOutcome,
}

/// A dead letter that was chosen.
struct Chosen<'a> {
    record: Record<'static>,
    edit: Option<(&'a MendedKey, &'a Line)>,
}

/// The dead letters that are in memory at one time, by source partition.
type LetterChunk<'a> = BTreeMap<Partition, BTreeMap<LetterId, Chosen<'a>>>;

/// The mirror shows what has been replayed, so this is safe to interrupt.
pub(super) fn try_letters(
    migration: &Migration,
    selection: &Selection,
    options: &ReplayOptions,
    lock: Option<&Lock>,
    mut visit: impl FnMut(Tried) -> Result<()>,
) -> Result<()> {
    let mut letters = load_letters(migration, |letter| selection.holds_source_of(letter))?;
    if letters.is_empty() {
        return Ok(());
    }
    if options.sends_dismissed {
        letters.values_mut().for_each(Letters::forget_dismissals);
    }
    let clusters = migration.clusters();
    let mut replayer = Replayer {
        migration,
        options,
        logs: Logs::connect(&clusters.source, &clusters.target),
        source_lookup: KafkaLog::for_sources(&clusters.source),
        sender: Sender::new(migration, lock),
    };
    let (mut chunk, mut bytes) = (LetterChunk::new(), 0);
    let gather = |topic: &SourceTopic, letter: &DeadLetter, record: &Record| {
        let (partition, offset) = (topic.partition(letter.source.partition), letter.source.offset);
        // One that was written after the first reading is left to the next replay.
        let Some(known) = letters.get_mut(&partition) else { return Ok(()) };
        let Some(id) = known.find(offset, LetterPlace::of(record)) else { return Ok(()) };
        let key = (partition, offset, letter.source_timestamp());
        let edit = options
            .mended
            .as_ref()
            .and_then(|all| all.find(&key, record.key.as_deref(), known.count_at(offset) > 1));
        if !selection.holds(letter) || (options.mended.is_some() && edit.is_none()) {
            return Ok(());
        }
        if let Some((_, line)) = edit {
            known.mend(id, &line.clone().into());
        }
        chunk
            .entry(key.0)
            .or_default()
            .insert(id, Chosen { record: record.clone().into_owned(), edit });
        bytes += record.size() + RECORD_OVERHEAD;
        if bytes > CHUNK_BYTES {
            bytes = 0;
            replayer.try_chunk(std::mem::take(&mut chunk), &mut letters, &mut visit)?;
        }
        Ok(())
    };
    each_letter(migration, |_| true, gather)?;
    replayer.try_chunk(chunk, &mut letters, &mut visit)
}

struct Replayer<'a> {
    migration: &'a Migration,
    options: &'a ReplayOptions,
    logs: Logs<KafkaLog>,
    /// The source again, for single records.
    source_lookup: KafkaLog,
    sender: Sender<'a>,
}

/// One source partition, while its dead letters are tried.
struct PartitionReplay<'a, 'm> {
    topic: &'m SourceTopic,
    letters: &'a mut Letters<'m>,
    processor: WaitingProcessor<'m>,
    committed: Position,
}

impl<'m> Replayer<'m> {
    fn try_chunk(
        &mut self,
        chunk: LetterChunk,
        letters: &mut HashMap<Partition, Letters<'m>>,
        visit: &mut impl FnMut(Tried) -> Result<()>,
    ) -> Result<()> {
        for (partition, chosen) in chunk {
            let topic =
                self.migration.topic(&partition.topic).expect("its dead letters were chosen");
            let mut replay = PartitionReplay {
                topic,
                letters: letters.get_mut(&partition).expect("they gave the ids"),
                processor: WaitingProcessor::new(&topic.route, &self.migration.job().schemas),
                committed: self.migration.position(&partition).unwrap_or_default(),
            };
            self.logs.turn_to(topic, partition.number)?;
            replay.letters.read(&mut self.logs, &mut replay.processor, now_ms())?;
            self.read_uncommitted(&mut replay, &chosen)?;
            for (id, chosen) in &chosen {
                let letter = DeadLetter::read(&chosen.record).expect("it was read before");
                let outcome = self.try_letter(&mut replay, *id, &letter, chosen)?;
                visit(Tried {
                    topic,
                    letter: &letter,
                    record: &chosen.record,
                    edit: chosen.edit.map(|(key, _)| key),
                    timestamps: [replay.letters.timestamp(*id), letter.source_timestamp()],
                    shares_offset: replay.letters.count_at(id.offset()) > 1,
                    endings: replay.letters.endings(),
                    outcome,
                })?;
            }
        }
        Ok(())
    }

    /// `run` will read the source from its committed position on, but not a record of an earlier
    /// source that had an offset there.
    fn read_uncommitted(
        &mut self,
        replay: &mut PartitionReplay,
        chosen: &BTreeMap<LetterId, Chosen>,
    ) -> Result<()> {
        let end = chosen.keys().last().map_or(replay.committed, |id| Position::after(id.offset()));
        self.logs.source.seek(replay.committed..end)?;
        while let Some(source) = self.logs.source.read()? {
            replay.letters.see_source(&source, &mut replay.processor)?;
        }
        Ok(())
    }

    fn try_letter(
        &mut self,
        replay: &mut PartitionReplay,
        id: LetterId,
        letter: &DeadLetter,
        chosen: &Chosen,
    ) -> Result<ReplayOutcome> {
        // The mirror may have been read later than the source, which then seems to lack a successor.
        if replay.topic.is_table() && replay.letters.state(id) == LetterState::Unknown {
            replay.letters.catch_up(&mut self.logs, &mut replay.processor)?;
        }
        if let Some(outcome) = self.why_not_to_send(replay, id) {
            return Ok(outcome);
        }
        let mirrored = match self.normalize(replay, letter, chosen)? {
            Ok(mirrored) => mirrored,
            Err(outcome) => return Ok(outcome),
        };
        if self.options.is_dry_run {
            return Ok(ReplayOutcome::WouldReplay);
        }
        if !replay.topic.is_table() {
            return deliver(&mut self.sender, replay.topic, &mirrored);
        }
        replay.letters.catch_up(&mut self.logs, &mut replay.processor)?;
        if let Some(outcome) = self.why_not_to_send(replay, id) {
            return Ok(outcome);
        }
        deliver_to_table(
            &mut self.sender,
            replay.topic,
            &mirrored,
            &mut self.logs,
            replay.letters,
            id,
        )
    }

    fn why_not_to_send(&self, replay: &PartitionReplay, id: LetterId) -> Option<ReplayOutcome> {
        match replay.letters.state(id) {
            LetterState::Delivered => return Some(ReplayOutcome::AlreadyMirrored),
            LetterState::Superseded => return Some(ReplayOutcome::Superseded),
            LetterState::Dismissed => return Some(ReplayOutcome::Dismissed),
            LetterState::Filtered => return Some(ReplayOutcome::Filtered),
            LetterState::Unknown if !self.options.sends_unknown => {
                return Some(ReplayOutcome::Unknown);
            }
            LetterState::Open | LetterState::Unknown => {}
        }
        let may_be_read_again = replay.topic.source.is_present()
            && !replay.committed.has_passed(id.offset())
            && !replay.letters.is_of_earlier_source(id);
        may_be_read_again.then_some(ReplayOutcome::NotCommitted)
    }

    /// The mirror record that today's topology makes of a dead letter, or why there is none.
    fn normalize(
        &mut self,
        PartitionReplay { topic, processor, .. }: &mut PartitionReplay,
        letter: &DeadLetter,
        Chosen { record, edit }: &Chosen,
    ) -> Result<Result<Record<'static>, ReplayOutcome>> {
        let failing = |message: &str| {
            Ok(Err(ReplayOutcome::StillFailing {
                reason: letter.reason.into(),
                message: message.into(),
            }))
        };
        let original = original_of(letter, topic, &mut self.source_lookup)?;
        let edit = edit.map(|(_, line)| line.clone().into_record_like(original.as_ref()));
        let edit = edit.as_ref().filter(|edit| Some(*edit) != original.as_ref());
        let Some(source) = edit.or(original.as_ref()) else { return failing(POINTER_TARGET_GONE) };
        let key = original.as_ref().and_then(|original| original.key.as_ref());
        if topic.is_table() && key.is_some() && key != source.key.as_ref() {
            return failing("the topic is compacted, so a mended record must keep its key");
        }
        let processed = processor.process(source, |processed| match processed {
            Outcome::Mirror(mirrored, facts) => Ok((mirrored.into_owned(), facts)),
            Outcome::DeadLetter(defect) => Err(defect.into()),
            Outcome::Filtered(_) => Err(ReplayOutcome::Filtered),
        })?;
        let (mut mirrored, facts) = match processed {
            Ok(processed) => processed,
            Err(ReplayOutcome::Filtered) if edit.is_some() => {
                return failing("the topology filters the mended record out; dismiss it instead");
            }
            Err(outcome) => return Ok(Err(outcome)),
        };
        mirrored.headers.retain(|header| !header.is(MENDED_HEADER));
        mirrored.headers.push(Header::named(REPLAY_HEADER, Provenance::of(record).to_bytes()));
        mirrored.headers.extend(edit.map(|_| Header::new(MENDED_HEADER, "true")));

        let limits = topic.mirror.as_ref().map(|mirror| mirror.config.limits()).unwrap_or_default();
        let last_resort =
            self.sender.codecs(topic, Codec::None).last().copied().unwrap_or_default();
        if let Some(defect) = limits.sure_rejection(&mirrored, mirrored.size(), last_resort) {
            return Ok(Err(defect.into()));
        }
        for doubt in TimeDoubt::about(&mirrored, &facts, &limits, now_ms()) {
            warn_throttled!(
                &topic.route.source,
                doubt.into_str(),
                topic = &*topic.route.source,
                partition = source.partition,
                offset = source.offset,
                "{doubt}"
            );
        }
        Ok(Ok(mirrored))
    }
}
