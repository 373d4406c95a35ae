//! A model of a consumer group with cooperative rebalancing.

use std::collections::BTreeMap;

use crate::protocol::{Checkpoint, Code, Membership};
use crate::record::{Bookmark, Partition};

#[derive(Default)]
pub struct Group {
    pub generation: i32,
    /// By member id, the partitions that each owns.
    pub members: BTreeMap<String, Vec<Partition>>,
    offsets: BTreeMap<Partition, (Bookmark, String)>,
    /// By producer id, the offsets of transactions that have not ended.
    pub pending: BTreeMap<i64, BTreeMap<Partition, Checkpoint>>,
}

impl Group {
    pub fn membership(&self, member_id: &str) -> Membership {
        Membership { member_id: member_id.into(), generation: self.generation, instance_id: None }
    }

    pub fn remove(&mut self, member_id: &str) {
        self.generation += i32::from(self.members.remove(member_id).is_some());
    }

    /// Like a broker, it does not check who owns a partition.
    pub fn check(&self, membership: Option<&Membership>) -> Result<(), Code> {
        match membership {
            None if self.members.is_empty() => Ok(()),
            Some(member) if self.members.contains_key(&member.member_id) => {
                if member.generation == self.generation {
                    Ok(())
                } else {
                    Err(Code::IllegalGeneration)
                }
            }
            _ => Err(Code::UnknownMemberId),
        }
    }

    pub fn store(&mut self, checkpoints: &BTreeMap<Partition, Checkpoint>) {
        for (partition, checkpoint) in checkpoints {
            self.offsets.insert(partition.clone(), (checkpoint.bookmark(), checkpoint.metadata()));
        }
    }

    pub fn drop_offsets(&mut self, topic: &str) {
        self.offsets.retain(|partition, _| *partition.topic != *topic);
        for offsets in self.pending.values_mut() {
            offsets.retain(|partition, _| *partition.topic != *topic);
        }
    }

    pub fn checkpoint(&self, partition: &Partition) -> Option<Checkpoint> {
        self.offsets
            .get(partition)
            .map(|(bookmark, metadata)| Checkpoint::parse(*bookmark, metadata))
    }

    pub fn is_unstable(&self, partition: &Partition) -> bool {
        self.pending.values().any(|offsets| offsets.contains_key(partition))
    }

    /// The partition that should next change hands: one without an owner goes to the member with
    /// the fewest, or else the member with the most gives one up.
    pub fn next_move(&self, partitions: &[Partition]) -> Option<Move> {
        let (poorest, fewest) = self.members.iter().min_by_key(|(_, owned)| owned.len())?;
        let (richest, most) = self.members.iter().max_by_key(|(_, owned)| owned.len())?;
        for partition in partitions {
            if self.members.values().all(|owned| !owned.contains(partition)) {
                return Some(Move::Assign(poorest.clone(), partition.clone()));
            }
        }
        (most.len() > fewest.len() + 1).then(|| Move::Revoke(richest.clone(), most[0].clone()))
    }
}

pub enum Move {
    Assign(String, Partition),
    Revoke(String, Partition),
}
