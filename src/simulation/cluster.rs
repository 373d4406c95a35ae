//! A model of Kafka that answers the engine's requests. One model stands for both clusters, since
//! no topic or group is on both.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::coordinator::Transaction;
use super::group::Group;
use super::ledger::Kind;
use super::log::Log;
use super::scenario::{
    DEAD_LETTER_PARTITIONS, DEAD_LETTERS, NAME, Scenario, is_mirror, mirror_name, mirror_of,
};
use super::stored_batch::records_of;
use crate::batch::{ProducerId, RecordBatch, Stamp};
use crate::engine::positions_group;
use crate::protocol::{
    self, Answers, BrokerId, Checkpoint, ClusterMetadata, Code, FetchPartition, FetchSessions,
    KafkaError, Leader, Lookup, Request, Response, TopicInfo,
};
use crate::record::{Partition, Position};

pub const BROKERS: BrokerId = 3;

#[derive(Default)]
pub struct Cluster {
    pub logs: BTreeMap<Partition, Log>,
    pub groups: BTreeMap<Arc<str>, Group>,
    pub coordinator: BrokerId,
    pub transactions: BTreeMap<Arc<str>, Transaction>,
    pub producer_ids: i64,
    pub fetch_sessions: FetchSessions,
    /// No group takes a position for this source partition, under its own name or its mirror's.
    pub refused_position: Option<Partition>,
    topic_ids: BTreeMap<String, Arc<str>>,
    topics_created: usize,
}

fn error(code: Code) -> KafkaError {
    KafkaError::broker("the model", code, None)
}

pub fn each<'a, T>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    mut answer: impl FnMut(&Partition) -> Result<T, Code>,
) -> Answers<T> {
    partitions
        .into_iter()
        .map(|partition| (partition.clone(), answer(partition).map_err(error)))
        .collect()
}

impl Cluster {
    pub fn new(scenario: &Scenario) -> Self {
        let fetch_sessions = FetchSessions::with_room(scenario.has_fetch_sessions);
        let mut cluster = Self { fetch_sessions, ..Self::default() };
        for (source, partitions) in scenario.source_topics() {
            cluster.create_topic(source, *partitions);
            cluster.create_topic(&mirror_name(source), *partitions);
        }
        cluster.create_topic(DEAD_LETTERS, DEAD_LETTER_PARTITIONS);
        cluster
    }

    /// It replaces a topic of the same name. As on a broker, the groups' offsets go with that one.
    pub fn create_topic(&mut self, topic: &str, partitions: i32) {
        self.topics_created += 1;
        self.topic_ids.insert(topic.into(), format!("id{}", self.topics_created).into());
        for number in 0..partitions {
            let mut log = Log::default();
            log.elect(Some(number % BROKERS));
            self.logs.insert(Partition::new(topic, number), log);
        }
        for group in self.groups.values_mut() {
            group.drop_offsets(topic);
        }
    }

    pub fn topic_id(&self, topic: &str) -> &Arc<str> {
        &self.topic_ids[topic]
    }

    /// What the group on the source cluster holds, unless that is about a deleted topic.
    pub fn checkpoint(&self, source: &Partition) -> Option<Checkpoint> {
        let found = self.groups.get(NAME)?.checkpoint(source)?;
        self.is_about_current_topic(&found, source).then_some(found)
    }

    /// The offsets that the groups on both clusters hold for a source partition.
    pub fn committed_offsets(&self, source: &Partition) -> impl Iterator<Item = i64> {
        let on_target = self
            .groups
            .get(&positions_group(NAME))
            .and_then(|group| group.checkpoint(&mirror_of(source)))
            .filter(|found| self.is_about_current_topic(found, source));
        self.checkpoint(source)
            .into_iter()
            .chain(on_target)
            .map(|found| found.position.next_offset())
    }

    /// No worker that starts now goes back further than this.
    pub fn lowest_committed(&self, source: &Partition) -> i64 {
        self.committed_offsets(source).min().unwrap_or(0)
    }

    fn is_about_current_topic(&self, checkpoint: &Checkpoint, source: &Partition) -> bool {
        checkpoint.topics.source_id.as_ref().is_none_or(|id| id == self.topic_id(&source.topic))
    }

