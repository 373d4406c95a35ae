//! Bugs that are planted between an engine and the model, to show that the judge sees them.

use super::cluster::Cluster;
use super::scenario::MIRROR;
use crate::mirror::named_source;
use crate::protocol::{Checkpoint, Code, KafkaError, Request, Response};
use crate::record::{Partition, Position};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    CommitsTooEarly,
    SkipsUpToHighestOffset,
    TakesTimeoutForSuccess,
    IgnoresLeaderEpochs,
    FencesNoZombie,
    ReadsUnstableOffsets,
    SeesNoEarlierWrites,
}

impl Bug {
    pub fn alter_request(self, cluster: &mut Cluster, request: &mut Request) {
        match (self, request) {
            (Self::CommitsTooEarly, Request::OffsetCommit(commit)) => {
                for checkpoint in commit.checkpoints.values_mut() {
                    checkpoint.position = Position::after(checkpoint.position.next_offset());
                }
            }
            (Self::FencesNoZombie, Request::TxnOffsetCommit(commit)) => {
                let group = cluster.group(&commit.group);
                if let Some(member) = group.members.keys().next() {
                    commit.membership = group.membership(member);
                }
            }
            (Self::ReadsUnstableOffsets, Request::OffsetFetch(fetch)) => {
                fetch.requires_stable = false
            }
            _ => {}
        }
    }

    pub fn alter_response(self, cluster: &Cluster, response: &mut Result<Response, KafkaError>) {
        match (self, response) {
            (Self::TakesTimeoutForSuccess, Ok(Response::Produce(answers))) => {
                for answer in answers.values_mut() {
                    if answer.as_ref().is_err_and(|error| error.code() != Some(Code::InvalidRecord))
                    {
                        *answer = Ok(Position::default());
                    }
                }
            }
            (Self::IgnoresLeaderEpochs, Ok(Response::OffsetForLeaderEpoch(answers))) => {
                answers.values_mut().for_each(|answer| *answer = Ok(None));
            }
            (_, Ok(Response::OffsetFetch(answers))) => {
                for (partition, answer) in answers {
                    if let Ok(Some(checkpoint)) = answer {
                        self.alter_checkpoint(cluster, partition.number, checkpoint);
                    }
                }
            }
            _ => {}
        }
    }

    fn alter_checkpoint(self, cluster: &Cluster, number: i32, checkpoint: &mut Checkpoint) {
        if self == Self::SeesNoEarlierWrites {
            checkpoint.floors = Default::default();
        }
        if self == Self::SkipsUpToHighestOffset {
            let mirror = Partition::new(MIRROR, number);
            for record in cluster.logs[&mirror].committed_records(&mirror) {
                let offset = named_source(&record).unwrap().offset;
                checkpoint.position = checkpoint.position.max(Position::after(offset));
            }
        }
    }
}
