//! What is known about one dead letter, and the rule that gives its state.

use super::endings::Endings;
use crate::mirror::identity::{Fingerprint, Identity, Sameness};
use crate::mirror::origin::{LetterPlace, Origin};
use crate::mirror::topics::SourceTopic;
use crate::record::dead_letter::DeadLetter;
use crate::record::{Position, Record};
use crate::topology::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LetterState {
    Open,
    /// The mirror has its record, or had it.
    Delivered,
    /// Its key has a later value or a deletion, in a table.
    Superseded,
    Filtered,
    Dismissed,
    /// It may be delivered or superseded, and what would show that is gone or unclear.
    Unknown,
}

impl LetterState {
    /// In doubt a letter is open, since that is the answer which cannot lose its record.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Open | Self::Unknown)
    }
}

/// The best evidence among the mirror records that name a letter's source offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OnMirror {
    Nothing,
    OtherRecord,
    /// It cannot be told from the letter's record, nor shown to be that.
    Lookalike,
    TheRecord,
}

/// What the source has at a letter's offset.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InSource {
    NotSeen,
    TheRecord,
    OtherRecord,
}

/// What a letter's own headers say about its source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NamedSource {
    Todays,
    Earlier,
    /// It names this mirror. There are no topic ids to compare.
    Any,
    /// It may even be that of another cluster's topic of the same name.
    Nothing,
}

/// Where else a letter's key occurs.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyHistory {
    /// The highest offset at which the source has it, in a record that is not filtered out.
    pub in_source: Option<i64>,
    /// The timestamp and the source offset of its newest mirror record.
    pub on_mirror: Option<(Option<i64>, i64)>,
    /// The newest timestamp with which a producer has written it straight to the mirror.
    pub native: Option<Option<i64>>,
}

/// What the two logs can still show.
#[derive(Clone, Copy)]
pub(super) struct Horizon {
    pub source_start: Position,
    pub source_end: Position,
    /// Whether a record that was not seen between those two is not there.
    pub is_source_read: bool,
    /// Set if retention has cut the mirror, which may have removed the replays of lower offsets. It
    /// is `i64::MAX` if the first record that is left does not tell.
    pub oldest_mirrored: Option<i64>,
    pub now_ms: i64,
}

#[derive(Clone)]
pub(super) struct Letter {
    offset: i64,
    /// Of the source record.
    timestamp: Option<i64>,
    /// `None` for a pointer whose record is gone.
    content: Option<(Fingerprint, Identity)>,
    key: Option<Fingerprint>,
    is_tombstone_in_source: bool,
    /// Also true where a reader turns a value into a tombstone.
    is_tombstone_on_mirror: bool,
    is_filtered: bool,
    on_mirror: OnMirror,
    in_source: InSource,
    named_source: NamedSource,
}

impl Letter {
    /// `original` is the source record, with what today's topology makes of it.
    pub fn new(
        topic: &SourceTopic,
        letter: &DeadLetter,
        original: Option<(&Record, &Outcome)>,
    ) -> Self {
        let record = original.map(|(record, _)| record);
        let owner = letter.owner();
        Self {
            named_source: match (owner.source_id, topic.source.id()) {
                (Some(named), Some(todays)) if *named == **todays => NamedSource::Todays,
                (Some(_), Some(_)) => NamedSource::Earlier,
                _ if owner.mirror.is_some() => NamedSource::Any,
                _ => NamedSource::Nothing,
            },
            offset: letter.source.offset,
            timestamp: letter.source_timestamp(),
            content: original.map(|(record, outcome)| {
                (Fingerprint::of(record), Identity::new(topic, record, outcome))
            }),
            key: record.and_then(Fingerprint::of_key),
            is_tombstone_in_source: record.is_some_and(|record| record.value.is_none()),
            is_tombstone_on_mirror: original
                .is_some_and(|(record, outcome)| record.value.is_none() || outcome.is_tombstone()),
            is_filtered: matches!(original, Some((_, Outcome::Filtered(_)))),
            on_mirror: OnMirror::Nothing,
            in_source: InSource::NotSeen,
        }
    }

    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// Whether only the source's record at its offset can show that it is this topology's.
    pub fn may_be_anothers(&self) -> bool {
        self.named_source == NamedSource::Nothing && !self.is_on_mirror()
    }

    pub fn key(&self) -> Option<Fingerprint> {
        self.key
    }

