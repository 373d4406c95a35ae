//! The entries of the state topic, as far as it has been read.

use std::collections::{BTreeMap, HashMap};

use super::entries::{
    Audit, Ending, EndingKind, Entry, GroupMove, Promotion, Replay, Retirable, Vanished,
};
use crate::job::Job;
use crate::mirror::proofs::{Retirement, TombstoneDoubt};
use crate::mirror::{Endings, Kind, SourceTopic, is_same_topic};
use crate::protocol::Checkpoint;
use crate::record::{Partition, Position};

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
        let is_current = |audit: &&Audit| {
            !topic.source.is_present() || audit.output == job.output_hash(&topic.route)
        };
        self.audit_of_todays_topics(topic).filter(is_current)
    }

    /// A checkpoint keeps its doubt for good. An audit that reaches it, and finds no key stale, clears it.
    pub fn tombstone_doubt(
        &self,
        topic: &SourceTopic,
        checkpoints: &HashMap<Partition, Checkpoint>,
    ) -> Option<TombstoneDoubt> {
        let audit = self.audit_of_todays_topics(topic);
        let mut found = None;
        for (number, partition) in topic.partitions().iter().enumerate() {
            let Some(doubt) = checkpoints.get(partition).and_then(|at| at.tombstones.doubt_before)
            else {
                continue;
            };
            let reaching = audit.filter(|audit| audit.source_ends.get(number) >= Some(&doubt));
            found = found.max(match reaching {
                None => Some(TombstoneDoubt::Unaudited),
                Some(audit) => audit
                    .findings
                    .contains_key(Kind::Stale.into_str())
                    .then_some(TombstoneDoubt::KeysAreStale),
            });
        }
        found
    }

    /// The last one about today's dead-letter topic.
    pub fn vanished(&self, topic: &SourceTopic) -> Option<&Vanished> {
        let id = topic.dead_letters_id();
        match self.entries.get(&format!("vanished/{}", topic.route.source))? {
            Entry::Vanished(vanished) if is_same_topic(vanished.dead_letters_id.as_deref(), id) => {
                Some(vanished)
            }
            _ => None,
        }
    }

    /// Whether all that has left a dead-letter topic with these starts has been given up.
    pub fn has_given_up_vanished(&self, topic: &SourceTopic, starts: &[Position]) -> bool {
        self.vanished(topic).is_some() && !self.has_unknown_start(topic, starts)
    }

    /// Whether an open letter may have gone, with an earlier dead-letter topic or from today's,
    /// which has these starts.
    pub fn may_have_lost_letters(
        &self,
        topic: &SourceTopic,
        starts: &[Position],
        checkpoints: &HashMap<Partition, Checkpoint>,
    ) -> bool {
        let is_past_settled =
            self.vanished(topic).is_some() || !self.dead_letter_ends(topic).is_empty();
        (!is_past_settled && topic.had_other_dead_letters(checkpoints))
            || self.has_unknown_start(topic, starts)
    }

    /// Whether retention has passed letters that were neither seen ended nor given up.
    fn has_unknown_start(&self, topic: &SourceTopic, starts: &[Position]) -> bool {
        let ends = self.dead_letter_ends(topic);
        let given_up = self.vanished(topic).map_or(&[][..], |vanished| &vanished.starts);
        let known_to =
            |number| ends.get(number).max(given_up.get(number)).copied().unwrap_or_default();
        starts.iter().enumerate().any(|(number, start)| *start > known_to(number))
    }

    /// How far audits have seen all letters ended, in each partition of today's dead-letter topic.
    pub fn dead_letter_ends(&self, topic: &SourceTopic) -> &[Position] {
        let id = topic.dead_letters_id();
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

    /// `about` gives the group's digest as it is now.
    pub fn move_refusal(&self, group: &str, about: impl FnOnce() -> String) -> Option<&str> {
        match self.entries.get(&format!("refusal/{group}"))? {
            Entry::Refusal(refusal) if refusal.about == about() => Some(&refusal.why),
            _ => None,
        }
    }

    /// Whether today's mirror was promoted or audited as that of an earlier source of the same name.
    pub fn knows_earlier_source(&self, topic: &SourceTopic) -> bool {
        let audit =
            self.any_audit(topic).filter(|audit| topic.is_mirror(audit.mirror_id.as_deref()));
        let stored = audit
            .map(|audit| &audit.source_id)
            .or(self.promotion(topic).map(|promotion| &promotion.source_id));
        stored.is_some_and(|id| !is_same_topic(id.as_deref(), topic.source.id()))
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

    fn audit_of_todays_topics(&self, topic: &SourceTopic) -> Option<&Audit> {
        self.any_audit(topic).filter(|audit| {
            is_same_topic(audit.source_id.as_deref(), topic.source.id())
                && audit.mirror == *topic.route.mirror
                && topic.is_mirror(audit.mirror_id.as_deref())
        })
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
