//! A model of the brokers' fetch sessions, for the engine's tests and the simulator.

use std::collections::BTreeMap;

use super::error::Code;
use super::requests::{Answers, Fetch, FetchAnswer, FetchPartition, FetchSession, Fetched};
use super::topic::BrokerId;
use crate::record::Position;

struct Session {
    next_epoch: i32,
    /// In the order in which they are read, each with the high watermark that was last told.
    partitions: Vec<(FetchPartition, Option<Position>)>,
}

/// By default it has no room, as a broker whose cache is full.
#[derive(Default)]
pub(crate) struct FetchSessions {
    has_room: bool,
    sessions: BTreeMap<(BrokerId, i32), Session>,
    last_id: i32,
}

impl FetchSessions {
    pub fn with_room(has_room: bool) -> Self {
        Self { has_room, ..Self::default() }
    }

    pub fn evict_all(&mut self) {
        self.sessions.clear();
    }

    /// `read` answers for every partition that it is given, in their order.
    pub fn answer(
        &mut self,
        broker: BrokerId,
        request: &Fetch,
        read: impl Fn(&[FetchPartition]) -> Answers<Fetched>,
    ) -> Result<FetchAnswer, Code> {
        let Some((id, session)) = self.session_of(broker, request.session.as_ref())? else {
            return Ok(FetchAnswer { session_id: 0, partitions: read(&request.partitions) });
        };
        for listed in &request.partitions {
            let is_same = |(known, _): &&mut (FetchPartition, _)| {
                (&known.partition, &known.topic_id) == (&listed.partition, &listed.topic_id)
            };
            match session.partitions.iter_mut().find(is_same) {
                Some((known, _)) => *known = listed.clone(),
                None => session.partitions.push((listed.clone(), None)),
            }
        }
        for (partition, topic_id) in request.session.iter().flat_map(|asked| &asked.forgotten) {
            session
                .partitions
                .retain(|(it, _)| (&it.partition, &it.topic_id) != (partition, topic_id));
        }

        let all: Vec<_> = session.partitions.iter().map(|(entry, _)| entry.clone()).collect();
        let mut answers = read(&all);
        assert_eq!(answers.len(), all.len(), "a session has a partition under two topic ids");
        let has_records =
            |answer: &Result<Fetched, _>| answer.as_ref().is_ok_and(|it| it.records.size() > 0);
        session.partitions.sort_by_key(|(entry, _)| has_records(&answers[&entry.partition]));
        for (entry, told) in &mut session.partitions {
            let answer = &answers[&entry.partition];
            let end = answer.as_ref().ok().map(|fetched| fetched.high_watermark);
            if end.is_some() && std::mem::replace(told, end) == end && !has_records(answer) {
                answers.remove(&entry.partition);
            }
            *told = end;
        }
        Ok(FetchAnswer { session_id: id, partitions: answers })
    }

    fn session_of(
        &mut self,
        broker: BrokerId,
        asked: Option<&FetchSession>,
    ) -> Result<Option<(i32, &mut Session)>, Code> {
        let Some(&FetchSession { mut id, epoch, .. }) = asked else { return Ok(None) };
        if epoch == 0 {
            self.sessions.remove(&(broker, id));
            if !self.has_room {
                return Ok(None);
            }
            self.last_id += 1;
            id = self.last_id;
            self.sessions.insert((broker, id), Session { next_epoch: 0, partitions: Vec::new() });
        }
        let session = self.sessions.get_mut(&(broker, id)).ok_or(Code::FetchSessionIdNotFound)?;
        if session.next_epoch != epoch {
            return Err(Code::InvalidFetchSessionEpoch);
        }
        session.next_epoch += 1;
        Ok(Some((id, session)))
    }
}
