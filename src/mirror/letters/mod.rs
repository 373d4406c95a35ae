//! The state of each dead letter of one source partition.
//!
//! [`Letters`] gathers evidence from the mirror, the source and the state topic, in any order.
//! `letter.rs` has the rule that turns it into a state.

mod endings;
mod form;
mod letter;
mod mark;
mod overwritten;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use anyhow::Result;
use rangemap::RangeSet;

use self::endings::RunSet;
pub(crate) use self::endings::{Endings, LetterRun, RunBuilder};
pub(crate) use self::form::{fallback_form, first_form};
pub(crate) use self::letter::LetterState;
use self::letter::{Horizon, KeyHistory, Letter};
pub(crate) use self::mark::LetterMark;
pub(crate) use self::overwritten::overwritten;
use super::identity::Fingerprint;
use super::log::{Log, Logs, Lookups, only};
use super::origin::{LetterPlace, Origin, is_of_predecessor};
use super::topics::SourceTopic;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Position, Record};
use crate::topology::WaitingProcessor;

/// Tells apart the letters of one source offset, which has several once it has been used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LetterId {
    offset: i64,
    /// Of the first copy.
    place: LetterPlace,
}

impl LetterId {
    /// In the source.
    pub fn offset(self) -> i64 {
        self.offset
    }

    fn all_at(offset: i64) -> RangeInclusive<Self> {
        Self { offset, place: LetterPlace::MIN }..=Self { offset, place: LetterPlace::MAX }
    }
}

#[derive(Clone)]
pub(crate) struct Letters<'t> {
    topic: &'t SourceTopic,
    letters: BTreeMap<LetterId, Letter>,
    /// The places of later copies.
    duplicates: BTreeMap<LetterId, Vec<LetterPlace>>,
    /// Empty unless the topic is a table, or may be one.
    keys: HashMap<Fingerprint, KeyHistory>,
    endings: Endings,
    /// `None` until the source has been read.
    horizon: Option<Horizon>,
}

impl<'t> Letters<'t> {
    pub fn new(topic: &'t SourceTopic, endings: Endings) -> Self {
        Self {
            topic,
            letters: BTreeMap::new(),
            duplicates: BTreeMap::new(),
            keys: HashMap::new(),
            endings,
            horizon: None,
        }
    }

    /// `original` is the record that the letter holds or points to, if that can be had.
    pub fn add(
        &mut self,
        place: LetterPlace,
        dead_letter: &DeadLetter,
        original: Option<&Record>,
        processor: &mut WaitingProcessor,
    ) -> Result<()> {
        let letter = match original {
            Some(record) => processor.process(record, |outcome| {
                Letter::new(self.topic, dead_letter, Some((record, &outcome)))
            })?,
            None => Letter::new(self.topic, dead_letter, None),
        };
        let offset = dead_letter.source.offset;
        for (id, known) in self.letters.range(LetterId::all_at(offset)) {
            if known.is_duplicate_of(self.topic, &letter) {
                self.duplicates.entry(*id).or_default().push(place);
                return Ok(());
            }
        }
        self.watch_key(letter.key());
        self.letters.insert(LetterId { offset, place }, letter);
        Ok(())
    }

    /// Says that `mended` is to be sent in a letter's place. Call it before the logs are read.
    pub fn mend(&mut self, id: LetterId, mended: &Record) {
        let letter = self.letters.get_mut(&id).expect("the id is one of these letters'");
        letter.mend(mended);
        let key = letter.key();
        self.watch_key(key);
    }

    /// For an operator who wants them sent after all.
    pub fn forget_dismissals(&mut self) {
        self.endings.dismissed = RunSet::default();
        if let Some(earlier) = &mut self.endings.earlier {
            earlier.dismissed = RunSet::default();
        }
    }

    /// Reads as much of both logs as it takes to tell every letter's state.
    pub fn read<L: Log>(
        &mut self,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        now_ms: i64,
    ) -> Result<()> {
        let start = self.mirror_scan_start(logs)?;
        logs.mirror.seek(start..logs.mirror.bounds().end)?;
        while let Some(mirrored) = logs.mirror.read()? {
            self.see_mirrored(&mirrored, logs.origin(&mirrored));
        }
        self.read_source(logs, processor, now_ms)
    }

    /// What is left to read once [`Self::see_mirrored`] has seen the mirror.
    pub fn read_source<L: Log>(
        &mut self,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        now_ms: i64,
    ) -> Result<()> {
        if self.letters.is_empty() {
            return Ok(());
        }
        let is_source_read =
            self.may_be_table() && !self.letters.values().all(Letter::is_on_mirror);
        if is_source_read {
            logs.source.seek(logs.source.bounds())?;
            while let Some(source) = logs.source.read()? {
                self.see_source(&source, processor)?;
            }
        } else {
            let mut lookups = Lookups::default();
            for (id, letter) in
                self.letters.iter_mut().filter(|(_, letter)| letter.may_be_anothers())
            {
                if let Some(source) = lookups.record_at(&mut logs.source, id.offset)? {
                    letter.see_source(&source);
                }
            }
        }
        let mirror_start = logs.mirror.bounds().start;
        let mut oldest_mirrored = None;
        if mirror_start > Position::default() {
            oldest_mirrored = Some(logs.plain_origin_from(mirror_start)?.unwrap_or(i64::MAX));
        }
        self.horizon = Some(Horizon {
            source_start: logs.source.refresh_start()?,
            source_end: logs.source.bounds().end,
            is_source_read,
            oldest_mirrored,
            now_ms,
        });
        Ok(())
    }

