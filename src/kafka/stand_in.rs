//! Lets a test answer the blocking client's requests in place of a cluster.

use std::any::Any;
use std::collections::BTreeMap;

use super::wire::{
    AllOffsets, ByName, ConfigResource, CreateTopics, DeleteRecords, DescribeAcls, DescribeConfigs,
    DescribeGroups, IncrementalAlterConfigs, Members, NewTopic, Wire,
};
use crate::protocol::{
    Call, Checkpoint, Fetch, FindCoordinator, InitProducerId, KafkaError, ListGroups, ListOffsets,
    Metadata, OffsetCommit, OffsetFetch, OffsetForLeaderEpoch, Produce, Request, Response,
    TopicConfig,
};
use crate::record::{Partition, Position};

pub(crate) trait StandIn: Send + Sync {
    /// For the requests that the engine makes too.
    fn answer(&self, request: Request) -> Result<Response, KafkaError>;
    fn config_of(&self, topic: &str) -> Result<TopicConfig, KafkaError>;
    fn create(&self, topic: &NewTopic) -> Result<(), KafkaError>;
    fn alter(&self, topic: &str, settings: &[(&'static str, String)]) -> Result<(), KafkaError>;
    fn delete_records(&self, partition: &Partition, before: Position) -> Result<(), KafkaError>;
    fn describe_acls(&self) -> Result<(), KafkaError>;
    fn members_of(&self, group: &str) -> Members;
    fn offsets_of(&self, group: &str) -> BTreeMap<Partition, Checkpoint>;
}

pub(super) fn ask<R: Wire>(cluster: &dyn StandIn, request: &R) -> Result<R::Output, KafkaError> {
    let Some(answer) = answer(cluster, request)? else {
        return Err(KafkaError::lasting(format_args!("the stand-in lacks {:?}", request.api().0)));
    };
    Ok(*answer.downcast().expect("each request is given its own type of answer"))
}

fn answer(cluster: &dyn StandIn, request: &dyn Any) -> Result<Option<Box<dyn Any>>, KafkaError> {
    macro_rules! pass_on {
        ($($call:ident),*) => {
            $(if let Some(request) = request.downcast_ref::<$call>() {
                return Ok(Some(Box::new($call::answer(cluster.answer(request.clone().into())?))));
            })*
        };
    }
    pass_on!(Metadata, Fetch, Produce, ListOffsets, OffsetForLeaderEpoch, InitProducerId);
    pass_on!(FindCoordinator, ListGroups, OffsetFetch, OffsetCommit);

    if let Some(DescribeConfigs { kind: ConfigResource::Topic, names }) = request.downcast_ref() {
        Ok(Some(Box::new(by_name(names, |name| cluster.config_of(name)))))
    } else if let Some(CreateTopics { topics, validates_only: false, .. }) = request.downcast_ref()
    {
        let created: ByName<()> =
            topics.iter().map(|topic| (topic.name.to_string(), cluster.create(topic))).collect();
        Ok(Some(Box::new(created)))
    } else if let Some(IncrementalAlterConfigs { topics, validates_only }) = request.downcast_ref()
    {
        let altered: ByName<()> = topics
            .iter()
            .map(|(name, settings)| {
                (
                    name.to_string(),
                    cluster.alter(name, if *validates_only { &[] } else { settings }),
                )
            })
            .collect();
        Ok(Some(Box::new(altered)))
    } else if let Some(DescribeGroups { groups }) = request.downcast_ref() {
        Ok(Some(Box::new(by_name(groups, |name| cluster.members_of(name)))))
    } else if let Some(AllOffsets { groups }) = request.downcast_ref() {
        let offsets: ByName<_> = by_name(groups, |name| Ok(cluster.offsets_of(name)));
        Ok(Some(Box::new(offsets)))
    } else if let Some(DeleteRecords { partition, before, .. }) = request.downcast_ref() {
        cluster.delete_records(partition, *before)?;
        Ok(Some(Box::new(())))
    } else if request.is::<DescribeAcls>() {
        cluster.describe_acls()?;
        Ok(Some(Box::new(Vec::<crate::protocol::Acl>::new())))
    } else {
        Ok(None)
    }
}

fn by_name<T>(names: &[String], answer: impl Fn(&str) -> T) -> Vec<(String, T)> {
    names.iter().map(|name| (name.clone(), answer(name))).collect()
}
