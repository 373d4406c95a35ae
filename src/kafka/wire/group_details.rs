//! The requests that ask a coordinator about many groups at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
    ConsumerProtocolAssignment, DescribeGroupsRequest, DescribeGroupsResponse, GroupId,
    OffsetFetchRequest, OffsetFetchResponse,
};

use super::admin::ByName;
use super::frame::Frame;
use super::guard;
use super::message::{Api, Body, Wire, text};
use crate::protocol::{Checkpoint, HasMembers, KafkaError};
use crate::record::{Bookmark, Partition, Position};

/// Kafka 3.0.
const FIRST_VERSION_WITH_MANY_GROUPS: i16 = 8;

/// All offsets of some groups. An older broker answers for the first group alone.
pub(crate) struct AllOffsets {
    pub groups: Vec<String>,
}

impl Wire for AllOffsets {
    type Output = ByName<BTreeMap<Partition, Checkpoint>>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::OffsetFetch.into(), 2..=8)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let mut request = OffsetFetchRequest::default();
        if frame.version() < FIRST_VERSION_WITH_MANY_GROUPS {
            request.group_id = text(&self.groups[0]).into();
            request.topics = None;
        } else {
            for id in group_ids(&self.groups) {
                let group = OffsetFetchRequestGroup::default().with_group_id(id);
                request.groups.push(group.with_topics(None));
            }
        }
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        // The two layouts have the same fields under different types.
        macro_rules! checkpoints_of {
            ($answer:expr) => {{
                let mut result = body.check($answer.error_code);
                let mut checkpoints = BTreeMap::new();
                for topic in &$answer.topics {
                    let name: Arc<str> = topic.name.as_str().into();
                    for entry in &topic.partitions {
                        result = result.and(body.check(entry.error_code));
                        if entry.committed_offset >= 0 {
                            let bookmark = Bookmark::at(Position::before(entry.committed_offset));
                            let metadata = entry.metadata.as_deref().unwrap_or_default();
                            checkpoints.insert(
                                Partition::new(Arc::clone(&name), entry.partition_index),
                                Checkpoint::parse(bookmark, metadata),
                            );
                        }
                    }
                }
                result.map(|()| checkpoints)
            }};
        }
        let response: OffsetFetchResponse = body.parse()?;
        if body.version() < FIRST_VERSION_WITH_MANY_GROUPS {
            return Ok(vec![(self.groups[0].clone(), checkpoints_of!(response))]);
        }
        let groups = response.groups.iter();
        Ok(groups.map(|group| (group.group_id.to_string(), checkpoints_of!(group))).collect())
    }
}

/// The live members of a group.
#[derive(Clone, Default)]
pub(crate) struct Members {
    pub count: usize,
    /// The topics of which they have partitions.
    pub topics: BTreeSet<Arc<str>>,
}

/// Leaves out the groups that use `group.protocol: consumer`.
pub(crate) struct DescribeGroups {
    pub groups: Vec<String>,
}

impl Wire for DescribeGroups {
    type Output = Vec<(String, Members)>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::DescribeGroups.into(), 0..=5)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(&DescribeGroupsRequest::default().with_groups(group_ids(&self.groups)))
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut described = Vec::new();
        for group in body.parse::<DescribeGroupsResponse>()?.groups {
            if group.error_code != 0 || group.group_state.eq_ignore_ascii_case("dead") {
                continue;
            }
            let mut members = Members { count: group.members.len(), topics: BTreeSet::new() };
            if group.protocol_type.as_str() == "consumer" {
                for member in group.members {
                    members.topics.extend(assigned_topics(member.member_assignment));
                }
            }
            described.push((group.group_id.to_string(), members));
        }
        Ok(described)
    }
}

impl Wire for HasMembers {
    type Output = bool;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::DescribeGroups.into(), 0..=5)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(&DescribeGroupsRequest::default().with_groups(vec![text(&self.group).into()]))
    }

    fn decode(&self, mut body: Body) -> Result<bool, KafkaError> {
        let mut has_members = false;
        for group in body.parse::<DescribeGroupsResponse>()?.groups {
            body.check(group.error_code)?;
            has_members |= !group.members.is_empty();
        }
        Ok(has_members)
    }
}

/// A client writes these bytes, so they may be anything. Every version starts as the first does.
fn assigned_topics(mut bytes: Bytes) -> Vec<Arc<str>> {
    let assignment = match bytes.try_get_i16() {
        Ok(_version) => guard::decode(&mut bytes, 0, false).unwrap_or_default(),
        Err(_) => ConsumerProtocolAssignment::default(),
    };
    assignment.assigned_partitions.iter().map(|entry| entry.topic.as_str().into()).collect()
}

/// Describes the groups that use `group.protocol: consumer`.
pub(crate) struct ConsumerGroupDescribe {
    pub groups: Vec<String>,
}

impl Wire for ConsumerGroupDescribe {
    type Output = Vec<(String, Members)>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::ConsumerGroupDescribe.into(), 0..=1)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(&ConsumerGroupDescribeRequest::default().with_group_ids(group_ids(&self.groups)))
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut described = Vec::new();
        for group in body.parse::<ConsumerGroupDescribeResponse>()?.groups {
            if group.error_code == 0 {
                let assigned =
                    group.members.iter().flat_map(|member| &member.assignment.topic_partitions);
                let topics = assigned.map(|entry| entry.topic_name.as_str().into()).collect();
                let members = Members { count: group.members.len(), topics };
                described.push((group.group_id.to_string(), members));
            }
        }
        Ok(described)
    }
}

fn group_ids(groups: &[String]) -> Vec<GroupId> {
    groups.iter().map(|group| text(group).into()).collect()
}
