//! What is asked of an audit.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::mirror::proofs::AuditedBy;
use crate::record::{Partition, Position};

#[derive(Clone, Default)]
pub(crate) struct VerifyOptions {
    /// A window, in epoch milliseconds of the source records' timestamps.
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub depth: Depth,
    pub shard: Option<Shard>,
    /// `None` uses every core.
    pub threads: Option<NonZeroUsize>,
    /// How many records of each kind are named. All are counted.
    pub max_named: u64,
    /// Only without a window.
    pub with_digests: bool,
    /// For `promote`, every mirror is judged as if it were promoted.
    pub by: AuditedBy,
    /// By source partition, where its mirror is taken to start.
    pub mirror_starts: HashMap<Partition, Position>,
}

impl VerifyOptions {
    pub(super) fn has_window(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Depth {
    /// What earlier audits have found sound is not read again.
    Resumed,
    #[default]
    Whole,
    /// Every payload gets a second opinion, and it passes only on the proofs of that gate.
    Complete,
}

/// One of several audits that split the partitions between them.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    index: u64,
    count: u64,
}

impl Shard {
    /// It goes by nothing but the partition, so that shards agree whatever topics each of them sees.
    pub(super) fn holds(self, partition: &Partition) -> bool {
        let first = xxhash_rust::xxh3::xxh3_64(partition.topic.as_bytes()) % self.count;
        (first + u64::from(partition.number.unsigned_abs())) % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
        match text.split_once('/').and_then(|(index, count)| number(index).zip(number(count))) {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            Some(_) => Err("shards count from 0, so the first number must be below the second"),
            None => Err("expected a shard and the number of shards, such as `0/4`"),
        }
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_has_one_shard_and_a_topics_partitions_are_spread_evenly() {
        let shards = ["0/3", "1/3", "2/3"].map(|text| text.parse::<Shard>().unwrap());
        let partitions = Vec::from_iter((0..12).map(|number| Partition::new("t", number)));
        assert!(
            partitions.iter().all(|at| shards.iter().filter(|shard| shard.holds(at)).count() == 1)
        );
        assert_eq!(
            shards.map(|shard| partitions.iter().filter(|at| shard.holds(at)).count()),
            [4; 3]
        );
        for wrong in ["3/3", "0/0", "1", "-1/2", "a/b"] {
            assert!(wrong.parse::<Shard>().is_err(), "{wrong}");
        }
    }
}
