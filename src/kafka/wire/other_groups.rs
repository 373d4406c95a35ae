//! The requests about share groups and streams groups, which Kafka 4.2 has beside consumer groups.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{
    ApiKey, DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse,
    ShareGroupDescribeRequest, ShareGroupDescribeResponse,
};

use super::frame::Frame;
use super::group_details::Members;
use super::message::{Api, Body, Wire, text};
use crate::protocol::{Checkpoint, KafkaError};
use crate::record::{Partition, Position};

pub(crate) struct ShareGroupDescribe {
    pub group: String,
}

impl Wire for ShareGroupDescribe {
    type Output = Members;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::ShareGroupDescribe.into(), 1..=1)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(
            &ShareGroupDescribeRequest::default().with_group_ids(vec![text(&self.group).into()]),
        )
    }

    fn decode(&self, mut body: Body) -> Result<Members, KafkaError> {
        let mut members = Members::default();
        for group in body.parse::<ShareGroupDescribeResponse>()?.groups {
            body.check(group.error_code)?;
            members.count += group.members.len();
            let subscribed = group.members.iter().flat_map(|member| &member.subscribed_topic_names);
            members.topics.extend(subscribed.map(|name| name.as_str().into()));
        }
        Ok(members)
    }
}

/// Where a share group starts to hand out each partition's records.
pub(crate) struct ShareGroupOffsets {
    pub group: String,
}

impl Wire for ShareGroupOffsets {
    type Output = BTreeMap<Partition, Checkpoint>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::DescribeShareGroupOffsets.into(), 0..=0)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let group = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(text(&self.group).into())
            .with_topics(None);
        frame.put(&DescribeShareGroupOffsetsRequest::default().with_groups(vec![group]))
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut checkpoints = BTreeMap::new();
        for group in body.parse::<DescribeShareGroupOffsetsResponse>()?.groups {
            body.check(group.error_code)?;
            for topic in group.topics {
                for entry in topic.partitions {
                    body.check(entry.error_code)?;
                    let partition =
                        Partition::new(topic.topic_name.as_str(), entry.partition_index);
                    checkpoints.insert(
                        partition,
                        Checkpoint::at(Position::before(entry.start_offset.max(0))),
                    );
                }
            }
        }
        Ok(checkpoints)
    }
}

/// `kafka-protocol` lacks this one. It names a single group, so the answer need be read only as far as
/// that group's count of members.
pub(crate) struct StreamsGroupDescribe {
    pub group: String,
}

impl Wire for StreamsGroupDescribe {
    type Output = Members;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (Api::StreamsGroupDescribe, 0..=0)
    }

    /// Version 0 has the layout of a share group's request.
    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let mut request = Vec::new();
        let like =
            ShareGroupDescribeRequest::default().with_group_ids(vec![text(&self.group).into()]);
        kafka_protocol::protocol::Encodable::encode(&like, &mut request, 1)?;
        frame.bytes().put_slice(&request);
        Ok(())
    }

    fn decode(&self, body: Body) -> Result<Members, KafkaError> {
        let mut fields = Fields(body.rest());
        let code = fields.error_code().map_err(|error| body.unreadable(&error))?;
        body.check(code)?;
        fields.members().map_err(|error| body.unreadable(&error))
    }
}

/// The fields of an answer to [`StreamsGroupDescribe`], in Kafka's flexible encoding.
struct Fields(Bytes);

impl Fields {
    fn error_code(&mut self) -> anyhow::Result<i16> {
        let _throttle_time = self.0.try_get_i32()?;
        ensure!(self.length()? == 1, "it is not about one group");
        Ok(self.0.try_get_i16()?)
    }

    fn members(&mut self) -> anyhow::Result<Members> {
        let [_message, _group, _state] = [self.string()?, self.string()?, self.string()?];
        let _epochs = self.0.try_get_i64()?;
        ensure!(self.0.try_get_i8()? > 0, "the group has no topology yet");
        let _topology_epoch = self.0.try_get_i32()?;
        let mut members = Members::default();
        let subtopologies = self.length()?;
        ensure!(subtopologies > 0, "the group's topology is not resolved");
        for _ in 0..subtopologies {
            let _id = self.string()?;
            for _ in 0..self.length()? {
                members.topics.insert(self.string()?);
            }
            for _repartition_sink in 0..self.length()? {
                self.string()?;
            }
            self.skip_topic_infos()?;
            self.skip_topic_infos()?;
            self.skip_tags()?;
        }
        self.skip_tags()?;
        members.count = self.length()?;
        Ok(members)
    }

    fn skip_topic_infos(&mut self) -> anyhow::Result<()> {
        for _ in 0..self.length()? {
            let _name = self.string()?;
            let _partitions_and_replicas = self.take(6)?;
            for _setting in 0..self.length()? {
                let [_key, _value] = [self.string()?, self.string()?];
                self.skip_tags()?;
            }
            self.skip_tags()?;
        }
        Ok(())
    }

    fn skip_tags(&mut self) -> anyhow::Result<()> {
        for _ in 0..self.varint()? {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.take(size)?;
        }
        Ok(())
    }

    fn string(&mut self) -> anyhow::Result<Arc<str>> {
        let length = self.length()?;
        Ok(String::from_utf8_lossy(&self.take(length)?).into())
    }

    /// Null counts as empty.
    fn length(&mut self) -> anyhow::Result<usize> {
        Ok(self.varint()?.saturating_sub(1))
    }

    fn varint(&mut self) -> anyhow::Result<usize> {
        let mut number = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.0.try_get_u8()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        bail!("a length is too large")
    }

    fn take(&mut self, size: usize) -> anyhow::Result<Bytes> {
        ensure!(size <= self.0.len(), "it is cut short");
        Ok(self.0.split_to(size))
    }
}
