//! Our client for Kafka: settings, security, connections, and blocking calls on top of them.
//!
//! Only `group`, `embedded` and the check of a property's spelling use librdkafka.

mod admin;
mod ciphers;
mod client;
mod cluster;
mod connection;
mod consumer_groups;
mod coordinators;
mod dial;
mod directory;
mod embedded;
mod group;
mod group_listing;
pub(crate) mod java;
mod log;
mod network;
mod outbox;
mod pool;
mod producer;
mod properties;
mod sasl;
mod scanner;
mod scram;
mod settings;
#[cfg(test)]
mod stand_in;
mod tls;
mod wire;

pub(crate) use self::admin::{Change, Refusals};
pub(crate) use self::cluster::{Cluster, ReplicationDefaults};
pub(crate) use self::consumer_groups::Checkpoints;
pub(crate) use self::embedded::EmbeddedCluster;
pub(crate) use self::group::{GroupEvent, GroupMember, librdkafka_version};
pub(crate) use self::group_listing::GroupDetails;
pub(crate) use self::log::{KafkaLog, OUTPUT_END};
pub(crate) use self::network::Network;
pub(crate) use self::outbox::Report;
pub(crate) use self::pool::Pool;
pub(crate) use self::producer::{DeliveryEnd, Producer};
pub(crate) use self::properties::{check_property, has_no_effect, is_about_security, path_in};
pub(crate) use self::scanner::Scanner;
pub(crate) use self::settings::ClusterSettings;
pub(crate) use self::wire::{NewTopic, Settings};
#[cfg(fuzzing)]
pub(crate) use self::wire::{Settings, tests::is_readable};
#[cfg(test)]
pub(crate) use self::{stand_in::StandIn, wire::Members};
