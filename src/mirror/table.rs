//! Accounts for the offsets of a compacted mirror that its owner has not written in their turn.
//!
//! There the last record of a key is its value, so an old one must never come last. A late copy is
//! mended by writing the key's last source record again. A producer's record is never written
//! again, since that would race with its next one.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::audit::Boundary;
use super::identity::{Fingerprint, Identity, Sameness, may_be_older};
use super::log::{Log, Logs, Lookups};
use super::topics::SourceTopic;
use crate::record::{Position, Record, excerpt};
use crate::topology::{Outcome, WaitingProcessor};

/// A survey tracks at most this many keys of producers, and as many of late copies, to bound memory.
const MAX_KEYS: usize = 100_000;
/// Further repairs are left for the next survey.
const MAX_REPAIR_BYTES: usize = 1 << 20;
/// A source record this much later than a producer's is the newer one, also by a poor clock, and its
/// copy is unlikely to race with that producer. Without such a limit a key would be lost to the source for good.
const CLEARLY_LATER_MS: i64 = 60_000;

/// The keys that producers have written straight to the mirror.
#[derive(Default)]
pub(crate) struct ProducersKeys {
    /// Each with the offset and the timestamp of its last record.
    by_key: HashMap<Fingerprint, (i64, Option<i64>)>,
    /// The latest timestamp among the records whose keys had no room. Any key may be among those.
    untracked_until: Option<i64>,
}

pub(crate) struct TableQuestion {
    /// In the mirror. `producers` has the keys that lie before it.
    pub from: Position,
    /// In the mirror. The copies before it have been accounted for.
    pub floor: Position,
    /// In the source. All before it has had its turn.
    pub position: Position,
    pub producers: ProducersKeys,
    /// The source offsets of repairs that the mirror has refused.
    pub refused: BTreeSet<i64>,
}

pub(crate) struct TableSurvey {
    /// In the mirror. All before it is accounted for, once nothing is overwritten or left to repair.
    pub to: Position,
    pub producers: ProducersKeys,
    /// Before the first producer's record that this survey has met.
    pub shared_from: Option<Position>,
    pub overwritten: Vec<Overwritten>,
    /// Mirror records to write, each with its source's offset as its own.
    pub repairs: Vec<Record<'static>>,
}

/// A key whose last record is a copy, which came after a producer's newer value.
pub(crate) struct Overwritten {
    /// Made safe to print.
    pub key: String,
    /// Of the producer's record.
    pub mirror_offset: i64,
}

impl ProducersKeys {
    /// Whether a producer may have written a newer value of the key of `copy`.
    #[inline]
    pub fn may_overtake(&self, copy: &Record) -> bool {
        if self.by_key.is_empty() {
            return false;
        }
        let tracked = Fingerprint::of_key(copy).and_then(|key| self.by_key.get(&key));
        let latest = tracked.map(|(_, time)| time.unwrap_or(i64::MAX)).or(self.untracked_until);
        latest.is_some_and(|time| copy.timestamp <= Some(time.saturating_add(CLEARLY_LATER_MS)))
    }

    fn add(&mut self, key: Fingerprint, record: &Record) {
        if self.by_key.len() < MAX_KEYS || self.by_key.contains_key(&key) {
            self.by_key.insert(key, (record.offset, record.timestamp));
        } else {
            let time = record.timestamp.unwrap_or(i64::MAX);
            self.untracked_until = self.untracked_until.max(Some(time));
        }
    }
}

