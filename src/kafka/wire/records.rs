//! The two requests that carry records.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, ProduceResponse};

use super::frame::Frame;
use super::message::{Api, Body, Wire, by_topic, capped, text, topic_name};
use super::metadata::{topic_id, topic_id_text};
use crate::batch::{AbortedTransaction, RecordSet};
use crate::protocol::{Answers, Fetch, FetchAnswer, Fetched, KafkaError, Produce};
use crate::record::{Partition, Position};

const READ_COMMITTED: i8 = 1;
const ALL_REPLICAS: i16 = -1;
/// From this version on, a fetch names its topics by their ids.
const FETCH_BY_ID: i16 = 13;
/// From this version on, a fetch can have a session.
const SESSIONS: i16 = 7;

impl Wire for Fetch {
    type Output = FetchAnswer;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        let has_ids = match &self.session {
            Some(session) => !session.topic_names.is_empty(),
            None => self.partitions.iter().all(|entry| entry.topic_id.is_some()),
        };
        (ApiKey::Fetch.into(), 4..=if has_ids { FETCH_BY_ID } else { FETCH_BY_ID - 1 })
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let mut topics = Vec::new();
        for entries in self.partitions.chunk_by(|a, b| a.partition.topic == b.partition.topic) {
            let mut topic = FetchTopic::default();
            if frame.version() >= FETCH_BY_ID {
                topic.topic_id =
                    entries[0].topic_id.as_deref().and_then(topic_id).unwrap_or_default();
            } else {
                topic.topic = topic_name(&entries[0].partition.topic);
            }
            topic.partitions.extend(entries.iter().map(|entry| {
                FetchPartition::default()
                    .with_partition(entry.partition.number)
                    .with_current_leader_epoch(entry.leader_epoch.unwrap_or(-1))
                    .with_fetch_offset(entry.position.next_offset())
                    .with_partition_max_bytes(capped(entry.max_bytes))
            }));
            topics.push(topic);
        }
        let mut request = FetchRequest::default()
            .with_max_wait_ms(capped(self.max_wait.as_millis()))
            .with_min_bytes(capped(self.min_bytes))
            .with_max_bytes(capped(self.max_bytes))
            .with_isolation_level(READ_COMMITTED)
            .with_rack_id(text(self.rack.as_deref().unwrap_or_default()))
            .with_topics(topics);
        if let Some(session) = self.session.as_ref().filter(|_| frame.version() >= SESSIONS) {
            (request.session_id, request.session_epoch) = (session.id, session.epoch);
            for entries in session.forgotten.chunk_by(|a, b| a.0.topic == b.0.topic) {
                let (first, id) = &entries[0];
                let mut topic = ForgottenTopic::default();
                if frame.version() >= FETCH_BY_ID {
                    topic.topic_id = id.as_deref().and_then(topic_id).unwrap_or_default();
                } else {
                    topic.topic = topic_name(&first.topic);
                }
                topic.partitions.extend(entries.iter().map(|(partition, _)| partition.number));
                request.forgotten_topics_data.push(topic);
            }
        }
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<FetchAnswer, KafkaError> {
        let response: FetchResponse = body.parse()?;
        body.note_throttle(response.throttle_time_ms);
        body.check(response.error_code)?;
        let mut partitions = Answers::new();
        for topic in response.responses {
            let name = match topic_id_text(topic.topic_id) {
                Some(id) => self.topic_with_id(&id).cloned().unwrap_or(id),
                None => topic.topic.as_str().into(),
            };
            for data in topic.partitions {
                let partition = Partition::new(Arc::clone(&name), data.partition_index);
                partitions.insert(partition, body.check(data.error_code).map(|()| fetched(data)));
            }
        }
        // A broker that throttles us answers with nothing.
        if partitions.is_empty() && response.throttle_time_ms > 0 {
            partitions.extend(self.partitions.iter().map(throttled));
        }
        Ok(FetchAnswer { session_id: response.session_id, partitions })
    }
}

impl Fetch {
    fn topic_with_id(&self, id: &str) -> Option<&Arc<str>> {
        if let Some(session) = &self.session {
            return session.topic_names.get(id);
        }
        let entry = self.partitions.iter().find(|entry| entry.topic_id.as_deref() == Some(id))?;
        Some(&entry.partition.topic)
    }
}

fn throttled(entry: &crate::protocol::FetchPartition) -> (Partition, Result<Fetched, KafkaError>) {
    (entry.partition.clone(), Err(KafkaError::not_yet("the broker throttles us under a quota")))
}

fn fetched(data: PartitionData) -> Fetched {
    let aborted =
        data.aborted_transactions.iter().flatten().map(|transaction| AbortedTransaction {
            producer_id: *transaction.producer_id,
            first_offset: transaction.first_offset,
        });
    // An empty slice would keep the whole response in memory.
    let records = data.records.filter(|records| !records.is_empty()).unwrap_or_default();
    let has_stable_end = data.last_stable_offset >= 0;
    let stable_end = if has_stable_end { data.last_stable_offset } else { data.high_watermark };
    Fetched {
        records: RecordSet::new(records, aborted.collect()),
        high_watermark: Position::before(data.high_watermark),
        stable_end: Position::before(stable_end),
        preferred_replica: Some(*data.preferred_read_replica).filter(|broker| *broker >= 0),
    }
}

impl Wire for Produce {
    type Output = Answers<Position>;

    /// These versions share one layout. Later ones add nothing that we use.
    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::Produce.into(), 3..=8)
    }

    /// By hand, because `kafka-protocol` would copy every batch.
    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let topics = by_topic(self.batches.iter().map(|entry| (entry.0, entry)));
        match &self.transactional_id {
            Some(id) => put_string(frame.bytes(), id)?,
            None => frame.bytes().put_i16(-1),
        }
        frame.bytes().put_i16(ALL_REPLICAS);
        frame.bytes().put_i32(capped(self.timeout.as_millis()));
        frame.bytes().put_i32(topics.len().try_into()?);
        for (name, entries) in topics {
            put_string(frame.bytes(), name)?;
            frame.bytes().put_i32(entries.len().try_into()?);
            for (partition, (stamp, batch)) in entries {
                frame.bytes().put_i32(partition.number);
                frame.bytes().put_i32(batch.size().try_into()?);
                frame.bytes().put_slice(&batch.header(*stamp));
                frame.share(batch.body());
            }
        }
        Ok(())
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut answers = Answers::with_capacity(self.batches.len());
        let response: ProduceResponse = body.parse()?;
        body.note_throttle(response.throttle_time_ms);
        for topic in response.responses {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partition_responses {
                let checked = body.check_with(entry.error_code, entry.error_message.as_deref());
                let answer = checked.map(|()| Position::before(entry.base_offset));
                answers.insert(Partition::new(Arc::clone(&name), entry.index), answer);
            }
        }
        Ok(answers)
    }
}

fn put_string(bytes: &mut BytesMut, text: &str) -> anyhow::Result<()> {
    bytes.put_i16(text.len().try_into()?);
    bytes.put_slice(text.as_bytes());
    Ok(())
}
