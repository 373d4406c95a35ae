//! The three partitions that a task touches, each with its leader.

use std::sync::Arc;

use super::context::Context;
use super::io::{Endpoint, Lane, Side};
use crate::mirror::{Described, SourceTopic};
use crate::protocol::{Leader, Limits, TopicInfo};
use crate::record::Partition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Source,
    Mirror,
    DeadLetters,
}

impl Place {
    pub const ALL: [Self; 3] = [Self::Source, Self::Mirror, Self::DeadLetters];
    pub const OUTPUTS: [Self; 2] = [Self::Mirror, Self::DeadLetters];

    pub fn side(self) -> Side {
        if self == Self::Source { Side::Source } else { Side::Target }
    }
}

/// A partition that exists, by the latest view.
pub(super) struct Link {
    partition: Partition,
    side: Side,
    topic_id: Option<Arc<str>>,
    limits: Limits,
    min_in_sync_replicas: usize,
    may_read: bool,
    leader: Option<Leader>,
    /// The leader is still used, but is slow enough to ask whether it has been replaced.
    is_doubted: bool,
}

impl Link {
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
pub(super) struct Links([Option<Link>; 3]);

/// Which links have come to stand for another partition than before.
#[derive(Default)]
pub(super) struct Replaced {
    pub source: bool,
    pub output: bool,
}

impl Links {
    pub fn get(&self, place: Place) -> Option<&Link> {
        self.0[place as usize].as_ref()
    }

    pub fn get_mut(&mut self, place: Place) -> Option<&mut Link> {
        self.0[place as usize].as_mut()
    }

    pub fn leader(&self, place: Place) -> Option<Leader> {
        self.get(place)?.leader
    }

    pub fn is_writable(&self, place: Place) -> bool {
        self.get(place).is_some_and(Link::is_writable)
    }

    pub fn forget_leader(&mut self, place: Place) {
        if let Some(link) = self.get_mut(place) {
            link.forget_leader();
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
            self.0[Place::Source as usize] = None;
            return Replaced::default();
        };
        let (route, letters) = (&topic.route, topic.dead_letters.as_ref());
        let letters_number = topic.dead_letter_partition(number).number;
        let mut follow = |place, name: &Arc<str>, number, described| {
            self.follow_one(context, place, Partition::new(Arc::clone(name), number), described)
        };
        Replaced {
            source: follow(Place::Source, &route.source, number, topic.source.described()),
            output: follow(Place::Mirror, &route.mirror, number, topic.mirror.as_ref())
                | follow(Place::DeadLetters, &route.dead_letters, letters_number, letters),
        }
    }

    /// Returns whether the link now stands for a partition that it did not stand for before.
    fn follow_one(
        &mut self,
        context: &mut Context,
        place: Place,
        partition: Partition,
        described: Option<&Described>,
    ) -> bool {
        let slot = &mut self.0[place as usize];
        let old = slot.take();
        let Some(Described { info, config }) =
            described.filter(|described| partition.number < described.info.partition_count())
        else {
            return false;
        };
        let same = old.filter(|old| old.partition == partition && old.topic_id == info.id);
        let limits = config.limits();
        let replicas = usize::try_from(info.replication).unwrap_or(1);
        let link = slot.insert(Link {
            partition,
            side: place.side(),
            topic_id: info.id.clone(),
            min_in_sync_replicas: limits.min_in_sync_replicas.unwrap_or(0).min(replicas),
            limits,
            may_read: info.may_read,
            leader: same.as_ref().and_then(|same| same.leader),
            is_doubted: false,
        });
        link.learn(context, info);
        same.is_none()
    }
}
