//! The part of the model that coordinates groups and transactions.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cluster::{Cluster, each};
use super::scenario::{TRANSACTION_TIMEOUT, mirror_of};
use crate::batch::ProducerId;
use crate::kafka::Checkpoints;
use crate::protocol::{Answers, Code, Request, Response, TransactionalProducer};
use crate::record::Partition;

#[derive(Default)]
pub struct Transaction {
    epoch: i16,
    producer_id: i64,
    began_at: Option<Duration>,
    partitions: BTreeSet<Partition>,
    /// Set from the decision until every marker is written.
    commits: Option<bool>,
}

impl Cluster {
    /// Whether a transaction is committed, and some of its records do not show yet.
    pub fn awaits_markers(&self) -> bool {
        self.transactions.values().any(|transaction| transaction.commits == Some(true))
    }

    /// Times transactions out, and writes the markers of those that are decided. `is_slow` holds
    /// the markers back for now.
    pub fn tick(&mut self, now: Duration, is_slow: bool) {
        for transaction in self.transactions.values_mut() {
            if transaction.commits.is_none()
                && transaction.began_at.is_some_and(|at| now > at + TRANSACTION_TIMEOUT)
            {
                transaction.commits = Some(false);
                transaction.epoch += 1;
            }
            let Some(commits) = transaction.commits.filter(|_| !is_slow) else { continue };
            transaction.partitions.retain(|partition| {
                let log = self.logs.get_mut(partition).unwrap();
                if log.leader.is_some() {
                    log.end_transaction(transaction.producer_id, commits);
                }
                log.leader.is_none()
            });
            for group in self.groups.values_mut() {
                if let Some(offsets) =
                    group.pending.remove(&transaction.producer_id).filter(|_| commits)
                {
                    group.store(&offsets);
                }
            }
            if transaction.partitions.is_empty() {
                transaction.commits = None;
                transaction.began_at = None;
            }
        }
    }

    /// Whether the producer has an open transaction, and has added the partition to it.
    pub fn is_in_transaction(&self, producer: ProducerId, partition: &Partition) -> bool {
        self.transactions.values().any(|open| {
            let is_owner = ProducerId { id: open.producer_id, epoch: open.epoch } == producer;
            is_owner && open.commits.is_none() && open.partitions.contains(partition)
        })
    }

    pub fn coordinate(&mut self, now: Duration, request: &Request) -> Result<Response, Code> {
        Ok(match request {
            Request::OffsetFetch(request) => {
                let group = self.group(&request.group);
                Response::OffsetFetch(each(&request.partitions, |partition| {
                    if request.requires_stable && group.is_unstable(partition) {
                        return Err(Code::UnstableOffsetCommit);
                    }
                    Ok(group.checkpoint(partition))
                }))
            }
            Request::OffsetCommit(request) => {
                let allowed = self.allowed(&request.checkpoints);
                let group = self.group(&request.group);
                let checked =
                    group.check(request.membership.as_ref()).map(|()| group.store(&allowed));
                Response::OffsetCommit(answer_commit(&request.checkpoints, &allowed, checked))
            }
            Request::InitProducerId(request) => {
                self.producer_ids += 1;
                let new = Transaction { producer_id: self.producer_ids, ..Transaction::default() };
                let transaction = self
                    .transactions
                    .entry(request.transactional_id.clone().unwrap())
                    .or_insert(new);
                transaction.epoch += 1;
                if transaction.began_at.is_some() {
                    transaction.commits.get_or_insert(false);
                    return Err(Code::ConcurrentTransactions);
                }
                Response::InitProducerId(ProducerId {
                    id: transaction.producer_id,
                    epoch: transaction.epoch,
                })
            }
            Request::AddPartitionsToTxn(request) => {
                let added = self
                    .open(now, &request.owner)
                    .map(|open| open.partitions.extend(request.partitions.clone()));
                Response::AddPartitionsToTxn(each(&request.partitions, |_| added))
            }
            Request::AddOffsetsToTxn(request) => {
                Response::AddOffsetsToTxn(self.open(now, &request.owner).map(drop)?)
            }
            Request::TxnOffsetCommit(request) => {
                let producer_id = self.open(now, &request.owner)?.producer_id;
                let allowed = self.allowed(&request.checkpoints);
                let group = self.group(&request.group);
                let checked = group.check(Some(&request.membership));
                if checked.is_ok() {
                    group.pending.entry(producer_id).or_default().extend(allowed.clone());
                }
                Response::TxnOffsetCommit(answer_commit(&request.checkpoints, &allowed, checked))
            }
            Request::EndTxn(request) => {
                self.open(now, &request.owner)?.commits = Some(true);
                Response::EndTxn(())
            }
            _ => unreachable!("no coordinator is asked that"),
        })
    }

    fn allowed(&self, checkpoints: &Checkpoints) -> Checkpoints {
        let mut allowed = checkpoints.clone();
        if let Some(source) = &self.refused_position {
            allowed.remove(source);
            allowed.remove(&mirror_of(source));
        }
        allowed
    }

    fn open(
        &mut self,
        now: Duration,
        owner: &TransactionalProducer,
    ) -> Result<&mut Transaction, Code> {
        let transaction = self.transactions.get_mut(&owner.transactional_id).unwrap();
        if transaction.epoch != owner.producer.epoch {
            return Err(Code::ProducerFenced);
        }
        if transaction.commits.is_some() {
            return Err(Code::ConcurrentTransactions);
        }
        transaction.began_at.get_or_insert(now);
        Ok(transaction)
    }
}

fn answer_commit(
    asked: &Checkpoints,
    allowed: &Checkpoints,
    checked: Result<(), Code>,
) -> Answers<()> {
    each(asked.keys(), |name| {
        if allowed.contains_key(name) { checked } else { Err(Code::TopicAuthorizationFailed) }
    })
}
