//! How far a partition has got, and how much of that its group knows.
//!
//! Why nothing is lost: only [`Positions::current`] is ever committed, and it moves past a record
//! only in [`Positions::advance`], once all that was made of the record is acknowledged.

use std::collections::VecDeque;
use std::ops::Range;

use super::partitions::TopicRole;
use super::retry::Retry;
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::events::RecordCounts;
use crate::engine::memory::Reservation;
use crate::protocol::{Checkpoint, Code, Floors, KafkaError, MirrorUse};
use crate::record::{Bookmark, Partition, Position};

/// Under `group.protocol: consumer` a broker expires an offset by the time of its own last commit. So
/// each is committed once in every period of this length, all together.
const KEEP_ALIVE_SECONDS: u64 = 30;

#[derive(Default)]
pub struct Positions {
    /// `None` while it must be read from the group.
    current: Option<Checkpoint>,
    /// What the worker's own group holds, if that is known.
    committed: Option<Checkpoint>,
    /// What the source's group holds of it, where the positions are kept on the target.
    copied: Option<Checkpoint>,
    /// A new owner compares from the committed floors on, and a crash must not go back to an
    /// offset from before an accepted gap. So a starting point is committed before any write.
    must_commit_first: bool,
    /// The period in which this owner has last committed.
    committed_in: Option<u64>,
    /// It is to be committed again although the group has it.
    is_keep_alive_due: bool,
    /// Fails while the group refuses this partition's position in a transaction.
    refusal: Retry,
    /// It is not yet time to offer a refused position again.
    is_held_back: bool,
    /// Under exactly-once, what is acknowledged and not yet committed.
    uncommitted: VecDeque<(Position, RecordCounts, Reservation)>,
}

/// A run of records whose outputs are all acknowledged.
pub struct Acknowledged {
    pub end: Bookmark,
    pub counts: RecordCounts,
    pub memory: Reservation,
    /// For each output that holds some of the records, the position after the last.
    pub floors: Floors,
    pub mirror_write: Option<MirrorWrite>,
    /// Whether anything was written, rather than found to be there already.
    pub has_written: bool,
}

/// Where a batch has landed in the mirror.
pub struct MirrorWrite {
    /// `None` if the broker only said that it had the batch already.
    pub offsets: Option<Range<Position>>,
    pub transaction: Option<u64>,
}

impl Positions {
    pub fn current(&self) -> Option<&Checkpoint> {
        self.current.as_ref()
    }

    pub fn committed(&self) -> Option<&Checkpoint> {
        self.committed.as_ref()
    }

    /// Before the first record that readers of the outputs cannot rely on yet.
    pub fn settled(&self, context: &Context) -> Option<Position> {
        let committed = self.committed.as_ref().filter(|_| context.tuning.mode.is_transactional());
        Some(committed.or(self.current.as_ref())?.position)
    }

    pub fn oldest_timestamp(&self) -> Option<i64> {
        self.uncommitted.iter().find_map(|(_, counts, _)| counts.first_timestamp)
    }

    pub fn to_commit(&self) -> Option<&Checkpoint> {
        let is_due =
            self.is_ahead_of_group() || self.is_keep_alive_due || self.refusal.is_failing();
        self.current.as_ref().filter(|_| is_due && !self.is_held_back)
    }

    pub fn has_uncommitted_records(&self) -> bool {
        !self.uncommitted.is_empty()
    }

    pub fn refusal(&self) -> &Retry {
        &self.refusal
    }

    pub fn note_refused(
        &mut self,
        context: &mut Context,
        partition: &Partition,
        error: &KafkaError,
    ) {
        // The group knows the position by its mirror's name or by its source's.
        let is_on_target = context.tuning.mode.keeps_positions_on_target();
        let cause = if is_on_target { PauseCause::Target } else { PauseCause::Source };
        let error = error.clone().about(match error.code() {
            Some(Code::TopicAuthorizationFailed) => {
                "its position is refused, and a commit takes the ACL Read"
            }
            _ => "its position is refused",
        });
        self.refusal.note_error(context, partition, cause, &error);
        self.is_held_back = true;
    }

    pub fn is_ahead_of_group(&self) -> bool {
        self.current.is_some() && self.current != self.committed
    }

    /// `may_commit` says whether a broker would take its offset, and it is not about to give that up.
    pub fn review(&mut self, context: &Context, may_commit: bool) {
        self.is_keep_alive_due = may_commit && self.committed_in != Some(period(context));
        self.is_held_back &= !may_commit || context.clock.elapsed() < self.refusal.due_at();
    }

    /// The time changes all the while, so it goes only into a commit that is due anyway.
    pub fn stamp_keep_alive(&mut self, read_at_ms: Option<i64>) {
        if self.is_keep_alive_due && !self.is_ahead_of_group() && !self.must_commit_first {
            self.amend(|checkpoint| checkpoint.tombstones.read_at_ms = read_at_ms);
        }
    }

