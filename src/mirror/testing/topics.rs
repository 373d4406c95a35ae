//! A source partition with its outputs, and what `run`, `replay` and an operator can do to them.

use rangemap::RangeSet;

use super::fixtures::{NOW_MS, copy_of, processor, topic};
use super::memory_log::MemoryLog;
use crate::mirror::letters::{Endings, LetterState, Letters};
use crate::mirror::log::{Log, Logs, only};
use crate::mirror::origin::LetterPlace;
use crate::mirror::topics::{Source, SourceTopic};
use crate::record::dead_letter::{self, DeadLetter, Form, Owner};
use crate::record::{Defect, MENDED_HEADER, Provenance, REPLAY_HEADER, Reason, Record};

pub struct Topics {
    pub topic: SourceTopic,
    pub logs: Logs<MemoryLog>,
    pub dead_letters: MemoryLog,
    pub endings: Endings,
    /// Whether new dead letters say whose they are, as those of 0.1.0 did not.
    pub names_owner: bool,
}

impl Topics {
    pub fn new(on_source: &[(&str, &str)], on_mirror: &[(&str, &str)]) -> Self {
        let topic = topic(on_source, on_mirror);
        let mut logs = Logs::new(MemoryLog::default(), MemoryLog::default());
        logs.set_partition(&topic, 0);
        Self {
            topic,
            logs,
            dead_letters: MemoryLog::default(),
            endings: Endings::default(),
            names_owner: true,
        }
    }

    /// Writes a record to the source, and its copy to the mirror. Returns the copy.
    pub fn mirror(&mut self, record: Record<'static>) -> Record<'static> {
        let source = self.logs.source.append(record);
        self.append_copy(&source)
    }

    pub fn append_copy(&mut self, source: &Record) -> Record<'static> {
        self.logs.mirror.append(copy_of(&self.topic, source))
    }

    /// Writes a record to the source, and its letter to the dead letters. Returns the letter.
    pub fn set_aside(&mut self, record: Record<'static>) -> Record<'static> {
        self.set_aside_as(record, Form::Whole)
    }

    pub fn set_aside_as_pointer(&mut self, record: Record<'static>) -> Record<'static> {
        self.set_aside_as(record, Form::Pointer(NOW_MS))
    }

    pub fn replay(&mut self, letter: &Record) -> Record<'static> {
        let original = DeadLetter::read(letter).unwrap().original().unwrap();
        let copy = copy_of(&self.topic, &original);
        self.logs.mirror.append(copy.with_header(REPLAY_HEADER, Provenance::of(letter).to_bytes()))
    }

    pub fn replay_mended(&mut self, letter: &Record, mended: Record) -> Record<'static> {
        let offset = DeadLetter::read(letter).unwrap().source.offset;
        let copy = copy_of(&self.topic, &Record { offset, ..mended })
            .with_header(REPLAY_HEADER, Provenance::of(letter).to_bytes())
            .with_header(MENDED_HEADER, "true");
        self.logs.mirror.append(copy)
    }

    pub fn recreate_source(&mut self) {
        self.logs.source = MemoryLog::default();
        if let Source::Present(source) = &mut self.topic.source {
            source.info.id = source.info.id.as_ref().map(|id| format!("{id}+").into());
        }
    }

    pub fn letter_offsets(&self) -> RangeSet<i64> {
        let letters = self.dead_letters.records.iter().filter_map(DeadLetter::read);
        letters.map(|letter| only(letter.source.offset)).collect()
    }

    /// As the commands have them before they read the mirror. `topic` is a clone of this one's.
    pub fn letters<'t>(&mut self, topic: &'t SourceTopic) -> Letters<'t> {
        let (mut letters, mut processor) =
            (Letters::new(topic, self.endings.clone()), processor(topic));
        for record in &self.dead_letters.records {
            let letter = DeadLetter::read(record).unwrap();
            let original = letter.resolve(|offset| self.logs.source.record_at(offset)).unwrap();
            letters
                .add(LetterPlace::of(record), &letter, original.as_ref(), &mut processor)
                .unwrap();
        }
        letters
    }

    /// As a replay finds them.
    pub fn letter_states(&mut self) -> Vec<LetterState> {
        let topic = self.topic.clone();
        let mut letters = self.letters(&topic);
        letters.read(&mut self.logs, &mut processor(&topic), NOW_MS).unwrap();
        letters.ids().map(|id| letters.state(id)).collect()
    }

    fn set_aside_as(&mut self, record: Record<'static>, form: Form) -> Record<'static> {
        let source = self.logs.source.append(record);
        let defect = Defect::new(Reason::RecordTooLarge, "the mirror refused it");
        let source_id = self.topic.source.id().map(AsRef::as_ref);
        let owner = if self.names_owner {
            Owner { mirror: Some("s.mirror"), source_id, ..Owner::default() }
        } else {
            Owner::default()
        };
        self.dead_letters
            .append(dead_letter::write(&source, &defect, form, "s.dlq", owner).into_owned())
    }
}
