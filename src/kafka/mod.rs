//! The only module that uses librdkafka. Its errors are classified here, by how to recover.

mod client;
mod cluster;
mod consumer;
mod embedded;
mod error;
mod headers;
mod native;
mod producer;
mod scanner;
mod settings;
mod topic;

pub(crate) use cluster::{Cluster, Lookup, NewTopic, Topics};
pub(crate) use consumer::{GroupConsumer, Membership, Polled};
pub(crate) use embedded::EmbeddedCluster;
pub(crate) use error::{Failure, Fault};
pub(crate) use producer::{Producer, Report, Token, as_written};
pub(crate) use scanner::{Scanner, Span};
pub(crate) use settings::{Batching, ClusterSettings, FetchBudget, check_property};
pub(crate) use topic::{Checkpoint, Group, Limits, TopicConfig, TopicInfo};

pub(crate) fn librdkafka_version() -> String {
    rdkafka::util::get_rdkafka_version().1
}
