//! The only changes that we make to a cluster's topics: more of them, more partitions, other settings,
//! and the trimming of a mirror that has been rebuilt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::wire::{
    ByName, CreatePartitions, CreateTopics, DeleteRecords, IncrementalAlterConfigs, NewTopic,
    Settings, Wire,
};
use crate::protocol::{Code, Destination, KafkaError};
use crate::record::{Partition, Position};

/// Creating topics with many partitions takes the controller a while.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
/// A KRaft controller refuses a whole request that makes over 10,000 metadata records. A topic makes
/// one or two for each partition, and about this many by itself.
const RECORDS_PER_TOPIC: usize = 30;
const RECORDS_PER_REQUEST: usize = 5000;

/// Whether a request is carried out, or only judged by the broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Apply,
    ValidateOnly,
}

/// The topics that a broker would not change, each with the broker's own sentence.
pub(crate) type Refusals = BTreeMap<Arc<str>, KafkaError>;

impl Cluster {
    /// A topic that exists already is not refused.
    pub fn create(&self, topics: &[NewTopic], change: Change) -> Result<Refusals, KafkaError> {
        let request = |topics: &[NewTopic]| CreateTopics {
            topics: topics.to_vec(),
            validates_only: change == Change::ValidateOnly,
            timeout: CHANGE_TIMEOUT,
        };
        self.in_requests(topics, |topic| topic.partitions, Some(Code::TopicAlreadyExists), request)
    }

    /// Raises partition counts. A topic that has as many already is not refused.
    pub fn grow(&self, counts: &[(Arc<str>, i32)], change: Change) -> Result<Refusals, KafkaError> {
        let request = |counts: &[(Arc<str>, i32)]| CreatePartitions {
            counts: counts.to_vec(),
            validates_only: change == Change::ValidateOnly,
            timeout: CHANGE_TIMEOUT,
        };
        self.in_requests(counts, |(_, count)| *count, Some(Code::InvalidPartitions), request)
    }

    /// The keys of one topic change together or not at all.
    pub fn alter(
        &self,
        topics: &[(Arc<str>, Settings)],
        change: Change,
    ) -> Result<Refusals, KafkaError> {
        let request = |topics: &[(Arc<str>, Settings)]| IncrementalAlterConfigs {
            topics: topics.to_vec(),
            validates_only: change == Change::ValidateOnly,
        };
        self.in_requests(topics, |_| 0, None, request)
    }

    /// Removes the records before a position for good. Brokers refuse it on a topic that only compacts.
    pub fn delete_records(
        &self,
        partition: &Partition,
        before: Position,
    ) -> Result<(), KafkaError> {
        self.client().retry(CHANGE_TIMEOUT, |attempt| {
            let leader = Destination::Broker(attempt.leaders(&[partition])?[0].broker);
            let request =
                DeleteRecords { partition: partition.clone(), before, timeout: CHANGE_TIMEOUT };
            attempt.call_slowly(leader, request, CHANGE_TIMEOUT)
        })
    }

    /// Sends changes to topics in requests that are small enough for a controller.
    fn in_requests<T, R: Wire<Output = ByName<()>>>(
        &self,
        mut topics: &[T],
        partitions_of: impl Fn(&T) -> i32,
        harmless: Option<Code>,
        request_for: impl Fn(&[T]) -> R,
    ) -> Result<Refusals, KafkaError> {
        let mut refusals = Refusals::new();
        while !topics.is_empty() {
            let mut records = 0;
            let fitting = topics.iter().take_while(|topic| {
                records += RECORDS_PER_TOPIC + 2 * partitions_of(topic).unsigned_abs() as usize;
                records <= RECORDS_PER_REQUEST
            });
            let (some, rest) = topics.split_at(fitting.count().max(1));
            for (name, result) in self.ask_controller(|| request_for(some))? {
                if let Err(error) = result
                    && harmless.is_none_or(|code| error.code() != Some(code))
                {
                    refusals.insert(name.into(), error);
                }
            }
            topics = rest;
        }
        Ok(refusals)
    }

    fn ask_controller<R: Wire<Output = ByName<()>>>(
        &self,
        request: impl Fn() -> R,
    ) -> Result<ByName<()>, KafkaError> {
        // Under KRaft any broker passes it on, and the one that is named may be dead.
        let mut to = Destination::AnyBroker;
        self.client().retry(RETRY_TIMEOUT, |attempt| {
            let results = attempt.call_slowly(to, request(), CHANGE_TIMEOUT)?;
            let mut errors = results.iter().filter_map(|(_, result)| result.as_ref().err());
            if let Some(error) = errors.find(|error| error.code() == Some(Code::NotController)) {
                let controller = attempt.metadata(Some(Vec::new()))?.controller;
                to = controller.map_or(Destination::AnyBroker, Destination::Broker);
                return Err(error.clone());
            }
            Ok(results)
        })
    }
}
