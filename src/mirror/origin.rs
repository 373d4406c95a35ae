//! Which source record a mirror record says that it is. Only this file reads those headers.
//!
//! A header is a claim. Offsets repeat after a source is created again or cut back, so where that
//! matters the records themselves are compared, as `identity` does.

use crate::record::{
    MENDED_HEADER, Partition, Provenance, REPAIR_HEADER, REPLAY_HEADER, Record, SOURCE_HEADER,
    TOPOLOGY_HEADER,
};

/// What a mirror record claims about one source partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    offset: i64,
    writer: Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Writer {
    Run,
    Replay {
        /// `None` if the header cannot be read.
        letter: Option<LetterPlace>,
        is_mended: bool,
    },
    Repair(RepairMark),
}

/// Why `repair` has written a record. It displays as the header's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RepairMark {
    pub cause: RepairCause,
    /// In a table, the source offset of an older record of the key that this one stands in for.
    pub in_place_of: Option<i64>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum RepairCause {
    Missing,
    Lost,
    Altered,
    Stale,
    /// The source has deleted the key, and has cleaned its tombstone.
    Deleted,
}

impl RepairMark {
    pub fn of(cause: RepairCause) -> Self {
        Self { cause, in_place_of: None }
    }

    /// Whether the mirror has no other copy of the record.
    pub fn is_only_copy(self) -> bool {
        matches!(self.cause, RepairCause::Missing | RepairCause::Lost) && self.in_place_of.is_none()
    }

    /// A cause that a later release has added counts as a second copy.
    fn parse(text: &str) -> Self {
        let (cause, offset) = text.split_once(' ').unwrap_or((text, ""));
        Self {
            cause: cause.parse().unwrap_or(RepairCause::Stale),
            in_place_of: offset.parse().ok().filter(|at| (0..i64::MAX).contains(at)),
        }
    }
}

impl std::fmt::Display for RepairMark {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.cause.into_str())?;
        self.in_place_of.map_or(Ok(()), |offset| write!(f, " {offset}"))
    }
}

/// Where a dead letter lies in its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LetterPlace {
    partition: i32,
    offset: i64,
}

impl LetterPlace {
    pub(super) const MIN: Self = Self { partition: i32::MIN, offset: i64::MIN };
    pub(super) const MAX: Self = Self { partition: i32::MAX, offset: i64::MAX };

    pub fn of(letter: &Record) -> Self {
        Self { partition: letter.partition, offset: letter.offset }
    }

    pub(super) fn numbers(self) -> [i64; 2] {
        [self.partition.into(), self.offset]
    }
}

impl Origin {
    /// `None` for a record that does not name this source partition, or is not this writer's. Only a
    /// topology that comes after another has a name there.
    pub fn of(mirrored: &Record, source: &Partition, writer: Option<&str>) -> Option<Self> {
        let offset = named_source(mirrored)?.offset_in(source)?;
        if writer_of(mirrored) != writer.map(str::as_bytes) {
            return None;
        }
        if let Some(text) = mirrored.header_text(REPAIR_HEADER) {
            return Some(Self { offset, writer: Writer::Repair(RepairMark::parse(text)) });
        }
        if mirrored.header(REPLAY_HEADER).is_none() {
            return Some(Self { offset, writer: Writer::Run });
        }
        let letter = mirrored.header_text(REPLAY_HEADER).and_then(Provenance::parse);
        let writer = Writer::Replay {
            letter: letter.map(|at| LetterPlace { partition: at.partition, offset: at.offset }),
            is_mended: mirrored.header(MENDED_HEADER).is_some(),
        };
        Some(Self { offset, writer })
    }

    /// In the source.
    pub fn offset(self) -> i64 {
        self.offset
    }

    /// Whether a replay or a repair has written it, so that its place says nothing about its source's.
    pub fn is_out_of_turn(self) -> bool {
        self.writer != Writer::Run
    }

    pub fn is_replay(self) -> bool {
        matches!(self.writer, Writer::Replay { .. })
    }

    pub fn repair(self) -> Option<RepairMark> {
        if let Writer::Repair(mark) = self.writer { Some(mark) } else { None }
    }

    pub fn is_replay_of(self, place: LetterPlace) -> bool {
        matches!(self.writer, Writer::Replay { letter, .. } if letter == Some(place))
    }

    /// Whether a person edited the record before it was replayed.
    pub fn is_mended(self) -> bool {
        matches!(self.writer, Writer::Replay { is_mended: true, .. })
    }
}

/// The source that a mirror record names, for where it is not known which that should be.
pub(crate) fn named_source<'r>(mirrored: &'r Record) -> Option<Provenance<'r>> {
    Provenance::parse(mirrored.header_text(SOURCE_HEADER)?)
}

/// `None` for a record of the mirror's first topology, or of a producer.
pub(crate) fn writer_of<'r>(mirrored: &'r Record) -> Option<&'r [u8]> {
    mirrored.header(TOPOLOGY_HEADER)
}

/// Whether a record in a successor's stretch is a late replay, repair or copy by a predecessor, which answers for it.
pub(crate) fn is_of_predecessor(mirrored: &Record, writer: Option<&str>) -> bool {
    writer.is_some_and(|name| writer_of(mirrored) != Some(name.as_bytes()))
        && named_source(mirrored).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(headers: &[(&str, &str)]) -> Option<Origin> {
        let mut record = Record::new("mirror", "");
        for (name, value) in headers {
            record = record.with_header(*name, *value);
        }
        Origin::of(&record, &Partition::new("a:b", 1), None)
    }

    #[test]
    fn only_the_last_well_formed_header_of_this_partition_is_a_claim() {
        for other in ["", "a:b:1", "a:b:1:-1", "a:b:1:x", "a:b:2:7", "a:1:7"] {
            assert_eq!(origin(&[(SOURCE_HEADER, "a:b:1:7"), (SOURCE_HEADER, other)]), None);
        }
        let plain = origin(&[(SOURCE_HEADER, "a:b:1:7"), (MENDED_HEADER, "true")]).unwrap();
        assert_eq!((plain.offset(), plain.is_out_of_turn(), plain.is_mended()), (7, false, false));
    }

    #[test]
    fn a_repair_names_its_cause_and_what_it_stands_in_for() {
        for text in ["missing", "altered 3"] {
            let repair = origin(&[(SOURCE_HEADER, "a:b:1:7"), (REPAIR_HEADER, text)]).unwrap();
            assert!(repair.is_out_of_turn() && !repair.is_replay());
            assert_eq!(repair.repair().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_replay_names_its_dead_letter() {
        let replay = origin(&[(SOURCE_HEADER, "a:b:1:7"), (REPLAY_HEADER, "d:0:3")]).unwrap();
        assert!(replay.is_replay_of(LetterPlace { partition: 0, offset: 3 }));
        assert!(!replay.is_replay_of(LetterPlace { partition: 0, offset: 4 }));
        assert!(
            origin(&[(SOURCE_HEADER, "a:b:1:7"), (REPLAY_HEADER, "?")]).unwrap().is_out_of_turn()
        );
    }
}
