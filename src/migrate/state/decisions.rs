//! The entries of the state topic, as far as it has been read.

use std::collections::{BTreeMap, HashMap};

use super::entries::{Ending, EndingKind, Entry, GroupMove, Promotion};
use crate::mirror::{Endings, SourceTopic, is_same_topic};

#[derive(Default)]
pub(crate) struct Decisions {
    /// By key. The keys of one kind and topic are neighbours.
    entries: BTreeMap<String, Entry>,
    /// The broker's time of each lock's last claim, by key.
    locks: HashMap<String, i64>,
    /// Why the topic may not be read, in which case there are no entries.
    refusal: Option<String>,
}

impl Decisions {
    pub(super) fn refused(why: String) -> Self {
        Self { refusal: Some(why), ..Self::default() }
    }

    /// `entry` is `None` where the key is removed. `at_ms` is the broker's time.
    pub(super) fn set(&mut self, key: String, entry: Option<Entry>, at_ms: i64) {
        self.entries.remove(&key);
        self.locks.remove(&key);
        match entry {
            None | Some(Entry::Unknown) => {}
            Some(Entry::Lock) => _ = self.locks.insert(key, at_ms),
            Some(entry) => _ = self.entries.insert(key, entry),
        }
    }

    pub(super) fn locks(&self) -> &HashMap<String, i64> {
        &self.locks
    }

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
            && topic.is_mirror(promotion.mirror_id.as_deref());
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
    pub fn ending_entries<'s>(
        &'s self,
        topic: &'s SourceTopic,
    ) -> impl Iterator<Item = &'s Ending> {
        self.under(format!("ending/{}/", topic.route.source)).filter_map(|entry| match entry {
            Entry::Ending(ending)
                if is_same_topic(ending.source_id.as_deref(), topic.source.id()) =>
            {
                Some(ending)
            }
            _ => None,
        })
    }

    /// By source partition. `topology_hash` is that of today's topology.
    pub fn endings(&self, topic: &SourceTopic, topology_hash: &str) -> BTreeMap<i32, Endings> {
        let mut by_partition = BTreeMap::<i32, Endings>::new();
        for ending in self.ending_entries(topic) {
            let endings = by_partition.entry(ending.partition).or_default();
            let ended = match &ending.end {
                EndingKind::Delivered { mirror_id } if topic.is_mirror(mirror_id.as_deref()) => {
                    &mut endings.delivered
                }
                EndingKind::Filtered { topology } if topology == topology_hash => {
                    &mut endings.filtered
                }
                EndingKind::Dismissed { .. } => &mut endings.dismissed,
                EndingKind::Delivered { .. } | EndingKind::Filtered { .. } => continue,
            };
            for run in ending.runs() {
                ended.insert(run);
            }
        }
        if let Some(promotion) = self.promotion(topic)
            && is_same_topic(promotion.source_id.as_deref(), topic.source.id())
        {
            for (number, end) in (0..).zip(&promotion.source_ends) {
                by_partition.entry(number).or_default().audited_to = *end;
            }
        }
        by_partition
    }

    fn under(&self, prefix: String) -> impl Iterator<Item = &Entry> {
        let from_prefix = self.entries.range(prefix.clone()..);
        from_prefix.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, entry)| entry)
    }
}
