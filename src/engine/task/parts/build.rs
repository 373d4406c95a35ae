//! Turns a run of source records into one segment: a batch for the mirror and one of dead letters.

use std::collections::VecDeque;
use std::time::Duration;

use super::lookback::{Ahead, Lookbacks};
use super::outflow::{Segment, Write};
use super::partitions::{KnownPartition, TopicRole};
use super::rejection::{Contents, Rejections};
use crate::batch::{BatchWriter, Codec, Compressor, Storage, Visit};
use crate::engine::condition::{Halt, HaltCause};
use crate::engine::context::Context;
use crate::engine::events::{Event, RecordCounts};
use crate::mirror::{ProducersKeys, TimeDoubt, fallback_form, first_form};
use crate::protocol::{Floors, Limits};
use crate::record::dead_letter::{self, Form, Owner};
use crate::record::{Bookmark, Defect, Position, Reason, Record};
use crate::topology::{Facts, Outcome, Processor};

/// What goes into a partition's segments beside its records. It outlasts rewinds and restarts.
#[derive(Default)]
pub struct BuildState {
    pub rejections: Rejections,
    /// For the breaker.
    pub recent_dead_letters: VecDeque<i64>,
    /// The source's end when the topology first caught up. What lies before it is backfill.
    pub live_from: Option<Position>,
}

/// Why a record was left, other than for lack of room.
pub enum Interruption {
    ReaderNotReady(Record<'static>, Storage),
    Halt(Halt),
}

/// How much one segment may take.
pub struct Allowance {
    pub records: usize,
    /// The bytes that are waiting, as they are stored.
    pub expected_bytes: usize,
}

/// What the mirror already holds, which keeps a record from being written.
#[derive(Clone, Copy, Default)]
pub struct MirrorHolds<'a> {
    /// It has the copies of all records before this source position.
    pub mirrored_to: Position,
    pub producers: Option<&'a ProducersKeys>,
    /// Another topology goes on in it, so a record would come after newer ones.
    pub has_successor: bool,
}

struct OpenBatch<'a> {
    known: &'a KnownPartition,
    writer: BatchWriter,
    max_bytes: usize,
    /// That of the first record that wants one. A batch for each change of codec would cost a request each.
    codec: Codec,
    contents: Contents,
}

impl OpenBatch<'_> {
    fn limits(&self) -> &Limits {
        self.known.limits()
    }

    #[inline]
    fn try_append(&mut self, record: &Record, source_offset: i64, codec: Codec) -> bool {
        let is_appended = self.writer.try_append(record, self.max_bytes);
        if is_appended {
            self.contents.last_offset = source_offset;
            if self.codec == Codec::None {
                self.codec = codec;
            }
        }
        is_appended
    }
}

pub struct SegmentBuilder<'a> {
    context: &'a mut Context,
    build_state: &'a mut BuildState,
    lookbacks: &'a mut Lookbacks,
    mirror: OpenBatch<'a>,
    dead_letters: OpenBatch<'a>,
    owner: Owner<'a>,
    held: MirrorHolds<'a>,
    /// In place of the source's.
    chosen_codec: Option<Codec>,
    /// What the present record would be compressed with by itself.
    codec: Codec,
    allowance: Allowance,
    now_ms: i64,
    taken: usize,
    letters: Vec<i64>,
    found_floors: Floors,
    counts: RecordCounts,
    last_timestamp: Option<i64>,
    interruption: Option<Interruption>,
}

/// What a builder has made.
pub struct Built {
    pub segment: Segment,
    pub records: usize,
    /// Of the last record that was looked at.
    pub last_timestamp: Option<i64>,
    pub interruption: Option<Interruption>,
}

impl<'a> SegmentBuilder<'a> {
    pub fn new(
        context: &'a mut Context,
        build_state: &'a mut BuildState,
        lookbacks: &'a mut Lookbacks,
        [mirror, dead_letters]: [&'a KnownPartition; 2],
        owner: Owner<'a>,
        chosen_codec: Option<Codec>,
        allowance: Allowance,
    ) -> Self {
        // The limit is kept before compression, so that no ratio has to be guessed.
        let open_batch = |output, known: &'a KnownPartition| {
            let limits = [
                context.tuning.client.batch_bytes,
                context.memory.batch_bytes(),
                known.limits().max_bytes.unwrap_or(usize::MAX),
                build_state.rejections.max_bytes(output),
            ];
            let max_bytes = limits.into_iter().min().unwrap_or_default();
            OpenBatch {
                known,
                writer: BatchWriter::default(),
                max_bytes,
                codec: Codec::None,
                contents: Contents::default(),
            }
        };
        Self {
            mirror: open_batch(TopicRole::Mirror, mirror),
            dead_letters: open_batch(TopicRole::DeadLetters, dead_letters),
            owner,
            held: MirrorHolds::default(),
            now_ms: context.clock.now().epoch_millis(),
            context,
            build_state,
            lookbacks,
            chosen_codec,
            codec: Codec::None,
            allowance,
            taken: 0,
            letters: Vec::new(),
            found_floors: Floors::default(),
            counts: RecordCounts::default(),
            last_timestamp: None,
            interruption: None,
        }
    }

