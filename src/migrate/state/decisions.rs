//! The entries of the state topic, as far as it has been read.

use std::collections::{BTreeMap, HashMap};

use super::entries::{Audit, Ending, EndingKind, Entry, GroupMove, Promotion, Replay, Retirable};
use crate::job::Job;
use crate::mirror::proofs::Retirement;
use crate::mirror::{Endings, SourceTopic, is_same_topic};
use crate::record::Position;

#[derive(Clone, Default)]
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

    pub fn retirement(&self, topic: &SourceTopic) -> Retirement {
        match (self.promotion(topic), self.entries.get(&Retirable::key(&topic.route.source))) {
            (Some(_), Some(Entry::Retirable(retirable))) if retirable.holds => Retirement::Recorded,
            (Some(promotion), None) if promotion.output.is_none() => Retirement::Predates,
            _ => Retirement::NotRecorded,
        }
    }

    pub fn has_recorded_scope(&self, topic: &SourceTopic) -> bool {
        let entry = self.entries.get(&Retirable::key(&topic.route.source));
        matches!(entry, Some(Entry::Retirable(retirable)) if retirable.scope)
    }

    /// An audit lapses with the source, the mirror and the output that it was about.
    pub fn audit(&self, topic: &SourceTopic, job: &Job) -> Option<&Audit> {
        self.any_audit(topic).filter(|audit| {
            is_same_topic(audit.source_id.as_deref(), topic.source.id())
                && audit.mirror == *topic.route.mirror
                && topic.is_mirror(audit.mirror_id.as_deref())
                && (!topic.source.is_present() || audit.output == job.output_hash(&topic.route))
        })
    }

    /// Whether retention may have removed an open letter from a dead-letter topic with these starts.
    pub fn may_have_lost_letters(&self, topic: &SourceTopic, starts: &[Position]) -> bool {
        let ends = self.dead_letter_ends(topic);
        starts
            .iter()
            .enumerate()
            .any(|(number, start)| *start > ends.get(number).copied().unwrap_or_default())
    }

    /// How far audits have seen all letters ended, in each partition of today's dead-letter topic.
    pub fn dead_letter_ends(&self, topic: &SourceTopic) -> &[Position] {
        let id = topic.dead_letters.as_ref().and_then(|found| found.info.id.as_ref());
        let audit = self
            .any_audit(topic)
            .filter(|audit| is_same_topic(audit.dead_letters_id.as_deref(), id));
        audit.map_or(&[], |audit| &audit.dead_letter_ends)
    }

    /// The last one through today's output.
    pub fn replay(&self, topic: &SourceTopic, job: &Job) -> Option<&Replay> {
        match self.entries.get(&format!("replay/{}", topic.route.source))? {
            Entry::Replay(replay) if replay.output == job.output_hash(&topic.route) => Some(replay),
            _ => None,
        }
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

    /// Those about an earlier source of its name too.
    pub fn ending_entries(&self, topic: &SourceTopic) -> impl Iterator<Item = &Ending> {
        self.under(format!("ending/{}/", topic.route.source)).filter_map(|entry| match entry {
            Entry::Ending(ending) => Some(ending),
            _ => None,
        })
    }

    /// By source partition.
    pub fn endings(&self, topic: &SourceTopic, job: &Job) -> BTreeMap<i32, Endings> {
        let mut by_partition = BTreeMap::<i32, Endings>::new();
        for ending in self.ending_entries(topic) {
            let mut endings = by_partition.entry(ending.partition).or_default();
            if !is_same_topic(ending.source_id.as_deref(), topic.source.id()) {
                endings = endings.earlier.get_or_insert_default();
            }
            let ended = match &ending.end {
                EndingKind::Delivered { mirror_id } if topic.is_mirror(mirror_id.as_deref()) => {
                    &mut endings.delivered
                }
                EndingKind::Filtered { topology } if *topology == job.topology_hash => {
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
        if let Some(audit) = self.audit(topic, job).filter(|audit| audit.open_dead_letters == 0) {
            for (number, end) in (0..).zip(&audit.source_ends) {
                by_partition.entry(number).or_default().audited_to = *end;
            }
        }
        by_partition
    }

    fn any_audit(&self, topic: &SourceTopic) -> Option<&Audit> {
        match self.entries.get(&format!("audit/{}", topic.route.source))? {
            Entry::Audit(audit) => Some(audit),
            _ => None,
        }
    }

    fn under(&self, prefix: String) -> impl Iterator<Item = &Entry> {
        let from_prefix = self.entries.range(prefix.clone()..);
        from_prefix.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, entry)| entry)
    }
}
