//! The requests that read and change a topic's settings, that create topics and partitions, and that trim a log.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    ApiKey, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteRecordsRequest, DeleteRecordsResponse, DescribeConfigsRequest,
    DescribeConfigsResponse, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};

use super::frame::Frame;
use super::message::{Api, Body, Wire, capped, text, topic_name};
use crate::protocol::{KafkaError, TopicConfig};
use crate::record::{Partition, Position};

/// The source of a setting that is made on the topic itself.
const SET_ON_TOPIC: i8 = 1;

/// What became of each topic or broker that a request names.
pub(crate) type ByName<T> = Vec<(String, Result<T, KafkaError>)>;

#[derive(Clone, Copy)]
pub(crate) enum ConfigResource {
    Topic = 2,
    Broker = 4,
}

pub(crate) struct DescribeConfigs {
    pub kind: ConfigResource,
    pub names: Vec<String>,
}

impl Wire for DescribeConfigs {
    type Output = ByName<TopicConfig>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::DescribeConfigs.into(), 1..=4)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let resources = self.names.iter().map(|name| {
            DescribeConfigsResource::default()
                .with_resource_type(self.kind as i8)
                .with_resource_name(text(name))
                .with_configuration_keys(None)
        });
        frame.put(&DescribeConfigsRequest::default().with_resources(resources.collect()))
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut configs = Vec::new();
        for resource in body.parse::<DescribeConfigsResponse>()?.results {
            let mut config = TopicConfig::default();
            for entry in &resource.configs {
                match &entry.value {
                    Some(value) if entry.config_source == SET_ON_TOPIC => {
                        config.set(&entry.name, value)
                    }
                    Some(value) => config.set_default(&entry.name, value),
                    None => {}
                }
            }
            let checked = body.check_with(resource.error_code, resource.error_message.as_deref());
            configs.push((resource.resource_name.to_string(), checked.map(|()| config)));
        }
        Ok(configs)
    }
}

/// A topic to be created.
#[derive(Clone)]
pub(crate) struct NewTopic {
    pub name: Arc<str>,
    pub partitions: i32,
    /// `None` leaves it to the broker's default.
    pub replication: Option<i32>,
    /// Only its overrides are sent.
    pub config: TopicConfig,
}

pub(crate) struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub validates_only: bool,
    pub timeout: Duration,
}

impl Wire for CreateTopics {
    type Output = ByName<()>;

    /// Past its quota, a broker refuses later versions. It only slows these down.
    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::CreateTopics.into(), 2..=5)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let mut request = CreateTopicsRequest::default()
            .with_timeout_ms(capped(self.timeout.as_millis()))
            .with_validate_only(self.validates_only);
        for topic in &self.topics {
            let configs = topic.config.overrides().map(|(key, value)| {
                CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
            });
            request.topics.push(
                CreatableTopic::default()
                    .with_name(topic_name(&topic.name))
                    .with_num_partitions(topic.partitions)
                    .with_replication_factor(topic.replication.unwrap_or(-1).try_into()?)
                    .with_configs(configs.collect()),
            );
        }
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut results = Vec::new();
        for topic in body.parse::<CreateTopicsResponse>()?.topics {
            let checked = body.check_with(topic.error_code, topic.error_message.as_deref());
            results.push((topic.name.to_string(), checked));
        }
        Ok(results)
    }
}

pub(crate) struct CreatePartitions {
    pub counts: Vec<(Arc<str>, i32)>,
    pub validates_only: bool,
    pub timeout: Duration,
}

impl Wire for CreatePartitions {
    type Output = ByName<()>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::CreatePartitions.into(), 0..=2)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let topics = self.counts.iter().map(|(name, count)| {
            CreatePartitionsTopic::default()
                .with_name(topic_name(name))
                .with_count(*count)
                .with_assignments(None)
        });
        let request = CreatePartitionsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(capped(self.timeout.as_millis()))
            .with_validate_only(self.validates_only);
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut results = Vec::new();
        for topic in body.parse::<CreatePartitionsResponse>()?.results {
            let checked = body.check_with(topic.error_code, topic.error_message.as_deref());
            results.push((topic.name.to_string(), checked));
        }
        Ok(results)
    }
}

/// Pairs of a key and a value.
pub(crate) type Settings = Vec<(&'static str, String)>;

/// Sets some keys of each topic, and leaves its others alone.
pub(crate) struct IncrementalAlterConfigs {
    pub topics: Vec<(Arc<str>, Settings)>,
    pub validates_only: bool,
}

impl Wire for IncrementalAlterConfigs {
    type Output = ByName<()>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::IncrementalAlterConfigs.into(), 0..=1)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        const SET: i8 = 0;
        let mut request =
            IncrementalAlterConfigsRequest::default().with_validate_only(self.validates_only);
        for (name, settings) in &self.topics {
            let configs = settings.iter().map(|(key, value)| {
                AlterableConfig::default()
                    .with_name(text(key))
                    .with_config_operation(SET)
                    .with_value(Some(text(value)))
            });
            request.resources.push(
                AlterConfigsResource::default()
                    .with_resource_type(ConfigResource::Topic as i8)
                    .with_resource_name(text(name))
                    .with_configs(configs.collect()),
            );
        }
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let mut results = Vec::new();
        for topic in body.parse::<IncrementalAlterConfigsResponse>()?.responses {
            let checked = body.check_with(topic.error_code, topic.error_message.as_deref());
            results.push((topic.resource_name.to_string(), checked));
        }
        Ok(results)
    }
}

/// Moves a partition's start. It goes to the leader.
pub(crate) struct DeleteRecords {
    pub partition: Partition,
    pub before: Position,
    pub timeout: Duration,
}

impl Wire for DeleteRecords {
    type Output = ();

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::DeleteRecords.into(), 0..=2)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let partition = DeleteRecordsPartition::default()
            .with_partition_index(self.partition.number)
            .with_offset(self.before.next_offset());
        let topic = DeleteRecordsTopic::default()
            .with_name(topic_name(&self.partition.topic))
            .with_partitions(vec![partition]);
        frame.put(
            &DeleteRecordsRequest::default()
                .with_topics(vec![topic])
                .with_timeout_ms(capped(self.timeout.as_millis())),
        )
    }

    fn decode(&self, mut body: Body) -> Result<(), KafkaError> {
        let response: DeleteRecordsResponse = body.parse()?;
        let answer = response.topics.first().and_then(|topic| topic.partitions.first());
        body.check(answer.ok_or_else(|| KafkaError::left_out(&self.partition))?.error_code)
    }
}