    /// Reads what was written to either log since their bounds were read.
    pub fn catch_up<L: Log>(
        &mut self,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
    ) -> Result<()> {
        logs.mirror.follow()?;
        while let Some(mirrored) = logs.mirror.read()? {
            self.see_mirrored(&mirrored, logs.origin(&mirrored));
        }
        logs.source.follow()?;
        while let Some(source) = logs.source.read()? {
            self.see_source(&source, processor)?;
        }
        Ok(())
    }

    /// `origin` is `None` for a record that a producer wrote straight to the mirror.
    pub fn see_mirrored(&mut self, mirrored: &Record, origin: Option<Origin>) {
        if is_of_predecessor(mirrored, self.topic.route.writer()) {
            return;
        }
        if let Some(history) = self.history_of(mirrored) {
            history.native = history.native.max(origin.is_none().then_some(mirrored.timestamp));
            let claim = origin.map(|origin| (mirrored.timestamp, origin.offset()));
            history.on_mirror = history.on_mirror.max(claim);
        }
        let Some(origin) = origin else { return };
        for (id, letter) in self.letters.range_mut(LetterId::all_at(origin.offset())) {
            let mut places = self.duplicates.get(id).cloned().unwrap_or_default();
            places.push(id.place);
            letter.see_mirrored(self.topic, mirrored, origin, &places, &self.endings);
        }
    }

    pub fn see_source(&mut self, source: &Record, processor: &mut WaitingProcessor) -> Result<()> {
        for (_, letter) in self.letters.range_mut(LetterId::all_at(source.offset)) {
            letter.see_source(source);
        }
        // A record that the topology filters out never changes its key on the mirror.
        if let Some(history) = self.history_of(source)
            && !processor.is_filtered(source)?
        {
            history.in_source = history.in_source.max(Some(source.offset));
        }
        Ok(())
    }

    pub fn state(&self, id: LetterId) -> LetterState {
        let letter = &self.letters[&id];
        let key = letter.key().and_then(|key| self.keys.get(&key)).copied().unwrap_or_default();
        letter.state(self.topic, &key, &self.endings, self.horizon())
    }

    /// False where that is not known.
    pub fn is_of_earlier_source(&self, id: LetterId) -> bool {
        self.letters[&id].is_of_earlier_source(self.topic, self.horizon())
    }

    /// Of its source record, as its first copy has it.
    pub fn timestamp(&self, id: LetterId) -> Option<i64> {
        self.letters[&id].timestamp()
    }

    /// In the order of their source offsets.
    pub fn ids(&self) -> impl Iterator<Item = LetterId> {
        self.letters.keys().copied()
    }

    /// The letter that lies at `place`, unless it was not added.
    pub fn find(&self, offset: i64, place: LetterPlace) -> Option<LetterId> {
        let has_copy_there =
            |id: &LetterId| self.duplicates.get(id).is_some_and(|places| places.contains(&place));
        let mut ids = self.letters.range(LetterId::all_at(offset)).map(|(id, _)| *id);
        ids.find(|id| id.place == place || has_copy_there(id))
    }

    pub fn count(&self) -> usize {
        self.letters.len()
    }

    pub fn count_at(&self, offset: i64) -> usize {
        self.letters.range(LetterId::all_at(offset)).count()
    }

    /// Whether one of them holds this source record.
    pub fn holds(&self, source: &Record) -> bool {
        self.letters.range(LetterId::all_at(source.offset)).any(|(_, letter)| letter.holds(source))
    }

    /// Whether a mirror record is the replay of a letter that holds this source record.
    pub fn is_replay_for(&self, origin: Origin, source: Option<&Record>) -> bool {
        self.letters.range(LetterId::all_at(origin.offset())).any(|(id, letter)| {
            let mut places = self.duplicates.get(id).into_iter().flatten().chain([&id.place]);
            source.is_some_and(|source| letter.holds(source))
                && places.any(|place| origin.is_replay_of(*place))
        })
    }

    /// The source offsets of those whose records have not been seen on the mirror.
    pub fn not_on_mirror(&self) -> RangeSet<i64> {
        let absent = self.letters.iter().filter(|(_, letter)| !letter.is_on_mirror());
        absent.map(|(id, _)| only(id.offset)).collect()
    }

    pub fn endings(&self) -> &Endings {
        &self.endings
    }

    fn horizon(&self) -> &Horizon {
        self.horizon.as_ref().expect("the logs are read before a letter is judged")
    }

    fn may_be_table(&self) -> bool {
        self.topic.is_table() || !self.topic.are_settings_known()
    }

    fn watch_key(&mut self, key: Option<Fingerprint>) {
        if let Some(key) = key.filter(|_| self.may_be_table()) {
            self.keys.entry(key).or_default();
        }
    }

    fn history_of(&mut self, record: &Record) -> Option<&mut KeyHistory> {
        if self.keys.is_empty() {
            return None;
        }
        self.keys.get_mut(&Fingerprint::of_key(record)?)
    }

    /// A place in the mirror before which nothing bears on these letters.
    fn mirror_scan_start<L: Log>(&self, logs: &mut Logs<L>) -> Result<Position> {
        let start = logs.mirror.bounds().start;
        let oldest = self.letters.iter().min_by_key(|(id, _)| id.place);
        let (Some(lowest), Some((oldest_id, oldest))) = (self.ids().next(), oldest) else {
            return Ok(logs.mirror.bounds().end);
        };
        // A producer may have written a key straight to the mirror at any time.
        if self.may_be_table() {
            return Ok(start);
        }
        // The search goes by today's source, and so would pass the replays of an earlier one.
        match logs.source.record_at(oldest_id.offset)? {
            Some(source) if oldest.holds(&source) => {
                logs.scan_start(Position::before(lowest.offset))
            }
            _ => Ok(start),
        }
    }
}