    /// Changes what is committed beside the position.
    pub fn amend(&mut self, change: impl FnOnce(&mut Checkpoint)) {
        let current = self.current.as_mut().expect("a running partition has a position");
        let position = current.position;
        change(current);
        assert!(current.position == position, "only an acknowledgement moves the position");
    }

    pub fn to_copy(&self) -> Option<&Checkpoint> {
        self.committed.as_ref().filter(|_| self.committed != self.copied)
    }

    pub fn must_commit_first(&self) -> bool {
        self.must_commit_first || self.refusal.is_failing()
    }

    pub fn has_been_copied(&self) -> bool {
        self.copied.is_some()
    }

    /// The first copy tells replicas of the other guarantee where the true position is.
    pub fn may_write(&self, context: &Context) -> bool {
        !self.must_commit_first()
            && (self.has_been_copied() || !context.tuning.mode.keeps_positions_on_target())
    }

    /// Takes in what the groups hold. That also tells how a transaction in doubt has ended.
    pub fn load(&mut self, context: &mut Context, partition: &Partition, found: GroupCheckpoints) {
        let position = found.committed.as_ref().map(|checkpoint| checkpoint.position);
        self.settle_before(context, partition, position.unwrap_or_default());
        let GroupCheckpoints { current, committed, copied } = found;
        self.forget();
        (self.current, self.committed, self.copied) = (current, committed, copied);
        self.uncommitted.clear();
    }

    pub fn start_at(&mut self, checkpoint: Checkpoint) {
        self.current = Some(checkpoint);
        // A short run on a quiet partition must keep its offset alive too.
        self.is_keep_alive_due = self.committed_in.is_none();
        self.must_commit_first = self.is_ahead_of_group() || self.is_keep_alive_due;
    }

    pub fn advance(&mut self, context: &mut Context, partition: &Partition, done: Acknowledged) {
        let current = self.current.as_mut().expect("a running partition has a position");
        assert!(done.end.position >= current.position, "records are acknowledged in order");
        current.position = done.end.position;
        current.leader_epoch = done.end.leader_epoch;
        current.mirrored_to.take_if(|mirrored_to| *mirrored_to <= done.end.position);
        if done.mirror_write.is_some() || done.floors.mirror.is_some() {
            current.topics.mirror_use = MirrorUse::Used;
        }
        current.floors.mirror = done.floors.mirror.or(current.floors.mirror);
        current.floors.dead_letters = done.floors.dead_letters.or(current.floors.dead_letters);
        if !context.tuning.mode.is_transactional() {
            context.observer.settled(&partition.topic, &done.counts, context.clock.now());
            return;
        }
        self.uncommitted.push_back((done.end.position, done.counts, done.memory));
    }

    /// A transaction leaves nothing behind for a new owner to compare with. So a floor that
    /// at-least-once has left is dropped, once nothing that lies above it is still to come.
    pub fn drop_floor(&mut self, output: TopicRole) {
        let floors = &mut self.current.as_mut().expect("a running partition has a position").floors;
        match output {
            TopicRole::DeadLetters => floors.dead_letters = None,
            _ => floors.mirror = None,
        }
    }

    pub fn note_committed(
        &mut self,
        context: &mut Context,
        partition: &Partition,
        checkpoint: Checkpoint,
    ) {
        self.settle_before(context, partition, checkpoint.position);
        self.committed = Some(checkpoint);
        (self.committed_in, self.is_keep_alive_due) = (Some(period(context)), false);
        self.refusal.clear();
        self.must_commit_first &= self.current != self.committed;
    }

    pub fn note_copied(&mut self, checkpoint: Checkpoint) {
        self.copied = Some(checkpoint);
    }

    /// After a transaction that is known to be aborted. The next start then commits first, so that a
    /// commit which keeps failing does not fill the mirror with aborted records.
    pub fn roll_back(&mut self) {
        self.current.clone_from(&self.committed);
        self.must_commit_first = false;
        self.committed_in = None;
        self.uncommitted.clear();
    }

    /// Only the groups can tell from now on.
    pub fn forget(&mut self) {
        let Self { uncommitted, refusal, is_held_back, .. } = std::mem::take(self);
        *self = Self { uncommitted, refusal, is_held_back, ..Self::default() };
    }

    fn settle_before(&mut self, context: &mut Context, partition: &Partition, position: Position) {
        let count = self.uncommitted.partition_point(|(end, ..)| *end <= position);
        for (_, counts, _) in self.uncommitted.drain(..count) {
            context.observer.settled(&partition.topic, &counts, context.clock.now());
        }
        if self.uncommitted.is_empty() {
            self.uncommitted.shrink_to_fit();
        }
    }
}

fn period(context: &Context) -> u64 {
    context.clock.elapsed().as_secs() / KEEP_ALIVE_SECONDS
}

/// What the groups hold for a partition.
pub struct GroupCheckpoints {
    /// The true position.
    pub current: Option<Checkpoint>,
    pub committed: Option<Checkpoint>,
    pub copied: Option<Checkpoint>,
}
