//! What we ask of Kafka and what it answers, as plain data.
//!
//! The engine speaks only these types. `kafka` turns them into bytes, and the simulation answers
//! them from a model.

mod acl;
mod checkpoint;
mod error;
mod requests;
#[cfg(test)]
mod session_model;
mod topic;
mod topic_config;

pub(crate) use self::acl::{Acl, Operation, Resource, ResourceType, WILDCARD};
pub(crate) use self::checkpoint::{
    Checkpoint, Floors, MirrorUse, SyncMark, TopicStamp, Witness, WrittenBy,
};
pub(crate) use self::error::{Code, ErrorKind, KafkaError};
pub(crate) use self::requests::*;
#[cfg(test)]
pub(crate) use self::session_model::FetchSessions;
pub(crate) use self::topic::{BrokerId, Destination, Leader, Span, TopicInfo, Topics};
pub(crate) use self::topic_config::{Limits, TIMESTAMP_LIMITS, TopicConfig};
