//! The requests of idempotent and transactional producers.
//!
//! These are the versions from before KIP-890, which every broker from 2.7 to 4.4 speaks.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, ApiKey, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::frame::Frame;
use super::message::{Api, Body, Wire, by_topic, capped, text, topic_name};
use crate::batch::ProducerId;
use crate::protocol::{
    AddOffsetsToTxn, AddPartitionsToTxn, Answers, EndTxn, InitProducerId, KafkaError,
    TxnOffsetCommit,
};
use crate::record::Partition;

impl Wire for InitProducerId {
    type Output = ProducerId;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::InitProducerId.into(), 0..=4)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(self.transactional_id.as_deref().map(|id| text(id).into()))
            .with_transaction_timeout_ms(capped(self.transaction_timeout.as_millis()));
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<ProducerId, KafkaError> {
        let response: InitProducerIdResponse = body.parse()?;
        body.check(response.error_code)?;
        Ok(ProducerId { id: *response.producer_id, epoch: response.producer_epoch })
    }
}

impl Wire for AddPartitionsToTxn {
    type Output = Answers<()>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::AddPartitionsToTxn.into(), 0..=3)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let numbers = self.partitions.iter().map(|partition| (partition, partition.number));
        let topics = by_topic(numbers).into_iter().map(|(name, numbers)| {
            AddPartitionsToTxnTopic::default().with_name(topic_name(name)).with_partitions(numbers)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.owner.transactional_id).into())
            .with_v3_and_below_producer_id(self.owner.producer.id.into())
            .with_v3_and_below_producer_epoch(self.owner.producer.epoch)
            .with_v3_and_below_topics(topics.collect());
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut answers = Answers::new();
        for topic in body.parse::<AddPartitionsToTxnResponse>()?.results_by_topic_v3_and_below {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.results_by_partition {
                let partition = Partition::new(Arc::clone(&name), entry.partition_index);
                answers.insert(partition, body.check(entry.partition_error_code));
            }
        }
        Ok(answers)
    }
}

impl Wire for AddOffsetsToTxn {
    type Output = ();

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::AddOffsetsToTxn.into(), 0..=3)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.owner.transactional_id).into())
            .with_producer_id(self.owner.producer.id.into())
            .with_producer_epoch(self.owner.producer.epoch)
            .with_group_id(text(&self.group).into());
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<(), KafkaError> {
        let response: AddOffsetsToTxnResponse = body.parse()?;
        body.check(response.error_code)
    }
}

impl Wire for TxnOffsetCommit {
    type Output = Answers<()>;

    /// Earlier versions do not check the member, and so would not fence a zombie.
    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::TxnOffsetCommit.into(), 3..=3)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let entries = self.checkpoints.iter().map(|(partition, checkpoint)| {
            let entry = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(partition.number)
                .with_committed_offset(checkpoint.position.next_offset())
                .with_committed_leader_epoch(checkpoint.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(checkpoint.metadata().into()));
            (partition, entry)
        });
        let topics = by_topic(entries).into_iter().map(|(name, partitions)| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(topic_name(name))
                .with_partitions(partitions)
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.owner.transactional_id).into())
            .with_producer_id(self.owner.producer.id.into())
            .with_producer_epoch(self.owner.producer.epoch)
            .with_group_id(text(&self.group).into())
            .with_generation_id(self.membership.generation)
            .with_member_id(text(&self.membership.member_id))
            .with_group_instance_id(self.membership.instance_id.as_deref().map(text))
            .with_topics(topics.collect());
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut answers = Answers::new();
        for topic in body.parse::<TxnOffsetCommitResponse>()?.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partitions {
                let partition = Partition::new(Arc::clone(&name), entry.partition_index);
                answers.insert(partition, body.check(entry.error_code));
            }
        }
        Ok(answers)
    }
}

impl Wire for EndTxn {
    type Output = ();

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::EndTxn.into(), 0..=3)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.owner.transactional_id).into())
            .with_producer_id(self.owner.producer.id.into())
            .with_producer_epoch(self.owner.producer.epoch)
            .with_committed(true);
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<(), KafkaError> {
        let response: EndTxnResponse = body.parse()?;
        body.check(response.error_code)
    }
}
