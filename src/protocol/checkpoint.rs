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
    /// Set where `groups.sync` wrote a consumer's position, to the one on the source that it is for.
    pub synced_from: Option<Position>,
}

/// Tells a source and its mirror from later topics of the same names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicStamp {
    /// Brokers before Kafka 2.8 have no topic ids.
    pub source_id: Option<Arc<str>>,
    pub mirror_id: Option<Arc<str>>,
    pub mirror_use: MirrorUse,
    /// Where `start_at: latest` began, which nothing else would tell an audit.
    pub began_at: Option<Position>,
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
            _ => return checkpoint,
        }
        let parse = |text: &str| text.parse().ok().filter(|n| *n >= 0).map(Position::before);
        let mut written_for = None;
        for word in words {
            match word.split_once('=') {
                Some(("topic-id", id)) => checkpoint.topics.source_id = Some(id.into()),
                Some(("mirror-id", id)) => checkpoint.topics.mirror_id = Some(id.into()),
                Some(("mirror", "used")) => checkpoint.topics.mirror_use = MirrorUse::Used,
                Some(("mirror", "unknown")) => checkpoint.topics.mirror_use = MirrorUse::Unknown,
                Some(("began", offset)) => checkpoint.topics.began_at = parse(offset),
                Some(("offset", offset)) => written_for = parse(offset),
                Some(("floor", offset)) => checkpoint.floors.mirror = parse(offset),
                Some(("dlq-floor", offset)) => checkpoint.floors.dead_letters = parse(offset),
                Some(("copy", "true")) => checkpoint.is_copy = true,
                Some(("synced", offset)) => checkpoint.synced_from = parse(offset),
                _ => {}
            }
        }
        // Some tools keep the metadata when they move an offset. The operator's offset then counts.
        if written_for.is_some_and(|written_for| written_for != position) {
            checkpoint = Self { position, topics: checkpoint.topics, ..Self::default() };
        }
        checkpoint
    }

    /// Empty where there is nothing to tell, as for the groups that `offsets` moves.
    pub fn metadata(&self) -> String {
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
        add("began", self.topics.began_at.as_ref().map(|position| position as _));
        add("floor", self.floors.mirror.as_ref().map(|floor| floor as _));
        add("dlq-floor", self.floors.dead_letters.as_ref().map(|floor| floor as _));
        add("copy", self.is_copy.then_some(&true));
        add("synced", self.synced_from.as_ref().map(|position| position as _));
        if words.is_empty() {
            return words;
        }
        format!("{FORMAT_2}{words} offset={}", self.position)
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { position: self.position, leader_epoch: self.leader_epoch }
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
                mirror_id: id,
                mirror_use,
                began_at: Some(Position::before(2)),
            },
            floors: Floors { mirror: Some(Position::before(5)), dead_letters: None },
            is_copy: true,
            synced_from: Some(Position::before(9)),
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
        assert_eq!(moved, Checkpoint { topics: checkpoint.topics, ..Checkpoint::default() });
    }

    #[test]
    fn another_programs_metadata_tells_nothing() {
        for metadata in ["", "other topic-id=a mirror=used floor=1"] {
            assert_eq!(Checkpoint::parse(at(0), metadata), Checkpoint::default());
        }
    }
}
