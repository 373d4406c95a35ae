//! Puts a broker of the model behind the blocking client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::broker::{Broker, refusal};
use super::bugs::Bug;
use super::scenario::Scenario;
use crate::clock::simulated;
use crate::engine::ClusterSide;
use crate::kafka::{Members, NewTopic, StandIn};
use crate::protocol::{Checkpoint, Code, KafkaError, Request, Response, TopicConfig};
use crate::record::{Partition, Position};

/// The same broker twice, unless the migration spans two clusters.
#[derive(Clone)]
pub struct Brokers {
    source: Arc<Mutex<Broker>>,
    target: Arc<Mutex<Broker>>,
}

impl Brokers {
    pub fn new(scenario: &Scenario) -> Self {
        let broker = |name| Arc::new(Mutex::new(Broker::new(name, scenario.has_strict_mirrors)));
        let source = broker("source");
        let target = if scenario.has_two_clusters { broker("target") } else { source.clone() };
        Self { source, target }
    }

    /// For a topology whose sources are on the target.
    pub fn only_target(&self) -> Self {
        Self { source: self.target.clone(), target: self.target.clone() }
    }

    /// Only one of the two may be held at a time.
    pub fn on(&self, side: ClusterSide) -> MutexGuard<'_, Broker> {
        if side == ClusterSide::Source { self.source.lock() } else { self.target.lock() }
    }

    pub fn source(&self) -> MutexGuard<'_, Broker> {
        self.on(ClusterSide::Source)
    }

    pub fn target(&self) -> MutexGuard<'_, Broker> {
        self.on(ClusterSide::Target)
    }

    /// For the source and for the target.
    pub fn stand_ins(&self, latency: Duration, bug: Option<Bug>) -> [Arc<dyn StandIn>; 2] {
        [&self.source, &self.target].map(|broker| {
            Arc::new(Connection { broker: broker.clone(), brokers: self.clone(), latency, bug })
                as _
        })
    }
}

struct Connection {
    broker: Arc<Mutex<Broker>>,
    brokers: Brokers,
    latency: Duration,
    bug: Option<Bug>,
}

impl StandIn for Connection {
    fn answer(&self, mut request: Request) -> Result<Response, KafkaError> {
        // Groups are listed and moved on several threads at once. No time passes for those requests,
        // so the order of the threads changes nothing.
        if matches!(request, Request::Fetch(_) | Request::ListOffsets(_) | Request::Produce(_))
            && let Some(time) = simulated::current()
        {
            time.pass(self.latency);
        }
        // The lock is renewed and given back by a thread that keeps the real time.
        if matches!(request, Request::OffsetCommit(_))
            || (matches!(request, Request::Produce(_)) && simulated::current().is_some())
        {
            self.broker.lock().count_write()?;
        }
        if let Some(bug) = self.bug {
            bug.alter_request(&self.brokers, &mut request);
        }
        let mut response = self.broker.lock().answer(&request)?;
        if let Some(bug) = self.bug {
            bug.alter_response(&mut response);
        }
        Ok(response)
    }

    fn config_of(&self, topic: &str) -> Result<TopicConfig, KafkaError> {
        let config = self.broker.lock().config(topic).cloned();
        let shown = self.bug.and_then(|bug| bug.false_config(&self.brokers, topic));
        shown.or(config).ok_or_else(|| refusal(Code::UnknownTopicOrPartition))
    }

    fn create(&self, topic: &NewTopic) -> Result<(), KafkaError> {
        let mut broker = self.broker.lock();
        if broker.config(&topic.name).is_some() {
            return Err(refusal(Code::TopicAlreadyExists));
        }
        broker.create(&topic.name, topic.partitions, &topic.config);
        Ok(())
    }

    fn alter(&self, topic: &str, settings: &[(&'static str, String)]) -> Result<(), KafkaError> {
        let mut broker = self.broker.lock();
        if broker.is_strict() {
            return Err(refusal(Code::TopicAuthorizationFailed));
        }
        settings.iter().for_each(|(key, value)| broker.set(topic, key, value));
        Ok(())
    }

    fn delete_records(&self, partition: &Partition, before: Position) -> Result<(), KafkaError> {
        let mut broker = self.broker.lock();
        broker.count_write()?;
        broker.delete_records(partition, before.next_offset()).map_err(refusal)
    }

    fn describe_acls(&self) -> Result<(), KafkaError> {
        if self.broker.lock().hides_groups() && self.bug != Some(Bug::CountsHiddenGroupsAsNone) {
            return Err(refusal(Code::ClusterAuthorizationFailed));
        }
        Ok(())
    }

    fn members_of(&self, group: &str) -> Members {
        self.broker.lock().members_of(group)
    }

    fn offsets_of(&self, group: &str) -> BTreeMap<Partition, Checkpoint> {
        self.broker.lock().offsets_of(group)
    }
}
