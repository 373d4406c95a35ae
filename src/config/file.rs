//! The keys of a topology file. Their comments are what an editor shows, through the JSON Schema.

use std::collections::BTreeMap;
use std::num::{NonZeroU8, NonZeroU32};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::conditions::Condition;
use super::scalars::{Interval, Names, Size, Start};
use super::shapes::{ReaderEntry, Scalar, StepEntry};
use crate::avro::BlankMetadata;
use crate::engine::Breaker;
use crate::job::Histograms;
use crate::mirror::Guarantee;
use crate::mirror::proofs::ProofName;
use crate::reader::{ContentType, HeaderNames};
use crate::topology::{
    CloudEventsAttributes, Compression, HeaderStyle, MissingId, Mode, TimestampStyle, ValueStyle,
};

/// A metamirror topology.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "metamirror topology")]
pub(super) struct File {
    /// The topology's name, and its consumer group.
    pub name: String,
    /// The cluster with the source topics.
    pub kafka: Cluster,
    /// Another cluster for mirror and dead-letter topics. It takes no properties from `kafka`.
    pub target: Option<Target>,
    /// What is promised about duplicates. Default `at_least_once`.
    pub guarantee: Option<Guarantee>,
    /// Where Avro schemas come from.
    pub schemas: Option<Schemas>,
    /// What to mirror.
    pub streams: Option<Vec<Stream>>,
    /// Worker threads, each a member of the group. Default 1.
    pub threads: Option<NonZeroU8>,
    /// Memory for records, shared by all threads. Default `32MiB` for each.
    pub memory_budget: Option<Size>,
    /// Default `1s`, or `100ms` under exactly-once.
    pub commit_interval: Option<Interval>,
    /// How often patterns are matched against the cluster's topics. Default `5s`.
    pub discovery_interval: Option<Interval>,
    /// How long a worker's loop may stand still before `/healthz` fails. Default `60s`.
    pub liveness_timeout: Option<Interval>,
    /// Whether to create missing mirror and dead-letter topics and add partitions. Default true.
    pub create_topics: Option<bool>,
    /// Settings for the topics that are created. By default they follow from the source's.
    pub topics: Option<Topics>,
    /// The most records a second that one process reads.
    pub rate_limit: Option<NonZeroU32>,
    /// Where a partition without a committed offset starts: `earliest` (the default), `latest`, or a time.
    pub start_at: Option<Start>,
    /// Halts a partition that makes too many dead letters. Off by default.
    pub breaker: Option<Breaker>,
    /// Gaps and deleted mirrors to go on from, as the log names them. A source's name accepts all its gaps.
    pub accept_gaps: Option<Vec<String>>,
    /// The consumer groups that read the sources.
    pub groups: Option<Groups>,
    /// Settles proofs that cannot be found out, each with a note for the report. It never settles one that fails.
    pub assume: Option<BTreeMap<ProofName, String>>,
    /// What `/metrics` holds.
    pub metrics: Option<Metrics>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Groups {
    /// Regular expressions for the groups whose offsets `run` keeps translated on the target.
    pub sync: Option<Vec<Names>>,
    /// Regular expressions for groups to leave out of syncing, `status` and `offsets --all`.
    pub exclude: Option<Vec<Names>>,
    /// A group's name on the mirrors. Default `{group}`.
    pub to: Option<String>,
    /// How often offsets are synced. Default `30s`.
    pub interval: Option<Interval>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Metrics {
    /// Default `topic`.
    pub histograms: Option<Histograms>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Cluster {
    /// `host:port`, as a list or separated by commas. Default: `bootstrap.servers` of `properties_file`.
    pub brokers: Option<Vec<String>>,
    /// A Java client's file, relative to this one. `properties` win.
    pub properties_file: Option<PathBuf>,
    /// Client properties, under librdkafka's or Java's names.
    #[schemars(with = "Option<BTreeMap<String, Scalar>>")]
    pub properties: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    /// `host:port`, as a list or separated by commas. Default: `bootstrap.servers` of `properties_file`.
    brokers: Option<Vec<String>>,
    /// A Java client's file, relative to this one. `properties` win.
    properties_file: Option<PathBuf>,
    /// Client properties, under librdkafka's or Java's names.
    #[schemars(with = "Option<BTreeMap<String, Scalar>>")]
    properties: Option<BTreeMap<String, String>>,
    /// The target's own registry, whose ids the mirrors then have. It takes `registry`, the credentials and `register`.
    pub schemas: Option<Schemas>,
}

impl Target {
    pub fn cluster(&self) -> Cluster {
        Cluster {
            brokers: self.brokers.clone(),
            properties_file: self.properties_file.clone(),
            properties: self.properties.clone(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Topics {
    /// How many replicas each partition has.
    pub replication_factor: Option<NonZeroU8>,
    /// Kafka's topic settings. They never shorten the life of dead letters. One that is `null` is not sent.
    #[schemars(with = "Option<BTreeMap<String, Option<Scalar>>>")]
    pub config: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Schemas {
    /// The URL of a Confluent-compatible Schema Registry, or those of several of its nodes.
    pub registry: Option<Vec<String>>,
    /// A file that `metamirror export-schemas` has written, relative to this one.
    pub file: Option<PathBuf>,
    /// The subject of a topic: `{topic}` is its name, and `{name}` that without `_avro`. Default `{name}`.
    pub subject: Option<String>,
    /// Hermes' Kafka namespace. It is left out of `{name}`, with its separator: its last character, or `_`.
    pub namespace: Option<String>,
    /// For basic authentication.
    pub username: Option<String>,
    /// For basic authentication.
    pub password: Option<String>,
    /// For bearer authentication.
    pub token: Option<String>,
    /// An OAuth provider's token endpoint, for the client credentials grant.
    pub token_url: Option<String>,
    /// For `token_url`.
    pub client_id: Option<String>,
    /// For `token_url`.
    pub client_secret: Option<String>,
    /// For `token_url`.
    pub scope: Option<String>,
    /// HTTP headers for every request, such as Confluent Cloud's `target-sr-cluster`.
    #[schemars(with = "Option<BTreeMap<String, Scalar>>")]
    pub headers: Option<BTreeMap<String, String>>,
    /// Under `target`: lets `run` register the versions that the target lacks. Default false.
    pub register: Option<bool>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM client certificate.
    pub cert_file: Option<PathBuf>,
    /// The client certificate's key, as PKCS #8 PEM.
    pub key_file: Option<PathBuf>,
    /// How long to keep asking for a schema that is not found. Default `5s`.
    pub not_found_grace: Option<Interval>,
    /// Subjects that may have no version. Their records become dead letters instead of waiting.
    pub accept_missing_subjects: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Stream {
    /// A source topic, or a list of them.
    pub from: Option<Vec<String>>,
    /// A regular expression for a source topic's whole name.
    pub from_pattern: Option<String>,
    /// Regular expressions for topics that `from_pattern` leaves out.
    pub exclude: Option<Vec<Names>>,
    /// The mirror topic. It may hold the named groups of `from_pattern`. Default `{topic}.mirror`.
    pub to: Option<String>,
    /// The dead-letter topic. Default `{topic}.dlq`.
    pub dead_letters: Option<String>,
    /// Default `normalize`.
    pub mode: Option<Mode>,
    /// The name of a topology that has filled the same mirrors. This stream goes on in each once it is promoted there.
    pub after: Option<String>,
    /// What the values are. Default `auto`.
    pub content_type: Option<ContentType>,
    /// For each field, the first reader that has it wins. Default `[headers, body]`.
    #[schemars(with = "Option<Vec<ReaderEntry>>")]
    pub readers: Option<IgnoredAny>,
    /// The names of Hermes' headers, if they were changed.
    pub header_names: Option<HeaderNames>,
    /// What becomes of a record without an id. Default `derive`.
    pub on_missing_id: Option<MissingId>,
    /// This stream's subject, in place of `schemas.subject`.
    pub subject: Option<String>,
    /// An `.avsc` file with the one schema of all the stream's records.
    pub schema: Option<PathBuf>,
    /// The registry's id for `schema`.
    pub schema_id: Option<i32>,
    /// Only records that meet all of these are mirrored. Tombstones always do.
    pub keep: Option<Vec<Condition>>,
    /// Records that meet any of these are not mirrored. Tombstones always are.
    pub drop: Option<Vec<Condition>>,
    /// Steps that your own program has registered. They run in this order, after `keep` and `drop`.
    #[schemars(with = "Option<Vec<StepEntry>>")]
    pub steps: Option<IgnoredAny>,
    /// Which extras reach the mirror.
    pub extras: Option<Extras>,
    /// The version of your own readers' and steps' code. An audit lapses when it changes. Default: a hash of the executable.
    pub version: Option<String>,
    /// What a mirror record looks like.
    pub output: Option<Output>,
}

/// Names have no prefix and ignore case, as HTTP's do. In a list, a final `*` matches any ending.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Extras {
    /// If given, only these pass.
    pub allow: Option<Vec<String>>,
    /// These never pass.
    pub deny: Option<Vec<String>>,
    /// New names for those that pass.
    pub rename: Option<BTreeMap<String, String>>,
    /// These are written without the prefix, spelled as they are here, such as `traceparent`.
    pub unprefixed: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    /// Default `bare`.
    pub value: Option<ValueStyle>,
    /// Default `hermes`.
    pub headers: Option<HeaderStyle>,
    /// Default `source`.
    pub timestamp: Option<TimestampStyle>,
    /// Default `source`, or the property `compression.type` where that is set.
    pub compression: Option<Compression>,
    /// What an Avro `__metadata` field becomes. Default `auto`.
    pub metadata: Option<BlankMetadata>,
    /// For `headers: cloudevents`.
    pub cloudevents: Option<CloudEventsAttributes>,
}