    /// A mended record is judged afresh, and supplies the key if the letter had none.
    pub fn mend(&mut self, mended: &Record) {
        self.key = self.key.or(Fingerprint::of_key(mended));
        self.is_filtered = false;
    }

    /// At-least-once can write a record's letter twice.
    pub fn is_duplicate_of(&self, topic: &SourceTopic, other: &Self) -> bool {
        let has_broker_times =
            topic.dead_letters.as_ref().is_some_and(|found| found.config.overwrites_timestamps());
        self.fingerprint() == other.fingerprint()
            && !matches!(
                (self.named_source, other.named_source),
                (NamedSource::Earlier, NamedSource::Todays)
                    | (NamedSource::Todays, NamedSource::Earlier)
            )
            && (self.timestamp == other.timestamp || has_broker_times)
    }

    /// `source` is at the letter's offset.
    pub fn holds(&self, source: &Record) -> bool {
        match self.fingerprint() {
            Some(fingerprint) => fingerprint == Fingerprint::of(source),
            None => self.timestamp == source.timestamp,
        }
    }

    pub fn is_on_mirror(&self) -> bool {
        self.on_mirror == OnMirror::TheRecord
    }

    /// An earlier audit has seen its record on the mirror.
    pub fn take_as_on_mirror(&mut self) {
        self.on_mirror = OnMirror::TheRecord;
    }

    /// `places` are those of this letter and its duplicates.
    pub fn see_mirrored(
        &mut self,
        topic: &SourceTopic,
        mirrored: &Record,
        origin: Origin,
        places: &[LetterPlace],
        endings: &Endings,
    ) {
        // A place in a dead-letter topic repeats too, once that is created again. Edits can change
        // all else, so a mended record needs the letter's time, or the record of its replay.
        let may_be_earlier = self.named_source != NamedSource::Todays;
        let is_its_replay = places.iter().any(|place| origin.is_replay_of(*place))
            && (!origin.is_mended()
                || mirrored.timestamp == self.timestamp
                || endings.any(may_be_earlier, |endings| {
                    endings.delivered.contains(self.offset, self.timestamp)
                }));
        let sameness = match &self.content {
            Some((_, identity)) if !origin.is_mended() => identity.compare(topic, mirrored),
            _ => Sameness::Unknown,
        };
        let evidence = match sameness {
            Sameness::Same => OnMirror::TheRecord,
            Sameness::Unknown if is_its_replay => OnMirror::TheRecord,
            Sameness::Unknown => OnMirror::Lookalike,
            Sameness::Different => OnMirror::OtherRecord,
        };
        self.on_mirror = self.on_mirror.max(evidence);
    }

    pub fn see_source(&mut self, source: &Record) {
        self.in_source =
            if self.holds(source) { InSource::TheRecord } else { InSource::OtherRecord };
    }

    /// Whether its record went with a source that was deleted and created again, or cut back.
    pub fn is_of_earlier_source(&self, topic: &SourceTopic, horizon: &Horizon) -> bool {
        self.named_source == NamedSource::Earlier
            || self.in_source == InSource::OtherRecord
            || (topic.source.is_present() && !horizon.source_end.has_passed(self.offset))
    }

    pub fn state(
        &self,
        topic: &SourceTopic,
        key: &KeyHistory,
        endings: &Endings,
        horizon: &Horizon,
    ) -> LetterState {
        let has_successor = self.has_successor(topic, key, horizon);
        let is_earlier = self.is_of_earlier_source(topic, horizon);
        if self.is_on_mirror() {
            LetterState::Delivered
        } else if topic.may_drop_old_values() && has_successor == Some(true) {
            LetterState::Superseded
        } else if endings.any(is_earlier, |endings| self.is_recorded_as_delivered(endings))
            && (self.may_have_left_mirror(topic, horizon)
                || (topic.has_compacted_mirror()
                    && (is_earlier || self.may_be_cleaned(key, has_successor, endings))))
        {
            LetterState::Delivered
        } else if endings
            .any(is_earlier, |endings| endings.dismissed.contains(self.offset, self.timestamp))
        {
            LetterState::Dismissed
        } else if self.is_filtered {
            LetterState::Filtered
        } else if self.on_mirror == OnMirror::Lookalike
            || (self.may_be_anothers() && is_earlier)
            || horizon.oldest_mirrored.is_some_and(|oldest| self.offset < oldest)
            || has_successor != Some(false)
            || (endings.has_producers && self.may_be_deleted_on_mirror(topic, key, horizon))
        {
            LetterState::Unknown
        } else {
            LetterState::Open
        }
    }

