//! A group's committed offset, and the metadata that a topology stores with its own.

use std::fmt::Write;
use std::sync::Arc;

use crate::record::{Bookmark, Position};

/// A reader of this format takes all that follows `topic-id=` as the id, so it can never grow.
const FORMAT_1: &str = "metamirror/1";
/// Followed by `key=value` words. Unknown words are ignored, so that it can grow.
const FORMAT_2: &str = "metamirror/2";

/// A group's position in a partition, and what a topology knew when it got there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    pub position: Position,
    /// Of the last batch before the position.
    pub leader_epoch: Option<i32>,
    pub topics: TopicStamp,
    pub floors: Floors,
    /// The true position is on the target cluster. This one is for lag tools, and may be behind.
    pub is_copy: bool,
    /// In the mirror. What lies before it may follow the rules of an earlier release. That release
    /// drops this word, as an operator's tool does, so it also shows who committed last.
    pub current_rules_from: Option<Position>,
    /// In the source, after offsets were lost. The mirror has what lies before it, so those records
    /// are read only for their dead letters.
    pub mirrored_to: Option<Position>,
    /// In a compacted mirror, before the first record that another producer has written there.
    pub shared_from: Option<Position>,
    /// The topology has never caught up with this partition.
    pub is_backfill: bool,
    pub tombstones: Tombstones,
    pub witness: Option<Witness>,
    pub sync: Option<SyncMark>,
    /// What another program has stored with its offset. It is carried as it is.
    pub consumer_metadata: Option<Arc<str>>,
}

/// What is known about the tombstones of a compacted source, which its cleaner removes in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tombstones {
    /// Everything that the source held at this time has been read.
    pub read_at_ms: Option<i64>,
    /// One may have been cleaned unread before this.
    pub doubt_before: Option<Position>,
}

/// A record that the source was seen to hold. It stands in for a topic id, where brokers have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Witness {
    pub offset: i64,
    pub hash: u64,
}

/// Says that `groups.sync` wrote a consumer's position on a mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SyncMark {
    /// The position on the source that it stands for.
    pub source: Position,
    /// The mark is written first, so the consumer's group may still have this one.
    pub replaced: Option<Position>,
}

/// Tells a source and its mirror from later topics of the same names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicStamp {
    /// Brokers before Kafka 2.8 have no topic ids.
    pub source_id: Option<Arc<str>>,
    pub mirror_id: Option<Arc<str>>,
    pub mirror_use: MirrorUse,
    /// Of the first dead-letter topic that was seen to have letters. They are gone with it.
    pub dead_letters_id: Option<Arc<str>>,
    /// Where `start_at: latest` began, which nothing else would tell an audit.
    pub began_at: Option<Position>,
    pub written_by: WrittenBy,
    /// The schema ids in the mirror are those of the target's registry.
    pub has_target_ids: bool,
}

/// Which definitions of its stream have written to a mirror.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum WrittenBy {
    #[default]
    Unknown,
    /// With its fingerprint.
    One(u64),
    Several,
}

impl WrittenBy {
    /// Whether another definition than this one is known to have written.
    pub fn has_other_than(self, fingerprint: u64) -> bool {
        self != Self::Unknown && self != Self::One(fingerprint)
    }

    pub fn and(self, fingerprint: u64) -> Self {
        if self.has_other_than(fingerprint) { Self::Several } else { Self::One(fingerprint) }
    }
}

/// Whether the mirror partition has been written to, and so whether its deletion loses records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MirrorUse {
    /// Also what an offset says that an operator has set.
    #[default]
    Unused,
    Used,
    /// Format 1 does not tell.
    Unknown,
}

/// Whatever was written for records past the position lies at or above these, in each output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Floors {
    pub mirror: Option<Position>,
    pub dead_letters: Option<Position>,
}

impl Checkpoint {
    /// Whether a metamirror has committed it as its own position.
    pub fn is_of_a_topology(&self) -> bool {
        self.is_copy || self.topics != TopicStamp::default()
    }

    pub fn at(position: Position) -> Self {
        Self { position, ..Self::default() }
    }

