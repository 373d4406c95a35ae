//! Questions to a cluster about its topics and their offsets.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use super::client::{Attempt, Client};
use super::network::Network;
use super::settings::ClusterSettings;
use super::wire::{ApiVersions, ConfigResource, DescribeAcls, DescribeConfigs};
use crate::protocol::{
    Acl, BrokerId, ClusterMetadata, Destination, EpochEnd, EpochQuestion, FindCoordinator,
    KafkaError, ListOffsets, Lookup, OffsetForLeaderEpoch, Span, TopicConfig, Topics, answer_for,
};
use crate::record::{Partition, Position};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A new cluster sets its coordinators up when it is first asked for one.
pub(super) const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(15);
/// Each topic's settings take some kilobytes while they are read.
const CONFIGS_PER_REQUEST: usize = 200;

/// What a cluster gives to a topic that is created with no settings.
#[derive(Clone, Copy)]
pub(crate) struct ReplicationDefaults {
    pub replication: i32,
    pub min_in_sync: i64,
}

pub(crate) struct Cluster {
    client: Client,
}

impl Cluster {
    pub fn new(network: &Arc<Network>) -> Self {
        Self { client: Client::new(network) }
    }

    pub fn network(&self) -> &Arc<Network> {
        self.client.network()
    }

    pub fn settings(&self) -> &ClusterSettings {
        self.network().settings()
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    pub fn id(&self) -> Result<Option<String>, KafkaError> {
        Ok(self.metadata(Some(Vec::new()))?.cluster_id)
    }

    pub fn acls(&self) -> Result<Vec<Acl>, KafkaError> {
        self.client().retry(TIMEOUT, |attempt| {
            attempt.call(Destination::AnyBroker, DescribeAcls { name: None })
        })
    }

    pub fn broker_count(&self) -> Result<usize, KafkaError> {
        Ok(self.metadata(Some(Vec::new()))?.brokers.len())
    }

    /// Every topic that we may describe, sorted.
    pub fn topic_names(&self) -> Result<Vec<String>, KafkaError> {
        Ok(self.metadata(None)?.topics.keys().map(ToString::to_string).collect())
    }

    pub fn describe(&self, names: &[&str]) -> Result<Topics, KafkaError> {
        let mut names: Vec<Arc<str>> = names.iter().map(|name| Arc::from(*name)).collect();
        names.sort_unstable();
        names.dedup();
        let mut topics = self.metadata(Some(names))?.topics;
        for (name, info) in &mut topics {
            if let Err(error) = info {
                *error = error.clone().about(format_args!("cannot describe `{name}`"));
            }
        }
        Ok(topics)
    }

    /// A topic whose settings we may not read gets empty ones. No name may be given twice.
    pub fn configs(&self, names: &[&str]) -> Result<HashMap<String, Arc<TopicConfig>>, KafkaError> {
        if self.settings().embedded {
            return Ok(names.iter().map(|name| ((*name).into(), Arc::default())).collect());
        }
        let mut configs = HashMap::new();
        // Most topics have the same settings, which are then held once.
        let mut distinct = HashSet::<Arc<TopicConfig>>::new();
        for names in names.chunks(CONFIGS_PER_REQUEST) {
            let described = self.client.retry(TIMEOUT, |attempt| {
                let names = names.iter().map(ToString::to_string).collect();
                let request = DescribeConfigs { kind: ConfigResource::Topic, names };
                attempt.call(Destination::AnyBroker, request)
            })?;
            for (name, config) in described {
                let config = config.unwrap_or_default();
                let shared = distinct.get(&config).cloned().unwrap_or_else(|| Arc::new(config));
                distinct.insert(Arc::clone(&shared));
                configs.insert(name, shared);
            }
        }
        Ok(configs)
    }

    /// `None` where they cannot be read, which takes the ACL DescribeConfigs on the cluster.
    pub fn replication_defaults(&self) -> Option<ReplicationDefaults> {
        let described = self.client.retry(TIMEOUT, |attempt| {
            let brokers = attempt.metadata(Some(Vec::new()))?.brokers;
            let broker = fastrand::choice(brokers).unwrap_or_default();
            let names = vec![broker.to_string()];
            let request = DescribeConfigs { kind: ConfigResource::Broker, names };
            attempt.call(Destination::Broker(broker), request)
        });
        let config = described.ok()?.pop()?.1.ok()?;
        Some(ReplicationDefaults {
            replication: config.number("default.replication.factor")?.try_into().ok()?,
            min_in_sync: config.number("min.insync.replicas")?,
        })
    }

    /// Set if the properties ask for a group protocol that the cluster lacks. librdkafka would
    /// wait for ever.
    pub fn why_no_group_protocol(&self) -> Result<Option<String>, KafkaError> {
        if !self.settings().uses_consumer_protocol() {
            return Ok(None);
        }
        let versions = self
            .client
            .retry(TIMEOUT, |attempt| attempt.call(Destination::AnyBroker, ApiVersions))?;
        let is_lacking =
            versions.choose(ApiKey::ConsumerGroupHeartbeat.into(), 1..=i16::MAX).is_none();
        let brokers = &self.settings().brokers;
        Ok(is_lacking.then(|| {
            format!("`group.protocol: consumer` needs Kafka 4.0 or later, and {brokers} is older; remove the property")
        }))
    }

    /// Answers for every partition, or fails. A time that no record has reached gives the stable end.
    pub fn positions(
        &self,
        partitions: &[Partition],
        lookup: Lookup,
    ) -> Result<HashMap<Partition, Position>, KafkaError> {
        // The end is asked first: records that arrive meanwhile must not be skipped.
        let ends = match lookup {
            Lookup::Time(_) => self.positions(partitions, Lookup::StableEnd)?,
            _ => HashMap::new(),
        };
        // To find a time, a broker may have to read remote storage.
        let is_search = matches!(lookup, Lookup::Time(_));
        let wait = if is_search { self.settings().request_timeout() } else { Duration::ZERO };
        self.client.retry(TIMEOUT, |attempt| {
            let mut positions = HashMap::new();
            for (broker, partitions) in by_leader(attempt, partitions)? {
                let request = ListOffsets { lookup, partitions };
                let answers =
                    attempt.call_slowly(Destination::Broker(broker), request.clone(), wait);
                for partition in request.partitions.into_keys() {
                    let about =
                        |error: KafkaError| error.about(format_args!("no offsets for {partition}"));
                    let found = answer_for(&answers, &partition).map_err(about)?;
                    let found = found.or_else(|| ends.get(&partition).copied());
                    let found =
                        found.ok_or_else(|| about(KafkaError::not_yet("the leader gives none")))?;
                    positions.insert(partition, found);
                }
            }
            Ok(positions)
        })
    }

    pub fn position(&self, partition: &Partition, lookup: Lookup) -> Result<Position, KafkaError> {
        Ok(self.positions(std::slice::from_ref(partition), lookup)?[partition])
    }

    /// For each partition in order, all from its start up to `end`.
    pub fn spans(&self, partitions: &[Partition], end: Lookup) -> Result<Vec<Span>, KafkaError> {
        let starts = self.positions(partitions, Lookup::Start)?;
        let ends = self.positions(partitions, end)?;
        let span = |partition: &Partition| Span {
            partition: partition.clone(),
            from: starts[partition],
            to: ends[partition],
        };
        Ok(partitions.iter().map(span).collect())
    }

    /// Where each leader's log leaves the given epoch. Those that a leader does not know are left out.
    pub fn epoch_ends(
        &self,
        epochs: &HashMap<Partition, i32>,
    ) -> Result<HashMap<Partition, EpochEnd>, KafkaError> {
        let partitions: Vec<_> = epochs.keys().cloned().collect();
        self.client.retry(TIMEOUT, |attempt| {
            let mut ends = HashMap::new();
            for (broker, led) in by_leader(attempt, &partitions)? {
                let mut request = OffsetForLeaderEpoch { partitions: BTreeMap::new() };
                for (partition, current_epoch) in led {
                    let earlier_epoch = epochs[&partition];
                    request
                        .partitions
                        .insert(partition, EpochQuestion { current_epoch, earlier_epoch });
                }
                let answers = attempt.call(Destination::Broker(broker), request.clone());
                for partition in request.partitions.into_keys() {
                    ends.extend(answer_for(&answers, &partition)?.map(|end| (partition, end)));
                }
            }
            Ok(ends)
        })
    }

    /// Fails without the ACL that a transactional id needs. It changes nothing.
    pub fn check_transactional_id(&self, id: &str) -> Result<(), KafkaError> {
        self.client.retry(COORDINATOR_TIMEOUT, |attempt| {
            attempt.call(Destination::AnyBroker, FindCoordinator::Transaction(id.into())).map(drop)
        })
    }

    fn metadata(&self, topics: Option<Vec<Arc<str>>>) -> Result<ClusterMetadata, KafkaError> {
        self.client.retry(TIMEOUT, |attempt| attempt.metadata(topics.clone()))
    }
}

/// The partitions that one broker leads, each with its leader epoch.
type Led = BTreeMap<Partition, Option<i32>>;

fn by_leader(
    attempt: &Attempt,
    partitions: &[Partition],
) -> Result<HashMap<BrokerId, Led>, KafkaError> {
    let leaders = attempt.leaders(&partitions.iter().collect::<Vec<_>>())?;
    let mut by_leader = HashMap::<BrokerId, Led>::new();
    for (partition, leader) in partitions.iter().zip(leaders) {
        by_leader.entry(leader.broker).or_default().insert(partition.clone(), leader.epoch);
    }
    Ok(by_leader)
}
