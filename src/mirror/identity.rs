//! Whether a mirror record is the copy of a source record, whatever its header claims.

use std::num::NonZeroU64;

use anyhow::Result;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::log::Log;
use super::topics::SourceTopic;
use crate::protocol::Witness;
use crate::record::{DERIVED_HEADER, Record, is_same_timestamp};
use crate::topology::{Outcome, WaitingProcessor};

/// A hash that stands for some bytes. It is held against few others, so 64 bits are plenty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(NonZeroU64);

impl Fingerprint {
    /// Of the key, the value and the headers. A replay has that of the copy that `run` would write.
    pub fn of(record: &Record) -> Self {
        let mut hasher = Xxh3Default::new();
        // Lengths go in too, so that no two records give the same bytes.
        let mut add = |bytes: Option<&[u8]>| {
            hasher.update(&bytes.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
            hasher.update(bytes.unwrap_or_default());
        };
        add(record.key.as_deref());
        add(record.value.as_deref());
        for header in record.headers.iter().filter(|header| !header.is_added_out_of_turn()) {
            add(Some(&header.name));
            add(header.value.as_deref());
        }
        Self::from_hash(hasher.digest())
    }

    pub fn of_key(record: &Record) -> Option<Self> {
        record.key.as_deref().map(Self::of_bytes)
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        Self::from_hash(xxh3_64(bytes))
    }

    fn from_hash(hash: u64) -> Self {
        Self(NonZeroU64::new(hash).unwrap_or(NonZeroU64::MIN))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sameness {
    Same,
    Different,
    /// Key and time agree, and nothing else does. The topology may have changed since the copy was
    /// made.
    Unknown,
}

/// What the copy of one source record can be known by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    /// No topology changes a key.
    key: Option<Fingerprint>,
    /// A copy has the record's timestamp or its reception time, depending on `output.timestamp`.
    /// Both are `None` where its timestamp tells nothing.
    times: [Option<i64>; 2],
    /// Of what today's topology makes of the record.
    fingerprint: Option<Fingerprint>,
    /// A derived id is left out, since it stands for the offset alone.
    message_id: Option<Fingerprint>,
}

impl Identity {
    /// From the key and the timestamp alone, which can show a difference but never a match.
    fn unprocessed(topic: &SourceTopic, source: &Record) -> Self {
        Self {
            key: Fingerprint::of_key(source),
            times: [source.timestamp.filter(|_| topic.keeps_timestamps()), None],
            fingerprint: None,
            message_id: None,
        }
    }

    /// `outcome` is what the topology makes of `source`.
    pub fn new(topic: &SourceTopic, source: &Record, outcome: &Outcome) -> Self {
        let mut identity = Self::unprocessed(topic, source);
        if let Outcome::Mirror(expected, facts) = outcome {
            identity.fingerprint = Some(Fingerprint::of(expected));
            identity.message_id = message_id(topic, expected);
            if topic.keeps_written_timestamps() && source.timestamp.is_some() {
                identity.times = [source.timestamp, facts.received_at];
            }
        }
        identity
    }

    pub fn of(
        topic: &SourceTopic,
        source: &Record,
        processor: &mut WaitingProcessor,
    ) -> Result<Self> {
        processor.process(source, |outcome| Self::new(topic, source, &outcome))
    }

    /// Whether a copy's timestamp is evidence.
    pub fn has_time(&self) -> bool {
        self.times.iter().any(Option::is_some)
    }

    /// Whether its key, value and headers are what today's topology gives.
    pub fn is_exactly(&self, mirrored: &Record) -> bool {
        self.fingerprint.is_some_and(|own| own == Fingerprint::of(mirrored))
    }

    pub fn compare(&self, topic: &SourceTopic, mirrored: &Record) -> Sameness {
        let is_its_time = |time: &i64| is_same_timestamp(Some(*time), mirrored.timestamp);
        if self.key != Fingerprint::of_key(mirrored)
            || (self.has_time() && !self.times.iter().flatten().any(is_its_time))
        {
            return Sameness::Different;
        }
        let has_its_id =
            self.message_id.is_some() && self.message_id == message_id(topic, mirrored);
        if has_its_id || self.is_exactly(mirrored) { Sameness::Same } else { Sameness::Unknown }
    }
}

/// A reloaded topic often has the same records at other times, so the time counts too.
pub(crate) fn witness_of(source: &Record) -> Witness {
    let time = source.timestamp.unwrap_or_default().cast_unsigned();
    Witness { offset: source.offset, hash: Fingerprint::of(source).0.get() ^ time }
}

/// Whether a copy takes the place of a producer's value that may be newer. Their times are all
/// that the two have in common.
pub(super) fn may_be_older(copy: Option<i64>, producers: Option<i64>) -> bool {
    producers.is_none() || copy <= producers
}

fn message_id(topic: &SourceTopic, mirrored: &Record) -> Option<Fingerprint> {
    let is_derived = mirrored.header(DERIVED_HEADER).is_some();
    topic.route.id_of(mirrored).filter(|_| !is_derived).map(Fingerprint::of_bytes)
}

/// Whether a mirror record is shown not to be the copy of today's source record at `offset`.
pub(crate) fn is_of_earlier_source(
    topic: &SourceTopic,
    source: &mut impl Log,
    processor: &mut WaitingProcessor,
    mirrored: &Record,
    offset: i64,
) -> anyhow::Result<bool> {
    if source.bounds().start.has_passed(offset) {
        return Ok(false);
    }
    Ok(match source.record_at(offset)? {
        Some(found) => {
            Identity::of(topic, &found, processor)?.compare(topic, mirrored) == Sameness::Different
        }
        None => !topic.source.config().is_compacted() || !source.bounds().end.has_passed(offset),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{copy_of, order, processor, topic};
    use crate::record::REPLAY_HEADER;

    #[test]
    fn a_copy_is_known_by_more_than_its_offset() {
        use Sameness::{Different, Same, Unknown};
        let topic = topic(&[], &[]);
        let compare = |source: &Record, mirrored: &Record| {
            Identity::of(&topic, source, &mut processor(&topic)).unwrap().compare(&topic, mirrored)
        };
        let with_value = |record: &Record<'static>, value: &'static [u8]| {
            let mut record = record.clone();
            record.value = Some(value.into());
            record
        };
        let source = order(1).with_key("k").with_timestamp(50);
        let copy = copy_of(&topic, &source);
        assert_eq!(compare(&source, &copy), Same);
        assert_eq!(compare(&source, &copy.clone().with_header(REPLAY_HEADER, "d:0:0")), Same);
        assert_eq!(compare(&source, &with_value(&copy, b"in an earlier style")), Same);
        assert_eq!(compare(&source, &copy.clone().with_key("other")), Different);
        assert_eq!(compare(&source, &copy.clone().with_timestamp(51)), Different);
        let other_message = order(2).with_key("k").with_timestamp(50);
        assert_eq!(compare(&source, &copy_of(&topic, &other_message)), Unknown);

        // Two records at one offset get the same derived id.
        let (one, other) = (with_value(&source, b"1"), with_value(&source, b"2"));
        assert_eq!(compare(&one, &copy_of(&topic, &one)), Same);
        assert_eq!(compare(&one, &copy_of(&topic, &other)), Unknown);
    }

    #[test]
    fn a_brokers_timestamp_tells_nothing() {
        let topic = topic(&[], &[("message.timestamp.type", "LogAppendTime")]);
        let source = order(1).with_timestamp(50);
        let copy = copy_of(&topic, &source).with_timestamp(99);
        let identity = Identity::of(&topic, &source, &mut processor(&topic)).unwrap();
        assert_eq!(identity.compare(&topic, &copy), Sameness::Same);
    }
}