    pub fn parse(bookmark: Bookmark, metadata: &str) -> Self {
        let Bookmark { position, leader_epoch } = bookmark;
        let mut checkpoint = Self { position, leader_epoch, ..Self::default() };
        // Confluent's Python client appends a NUL to the metadata of an offset that it copies.
        let mut words = metadata.split([' ', '\0']);
        match words.next() {
            Some(FORMAT_1) => checkpoint.topics.mirror_use = MirrorUse::Unknown,
            Some(FORMAT_2) => {}
            _ => {
                let consumer_metadata = (!metadata.is_empty()).then(|| metadata.into());
                return Self { consumer_metadata, ..checkpoint };
            }
        }
        let parse = |text: &str| text.parse().ok().filter(|n| *n >= 0).map(Position::before);
        let (mut written_for, mut synced, mut replaced) = (None, None, None);
        for word in words {
            match word.split_once('=') {
                Some(("topic-id", id)) => checkpoint.topics.source_id = Some(id.into()),
                Some(("mirror-id", id)) => checkpoint.topics.mirror_id = Some(id.into()),
                Some(("dlq-id", id)) => checkpoint.topics.dead_letters_id = Some(id.into()),
                Some(("mirror", "used")) => checkpoint.topics.mirror_use = MirrorUse::Used,
                Some(("mirror", "unknown")) => checkpoint.topics.mirror_use = MirrorUse::Unknown,
                Some(("stream", hash)) => {
                    checkpoint.topics.written_by =
                        u64::from_str_radix(hash, 16).map_or(WrittenBy::Several, WrittenBy::One);
                }
                Some(("ids", "target")) => checkpoint.topics.has_target_ids = true,
                Some(("began", offset)) => checkpoint.topics.began_at = parse(offset),
                Some(("offset", offset)) => written_for = parse(offset),
                Some(("floor", offset)) => checkpoint.floors.mirror = parse(offset),
                Some(("dlq-floor", offset)) => checkpoint.floors.dead_letters = parse(offset),
                Some(("copy", "true")) => checkpoint.is_copy = true,
                Some(("rules", offset)) => checkpoint.current_rules_from = parse(offset),
                Some(("mirrored", offset)) => checkpoint.mirrored_to = parse(offset),
                Some(("shared", offset)) => checkpoint.shared_from = parse(offset),
                Some(("backfill", "true")) => checkpoint.is_backfill = true,
                Some(("read-at", millis)) => checkpoint.tombstones.read_at_ms = millis.parse().ok(),
                Some(("doubt", offset)) => checkpoint.tombstones.doubt_before = parse(offset),
                Some(("witness", text)) => checkpoint.witness = Witness::parse(text),
                Some(("synced", offset)) => synced = parse(offset),
                Some(("replaced", offset)) => replaced = parse(offset),
                _ => {}
            }
        }
        checkpoint.sync = synced.map(|source| SyncMark { source, replaced });
        // Some tools keep the metadata when they move an offset. The operator's offset then counts.
        if written_for.is_some_and(|written_for| written_for != position) {
            let Self { topics, shared_from, tombstones, .. } = checkpoint;
            let tombstones = Tombstones { read_at_ms: None, ..tombstones };
            checkpoint = Self { position, topics, shared_from, tombstones, ..Self::default() };
        }
        checkpoint
    }

    /// Empty where there is nothing to tell.
    pub fn metadata(&self) -> String {
        if let Some(metadata) = &self.consumer_metadata {
            return metadata.to_string();
        }
        let mut words = String::new();
        let mut add = |key: &str, value: Option<&dyn std::fmt::Display>| {
            if let Some(value) = value {
                let _infallible = write!(words, " {key}={value}");
            }
        };
        add("topic-id", self.topics.source_id.as_ref().map(|id| id as _));
        add("mirror-id", self.topics.mirror_id.as_ref().map(|id| id as _));
        match self.topics.mirror_use {
            MirrorUse::Unused => {}
            MirrorUse::Used => add("mirror", Some(&"used")),
            MirrorUse::Unknown => add("mirror", Some(&"unknown")),
        }
        match self.topics.written_by {
            WrittenBy::Unknown => {}
            WrittenBy::One(hash) => add("stream", Some(&format_args!("{hash:x}"))),
            WrittenBy::Several => add("stream", Some(&"several")),
        }
        add("ids", self.topics.has_target_ids.then_some(&"target"));
        add("dlq-id", self.topics.dead_letters_id.as_ref().map(|id| id as _));
        add("began", self.topics.began_at.as_ref().map(|position| position as _));
        add("floor", self.floors.mirror.as_ref().map(|floor| floor as _));
        add("dlq-floor", self.floors.dead_letters.as_ref().map(|floor| floor as _));
        add("copy", self.is_copy.then_some(&true));
        add("backfill", self.is_backfill.then_some(&true));
        add("read-at", self.tombstones.read_at_ms.as_ref().map(|millis| millis as _));
        add("witness", self.witness.as_ref().map(|witness| witness as _));
        for (key, position) in [
            ("rules", self.current_rules_from),
            ("mirrored", self.mirrored_to),
            ("shared", self.shared_from),
            ("doubt", self.tombstones.doubt_before),
            ("synced", self.sync.map(|mark| mark.source)),
            ("replaced", self.sync.and_then(|mark| mark.replaced)),
        ] {
            add(key, position.as_ref().map(|position| position as _));
        }
        if words.is_empty() {
            return words;
        }
        format!("{FORMAT_2}{words} offset={}", self.position)
    }