    pub fn with_mirror_holds(self, held: MirrorHolds<'a>) -> Self {
        Self { held, ..self }
    }

    #[inline]
    pub fn add(&mut self, processor: &mut Processor, record: &Record, storage: Storage) -> Visit {
        self.last_timestamp = record.timestamp;
        self.codec = self.chosen_codec.unwrap_or(storage.codec);
        if self.taken == 0 {
            self.begin(record, storage);
        } else if self.taken >= self.allowance.records {
            return Visit::Left;
        }
        let verdict = self.build_state.rejections.verdict(record.offset);
        let outcome = match verdict.and_then(|verdict| verdict.defect.clone()) {
            Some(defect) => Some(Outcome::DeadLetter(defect)),
            None => processor.process(record),
        };
        let visit = match &outcome {
            Some(Outcome::Mirror(output, facts)) => self.add_mirrored(record, output, facts),
            Some(Outcome::DeadLetter(defect)) => self.add_dead_letter(record, defect),
            Some(Outcome::Filtered(facts)) => {
                self.counts.filtered += 1;
                self.counts.add_facts(facts);
                Visit::Taken
            }
            None => {
                self.interrupt(Interruption::ReaderNotReady(record.clone().into_owned(), storage))
            }
        };
        if let Some(outcome) = outcome {
            outcome.recycle();
        }
        if visit == Visit::Taken {
            self.taken += 1;
            self.counts.bytes_in += record.size() as u64;
            self.counts.backfilled += u64::from(!self.is_live(record));
        }
        visit
    }

    pub fn finish(
        mut self,
        compressor: &mut Compressor,
        end: Bookmark,
        consumed_at: Duration,
    ) -> Built {
        let mut batches =
            [(TopicRole::DeadLetters, self.dead_letters), (TopicRole::Mirror, self.mirror)];
        if self.context.tuning.mode.writes_mirror_first() {
            batches.reverse();
        }
        let mut writes = Vec::new();
        for (output, OpenBatch { writer, codec, contents, .. }) in batches {
            if writer.records() > 0 {
                let contents = Contents {
                    records: writer.records() as usize,
                    bytes: writer.size(),
                    ..contents
                };
                writes.push(Write::new(
                    self.context,
                    output,
                    writer.finish(codec, compressor),
                    contents,
                ));
            }
        }
        self.counts.consumed_at = consumed_at;
        let memory_bytes = self.counts.memory_bytes() + size_of_val(&self.letters[..]);
        let segment = Segment {
            end,
            writes,
            letters: self.letters,
            found_floors: self.found_floors,
            counts: self.counts,
            memory: self.context.memory.reserve_output(memory_bytes),
        };
        let (last_timestamp, interruption) = (self.last_timestamp, self.interruption);
        Built { segment, records: self.taken, last_timestamp, interruption }
    }

    fn begin(&mut self, first: &Record, storage: Storage) {
        self.counts.first_timestamp = first.timestamp;
        // A guess at the size saves growing the batch, which copies it.
        let growth = if storage.codec == Codec::None { 2 } else { 8 };
        let capacity =
            self.mirror.max_bytes.min(self.allowance.expected_bytes.saturating_mul(growth));
        self.mirror.writer = BatchWriter::with_capacity(capacity);
    }

    #[inline]
    fn add_mirrored(&mut self, source: &Record, output: &Record, facts: &Facts) -> Visit {
        let size = output.size();
        if let Some(defect) = self.mirror.limits().sure_rejection(output, size, self.codec) {
            return self.add_dead_letter(source, &defect);
        }
        if self.held.mirrored_to.has_passed(source.offset) {
            return Visit::Taken;
        }
        match self.lookbacks.mirror.advance_to(source.offset) {
            Ahead::Unread => return Visit::Left,
            Ahead::Written(entry) if entry.is_same_as(output) => {
                self.found_floors.mirror = Some(entry.position_after);
                self.counts.saved_writes += 1;
            }
            next => {
                let was_passed_over =
                    matches!(next, Ahead::Written(entry) if entry.source_offset > source.offset);
                if was_passed_over && let Some(visit) = self.take_if_dead_lettered(source) {
                    return visit;
                }
                if self.held.has_successor {
                    let why = "it was written to the source after the promotion, and another topology has gone on in the mirror";
                    return self.add_dead_letter(source, &Defect::new(Reason::Overtaken, why));
                }
                if self.held.producers.is_some_and(|keys| keys.may_overtake(output)) {
                    let why = "a producer writes straight to the compacted mirror, and may have a newer value of this key there";
                    return self.add_dead_letter(source, &Defect::new(Reason::Overtaken, why));
                }
                // After a difference nothing more is skipped, or first copies would be out of order.
                self.lookbacks.mirror.end();
                if !self.mirror.try_append(output, source.offset, self.codec) {
                    return Visit::Left;
                }
                for doubt in TimeDoubt::about(output, facts, self.mirror.limits(), self.now_ms) {
                    self.context.observer.event(Event::DoubtfulTime(source, doubt));
                }
            }
        }
        self.counts.bytes_out += size as u64;
        self.counts.add_mirrored(facts, self.is_live(source));
        Visit::Taken
    }

