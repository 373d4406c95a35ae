//! A partition that is starting: the questions that must be answered before it may run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::decide::Evidence;
use super::partitions::{KnownPartition, Partitions, TopicRole};
use super::positions::GroupCheckpoints;
use super::retry::Retry;
use crate::engine::context::Context;
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::engine::mode::Mode;
use crate::mirror::{Break, HistoryQuestion, MirrorHistory, SourceTopic, StartAt};
use crate::protocol::{Checkpoint, EpochEnd, Lookup, MirrorUse, Span};
use crate::record::Position;

/// A leader of an earlier epoch than the position's comes from stale metadata. Without topic ids it
/// may also lead a topic that was created again, which is assumed after this long.
const STALE_LEADER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// Whether the group of the other guarantee has members.
    Members(CoordinatorRole),
    Checkpoint(CoordinatorRole),
    Offset(TopicRole, Lookup),
    EpochEnd,
    History,
}

impl Question {
    /// The partition that it names. The target's group knows a partition by its mirror's name.
    pub fn subject(self) -> TopicRole {
        match self {
            Self::Offset(role, _) => role,
            Self::Checkpoint(CoordinatorRole::PositionsGroup) | Self::History => TopicRole::Mirror,
            Self::Members(_) | Self::Checkpoint(_) | Self::EpochEnd => TopicRole::Source,
        }
    }
}

pub enum Step {
    Ask(Question),
    AwaitLeader(TopicRole),
    Decide,
}

/// What the groups have answered.
#[derive(Default)]
struct GroupAnswers {
    is_other_empty: bool,
    checkpoints: BTreeMap<CoordinatorRole, Option<Checkpoint>>,
}

pub struct Starting {
    since: Duration,
    /// `None` once the position is known.
    groups: Option<GroupAnswers>,
    /// The source's leader that the answers below come from.
    leader_epoch: Option<i32>,
    offsets: BTreeMap<(TopicRole, Lookup), Option<Position>>,
    epoch_end: Option<Option<EpochEnd>>,
    history: Option<MirrorHistory>,
    asked: Option<(RequestId, Question)>,
    retry: Retry,
}

impl Starting {
    pub fn new(context: &Context, has_position: bool) -> Self {
        Self {
            since: context.clock.elapsed(),
            groups: (!has_position).then(GroupAnswers::default),
            leader_epoch: None,
            offsets: BTreeMap::new(),
            epoch_end: None,
            history: None,
            asked: None,
            retry: Retry::default(),
        }
    }

