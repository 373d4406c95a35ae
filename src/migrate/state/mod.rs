//! What operators have decided about a topology's topics, kept in one compacted topic on the target.
//!
//! Every entry only ever closes something: a dead letter, a group's stay, a source. So a command that
//! cannot read the topic errs on the safe side. `docs/formats.md` has the bytes.

mod entries;
mod lock;
mod topic;

use std::collections::{BTreeMap, HashMap};

use rangemap::RangeSet;

pub(crate) use self::entries::{End, Ending, Entry, GroupMove, Promotion, Side};
pub(super) use self::lock::Lock;
pub(crate) use self::topic::StateTopic;
use crate::mirror::{Described, SourceTopic, is_same_topic};

/// Source offsets, by partition.
pub(crate) type OffsetSets = BTreeMap<i32, RangeSet<i64>>;

#[derive(Default)]
pub(crate) struct State {
    /// By key. The keys of one kind and topic are neighbours.
    entries: BTreeMap<String, Entry>,
    /// The broker's time of each lock's last claim, by key.
    claims: HashMap<String, i64>,
    /// Why the topic may not be read, in which case there are no entries.
    refusal: Option<String>,
}

impl State {
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// A promotion lapses with the mirror that it was about.
    pub fn promotion(&self, topic: &SourceTopic) -> Option<&Promotion> {
        let Entry::Promotion(promotion) = self.entries.get(&Promotion::key(&topic.route.source))?
        else {
            return None;
        };
        let is_same_mirror = promotion.mirror == *topic.route.mirror
            && topic.mirror.is_some()
            && is_same_topic(promotion.mirror_id.as_deref(), topic.mirror_id());
        is_same_mirror.then_some(promotion)
    }

    pub fn promoted_topics(&self) -> impl Iterator<Item = &str> {
        self.under("promotion/".into()).map(Entry::topic)
    }

    pub fn moves(&self) -> impl Iterator<Item = &GroupMove> {
        self.under("move/".into()).filter_map(|entry| match entry {
            Entry::Move(group_move) => Some(group_move),
            _ => None,
        })
    }

    /// Those that are about this source, and not about an earlier one of its name.
    pub fn endings<'s>(&'s self, topic: &'s SourceTopic) -> impl Iterator<Item = &'s Ending> {
        self.under(format!("ending/{}/", topic.route.source)).filter_map(|entry| match entry {
            Entry::Ending(ending)
                if is_same_topic(ending.source_id.as_deref(), topic.source.id()) =>
            {
                Some(ending)
            }
            _ => None,
        })
    }

    pub fn dismissed(&self, topic: &SourceTopic) -> OffsetSets {
        self.ended(topic, |end| matches!(end, End::Dismissed { .. }))
    }

    /// The dead letters that a replay has found on this mirror, or superseded there.
    pub fn delivered(&self, topic: &SourceTopic) -> OffsetSets {
        self.ended(topic, |end| match (end, &topic.mirror) {
            (End::Delivered { mirror_id }, Some(mirror)) => {
                is_same_topic(mirror_id.as_deref(), mirror.info.id.as_ref())
            }
            _ => false,
        })
    }

    /// The dead letters that the topology with this fingerprint filters out.
    pub fn filtered(&self, topic: &SourceTopic, fingerprint: &str) -> OffsetSets {
        self.ended(
            topic,
            |end| matches!(end, End::Filtered { topology } if topology == fingerprint),
        )
    }

    fn ended(&self, topic: &SourceTopic, counts: impl Fn(&End) -> bool) -> OffsetSets {
        let mut sets = OffsetSets::new();
        for ending in self.endings(topic).filter(|ending| counts(&ending.end)) {
            let runs = ending.offsets.iter().filter(|(from, to)| from < to);
            sets.entry(ending.partition).or_default().extend(runs.map(|(from, to)| *from..*to));
        }
        sets
    }

    fn under(&self, prefix: String) -> impl Iterator<Item = &Entry> {
        let from_prefix = self.entries.range(prefix.clone()..);
        from_prefix.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, entry)| entry)
    }
}

pub(super) fn id_of(topic: Option<&Described>) -> Option<String> {
    topic?.info.id.as_deref().map(str::to_owned)
}