    /// In the source. Every record before it has had its turn to be mirrored.
    pub fn mirrored_position(&self) -> Position {
        self.position.max(self.mirrored_to.unwrap_or_default())
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { position: self.position, leader_epoch: self.leader_epoch }
    }
}

impl Witness {
    fn parse(text: &str) -> Option<Self> {
        let (offset, hash) = text.split_once(':')?;
        let offset = offset.parse().ok().filter(|offset| (0..i64::MAX).contains(offset))?;
        Some(Self { offset, hash: u64::from_str_radix(hash, 16).ok()? })
    }
}

impl std::fmt::Display for Witness {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{:x}", self.offset, self.hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: i64) -> Bookmark {
        Bookmark::at(Position::before(offset))
    }

    fn full(mirror_use: MirrorUse, id: Option<Arc<str>>) -> Checkpoint {
        Checkpoint {
            position: Position::before(7),
            leader_epoch: Some(2),
            topics: TopicStamp {
                source_id: id.clone(),
                mirror_id: id.clone(),
                dead_letters_id: id,
                mirror_use,
                began_at: Some(Position::before(2)),
                has_target_ids: mirror_use == MirrorUse::Used,
                written_by: if mirror_use == MirrorUse::Used {
                    WrittenBy::One(u64::MAX)
                } else {
                    WrittenBy::Several
                },
            },
            floors: Floors { mirror: Some(Position::before(5)), dead_letters: None },
            is_copy: true,
            current_rules_from: Some(Position::before(1)),
            mirrored_to: Some(Position::before(8)),
            shared_from: Some(Position::before(4)),
            is_backfill: true,
            tombstones: Tombstones {
                read_at_ms: Some(99),
                doubt_before: Some(Position::before(6)),
            },
            witness: Some(Witness { offset: 3, hash: u64::MAX }),
            sync: Some(SyncMark {
                source: Position::before(9),
                replaced: Some(Position::before(0)),
            }),
            consumer_metadata: None,
        }
    }

    #[test]
    fn format_1_still_opens() {
        let stamp = Checkpoint::parse(at(3), "metamirror/1 topic-id=q3Zb-_xT").topics;
        assert_eq!(stamp.source_id.as_deref(), Some("q3Zb-_xT"));
        assert_eq!((stamp.mirror_id, stamp.mirror_use), (None, MirrorUse::Unknown));
    }

    #[test]
    fn a_checkpoint_comes_back_whole_and_may_gain_words() {
        for mirror_use in [MirrorUse::Unused, MirrorUse::Used, MirrorUse::Unknown] {
            for id in [None, Some("a-_b".into())] {
                let checkpoint = full(mirror_use, id);
                let text = checkpoint.metadata() + " later=1";
                assert_eq!(Checkpoint::parse(checkpoint.bookmark(), &text), checkpoint);
                assert!(!text.starts_with(FORMAT_1));
            }
        }
    }

    #[test]
    fn a_moved_offset_keeps_only_what_is_about_its_topics() {
        let checkpoint = full(MirrorUse::Used, Some("a".into()));
        let moved = Checkpoint::parse(at(0), &checkpoint.metadata());
        let Checkpoint { topics, shared_from, tombstones, .. } = checkpoint;
        let tombstones = Tombstones { read_at_ms: None, ..tombstones };
        assert_eq!(moved, Checkpoint { topics, shared_from, tombstones, ..Checkpoint::default() });
    }

    #[test]
    fn another_programs_metadata_tells_nothing_and_is_carried_whole() {
        for metadata in ["", "other topic-id=a mirror=used floor=1"] {
            let parsed = Checkpoint::parse(at(0), metadata);
            assert_eq!(parsed.metadata(), metadata);
            assert_eq!(Checkpoint { consumer_metadata: None, ..parsed }, Checkpoint::default());
        }
    }
}
