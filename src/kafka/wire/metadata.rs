//! The requests that ask where things are: topics, leaders, offsets and epochs.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ApiKey, ListOffsetsRequest, ListOffsetsResponse, MetadataRequest, MetadataResponse,
    OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};
use uuid::Uuid;

use super::frame::Frame;
use super::message::{Api, Body, Wire, by_topic, capped, epoch, topic_name};
use crate::protocol::{
    Answers, ClusterMetadata, Code, EpochEnd, KafkaError, Leader, ListOffsets, Lookup, Metadata,
    OffsetForLeaderEpoch, TopicInfo,
};
use crate::record::{Partition, Position};

/// In the place of a follower's id, it marks an ordinary client.
const CLIENT: i32 = -1;
/// Bits of a topic's authorized operations.
const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;

/// In the spelling of Kafka's own tools.
pub(super) fn topic_id_text(id: Uuid) -> Option<Arc<str>> {
    (!id.is_nil()).then(|| BASE64_URL_SAFE_NO_PAD.encode(id).into())
}

pub(super) fn topic_id(text: &str) -> Option<Uuid> {
    let mut bytes = [0; 16];
    BASE64_URL_SAFE_NO_PAD.decode_slice(text, &mut bytes).ok()?;
    Some(Uuid::from_bytes(bytes))
}

impl Wire for Metadata {
    type Output = ClusterMetadata;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::Metadata.into(), 4..=12)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let entry =
            |name: &Arc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(self.topics.as_ref().map(|names| names.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(
                self.with_permissions && frame.version() >= 8,
            );
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<ClusterMetadata, KafkaError> {
        let response: MetadataResponse = body.parse()?;
        // Under ZooKeeper, a broker that has just started knows of no topic either.
        if response.brokers.is_empty() {
            return Err(KafkaError::no_answer("the broker knows nothing of its cluster yet"));
        }
        let mut metadata = ClusterMetadata {
            cluster_id: response.cluster_id.as_deref().map(str::to_owned),
            controller: (*response.controller_id >= 0).then_some(*response.controller_id),
            ..ClusterMetadata::default()
        };
        for broker in &response.brokers {
            body.directory.note(*broker.node_id, &broker.host, broker.port);
            metadata.brokers.push(*broker.node_id);
        }
        metadata.brokers.sort_unstable();
        body.directory.note_live(&metadata.brokers);
        for topic in &response.topics {
            if let Some(name) = &topic.name
                && topic.error_code != Code::UnknownTopicOrPartition.code()
            {
                let info = body.check(topic.error_code).map(|()| topic_info(topic));
                metadata.topics.insert(name.as_str().into(), info);
            }
        }
        Ok(metadata)
    }
}

fn topic_info(topic: &MetadataResponseTopic) -> TopicInfo {
    let mut leaders = vec![None; topic.partitions.len()];
    for partition in &topic.partitions {
        let index = usize::try_from(partition.partition_index).unwrap_or(usize::MAX);
        if let Some(leader) = leaders.get_mut(index)
            && *partition.leader_id >= 0
        {
            *leader = Some(Leader {
                broker: *partition.leader_id,
                epoch: epoch(partition.leader_epoch),
                in_sync_replicas: partition.isr_nodes.len(),
            });
        }
    }
    // The least, because a partition that is being moved lists its old and new replicas.
    let replicas = topic.partitions.iter().map(|partition| partition.replica_nodes.len()).min();
    let allowed = topic.topic_authorized_operations;
    let is_untold = allowed <= 0;
    TopicInfo {
        id: topic_id_text(topic.topic_id),
        leaders,
        replication: capped(replicas.unwrap_or(1)),
        may_read: is_untold || allowed & READ != 0,
        may_write: is_untold || allowed & WRITE != 0,
    }
}

impl Wire for ListOffsets {
    type Output = Answers<Option<Position>>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::ListOffsets.into(), 2..=6)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let timestamp = match self.lookup {
            Lookup::Start => -2,
            Lookup::StableEnd | Lookup::HighWatermark => -1,
            Lookup::Time(millis) => millis.max(0),
        };
        let entries = self.partitions.iter().map(|(partition, leader_epoch)| {
            let entry = ListOffsetsPartition::default()
                .with_partition_index(partition.number)
                .with_current_leader_epoch(leader_epoch.unwrap_or(-1))
                .with_timestamp(timestamp);
            (partition, entry)
        });
        let topics = by_topic(entries).into_iter().map(|(name, partitions)| {
            ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let request = ListOffsetsRequest::default()
            .with_replica_id(CLIENT.into())
            .with_isolation_level(i8::from(self.lookup != Lookup::HighWatermark))
            .with_topics(topics.collect());
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut answers = Answers::new();
        for topic in body.parse::<ListOffsetsResponse>()?.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partitions {
                let position = (entry.offset >= 0).then_some(Position::before(entry.offset));
                let answer = body.check(entry.error_code).map(|()| position);
                answers.insert(Partition::new(Arc::clone(&name), entry.partition_index), answer);
            }
        }
        Ok(answers)
    }
}

impl Wire for OffsetForLeaderEpoch {
    type Output = Answers<Option<EpochEnd>>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::OffsetForLeaderEpoch.into(), 2..=4)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let entries = self.partitions.iter().map(|(partition, question)| {
            let entry = OffsetForLeaderPartition::default()
                .with_partition(partition.number)
                .with_current_leader_epoch(question.current_epoch.unwrap_or(-1))
                .with_leader_epoch(question.earlier_epoch);
            (partition, entry)
        });
        let topics = by_topic(entries).into_iter().map(|(name, partitions)| {
            OffsetForLeaderTopic::default().with_topic(topic_name(name)).with_partitions(partitions)
        });
        let request = OffsetForLeaderEpochRequest::default().with_replica_id(CLIENT.into());
        frame.put(&request.with_topics(topics.collect()))
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut answers = Answers::new();
        for topic in body.parse::<OffsetForLeaderEpochResponse>()?.topics {
            let name: Arc<str> = topic.topic.as_str().into();
            for entry in topic.partitions {
                let is_known = entry.leader_epoch >= 0 && entry.end_offset >= 0;
                let end =
                    EpochEnd { epoch: entry.leader_epoch, end: Position::before(entry.end_offset) };
                let answer = body.check(entry.error_code).map(|()| is_known.then_some(end));
                answers.insert(Partition::new(Arc::clone(&name), entry.partition), answer);
            }
        }
        Ok(answers)
    }
}