    pub fn log(&mut self, partition: &Partition) -> &mut Log {
        self.logs.get_mut(partition).unwrap()
    }

    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.into()).or_default()
    }

    pub fn describe(&self, topic: &str) -> TopicInfo {
        let logs = self.logs.iter().filter(|(partition, _)| *partition.topic == *topic);
        let leader = |log: &Log| {
            log.leader.map(|broker| Leader { broker, epoch: Some(log.epoch), in_sync_replicas: 3 })
        };
        let leaders = logs.map(|(_, log)| leader(log)).collect();
        TopicInfo {
            id: Some(Arc::clone(self.topic_id(topic))),
            leaders,
            replication: 3,
            may_read: true,
            may_write: true,
        }
    }

    pub fn answer(
        &mut self,
        now: Duration,
        broker: BrokerId,
        request: &Request,
    ) -> Result<Response, KafkaError> {
        Ok(match request {
            Request::Metadata(request) => {
                let topics = request
                    .topics
                    .iter()
                    .flatten()
                    .map(|name| (name.clone(), Ok(self.describe(name))));
                Response::Metadata(ClusterMetadata {
                    topics: topics.collect(),
                    ..ClusterMetadata::default()
                })
            }
            Request::FindCoordinator(_) => Response::FindCoordinator(self.coordinator),
            Request::Fetch(request) => {
                let mut sessions = std::mem::take(&mut self.fetch_sessions);
                let answer = sessions
                    .answer(broker, request, |all| self.fetch(broker, all, request.max_bytes));
                self.fetch_sessions = sessions;
                Response::Fetch(answer.map_err(error)?)
            }
            Request::Produce(request) => {
                Response::Produce(each(request.batches.keys(), |partition| {
                    let (stamp, batch) = &request.batches[partition];
                    self.produce(broker, partition, *stamp, batch).map(Position::before)
                }))
            }
            Request::ListOffsets(request) => {
                Response::ListOffsets(each(request.partitions.keys(), |partition| {
                    let log = &self.logs[partition];
                    log.check_leader(broker, request.partitions[partition])?;
                    let offset = match request.lookup {
                        Lookup::Start => Some(log.start()),
                        Lookup::StableEnd => Some(log.stable_end()),
                        Lookup::HighWatermark => Some(log.end()),
                        Lookup::Time(millis) => log.offset_for_time(millis),
                    };
                    Ok(offset.map(Position::before))
                }))
            }
            Request::OffsetForLeaderEpoch(request) => {
                Response::OffsetForLeaderEpoch(each(request.partitions.keys(), |partition| {
                    let (log, question) = (&self.logs[partition], request.partitions[partition]);
                    log.check_leader(broker, question.current_epoch)?;
                    Ok(Some(log.epoch_end(question.earlier_epoch)))
                }))
            }
            Request::InitProducerId(request) if request.transactional_id.is_none() => {
                self.producer_ids += 1;
                Response::InitProducerId(ProducerId { id: self.producer_ids, epoch: 0 })
            }
            Request::ListGroups(_) => {
                let own = self.groups.iter().filter(|_| broker == self.coordinator);
                let listed = own.map(|(name, group)| protocol::Group {
                    name: name.to_string(),
                    protocol: protocol::GroupProtocol::Consumer,
                    has_members: Some(!group.members.is_empty()),
                });
                Response::ListGroups(listed.collect())
            }
            _ if broker != self.coordinator => return Err(error(Code::NotCoordinator)),
            request => self.coordinate(now, request).map_err(error)?,
        })
    }

    fn fetch(
        &self,
        broker: BrokerId,
        all: &[FetchPartition],
        max_bytes: usize,
    ) -> Answers<protocol::Fetched> {
        let mut bytes = 0;
        let mut entries = all.iter();
        each(all.iter().map(|entry| &entry.partition), |partition| {
            let (entry, log) = (entries.next().unwrap(), &self.logs[partition]);
            if entry.topic_id.as_ref().is_some_and(|id| id != self.topic_id(&partition.topic)) {
                return Err(Code::UnknownTopicId);
            }
            log.check_leader(broker, entry.leader_epoch)?;
            let max_bytes = entry.max_bytes.min(max_bytes.saturating_sub(bytes));
            let fetched = log.fetch(entry.position.next_offset(), max_bytes, bytes == 0)?;
            bytes += fetched.records.size();
            Ok(fetched)
        })
    }

    fn produce(
        &mut self,
        broker: BrokerId,
        partition: &Partition,
        stamp: Stamp,
        batch: &RecordBatch,
    ) -> Result<i64, Code> {
        self.logs[partition].check_leader(broker, None)?;
        if stamp.is_transactional && !self.is_in_transaction(stamp.producer, partition) {
            return Err(Code::InvalidTxnState);
        }
        let records = records_of(batch);
        if is_mirror(partition) && records.iter().any(|record| Kind::of(record) == Kind::Refused) {
            return Err(Code::InvalidRecord);
        }
        self.log(partition).append(stamp, batch)
    }
}
