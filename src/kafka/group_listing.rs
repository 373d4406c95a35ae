//! Finds all groups of a cluster, with their members and offsets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::Attempt;
use super::cluster::{COORDINATOR_TIMEOUT, Cluster};
use super::consumer_groups::Checkpoints;
use super::coordinators::Coordinators;
use super::wire::{
    ConsumerGroupDescribe, DescribeAcls, DescribeGroups, Members, ShareGroupDescribe,
    ShareGroupOffsets, StreamsGroupDescribe,
};
use crate::clock::sleep;
use crate::protocol::{BrokerId, Code, Destination, Group, GroupProtocol, KafkaError, ListGroups};

const GROUPS_PER_REQUEST: usize = 250;
/// Time for brokers to hear of a move of coordinators that was under way during the first listing.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(crate) struct GroupDetails {
    pub protocol: GroupProtocol,
    pub is_live: bool,
    /// `None` for a live group that could not be described.
    pub members: Option<Members>,
    pub checkpoints: Checkpoints,
    /// It is listed, but its offsets may not be read.
    pub is_hidden: bool,
}

impl Cluster {
    /// A broker lists only the groups that it coordinates at that moment, so a group whose coordinator
    /// moves can be in no list. Two listings therefore count together, and only if no coordinator is
    /// seen to have moved meanwhile.
    pub fn groups(&self) -> Result<BTreeMap<String, GroupDetails>, KafkaError> {
        self.client().retry(COORDINATOR_TIMEOUT, |attempt| {
            let coordinators = Coordinators::find(attempt)?;
            let mut listed = list(attempt, coordinators.brokers())?;
            if coordinators.brokers().len() > 1 {
                sleep(BETWEEN_LISTINGS);
                listed.extend(list(attempt, coordinators.brokers())?);
            }
            coordinators.check_unmoved(attempt)?;

            let mut by_broker = BTreeMap::<BrokerId, Vec<Group>>::new();
            for (broker, group) in listed.into_values() {
                by_broker.entry(broker).or_default().push(group);
            }
            let mut details = BTreeMap::new();
            for (broker, groups) in by_broker {
                for some in groups.chunks(GROUPS_PER_REQUEST) {
                    details.extend(describe(attempt, Destination::Broker(broker), some)?);
                }
            }
            Ok(details)
        })
    }

    /// Without the ACL Describe on the cluster, a broker silently leaves the groups that we may not
    /// describe out of its list. A wildcard on groups is not enough, since one name may be denied.
    pub fn lists_every_group(&self) -> Result<bool, KafkaError> {
        if self.settings().embedded {
            return Ok(true);
        }
        // No resource has this name. Only whether a broker lets us ask is of interest.
        let ask = |attempt: &Attempt| {
            attempt.call(Destination::AnyBroker, DescribeAcls { name: Some("__metamirror") })
        };
        match self.client().retry(COORDINATOR_TIMEOUT, ask) {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(Code::SecurityDisabled) => Ok(true),
            Err(error) if error.is_retriable() => Err(error),
            Err(_) => Ok(false),
        }
    }
}

fn list(
    attempt: &Attempt,
    brokers: &[BrokerId],
) -> Result<BTreeMap<String, (BrokerId, Group)>, KafkaError> {
    let mut listed = BTreeMap::new();
    for broker in brokers {
        for group in attempt.call(Destination::Broker(*broker), ListGroups)? {
            listed.insert(group.name.clone(), (*broker, group));
        }
    }
    Ok(listed)
}

fn describe(
    attempt: &Attempt,
    coordinator: Destination,
    listed: &[Group],
) -> Result<BTreeMap<String, GroupDetails>, KafkaError> {
    let mut details = BTreeMap::new();
    for group in listed {
        let members = (group.has_members == Some(false)).then(Members::default);
        details.insert(
            group.name.clone(),
            GroupDetails { protocol: group.protocol, members, ..GroupDetails::default() },
        );
    }
    describe_members(attempt, coordinator, &mut details)?;
    for found in details.values_mut() {
        found.is_live = found.members.as_ref().is_none_or(|members| members.count > 0);
    }

    let mut unanswered = Vec::new();
    for (name, found) in &mut details {
        if found.protocol == GroupProtocol::Share {
            note_offsets(
                found,
                attempt.call(coordinator, ShareGroupOffsets { group: name.clone() }),
            )?;
        } else {
            unanswered.push(name.clone());
        }
    }
    for (name, answer) in attempt.all_offsets(coordinator, unanswered)? {
        if let Some(found) = details.get_mut(&name) {
            note_offsets(found, answer)?;
        }
    }
    Ok(details)
}

/// Each protocol has a request of its own. Where one fails, the members stay unknown.
fn describe_members(
    attempt: &Attempt,
    coordinator: Destination,
    details: &mut BTreeMap<String, GroupDetails>,
) -> Result<(), KafkaError> {
    for (name, found) in details.iter_mut().filter(|(_, found)| found.members.is_none()) {
        let group = name.clone();
        found.members = match found.protocol {
            GroupProtocol::Share => attempt.call(coordinator, ShareGroupDescribe { group }).ok(),
            GroupProtocol::Streams => {
                attempt.call(coordinator, StreamsGroupDescribe { group }).ok()
            }
            _ => None,
        };
    }
    for is_classic in [true, false] {
        let undescribed = details.iter().filter(|(_, found)| found.members.is_none());
        let groups: Vec<_> = undescribed.map(|(name, _)| name.clone()).collect();
        let described = match (groups.is_empty(), is_classic) {
            (true, _) => break,
            (false, true) => attempt.call(coordinator, DescribeGroups { groups })?,
            // A broker before Kafka 4.0 lacks the request.
            (false, false) => {
                attempt.call(coordinator, ConsumerGroupDescribe { groups }).unwrap_or_default()
            }
        };
        for (name, members) in described {
            details.entry(name).and_modify(|found| found.members = Some(members));
        }
    }
    Ok(())
}

fn note_offsets(
    found: &mut GroupDetails,
    answer: Result<Checkpoints, KafkaError>,
) -> Result<(), KafkaError> {
    match answer {
        Ok(checkpoints) => found.checkpoints = checkpoints,
        Err(error) if error.is_retriable() => return Err(error),
        // It has been deleted since it was listed.
        Err(error) if error.code() == Some(Code::GroupIdNotFound) => {}
        Err(_) => found.is_hidden = true,
    }
    Ok(())
}