    pub fn since(&self) -> Duration {
        self.since
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    pub fn retry(&self) -> &Retry {
        &self.retry
    }

    pub fn retry_mut(&mut self) -> &mut Retry {
        &mut self.retry
    }

    /// The request that it waits for.
    pub fn asked(&self) -> Option<(RequestId, Question)> {
        self.asked
    }

    pub fn ask(&mut self, id: RequestId, question: Question) {
        assert!(self.asked.is_none(), "a partition asks one question at a time");
        self.asked = Some((id, question));
    }

    pub fn take_question(&mut self) -> Option<Question> {
        self.asked.take().map(|(_, question)| question)
    }

    /// The question that the groups must answer next.
    ///
    /// A flagged copy in the source's group says that the truth is on the target. Exactly-once sets
    /// the flag before it writes, which a broker allows only while that group is empty. At-least-once
    /// that finds the flag waits until the target's group is empty. So the two never overlap.
    fn group_question(&self, context: &Context) -> Option<Question> {
        let groups = self.groups.as_ref()?;
        let on_source = groups.checkpoints.get(&CoordinatorRole::SourceGroup);
        let is_copy =
            on_source.is_some_and(|found| found.as_ref().is_some_and(|found| found.is_copy));
        let sequence: &[Question] = if context.tuning.mode.keeps_positions_on_target() {
            &[
                Question::Members(CoordinatorRole::SourceGroup),
                Question::Checkpoint(CoordinatorRole::SourceGroup),
                Question::Checkpoint(CoordinatorRole::PositionsGroup),
            ]
        } else if is_copy && context.tuning.mode == Mode::AtLeastOnceAcrossClusters {
            &[
                Question::Members(CoordinatorRole::PositionsGroup),
                Question::Checkpoint(CoordinatorRole::PositionsGroup),
            ]
        } else {
            &[Question::Checkpoint(CoordinatorRole::SourceGroup)]
        };
        sequence.iter().copied().find(|question| match question {
            Question::Checkpoint(role) => !groups.checkpoints.contains_key(role),
            _ => !groups.is_other_empty,
        })
    }

    pub fn note_other_group_empty(&mut self) {
        if let Some(groups) = &mut self.groups {
            groups.is_other_empty = true;
        }
    }

    /// Returns what the groups hold, once they have all answered.
    pub fn note_checkpoint(
        &mut self,
        context: &Context,
        role: CoordinatorRole,
        checkpoint: Option<Checkpoint>,
    ) -> Option<GroupCheckpoints> {
        self.groups.as_mut()?.checkpoints.insert(role, checkpoint);
        if self.group_question(context).is_some() {
            return None;
        }
        let mut checkpoints = self.groups.take()?.checkpoints;
        let on_source = checkpoints.remove(&CoordinatorRole::SourceGroup).flatten();
        let on_target = checkpoints.remove(&CoordinatorRole::PositionsGroup).flatten();
        let copied = on_source.clone().filter(|found| found.is_copy);
        // The target's offsets expire, and go with a deleted mirror. The copy, which may be behind, then
        // keeps its flag.
        let own = on_source.clone().filter(|found| !found.is_copy);
        let current = own.or(on_target.clone()).or(copied.clone());
        let copied = copied.map(|copy| Checkpoint { is_copy: false, ..copy });
        let committed = if context.tuning.mode.own_group() == CoordinatorRole::PositionsGroup {
            on_target
        } else {
            on_source
        };
        Some(GroupCheckpoints { current, committed, copied })
    }

    /// A broker that is no longer the coordinator lists no members, so all is asked again.
    pub fn forget_group_answers(&mut self) {
        if let Some(groups) = &mut self.groups {
            *groups = GroupAnswers::default();
        }
    }

    pub fn note_offset(&mut self, role: TopicRole, lookup: Lookup, position: Option<Position>) {
        self.offsets.insert((role, lookup), position);
    }

    pub fn note_epoch_end(&mut self, end: Option<EpochEnd>) {
        self.epoch_end = Some(end);
    }

    pub fn note_history(&mut self, history: MirrorHistory) {
        self.history = Some(history);
    }

    /// Forgets what an earlier leader of the source has said.
    pub fn follow_leader(&mut self, leader_epoch: Option<i32>) {
        if self.leader_epoch != leader_epoch {
            self.leader_epoch = leader_epoch;
            self.offsets.retain(|(role, _), _| *role != TopicRole::Source);
            self.epoch_end = None;
        }
    }

    pub fn next_step_or_wake(
        &self,
        context: &mut Context,
        topic: &SourceTopic,
        partitions: &Partitions,
        checkpoint: Option<&Checkpoint>,
    ) -> Step {
        if let Some(question) = self.group_question(context) {
            return Step::Ask(question);
        }
        let same_source = checkpoint.filter(|found| !topic.is_recreated_since(found));
        let read_epoch = same_source
            .and_then(|found| found.leader_epoch)
            .filter(|_| self.leader_epoch.is_some());
        let is_stale = self.leader_epoch < read_epoch
            && (same_source.is_some_and(|found| found.topics.source_id.is_some())
                || !context.clock.is_past_or_wake(self.since + STALE_LEADER_TIMEOUT));
        if partitions.leader(TopicRole::Source).is_none() || is_stale {
            return Step::AwaitLeader(TopicRole::Source);
        }
        for (role, lookup) in
            self.wanted_offsets(context, partitions, checkpoint, same_source.is_some())
        {
            if !self.offsets.contains_key(&(role, lookup)) {
                return match partitions.leader(role) {
                    Some(_) => Step::Ask(Question::Offset(role, lookup)),
                    None => Step::AwaitLeader(role),
                };
            }
        }
        if read_epoch.is_some() && read_epoch != self.leader_epoch && self.epoch_end.is_none() {
            return Step::Ask(Question::EpochEnd);
        }
        if self.history.is_none() && self.history_question(topic, partitions, checkpoint).is_some()
        {
            return Step::Ask(Question::History);
        }
        Step::Decide
    }

    /// `None` where the checkpoint tells all, as that of this release's last owner does.
    pub fn history_question(
        &self,
        topic: &SourceTopic,
        partitions: &Partitions,
        checkpoint: Option<&Checkpoint>,
    ) -> Option<HistoryQuestion> {
        let is_written = self.mirror_end() > Some(Position::default());
        let Some(checkpoint) = checkpoint else {
            return (is_written && !topic.was_recreated).then_some(HistoryQuestion {
                wants_last_copy: true,
                ..HistoryQuestion::default()
            });
        };
        if topic.is_recreated_since(checkpoint) {
            return None;
        }
        let mirror_end = self.mirror_end();
        let needs_last_copy = checkpoint.is_copy
            || (partitions.has_readable_table() && checkpoint.floors.mirror.is_none())
            || Break::mirror_recreated(topic, checkpoint, mirror_end, &[]).is_some();
        let may_read = partitions.get(TopicRole::Mirror).is_some_and(KnownPartition::may_read);
        let wants_last_copy = is_written && may_read && needs_last_copy;
        // Somebody else may have set it back, to before a promotion.
        let wants_promotion = is_written && checkpoint.current_rules_from.is_none();
        let witness = checkpoint.witness;
        let wants_ids = topic.changes_registry_since(checkpoint);
        (wants_last_copy || wants_promotion || wants_ids || witness.is_some())
            .then_some(HistoryQuestion { wants_last_copy, witness, wants_ids })
    }

    /// In the order in which they must be asked.
    fn wanted_offsets(
        &self,
        context: &Context,
        partitions: &Partitions,
        checkpoint: Option<&Checkpoint>,
        is_same_source: bool,
    ) -> Vec<(TopicRole, Lookup)> {
        let mut wanted =
            vec![(TopicRole::Source, Lookup::Start), (TopicRole::Source, Lookup::HighWatermark)];
        let mirror = partitions.get(TopicRole::Mirror);
        // Where a commit names the mirror's id, that tells all there is to know about the mirror.
        let known = checkpoint.filter(|found| {
            let id = found.topics.mirror_id.as_ref();
            let is_same_mirror = id.is_some() && id == mirror.and_then(|mirror| mirror.topic_id());
            is_same_source && is_same_mirror && found.topics.mirror_use == MirrorUse::Used
        });
        let floors = known.map(|found| found.floors).unwrap_or_default();
        let needs_floors = context.tuning.mode.keeps_floors();
        let is_complete = known
            .is_some_and(|found| found.current_rules_from.is_some() && !found.is_copy)
            && !(needs_floors && floors.mirror.is_none());
        if mirror.is_some() && (!is_complete || partitions.has_readable_table()) {
            wanted.push((TopicRole::Mirror, Lookup::HighWatermark));
        }
        // A dead-letter partition that is away must not keep the mirror waiting.
        if partitions.leader(TopicRole::DeadLetters).is_some() {
            if checkpoint.is_none_or(|found| found.is_copy) {
                wanted.push((TopicRole::DeadLetters, Lookup::Start));
            } else if needs_floors && floors.dead_letters.is_none() {
                wanted.push((TopicRole::DeadLetters, Lookup::HighWatermark));
            }
        }
        if context.tuning.start_at != StartAt::Earliest && known.is_none() {
            // The end is asked first: records that arrive meanwhile must not be skipped.
            wanted.extend([
                (TopicRole::Source, Lookup::StableEnd),
                (TopicRole::Source, context.tuning.start_at.lookup()),
            ]);
        }
        wanted
    }

    /// The mirror's high watermark, if that has been asked for.
    pub fn mirror_end(&self) -> Option<Position> {
        self.offset(TopicRole::Mirror, Lookup::HighWatermark)
    }

    /// Only after [`Step::Decide`].
    pub fn evidence<'a>(
        &self,
        context: &Context,
        topic: &'a SourceTopic,
        partitions: &Partitions,
        checkpoint: Option<&'a Checkpoint>,
    ) -> Evidence<'a> {
        let bound =
            |lookup| self.offset(TopicRole::Source, lookup).expect("it is always asked for");
        let partition =
            partitions.get(TopicRole::Source).expect("it has answered").partition().clone();
        let source =
            Span { partition, from: bound(Lookup::Start), to: bound(Lookup::HighWatermark) };
        let by_time = self
            .offset(TopicRole::Source, context.tuning.start_at.lookup())
            .or(self.offset(TopicRole::Source, Lookup::StableEnd));
        Evidence {
            topic,
            checkpoint,
            first: source.from.max(by_time.unwrap_or_default()),
            source,
            epoch_end: self.epoch_end.flatten(),
            mirror_end: self.mirror_end(),
            dead_letters_start: self.offset(TopicRole::DeadLetters, Lookup::Start),
            dead_letters_end: self.offset(TopicRole::DeadLetters, Lookup::HighWatermark),
            history: self.history.unwrap_or_default(),
            has_readable_table: partitions.has_readable_table(),
            now_ms: context.clock.now().epoch_millis(),
        }
    }

    fn offset(&self, role: TopicRole, lookup: Lookup) -> Option<Position> {
        *self.offsets.get(&(role, lookup))?
    }
}
