//! What is to become of one group, and what has.

use rangemap::RangeSet;
use serde::Serialize;

use crate::migrate::groups::ConsumerGroup;
use crate::mirror::count;
use crate::protocol::{Code, KafkaError};
use crate::record::Position;
use crate::state::Side;

const NAMED_OFFSETS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum GroupState {
    Refused,
    /// For its members to stop.
    Waiting,
    Planned,
    Moved,
    AlreadyMoved,
}

#[derive(Serialize)]
pub(crate) struct Plan {
    pub group: String,
    /// Its name on the mirrors.
    pub to_group: String,
    pub state: GroupState,
    pub moves: Vec<Move>,
    /// Each says why the plan cannot be applied, and what to do next.
    pub refusals: Vec<String>,
    /// Partitions of a topic that the group reads, in which it has no offset. It starts at their beginning.
    pub without_offset: Vec<String>,
    /// The other topics that it reads, which are not moved.
    pub left_behind: Vec<String>,
    pub applied: bool,
    /// How many of the refusals end without anybody's help.
    #[serde(skip)]
    passing_refusals: usize,
    /// The first that only a person can end, and that no proof tells of.
    #[serde(skip)]
    lasting_refusal: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Move {
    pub partition: i32,
    pub from_topic: String,
    pub from_offset: Position,
    pub to_topic: String,
    /// `None` if the move is refused.
    pub to_offset: Option<Position>,
    /// How many records the group will get that it has had already; `None` if that is not known.
    pub repeats: Option<u64>,
    /// Source records that the group has not read and will not get.
    pub unseen_dead_letters: Offsets,
}

/// How many offsets there are, and the first hundred.
#[derive(Default, Serialize)]
pub(crate) struct Offsets {
    pub count: u64,
    pub offsets: Vec<i64>,
}

impl From<&RangeSet<i64>> for Offsets {
    fn from(set: &RangeSet<i64>) -> Self {
        Self {
            count: count(set),
            offsets: set.iter().cloned().flatten().take(NAMED_OFFSETS).collect(),
        }
    }
}

impl Plan {
    pub(super) fn new(consumer: &ConsumerGroup) -> Self {
        Self::named(&consumer.name, &consumer.mirror_name)
    }

    pub(super) fn without_offsets(group: &str, side: Side) -> Self {
        let side = if side == Side::Source { "source" } else { "mirror" };
        let mut plan = Self::named(group, group);
        plan.refuse(format!("the group `{group}` has no offsets on the topology's {side} topics. Check its name and its ACL Describe. If it has never committed, start it with auto.offset.reset=earliest"));
        plan
    }

    /// Whether it is as the operator has asked.
    pub fn is_settled(&self) -> bool {
        !matches!(self.state, GroupState::Refused | GroupState::Waiting)
    }

    pub(super) fn is_on_its_new_side(&self) -> bool {
        matches!(self.state, GroupState::Moved | GroupState::AlreadyMoved)
    }

    pub(super) fn may_pass_by_itself(&self) -> bool {
        !self.is_settled() && self.passing_refusals == self.refusals.len()
    }

    pub(super) fn lasting_refusal(&self) -> Option<&str> {
        self.lasting_refusal.as_deref()
    }

    pub(super) fn refuse(&mut self, why: String) {
        self.lasting_refusal.get_or_insert_with(|| why.clone());
        self.refuse_without_record(why);
    }

    /// For what `status` sees by itself, or what the next attempt may not meet.
    pub(super) fn refuse_without_record(&mut self, why: String) {
        self.state = GroupState::Refused;
        self.refusals.push(why);
    }

    pub(super) fn refuse_for_now(&mut self, why: String) {
        self.refuse_without_record(why);
        self.passing_refusals += 1;
    }

    pub(super) fn wait_for_members(&mut self) {
        let has_only_passing_refusals = self.passing_refusals == self.refusals.len();
        let group = &self.group;
        self.refusals.insert(0, format!("the group `{group}` has live members. Stop its consumers, wait until they have left, and run this again"));
        self.passing_refusals += 1;
        if has_only_passing_refusals {
            self.state = GroupState::Waiting;
        }
    }

    pub(super) fn note_commit(&mut self, result: Result<(), KafkaError>) {
        match result {
            Ok(()) => (self.state, self.applied) = (GroupState::Moved, true),
            Err(error) if error.code() == Some(Code::UnknownMemberId) => self.wait_for_members(),
            Err(error) if error.is_retriable() => {
                self.refuse_without_record(format!("cannot commit: {error}"))
            }
            Err(error) => self.refuse(format!("cannot commit: {error}")),
        }
    }

    fn named(group: &str, to_group: &str) -> Self {
        Self {
            group: group.to_owned(),
            to_group: to_group.to_owned(),
            state: GroupState::Planned,
            moves: Vec::new(),
            refusals: Vec::new(),
            without_offset: Vec::new(),
            left_behind: Vec::new(),
            applied: false,
            passing_refusals: 0,
            lasting_refusal: None,
        }
    }
}
