//! Questions to a cluster about consumer groups, and commits on their behalf.

use std::collections::{BTreeMap, HashMap};

use super::client::Attempt;
use super::cluster::{COORDINATOR_TIMEOUT, Cluster};
use super::wire::AllOffsets;
use crate::protocol::{
    Checkpoint, Code, Destination, FindCoordinator, KafkaError, Membership, OffsetCommit,
    OffsetFetch, answer_for, commit_parts,
};
use crate::record::Partition;

/// A broker takes one request at a time from a connection, and a commit waits for its replicas.
const COMMITTING_CONNECTIONS: usize = 8;

pub(crate) type Checkpoints = BTreeMap<Partition, Checkpoint>;

impl Attempt<'_> {
    /// Each group's offsets. An old broker answers for one group at a time.
    pub(super) fn all_offsets(
        &self,
        coordinator: Destination,
        mut groups: Vec<String>,
    ) -> Result<BTreeMap<String, Result<Checkpoints, KafkaError>>, KafkaError> {
        let mut answers = BTreeMap::new();
        while !groups.is_empty() {
            let asked = groups.len();
            answers.extend(self.call(coordinator, AllOffsets { groups: groups.clone() })?);
            groups.retain(|group| !answers.contains_key(group));
            if groups.len() == asked {
                return Err(KafkaError::not_yet(
                    "the answer to OffsetFetch leaves out every group",
                ));
            }
        }
        Ok(answers)
    }
}

impl Cluster {
    /// Fails without the ACL Read on the group or on one of these topics, which need not exist. It
    /// commits as a member that the group does not have, and so changes nothing.
    pub fn check_commit(&self, group: &str, partitions: &[Partition]) -> Result<(), KafkaError> {
        let member_id = format!("check-{}", uuid::Uuid::new_v4());
        let request = OffsetCommit {
            group: group.into(),
            membership: Some(Membership { member_id, generation: i32::MAX, instance_id: None }),
            checkpoints: partitions.iter().map(|at| (at.clone(), Checkpoint::default())).collect(),
        };
        let answers = self.client().retry(COORDINATOR_TIMEOUT, |attempt| {
            attempt.call(coordinator(attempt, group)?, request.clone())
        });
        for partition in partitions {
            if let Err(error) = answer_for(&answers, partition)
                && matches!(
                    error.code(),
                    Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed)
                )
            {
                return Err(error.about(format_args!(
                    "cannot commit for `{}`, which takes the ACL Read on it too",
                    partition.topic
                )));
            }
        }
        answers.map(drop)
    }

    /// The last that were committed, without waiting for open transactions. Partitions without one
    /// are left out.
    pub fn checkpoints(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<HashMap<Partition, Checkpoint>, KafkaError> {
        self.fetch_checkpoints(group, partitions, false)
    }

    /// It waits until no transaction can change them any more.
    pub fn stable_checkpoints(
        &self,
        group: &str,
        partitions: &[Partition],
    ) -> Result<HashMap<Partition, Checkpoint>, KafkaError> {
        self.fetch_checkpoints(group, partitions, true)
    }

    fn fetch_checkpoints(
        &self,
        group: &str,
        partitions: &[Partition],
        requires_stable: bool,
    ) -> Result<HashMap<Partition, Checkpoint>, KafkaError> {
        if partitions.is_empty() {
            return Ok(HashMap::new());
        }
        let mut partitions = partitions.to_vec();
        partitions.sort_unstable();
        let request = OffsetFetch { group: group.into(), partitions, requires_stable };
        self.client().retry(COORDINATOR_TIMEOUT, |attempt| {
            let answers = attempt.call(coordinator(attempt, group)?, request.clone());
            let mut checkpoints = HashMap::new();
            for partition in &request.partitions {
                if let Some(checkpoint) = answer_for(&answers, partition)? {
                    checkpoints.insert(partition.clone(), checkpoint);
                }
            }
            Ok(checkpoints)
        })
    }

    /// Sets the offsets of many groups, and answers for each in order. Brokers allow it only while a
    /// group has no members.
    pub fn commit_for(&self, commits: &[(String, Checkpoints)]) -> Vec<Result<(), KafkaError>> {
        let share = commits.len().div_ceil(COMMITTING_CONNECTIONS).max(1);
        let commit_all = |commits: &[(String, Checkpoints)]| {
            let cluster = Cluster::new(self.network());
            let mut results = Vec::<Result<(), KafkaError>>::new();
            for (group, checkpoints) in commits {
                let result = match results.last() {
                    // The cluster is away, and each further group would wait as long again.
                    Some(Err(error)) if error.code().is_none() => Err(error.clone()),
                    _ => cluster.commit(group, checkpoints),
                };
                results.push(result);
            }
            results
        };
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for some in commits.chunks(share) {
                threads.push(scope.spawn(move || commit_all(some)));
            }
            threads
                .into_iter()
                .flat_map(|thread| thread.join().expect("it does not panic"))
                .collect()
        })
    }

    fn commit(&self, group: &str, checkpoints: &Checkpoints) -> Result<(), KafkaError> {
        for checkpoints in commit_parts(group, checkpoints.clone()) {
            let request = OffsetCommit { group: group.into(), membership: None, checkpoints };
            self.client().retry(COORDINATOR_TIMEOUT, |attempt| {
                let answers = attempt.call(coordinator(attempt, group)?, request.clone());
                for partition in request.checkpoints.keys() {
                    answer_for(&answers, partition).map_err(|error| error.about(partition))?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn coordinator(attempt: &Attempt, group: &str) -> Result<Destination, KafkaError> {
    let broker = attempt.call(Destination::AnyBroker, FindCoordinator::Group(group.into()))?;
    Ok(Destination::Broker(broker))
}
