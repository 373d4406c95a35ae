//! Requests and responses as bytes. `kafka-protocol` knows each message's layout.

mod acls;
mod admin;
mod frame;
mod group_details;
mod groups;
mod guard;
mod message;
mod metadata;
mod other_groups;
mod records;
mod session;
#[cfg(any(test, fuzzing))]
pub(crate) mod tests;
mod transactions;

use std::ops::RangeInclusive;

pub(super) use self::acls::DescribeAcls;
pub(super) use self::admin::{
    ByName, ConfigResource, CreatePartitions, CreateTopics, DeleteRecords, DescribeConfigs,
    IncrementalAlterConfigs,
};
pub(crate) use self::admin::{NewTopic, Settings};
pub(super) use self::frame::{Frame, read_frame};
pub(crate) use self::group_details::Members;
pub(super) use self::group_details::{AllOffsets, ConsumerGroupDescribe, DescribeGroups};
use self::message::{Api, Body};
pub(super) use self::message::{Sent, Versions, Wire, decode, encode};
pub(super) use self::other_groups::{ShareGroupDescribe, ShareGroupOffsets, StreamsGroupDescribe};
pub(super) use self::session::{ApiVersions, SaslAuthenticate, SaslHandshake};
use crate::protocol::{KafkaError, Request, Response};

/// The engine's requests go through one channel, so their sum is a request too.
macro_rules! wire_for_each {
    ($($request:ident),*) => {
        impl Wire for Request {
            type Output = Response;

            fn api(&self) -> (Api, RangeInclusive<i16>) {
                match self { $(Self::$request(request) => request.api(),)* }
            }

            fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
                match self { $(Self::$request(request) => request.encode(frame),)* }
            }

            fn decode(&self, body: Body) -> Result<Response, KafkaError> {
                match self {
                    $(Self::$request(request) => request.decode(body).map(Response::$request),)*
                }
            }
        }
    };
}

wire_for_each!(
    Metadata,
    Fetch,
    Produce,
    ListOffsets,
    OffsetForLeaderEpoch,
    FindCoordinator,
    ListGroups,
    HasMembers,
    OffsetFetch,
    OffsetCommit,
    InitProducerId,
    AddPartitionsToTxn,
    AddOffsetsToTxn,
    TxnOffsetCommit,
    EndTxn
);
