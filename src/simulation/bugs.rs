//! Bugs that are planted around an engine, to show that the judge sees them.

use super::cluster::Cluster;
use super::scenario::{is_mirror, mirror_of};
use super::stored_batch::{batch_of, records_of};
use crate::mirror::named_source;
use crate::protocol::{Checkpoint, Code, KafkaError, Request, Response};
use crate::record::{Partition, Position, Record, SOURCE_HEADER};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    // These alter requests and answers, in this file.
    CommitsTooEarly,
    SkipsUpToHighestOffset,
    TakesTimeoutForSuccess,
    IgnoresLeaderEpochs,
    FencesNoZombie,
    ReadsUnstableOffsets,
    SeesNoEarlierWrites,
    ChangesValue,
    ChangesTimestamp,
    NamesWrongSource,
    // These are in the topology.
    SetsGoodRecordAside,
    MirrorsFilteredRecord,
    // These are in a new worker's settings.
    AcceptsEveryGap,
    IgnoresStartAt,
    // This is in the driver.
    IgnoresNotAfter,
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
            (
                Self::ChangesValue | Self::ChangesTimestamp | Self::NamesWrongSource,
                Request::Produce(produce),
            ) => {
                for (partition, (_, batch)) in &mut produce.batches {
                    if is_mirror(partition) {
                        let mut records = records_of(batch);
                        self.alter_record(&mut records[0]);
                        *batch = batch_of(&records);
                    }
                }
            }
            _ => {}
        }
    }

    fn alter_record(self, record: &mut Record) {
        if self == Self::NamesWrongSource {
            let header = record.headers.iter_mut().find(|header| header.is(SOURCE_HEADER));
            header.unwrap().value = Some(b"other:0:0".into());
        } else if self == Self::ChangesTimestamp {
            record.timestamp = record.timestamp.map(|millis| millis + 1);
        } else if let Some(value) = &mut record.value {
            value.to_mut()[0] ^= 1;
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
                        self.alter_checkpoint(cluster, partition, checkpoint);
                    }
                }
            }
            _ => {}
        }
    }

    fn alter_checkpoint(self, cluster: &Cluster, named: &Partition, checkpoint: &mut Checkpoint) {
        if self == Self::SeesNoEarlierWrites {
            checkpoint.floors = Default::default();
        }
        if self == Self::SkipsUpToHighestOffset {
            let mirror = if is_mirror(named) { named.clone() } else { mirror_of(named) };
            for record in cluster.logs[&mirror].readable_records() {
                let offset = named_source(record).unwrap().offset;
                checkpoint.position = checkpoint.position.max(Position::after(offset));
            }
        }
    }
}
