//! The entries of the state topic, as far as it has been read.

use std::collections::{BTreeMap, HashMap};

use super::audits::{Acceptance, Audit, Rebuild, Verdict};
use super::entries::{
    Ending, EndingKind, Entry, GroupMove, Promotion, Replay, Retirable, Succession,
    UndonePromotion, Vanished,
};
use crate::job::Job;
use crate::mirror::proofs::{Retirement, TombstoneDoubt};
use crate::mirror::{Damage, Endings, Kind, SourceTopic, is_same_topic};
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

    /// Lets an entry count that may not be in the topic.
    pub fn suppose(&mut self, entry: Entry) {
        self.set(entry.new_key(), Some(entry), 0);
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
        promotion.is_about(topic).then_some(promotion)
    }

    /// The last that was taken back, of today's mirror.
    pub fn undone_promotion(&self, topic: &SourceTopic) -> Option<&UndonePromotion> {
        match self.entries.get(&UndonePromotion::key(&topic.route.source))? {
            Entry::Undone(undone) if undone.promotion.is_about(topic) => Some(undone),
            _ => None,
        }
    }

    /// For another topology, whose source may have another name.
    pub fn promotion_of_mirror(&self, topic: &SourceTopic) -> Option<&Promotion> {
        self.promotion(topic).or_else(|| {
            self.under("promotion/".into()).find_map(|entry| match entry {
                Entry::Promotion(promotion) if promotion.is_about(topic) => Some(promotion),
                _ => None,
            })
        })
    }

    pub fn has_undone_mirror(&self, topic: &SourceTopic) -> bool {
        self.under("undone/".into())
            .any(|entry| matches!(entry, Entry::Undone(undone) if undone.promotion.is_about(topic)))
    }

    /// The one that comes after this topology in today's mirror.
    pub fn successor(&self, topic: &SourceTopic, predecessor: &str) -> Option<&Succession> {
        self.successions(topic).find(|succession| succession.predecessor == predecessor)
    }

    /// The one by which this topology has begun in today's mirror.
    pub fn succession(&self, topic: &SourceTopic, successor: &str) -> Option<&Succession> {
        self.successions(topic).find(|succession| succession.successor == successor)
    }

    fn successions<'d>(&'d self, topic: &SourceTopic) -> impl Iterator<Item = &'d Succession> {
        self.under(format!("succession/{}/", topic.route.mirror)).filter_map(|entry| match entry {
            Entry::Succession(found) if topic.is_mirror(found.mirror_id.as_deref()) => Some(found),
            _ => None,
        })
    }

    /// In a mirror partition, up to where producers had a right to write.
    pub fn promoted_until(&self, topic: &SourceTopic, number: i32) -> Position {
        if self.promotion(topic).is_some() {
            return Position::MAX;
        }
        let ends = self.undone_promotion(topic).map_or(&[][..], |undone| &undone.mirror_ends);
        usize::try_from(number)
            .ok()
            .and_then(|number| ends.get(number).copied())
            .unwrap_or_default()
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

    /// Whatever is stored for a partition, even about other topics of these names.
    pub fn any_audit(&self, source: &str, number: i32) -> Option<&Audit> {
        match self.entries.get(&Audit::key(source, number))? {
            Entry::Audit(audit) => Some(audit),
            _ => None,
        }
    }

    pub fn has_audits(&self, topic: &SourceTopic) -> bool {
        self.under(format!("audit/{}/", topic.route.source)).next().is_some()
    }

    /// An audit lapses with the source and the mirror that it was about.
    pub fn audit_of_todays_topics(&self, topic: &SourceTopic, number: i32) -> Option<&Audit> {
        self.any_audit(&topic.route.source, number).filter(|audit| {
            is_same_topic(audit.source_id.as_deref(), topic.source.id())
                && audit.mirror == *topic.route.mirror
                && topic.is_mirror(audit.mirror_id.as_deref())
        })
    }

    /// It lapses with the output too.
    pub fn audit(&self, topic: &SourceTopic, number: i32, job: &Job) -> Option<&Audit> {
        let is_current = |audit: &&Audit| {
            !topic.source.is_present() || audit.output == job.output_hash(&topic.route)
        };
        self.audit_of_todays_topics(topic, number).filter(is_current)
    }

    pub fn verdict(&self, topic: &SourceTopic, number: i32, job: &Job) -> Option<&Verdict> {
        self.audit(topic, number, job)?.verdict.as_ref()
    }

    /// Those about today's source and mirror.
    pub fn acceptances(&self, topic: &SourceTopic) -> impl Iterator<Item = &Acceptance> {
        self.under(format!("accepted/{}/", topic.route.source)).filter_map(|entry| match entry {
            Entry::Acceptance(accepted)
                if is_same_topic(accepted.source_id.as_deref(), topic.source.id())
                    && topic.is_mirror(accepted.mirror_id.as_deref()) =>
            {
                Some(accepted)
            }
            _ => None,
        })
    }

    pub fn accepted(&self, topic: &SourceTopic, number: i32) -> Damage {
        let mut damage = Damage::new();
        for accepted in self.acceptances(topic).filter(|accepted| accepted.partition == number) {
            if let Ok(kind) = accepted.finding.parse() {
                accepted.add_to(damage.entry(kind).or_default());
            }
        }
        damage
    }

    /// After a promotion none can go on.
    pub fn is_rebuilding(&self, topic: &SourceTopic) -> bool {
        self.rebuild(topic).next().is_some() && self.promotion(topic).is_none()
    }

    /// The partitions of a rebuild that has not ended.
    pub fn rebuild(&self, topic: &SourceTopic) -> impl Iterator<Item = &Rebuild> {
        self.under(format!("rebuild/{}/", topic.route.source)).filter_map(|entry| match entry {
            Entry::Rebuild(rebuild) if topic.is_mirror(rebuild.mirror_id.as_deref()) => {
                Some(rebuild)
            }
            _ => None,
        })
    }

    /// A checkpoint keeps its doubt for good. An audit that reaches it, and finds no key stale, clears it.
    pub fn tombstone_doubt(
        &self,
        topic: &SourceTopic,
        checkpoints: &HashMap<Partition, Checkpoint>,
    ) -> Option<TombstoneDoubt> {
        let mut found = None;
        for partition in &topic.partitions() {
            let Some(doubt) = checkpoints.get(partition).and_then(|at| at.tombstones.doubt_before)
            else {
                continue;
            };
            let audit = self.audit_of_todays_topics(topic, partition.number);
            let reaching = audit
                .and_then(|audit| audit.verdict.as_ref())
                .filter(|verdict| verdict.source_end >= doubt);
            found = found.max(match reaching {
                None => Some(TombstoneDoubt::Unaudited),
                Some(verdict) => verdict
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
            self.vanished(topic).is_some() || self.dead_letter_ends(topic).is_some();
        (!is_past_settled && topic.had_other_dead_letters(checkpoints))
            || self.has_unknown_start(topic, starts)
    }

    /// Whether retention has passed letters that were neither seen ended nor given up.
    fn has_unknown_start(&self, topic: &SourceTopic, starts: &[Position]) -> bool {
        let ends = self.dead_letter_ends(topic).unwrap_or_default();
        let given_up = self.vanished(topic).map_or(&[][..], |vanished| &vanished.starts);
        let known_to =
            |number| ends.get(number).max(given_up.get(number)).copied().unwrap_or_default();
        starts.iter().enumerate().any(|(number, start)| *start > known_to(number))
    }

    /// For each partition of today's dead-letter topic, how far audits have seen all letters ended. `None`
    /// unless every partition has had an audit that saw none open.
    fn dead_letter_ends(&self, topic: &SourceTopic) -> Option<Vec<Position>> {
        let mut ends = vec![Position::MAX; topic.dead_letter_partitions().len()];
        for number in 0..topic.max_partition_count().max(1) {
            let seen = BTreeMap::from_iter(self.ended_letters(topic, number)?.iter().copied());
            for (number, end) in (0..).zip(&mut ends) {
                *end = seen.get(&number).copied().unwrap_or_default().min(*end);
            }
        }
        Some(ends)
    }

    /// What one partition's audits say about today's dead-letter topic.
    pub fn ended_letters(&self, topic: &SourceTopic, number: i32) -> Option<&Vec<(i32, Position)>> {
        let audit = self.any_audit(&topic.route.source, number)?;
        audit
            .dead_letter_ends
            .as_ref()
            .filter(|_| is_same_topic(audit.dead_letters_id.as_deref(), topic.dead_letters_id()))
    }

    /// The last one through today's output.
    pub fn replay(&self, topic: &SourceTopic, job: &Job) -> Option<&Replay> {
        match self.entries.get(&format!("replay/{}", topic.route.source))? {
            Entry::Replay(replay) if replay.output == job.output_hash(&topic.route) => Some(replay),
            _ => None,
        }
    }

    pub fn promoted_topics(&self) -> impl Iterator<Item = &str> {
        self.under("promotion/".into()).filter_map(|entry| match entry {
            Entry::Promotion(promotion) => Some(&*promotion.topic),
            _ => None,
        })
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
        let mut audits = (0..topic.max_partition_count())
            .filter_map(|number| self.any_audit(&topic.route.source, number));
        let audit = audits.find(|audit| topic.is_mirror(audit.mirror_id.as_deref()));
        let stored = audit
            .map(|audit| &audit.source_id)
            .or(self.promotion(topic).map(|promotion| &promotion.source_id))
            .or(self.undone_promotion(topic).map(|undone| &undone.promotion.source_id));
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
        for (number, endings) in &mut by_partition {
            endings.has_producers = self.promoted_until(topic, *number) > Position::default();
        }
        for number in 0..topic.max_partition_count() {
            if let Some(verdict) = self.verdict(topic, number, job).filter(|verdict| {
                verdict.open_dead_letters == 0 && verdict.source_end > Position::default()
            }) {
                by_partition.entry(number).or_default().audited_to = verdict.source_end;
            }
        }
        by_partition
    }

    fn under(&self, prefix: String) -> impl Iterator<Item = &Entry> {
        let from_prefix = self.entries.range(prefix.clone()..);
        from_prefix.take_while(move |(key, _)| key.starts_with(&prefix)).map(|(_, entry)| entry)
    }
}