impl TableQuestion {
    pub(super) fn answer<L: Log>(
        mut self,
        topic: &SourceTopic,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        promotion: Option<Boundary>,
    ) -> Result<TableSurvey> {
        let (mut to, mut shared_from) = (logs.mirror.bounds().end, None);
        // For each key whose last record is a copy that may be late, the source offset that it names.
        let mut last_copies = HashMap::new();
        let (mut overwritten, mut lookups) = (HashMap::new(), Lookups::default());
        logs.mirror.seek(self.from..to)?;
        while let Some(mirrored) = logs.mirror.read()? {
            let Some(key) = Fingerprint::of_key(&mirrored) else { continue };
            let was_suspect = last_copies.remove(&key).is_some();
            overwritten.remove(&key);
            let mut origin = logs.origin(&mirrored);
            // A predecessor's late record is older than all of this source's, and holds none of them back.
            if origin.is_some_and(|origin| origin.is_replay()) || logs.is_of_predecessor(&mirrored)
            {
                continue;
            }
            origin.take_if(|claim| {
                claim.repair().is_none()
                    && promotion
                        .is_some_and(|at| at.rules_out_copy(mirrored.offset, claim.offset()))
            });
            if let Some(claim) = origin.filter(|claim| self.position.has_passed(claim.offset())) {
                let source = lookups.record_at(&mut logs.source, claim.offset())?;
                if !self.is_copy(topic, source, &mirrored, processor)? {
                    origin = None;
                }
            }
            let producers = self.producers.by_key.get(&key);
            match (origin, producers.filter(|_| self.producers.may_overtake(&mirrored))) {
                (None, _) => {
                    shared_from.get_or_insert(Position::before(mirrored.offset));
                    self.producers.add(key, &mirrored);
                }
                // The keys may come from an earlier survey, which has read further.
                (Some(_), Some(&(mirror_offset, timestamp))) => {
                    if mirror_offset < mirrored.offset
                        && may_be_older(mirrored.timestamp, timestamp)
                        && overwritten.len() < MAX_KEYS
                    {
                        let shown = excerpt(mirrored.key.as_deref().unwrap_or_default(), 100);
                        overwritten.insert(key, Overwritten { key: shown, mirror_offset });
                    }
                }
                (Some(_), None) if self.floor.has_passed(mirrored.offset) => {}
                (Some(claim), None) if was_suspect || last_copies.len() < MAX_KEYS => {
                    last_copies.insert(key, claim.offset());
                }
                (Some(_), None) => to = to.min(Position::before(mirrored.offset)),
            }
        }
        let repairs = self.repairs(&mut logs.source, processor, &last_copies)?;
        let mut overwritten: Vec<_> = overwritten.into_values().collect();
        overwritten.sort_by_key(|found| found.mirror_offset);
        Ok(TableSurvey { to, producers: self.producers, shared_from, overwritten, repairs })
    }

    /// An application that reads the mirror and writes to it can pass our headers on. Taking its record
    /// for a late copy would overwrite it, so a new record must be just what its source gives.
    fn is_copy(
        &self,
        topic: &SourceTopic,
        source: Option<Record>,
        mirrored: &Record,
        processor: &mut WaitingProcessor,
    ) -> Result<bool> {
        let is_new = !self.floor.has_passed(mirrored.offset);
        // Compaction soon removes the sources of our own copies too.
        let Some(source) = source else { return Ok(true) };
        let identity = Identity::of(topic, &source, processor)?;
        Ok(identity.compare(topic, mirrored) != Sameness::Different
            && (!is_new || identity.is_exactly(mirrored)))
    }

    /// The last record of each key that has had its turn since the key's last copy.
    fn repairs(
        &self,
        source: &mut impl Log,
        processor: &mut WaitingProcessor,
        last_copies: &HashMap<Fingerprint, i64>,
    ) -> Result<Vec<Record<'static>>> {
        let Some(oldest) = last_copies.values().min() else { return Ok(Vec::new()) };
        let mut newer = HashMap::new();
        source.seek(Position::after(*oldest)..self.position)?;
        while let Some(record) = source.read()? {
            if let Some(key) = Fingerprint::of_key(&record)
                && last_copies.get(&key).is_some_and(|copied| *copied < record.offset)
                && !self.refused.contains(&record.offset)
                && !self.producers.may_overtake(&record)
                && processor.process(&record, |outcome| matches!(outcome, Outcome::Mirror(..)))?
            {
                newer.insert(key, record.offset);
            }
        }
        let (mut repairs, mut bytes, mut lookups) = (Vec::new(), 0, Lookups::default());
        for offset in BTreeSet::from_iter(newer.into_values()) {
            if bytes >= MAX_REPAIR_BYTES {
                break;
            }
            // One that has been compacted away since has a successor, which is still to be written.
            let Some(record) = lookups.record_at(source, offset)? else { continue };
            processor.process(&record, |outcome| {
                if let Outcome::Mirror(copy, _) = outcome {
                    bytes += copy.size();
                    repairs.push(Record { offset, ..copy.into_owned() });
                }
            })?;
        }
        Ok(repairs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{COMPACTED, Topics, broken_order, order, processor};

    fn value(key: &str, serial: i64) -> Record<'static> {
        order(serial).with_key(key).with_timestamp(serial + 10)
    }

    /// All that the mirror holds now is accounted for.
    fn with_values(keys: &[&str]) -> (Topics, Position) {
        let mut topics = Topics::new(COMPACTED, COMPACTED);
        for (serial, key) in (0..).zip(keys) {
            topics.mirror(value(key, serial));
        }
        let floor = topics.logs.mirror.bounds().end;
        (topics, floor)
    }

