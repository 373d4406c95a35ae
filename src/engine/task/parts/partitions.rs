//! The three partitions that a task touches, each with its leader.

use std::sync::Arc;

use crate::engine::context::Context;
use crate::engine::io::{ClusterSide, Endpoint, Lane};
use crate::mirror::{Described, SourceTopic};
use crate::protocol::{Leader, Limits, TopicInfo};
use crate::record::Partition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRole {
    Source,
    Mirror,
    DeadLetters,
}

impl TopicRole {
    pub const ALL: [Self; 3] = [Self::Source, Self::Mirror, Self::DeadLetters];
    pub const OUTPUTS: [Self; 2] = [Self::Mirror, Self::DeadLetters];

    pub fn on(side: ClusterSide) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |role| role.side() == side)
    }

    fn side(self) -> ClusterSide {
        if self == Self::Source { ClusterSide::Source } else { ClusterSide::Target }
    }
}

/// A partition that exists, by the latest view.
pub struct KnownPartition {
    partition: Partition,
    side: ClusterSide,
    topic_id: Option<Arc<str>>,
    limits: Limits,
    min_in_sync_replicas: usize,
    may_read: bool,
    leader: Option<Leader>,
    /// The leader is still used, but is slow enough to ask whether it has been replaced.
    is_doubted: bool,
}

impl KnownPartition {
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    pub fn topic_id(&self) -> Option<&Arc<str>> {
        self.topic_id.as_ref()
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn may_read(&self) -> bool {
        self.may_read
    }

    pub fn leader(&self) -> Option<Leader> {
        self.leader
    }

    pub fn endpoint(&self, lane: Lane) -> Option<Endpoint> {
        Some(Endpoint::new(self.side, self.leader?.broker, lane))
    }

    /// A write that is sure to fail must not begin: it would keep its transaction from committing.
    pub fn is_writable(&self) -> bool {
        self.leader.is_some_and(|leader| leader.in_sync_replicas >= self.min_in_sync_replicas)
    }

    pub fn why_unwritable(&self) -> String {
        match self.leader {
            None => format!("{} has no leader that answers", self.partition),
            Some(_) => format!("{} has fewer replicas in sync than it needs", self.partition),
        }
    }

    pub fn needs_metadata(&self) -> bool {
        self.leader.is_none() || self.is_doubted
    }

    /// After an error. Whatever leader is named next is taken, even one of an earlier epoch.
    pub fn forget_leader(&mut self) {
        self.leader = None;
    }

    pub fn doubt(&mut self, slow: Endpoint) {
        self.is_doubted |= self.endpoint(slow.lane) == Some(slow);
    }

    /// Ignores what is about another topic of the same name, or about an earlier election.
    pub fn learn(&mut self, context: &mut Context, info: &TopicInfo) {
        self.is_doubted = false;
        let named = info.leader(self.partition.number);
        let is_outdated = named.zip(self.leader).is_some_and(|(new, old)| new.epoch < old.epoch);
        if info.id != self.topic_id || is_outdated {
            return;
        }
        if let Some(old) = self.leader
            && named.is_none_or(|new| new.broker != old.broker)
        {
            context.requests.note_deposed(&context.clock, self.side, old.broker);
        }
        self.leader = named;
    }
}

#[derive(Default)]
pub struct Partitions {
    known: [Option<KnownPartition>; 3],
    /// The name that this topology's records carry, if it comes after another.
    writer: Option<Arc<str>>,
}

/// Which of the three have come to stand for another partition than before.
#[derive(Default)]
pub struct Replaced {
    pub source: bool,
    pub output: bool,
}

impl Partitions {
    pub fn get(&self, role: TopicRole) -> Option<&KnownPartition> {
        self.known[role as usize].as_ref()
    }

    pub fn writer(&self) -> Option<&Arc<str>> {
        self.writer.as_ref()
    }

    pub fn get_mut(&mut self, role: TopicRole) -> Option<&mut KnownPartition> {
        self.known[role as usize].as_mut()
    }

    pub fn leader(&self, role: TopicRole) -> Option<Leader> {
        self.get(role)?.leader
    }

    pub fn is_writable(&self, role: TopicRole) -> bool {
        self.get(role).is_some_and(KnownPartition::is_writable)
    }

    pub fn needs_metadata(&self) -> bool {
        self.known.iter().flatten().any(KnownPartition::needs_metadata)
    }

    /// Whether the mirror is compacted, and may be read.
    pub fn has_readable_table(&self) -> bool {
        self.get(TopicRole::Mirror)
            .is_some_and(|mirror| mirror.limits.is_compacted() && mirror.may_read)
    }

    pub fn forget_leader(&mut self, role: TopicRole) {
        if let Some(known) = self.get_mut(role) {
            known.forget_leader();
        }
    }

    /// While the source is gone its outputs stay, so that what was read of it can still be written.
    pub fn follow(
        &mut self,
        context: &mut Context,
        topic: Option<&SourceTopic>,
        number: i32,
    ) -> Replaced {
        let Some(topic) = topic else {
            self.known[TopicRole::Source as usize] = None;
            return Replaced::default();
        };
        let (route, letters) = (&topic.route, topic.dead_letters.as_ref());
        self.writer = route.writer().map(Arc::from);
        let letters_number = topic.dead_letter_partition(number).number;
        let mut follow = |role, name: &Arc<str>, number, described| {
            self.follow_one(context, role, Partition::new(Arc::clone(name), number), described)
        };
        Replaced {
            source: follow(TopicRole::Source, &route.source, number, topic.source.described()),
            output: follow(TopicRole::Mirror, &route.mirror, number, topic.mirror.as_ref())
                | follow(TopicRole::DeadLetters, &route.dead_letters, letters_number, letters),
        }
    }

    /// Returns whether this role now stands for a partition that it did not stand for before.
    fn follow_one(
        &mut self,
        context: &mut Context,
        role: TopicRole,
        partition: Partition,
        described: Option<&Described>,
    ) -> bool {
        let slot = &mut self.known[role as usize];
        let old = slot.take();
        let Some(Described { info, config }) =
            described.filter(|described| partition.number < described.info.partition_count())
        else {
            return false;
        };
        let same = old.filter(|old| old.partition == partition && old.topic_id == info.id);
        let limits = config.limits();
        let replicas = usize::try_from(info.replication).unwrap_or(1);
        let known = slot.insert(KnownPartition {
            partition,
            side: role.side(),
            topic_id: info.id.clone(),
            min_in_sync_replicas: limits.min_in_sync_replicas.unwrap_or(0).min(replicas),
            limits,
            may_read: info.may_read,
            leader: same.as_ref().and_then(|same| same.leader),
            is_doubted: false,
        });
        known.learn(context, info);
        same.is_none()
    }
}
