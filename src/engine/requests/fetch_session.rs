//! What one connection's fetch session holds, so that a request lists only what has changed (KIP-227).
//!
//! A partition stays in it until it gets records or an error. Where a broker keeps no session, each
//! ends with its first answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::batch::RecordSet;
use crate::engine::io::RequestId;
use crate::protocol::{FetchPartition, FetchSession, Fetched};
use crate::record::{Partition, Position};

struct Member {
    topic_id: Option<Arc<str>>,
    /// The request that has last listed it.
    asked_in: RequestId,
    /// The high watermark and the stable end, as the broker has last told them.
    ends: Option<(Position, Position)>,
}

#[derive(Default)]
pub struct Session {
    next: FetchSession,
    members: BTreeMap<Partition, Member>,
    /// The members that the next request takes out, unless it lists them again.
    unwanted: BTreeSet<Partition>,
}

impl Session {
    /// Whether a request would have something to wait for, even if it listed no partition.
    pub fn has_wanted_members(&self) -> bool {
        self.members.len() > self.unwanted.len()
    }

    pub fn is_established(&self) -> bool {
        self.next.epoch != 0
    }

    /// A session goes by topic ids or by names throughout, and knows a name under one id only.
    pub fn can_take(&self, topic: &str, id: Option<&Arc<str>>) -> bool {
        let names = &self.next.topic_names;
        match id {
            _ if !self.is_established() || names.is_empty() => true,
            Some(id) => names.contains_key(id) || names.values().all(|name| **name != *topic),
            None => false,
        }
    }

    /// Gives the session's part of the request with this id.
    pub fn begin_request(&mut self, id: RequestId, listed: &[FetchPartition]) -> FetchSession {
        let goes_by_ids = if self.is_established() {
            !self.next.topic_names.is_empty()
        } else {
            listed.iter().all(|entry| entry.topic_id.is_some())
        };
        for FetchPartition { partition, topic_id, .. } in listed {
            if let Some(topic_id) = topic_id
                && goes_by_ids
                && !self.next.topic_names.contains_key(topic_id)
            {
                let names = Arc::make_mut(&mut self.next.topic_names);
                names.insert(Arc::clone(topic_id), Arc::clone(&partition.topic));
            }
            let new = Member { topic_id: topic_id.clone(), asked_in: id, ends: None };
            self.members.entry(partition.clone()).or_insert(new).asked_in = id;
            self.unwanted.remove(partition);
        }
        let mut request = self.next.clone();
        for partition in std::mem::take(&mut self.unwanted) {
            let member = self.members.remove(&partition).expect("only a member is unwanted");
            request.forgotten.push((partition, member.topic_id));
        }
        request
    }

    /// The request that has last listed a member.
    pub fn asked_in(&self, partition: &Partition) -> Option<RequestId> {
        Some(self.members.get(partition)?.asked_in)
    }

    pub fn note_ends(&mut self, partition: &Partition, fetched: &Fetched) {
        if let Some(member) = self.members.get_mut(partition) {
            member.ends = Some((fetched.high_watermark, fetched.stable_end));
        }
    }

    /// What it means if an answer leaves a member out.
    pub fn unchanged(&self, partition: &Partition) -> Option<Fetched> {
        let (high_watermark, stable_end) = self.members.get(partition)?.ends?;
        let records = RecordSet::default();
        Some(Fetched { records, high_watermark, stable_end, preferred_replica: None })
    }

    pub fn take_out(&mut self, member: Partition) {
        self.unwanted.insert(member);
    }

    /// Takes out the members for which `is_awaited` is false.
    pub fn retain(&mut self, is_awaited: impl Fn(&Partition, RequestId) -> bool) {
        for (partition, member) in &self.members {
            if !is_awaited(partition, member.asked_in) {
                self.unwanted.insert(partition.clone());
            }
        }
    }

    /// After an answer that names this session.
    pub fn go_on(&mut self, id: i32) {
        self.next.id = id;
        self.next.epoch = self.next.epoch.checked_add(1).unwrap_or(1);
    }

    /// Gives each member with the request that has last listed it. The next request starts anew.
    pub fn end(&mut self) -> impl Iterator<Item = (Partition, RequestId)> + use<> {
        let next = FetchSession { id: self.next.id, ..FetchSession::default() };
        let ended = std::mem::replace(self, Self { next, ..Self::default() });
        ended.members.into_iter().map(|(partition, member)| (partition, member.asked_in))
    }
}