    fn survey(topics: &mut Topics, floor: Position, refused: &[i64]) -> TableSurvey {
        let question = TableQuestion {
            from: floor,
            floor,
            position: topics.logs.source.bounds().end,
            producers: ProducersKeys::default(),
            refused: refused.iter().copied().collect(),
        };
        question
            .answer(&topics.topic, &mut topics.logs, &mut processor(&topics.topic), None)
            .unwrap()
    }

    fn repairs(topics: &mut Topics, floor: Position, refused: &[i64]) -> Vec<i64> {
        survey(topics, floor, refused).repairs.iter().map(|repair| repair.offset).collect()
    }

    #[test]
    fn a_late_copy_is_followed_by_the_last_record_of_its_key_that_the_mirror_takes() {
        let (mut topics, floor) = with_values(&["a", "b", "a", "c", "a"]);
        topics.set_aside(broken_order(5).with_key("a"));
        let sources = topics.logs.source.records.clone();
        topics.append_copy(&sources[0]);
        topics.append_copy(&sources[1]);
        assert_eq!(repairs(&mut topics, floor, &[]), [4]);
        assert_eq!(repairs(&mut topics, floor, &[4]), [2]);
        topics.append_copy(&sources[4]);
        assert_eq!(repairs(&mut topics, floor, &[]), [0; 0]);
    }

    #[test]
    fn a_producers_record_is_never_mended_even_with_our_headers_on_it() {
        let (mut topics, floor) = with_values(&["a", "a"]);
        let mut forwarded = topics.logs.mirror.records[0].clone();
        forwarded.value = Some(b"edited"[..].into());
        topics.logs.mirror.append(forwarded);
        let found = survey(&mut topics, floor, &[]);
        assert_eq!((found.shared_from, found.repairs.len()), (Some(floor), 0));
        assert!(found.producers.may_overtake(&value("a", 9)));
        assert!(!found.producers.may_overtake(&value("b", 9)));
    }

    #[test]
    fn after_a_promotion_a_claim_from_before_it_needs_no_source_to_be_a_producers() {
        let (mut topics, floor) = with_values(&["a", "a"]);
        topics.logs.source.compact(|| false);
        topics.logs.mirror.append(topics.logs.mirror.records[0].clone());
        assert_eq!(repairs(&mut topics, floor, &[]), [1]);
        let question = TableQuestion {
            from: floor,
            floor,
            position: floor,
            producers: ProducersKeys::default(),
            refused: BTreeSet::new(),
        };
        let promotion = Some(Boundary { source: floor, mirror: floor });
        let found = question
            .answer(&topics.topic, &mut topics.logs, &mut processor(&topics.topic), promotion)
            .unwrap();
        assert_eq!((found.shared_from, found.repairs.len()), (Some(floor), 0));
    }

    #[test]
    fn a_key_is_overwritten_until_its_producer_writes_it_again() {
        let (mut topics, floor) = with_values(&[]);
        let native = |key| Record::new("", "native").with_key(key).with_timestamp(50);
        for key in ["a", "b"] {
            topics.logs.mirror.append(native(key));
        }
        topics.mirror(value("a", 0));
        topics.mirror(value("b", 1).with_timestamp(51));
        let found = survey(&mut topics, floor, &[]).overwritten;
        assert_eq!(Vec::from_iter(found.iter().map(|it| (&*it.key, it.mirror_offset))), [("a", 0)]);
        topics.logs.mirror.append(native("a"));
        assert!(survey(&mut topics, floor, &[]).overwritten.is_empty());
    }

    #[test]
    fn a_key_goes_back_to_the_source_with_a_record_that_is_clearly_later() {
        let (mut topics, floor) = with_values(&[]);
        topics.logs.mirror.append(Record::new("", "native").with_key("a").with_timestamp(50));
        let producers = survey(&mut topics, floor, &[]).producers;
        let is_overtaken = |time| producers.may_overtake(&value("a", 0).with_timestamp(time));
        assert_eq!([49, 60_050, 60_051].map(is_overtaken), [true, true, false]);
    }

    #[test]
    fn past_the_limit_every_key_may_be_a_producers() {
        let mut keys = ProducersKeys::default();
        for serial in 0..=MAX_KEYS {
            assert!(!keys.may_overtake(&Record::default().with_key("other")));
            let record = Record::default().with_key(serial.to_string());
            keys.add(Fingerprint::of_key(&record).unwrap(), &record);
        }
        assert!(keys.may_overtake(&Record::default().with_key("other")));
    }
}
