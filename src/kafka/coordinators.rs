//! Shows that every group had a coordinator, and the same one, while the groups were listed.
//!
//! Groups are spread over the partitions of the offsets topic. Metadata names a partition's new leader
//! before that broker lists its groups, so each is also asked about a made-up group of its own.

use std::collections::BTreeMap;

use super::client::Attempt;
use crate::protocol::{BrokerId, Destination, KafkaError, Leader};

const OFFSETS_TOPIC: &str = "__consumer_offsets";

#[derive(PartialEq)]
pub(super) struct Coordinators {
    brokers: Vec<BrokerId>,
    /// Of the offsets topic. There are none if it may not be described.
    leaders: Vec<Leader>,
    /// Who has answered for each made-up group.
    answered: BTreeMap<String, BrokerId>,
}

impl Coordinators {
    /// Fails for now while some groups have no coordinator.
    pub fn find(attempt: &Attempt) -> Result<Self, KafkaError> {
        let mut metadata = attempt.metadata(Some(vec![OFFSETS_TOPIC.into()]))?;
        metadata.brokers.sort_unstable();
        let topic = metadata.topics.remove(OFFSETS_TOPIC).and_then(Result::ok);
        let mut leaders = Vec::new();
        for leader in topic.map(|topic| topic.leaders).unwrap_or_default() {
            leaders.push(Leader { in_sync_replicas: 0, ..leader.ok_or_else(moving)? });
        }
        let mut found = Self { brokers: metadata.brokers, leaders, answered: BTreeMap::new() };
        if found.brokers.len() > 1 {
            found.probe(attempt)?;
        }
        Ok(found)
    }

    pub fn brokers(&self) -> &[BrokerId] {
        &self.brokers
    }

    pub fn check_unmoved(&self, attempt: &Attempt) -> Result<(), KafkaError> {
        if Self::find(attempt)? == *self { Ok(()) } else { Err(moving()) }
    }

    fn probe(&mut self, attempt: &Attempt) -> Result<(), KafkaError> {
        let groups = group_for_each_partition(self.leaders.len());
        // Brokers that are not Apache Kafka hash in other ways, so the rest is asked of all.
        for asks_leaders_only in [true, false] {
            for broker in self.brokers.clone() {
                let mut asked = Vec::new();
                for (group, leader) in groups.iter().zip(&self.leaders) {
                    if !self.answered.contains_key(group)
                        && (leader.broker == broker || !asks_leaders_only)
                    {
                        asked.push(group.clone());
                    }
                }
                for (group, answer) in attempt.all_offsets(Destination::Broker(broker), asked)? {
                    if !answer.is_err_and(|error| error.is_retriable()) {
                        self.answered.insert(group, broker);
                    }
                }
            }
        }
        if self.answered.len() == groups.len() { Ok(()) } else { Err(moving()) }
    }
}

fn moving() -> KafkaError {
    KafkaError::not_yet("the coordinators of some groups are moving")
}

/// In the order of the partitions to which Kafka assigns them.
fn group_for_each_partition(count: usize) -> Vec<String> {
    let (mut groups, mut serial) = (BTreeMap::new(), 0_u64);
    while groups.len() < count {
        let group = format!("metamirror-probe-{serial}");
        groups.entry(java_hash(&group).unsigned_abs() as usize % count).or_insert(group);
        serial += 1;
    }
    groups.into_values().collect()
}

/// `String.hashCode`, for ASCII.
fn java_hash(text: &str) -> i32 {
    text.bytes().fold(0, |hash: i32, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_gets_a_group_by_javas_hash() {
        assert_eq!([java_hash("hello"), java_hash("polygenelubricants")], [99_162_322, i32::MIN]);
        for count in [0, 1, 31, 50, 961] {
            let groups = group_for_each_partition(count);
            assert!(
                groups
                    .iter()
                    .map(|group| java_hash(group).unsigned_abs() as usize % count)
                    .eq(0..count)
            );
        }
    }
}