    fn add_dead_letter(&mut self, source: &Record, defect: &Defect) -> Visit {
        if let Some(breaker) = self.context.tuning.breaker
            && !breaker.try_count(&mut self.build_state.recent_dead_letters, source.offset)
        {
            let detail = format!(
                "more than {} dead letters within {} offsets, the next being offset {} ({defect}). Mend the cause or raise `breaker`, and restart",
                breaker.max_dead_letters, breaker.window, source.offset
            );
            return self.interrupt(Interruption::Halt(Halt::new(HaltCause::Breaker, detail)));
        }
        if self.build_state.rejections.has_written_letter(source.offset) {
            self.counts.dead_letters[defect.reason() as usize] += 1;
            return Visit::Taken;
        }
        if let Some(visit) = self.take_if_dead_lettered(source) {
            return visit;
        }
        let (letter, form) = match self.letter_for(source, defect) {
            Ok(letter) => letter,
            Err(why) => {
                self.build_state.rejections.forget_verdict(source.offset);
                let detail = format!("a dead letter cannot be written: {why}");
                return self.interrupt(Interruption::Halt(Halt::new(
                    HaltCause::DeadLetterRefused,
                    detail,
                )));
            }
        };
        if !self.dead_letters.try_append(&letter, source.offset, self.codec) {
            return Visit::Left;
        }
        self.dead_letters.contents.form = Some(form);
        self.letters.push(source.offset);
        self.counts.bytes_out += letter.size() as u64;
        self.counts.dead_letters[defect.reason() as usize] += 1;
        self.context.observer.event(Event::DeadLetter(source, defect));
        Visit::Taken
    }

    /// `None` if an earlier owner has written no dead letter for this record.
    fn take_if_dead_lettered(&mut self, source: &Record) -> Option<Visit> {
        match self.lookbacks.dead_letters.advance_to(source.offset) {
            Ahead::Unread => Some(Visit::Left),
            Ahead::Written(entry)
                if entry.source_offset == source.offset && entry.is_same_as(source) =>
            {
                self.counts.dead_letters[entry.reason? as usize] += 1;
                self.counts.saved_writes += 1;
                self.found_floors.dead_letters = Some(entry.position_after);
                Some(Visit::Taken)
            }
            _ => None,
        }
    }

    /// In the fullest form that the dead-letter topic is not known to refuse.
    fn letter_for<'r>(
        &self,
        source: &'r Record,
        defect: &Defect,
    ) -> Result<(Record<'r>, Form), String>
    where
        'a: 'r,
    {
        let known = self.dead_letters.known;
        let verdict =
            self.build_state.rejections.verdict(source.offset).and_then(|verdict| verdict.form);
        let first = || Ok(first_form(source, defect, known.limits(), self.now_ms));
        let mut form = verdict.unwrap_or_else(first).map_err(|reason| reason.to_string())?;
        loop {
            let letter =
                dead_letter::write(source, defect, form, &known.partition().topic, self.owner);
            let Some(rejection) = known.limits().sure_rejection(&letter, letter.size(), self.codec)
            else {
                return Ok((letter, form));
            };
            form = fallback_form(form, rejection.reason(), self.now_ms)
                .ok_or(rejection.to_string())?;
        }
    }

    fn interrupt(&mut self, interruption: Interruption) -> Visit {
        self.interruption = Some(interruption);
        Visit::Left
    }

    fn is_live(&self, record: &Record) -> bool {
        self.build_state.live_from.is_some_and(|from| !from.has_passed(record.offset))
    }
}

/// Writes a key's last record again, alone so that a rejection is known to be its own. `repair` has its
/// source's offset, and `end` is where the partition stands.
pub fn repair_segment(context: &mut Context, repair: &Record, end: Bookmark) -> Segment {
    let mut writer = BatchWriter::default();
    writer.append(repair);
    let contents =
        Contents { records: 1, bytes: writer.size(), last_offset: repair.offset, form: None };
    // A large record may fit the mirror only compressed, and every broker takes gzip.
    let batch = writer.finish(Codec::Gzip, &mut Compressor::new(None));
    Segment {
        end,
        writes: vec![Write::new(context, TopicRole::Mirror, batch, contents)],
        letters: Vec::new(),
        found_floors: Floors::default(),
        counts: RecordCounts::default(),
        memory: context.memory.reserve_output(size_of::<Segment>()),
    }
}
