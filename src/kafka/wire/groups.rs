//! The requests about consumer groups and their offsets.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    ApiKey, FindCoordinatorRequest, FindCoordinatorResponse, ListGroupsRequest, ListGroupsResponse,
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};

use super::frame::Frame;
use super::message::{Api, Body, Wire, by_topic, epoch, text, topic_name};
use crate::protocol::{
    Answers, BrokerId, Checkpoint, FindCoordinator, Group, GroupProtocol, KafkaError, ListGroups,
    OffsetCommit, OffsetFetch,
};
use crate::record::{Bookmark, Partition, Position};

impl Wire for FindCoordinator {
    type Output = BrokerId;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::FindCoordinator.into(), 1..=3)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let (key_type, key) = match self {
            Self::Group(group) => (0, group),
            Self::Transaction(transactional_id) => (1, transactional_id),
        };
        frame.put(&FindCoordinatorRequest::default().with_key(text(key)).with_key_type(key_type))
    }

    fn decode(&self, mut body: Body) -> Result<BrokerId, KafkaError> {
        let response: FindCoordinatorResponse = body.parse()?;
        body.check_with(response.error_code, response.error_message.as_deref())?;
        body.directory.note(*response.node_id, &response.host, response.port);
        Ok(*response.node_id)
    }
}

impl Wire for ListGroups {
    type Output = Vec<Group>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::ListGroups.into(), 0..=5)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(&ListGroupsRequest::default())
    }

    fn decode(&self, mut body: Body) -> Result<Vec<Group>, KafkaError> {
        let response: ListGroupsResponse = body.parse()?;
        body.check(response.error_code)?;
        let mut groups = Vec::new();
        for group in response.groups {
            let is_in = |state| group.group_state.eq_ignore_ascii_case(state);
            let has_members = (!is_in("")).then(|| !is_in("empty") && !is_in("dead"));
            let protocol = match (&*group.group_type.to_lowercase(), group.protocol_type.as_str()) {
                ("share", _) => GroupProtocol::Share,
                ("streams", _) => GroupProtocol::Streams,
                (_, "") => GroupProtocol::None,
                (_, "consumer") => GroupProtocol::Consumer,
                _ => GroupProtocol::Other,
            };
            groups.push(Group { name: group.group_id.to_string(), protocol, has_members });
        }
        Ok(groups)
    }
}

impl Wire for OffsetFetch {
    type Output = Answers<Option<Checkpoint>>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::OffsetFetch.into(), 2..=7)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let numbers = self.partitions.iter().map(|partition| (partition, partition.number));
        let topics = by_topic(numbers).into_iter().map(|(name, numbers)| {
            OffsetFetchRequestTopic::default()
                .with_name(topic_name(name))
                .with_partition_indexes(numbers)
        });
        let request = OffsetFetchRequest::default()
            .with_group_id(text(&self.group).into())
            .with_topics(Some(topics.collect()))
            .with_require_stable(self.requires_stable && frame.version() >= 7);
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let response: OffsetFetchResponse = body.parse()?;
        body.check(response.error_code)?;
        let mut answers = Answers::new();
        for topic in response.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partitions {
                let bookmark = Bookmark {
                    position: Position::before(entry.committed_offset),
                    leader_epoch: epoch(entry.committed_leader_epoch),
                };
                let metadata = entry.metadata.as_deref().unwrap_or_default();
                // A negative offset stands for "nothing committed".
                let found =
                    (entry.committed_offset >= 0).then(|| Checkpoint::parse(bookmark, metadata));
                let answer = body.check(entry.error_code).map(|()| found);
                answers.insert(Partition::new(Arc::clone(&name), entry.partition_index), answer);
            }
        }
        Ok(answers)
    }
}

impl Wire for OffsetCommit {
    type Output = Answers<()>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::OffsetCommit.into(), 2..=9)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let entries = self.checkpoints.iter().map(|(partition, checkpoint)| {
            let entry = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.number)
                .with_committed_offset(checkpoint.position.next_offset())
                .with_committed_leader_epoch(checkpoint.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(checkpoint.metadata().into()));
            (partition, entry)
        });
        let topics = by_topic(entries).into_iter().map(|(name, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(name))
                .with_partitions(partitions)
        });
        let mut request = OffsetCommitRequest::default()
            .with_group_id(text(&self.group).into())
            .with_topics(topics.collect());
        if let Some(membership) = &self.membership {
            request.generation_id_or_member_epoch = membership.generation;
            request.member_id = text(&membership.member_id);
            request.group_instance_id = membership.instance_id.as_deref().map(text);
        }
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut answers = Answers::new();
        for topic in body.parse::<OffsetCommitResponse>()?.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partitions {
                let partition = Partition::new(Arc::clone(&name), entry.partition_index);
                answers.insert(partition, body.check(entry.error_code));
            }
        }
        Ok(answers)
    }
}