    /// Once the cleaner has removed a producer's tombstone, nothing shows that there was one.
    fn may_be_deleted_on_mirror(
        &self,
        topic: &SourceTopic,
        key: &KeyHistory,
        horizon: &Horizon,
    ) -> bool {
        let kept_ms = topic.mirror.as_ref().and_then(|mirror| mirror.config.tombstones_kept_ms());
        let age_ms = self.timestamp.map_or(i64::MAX, |at| horizon.now_ms.saturating_sub(at));
        topic.has_compacted_mirror()
            && !self.is_tombstone_on_mirror
            && key.on_mirror.is_none()
            && kept_ms.is_some_and(|kept_ms| age_ms > kept_ms)
    }

    /// Whether a replay would overwrite something newer in a table; `None` if nothing can tell.
    ///
    /// The mirror alone cannot tell. It may have cleaned a tombstone already, or not have it yet.
    fn has_successor(
        &self,
        topic: &SourceTopic,
        key: &KeyHistory,
        horizon: &Horizon,
    ) -> Option<bool> {
        match (self.has_successor_from_source(topic, key, horizon), key.native) {
            (found @ Some(true), _) | (found, None) => found,
            // A producer's record has no source offset, so only its time can show that it is later.
            (_, Some(timestamp)) => {
                (self.timestamp.is_some() && timestamp > self.timestamp).then_some(true)
            }
        }
    }

    fn has_successor_from_source(
        &self,
        topic: &SourceTopic,
        key: &KeyHistory,
        horizon: &Horizon,
    ) -> Option<bool> {
        // The records of an earlier source can have higher offsets, but they are older.
        let is_later_on_mirror = key
            .on_mirror
            .is_some_and(|(timestamp, offset)| offset > self.offset && timestamp >= self.timestamp);
        if self.is_of_earlier_source(topic, horizon) {
            // Its offset cannot be compared with those of today's source.
            let may_be_newer = key.in_source.is_some()
                || key.on_mirror.is_some_and(|(timestamp, _)| timestamp >= self.timestamp);
            return (is_later_on_mirror || !may_be_newer).then_some(is_later_on_mirror);
        }
        if key.in_source.is_some_and(|offset| offset > self.offset) {
            return Some(true);
        }
        if self.in_source == InSource::TheRecord {
            // The source would have the successor too, so such a mirror record is in doubt.
            return (!is_later_on_mirror).then_some(false);
        }
        if is_later_on_mirror {
            return Some(true);
        }
        if topic.is_table() && self.has_left_source(topic, horizon) {
            return None;
        }
        // Compaction removes a value only for a successor, and a tombstone by itself.
        if topic.source.config().is_compacted()
            && horizon.is_source_read
            && !self.is_tombstone_in_source
        {
            // The hole may also be one of a later source, or of one that was cut back.
            let is_its_hole =
                self.named_source == NamedSource::Todays && self.on_mirror == OnMirror::Nothing;
            return is_its_hole.then_some(true);
        }
        Some(false)
    }

    /// Endings without timestamps were made by offsets alone, and so may be about the other record.
    fn is_recorded_as_delivered(&self, endings: &Endings) -> bool {
        if self.on_mirror == OnMirror::OtherRecord {
            return endings.delivered.contains_by_timestamp(self.offset, self.timestamp);
        }
        endings.delivered.contains(self.offset, self.timestamp)
    }

    /// A recorded replay is taken on trust only where the mirror need not show it any more.
    fn may_have_left_mirror(&self, topic: &SourceTopic, horizon: &Horizon) -> bool {
        let Some(mirror) = &topic.mirror else { return false };
        mirror.config.is_past_retention(self.timestamp, horizon.now_ms)
            || (horizon.oldest_mirrored.is_some() && self.has_left_source(topic, horizon))
    }

    /// A cleaner removes the last record of a key only if that is a tombstone, and never before an older one.
    fn may_be_cleaned(
        &self,
        key: &KeyHistory,
        has_successor: Option<bool>,
        endings: &Endings,
    ) -> bool {
        self.key.is_none()
            || has_successor != Some(false)
            || (key.on_mirror.is_none() && (self.is_tombstone_on_mirror || endings.has_producers))
    }

    fn has_left_source(&self, topic: &SourceTopic, horizon: &Horizon) -> bool {
        !topic.source.is_present() || horizon.source_start.has_passed(self.offset)
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        self.content.map(|(fingerprint, _)| fingerprint)
    }
}
