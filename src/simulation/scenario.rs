//! What one seed stands for: a topology, its settings, and how harsh the world is.

use std::time::Duration;

use crate::batch::Codec;
use crate::engine::{ClientTuning, FetchTuning, Mode, Tuning};
use crate::mirror::{Guarantee, StartAt};
use crate::record::Partition;

pub const NAME: &str = "job";
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
pub const EPOCH_MS: i64 = 1_800_000_000_000;
const WEEK_MS: i64 = 7 * 86_400_000;

/// The one that may be compacted, or deleted and created again.
pub const FIRST_SOURCE: &str = "s";
pub const SECOND_SOURCE: &str = "t";
/// Each with its number of partitions.
const SOURCES: [(&str, i32); 2] = [(FIRST_SOURCE, 3), (SECOND_SOURCE, 2)];
/// All sources share it, and it has so few partitions that they share those too.
pub const DEAD_LETTERS: &str = "dlq";
pub const DEAD_LETTER_PARTITIONS: i32 = 2;
const MIRROR_SUFFIX: &str = ".mirror";

/// How many records the sources hold, at least, before the first worker starts.
pub const EARLY_RECORDS: i64 = 30;
pub const SMALL_MEMORY_BUDGET: usize = 32 << 10;
const LARGE_MEMORY_BUDGET: usize = 4 << 20;

pub fn mirror_name(source: &str) -> String {
    format!("{source}{MIRROR_SUFFIX}")
}

pub fn is_mirror(partition: &Partition) -> bool {
    partition.topic.ends_with(MIRROR_SUFFIX)
}

pub fn mirror_of(source: &Partition) -> Partition {
    Partition::new(mirror_name(&source.topic), source.number)
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub guarantee: Guarantee,
    pub spans_clusters: bool,
    /// Only crashes, freezes and rebalances happen, after which not even at-least-once may repeat
    /// a record.
    pub is_gentle: bool,
    /// New workers may have the other guarantee, as during a rollout.
    pub changes_guarantee: bool,
    /// Brokers forget the producers of such records at any time.
    pub has_old_records: bool,
    pub memory_budget: usize,
    pub has_second_source: bool,
    /// The first source and its mirror are compacted, and their keys repeat.
    pub is_compacted: bool,
    pub has_fetch_sessions: bool,
    /// A connection may take seconds to come up.
    pub has_slow_connections: bool,
    /// Brokers throttle some fetches and writes.
    pub has_quota: bool,
    pub has_unclean_elections: bool,
    pub has_retention: bool,
    pub recreates_source: bool,
    /// A time is the timestamp of one of the early records.
    pub start_at: StartAt,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut one_in = |count: u8| random.u8(..count) == 0;
        let mut scenario = Self {
            seed,
            guarantee: if one_in(2) { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce },
            spans_clusters: one_in(3),
            is_gentle: one_in(4),
            changes_guarantee: one_in(6),
            has_old_records: one_in(2),
            memory_budget: if one_in(2) { SMALL_MEMORY_BUDGET } else { LARGE_MEMORY_BUDGET },
            has_second_source: one_in(3),
            is_compacted: one_in(3),
            has_fetch_sessions: !one_in(5),
            has_slow_connections: one_in(4),
            has_quota: one_in(4),
            has_unclean_elections: false,
            has_retention: false,
            recreates_source: false,
            start_at: StartAt::Earliest,
        };
        // A write that waits behind a throttle arrives late.
        scenario.has_quota &= !scenario.is_gentle;
        // A truncation shows only under a position that has a leader epoch. One that `start_at` or
        // an accepted gap gives has none, and nothing is promised about unclean elections.
        if !scenario.is_gentle && one_in(4) {
            scenario.has_unclean_elections = true;
            return scenario;
        }
        scenario.has_retention = !scenario.is_gentle && one_in(2);
        scenario.recreates_source = !scenario.is_gentle && one_in(3);
        if one_in(4) {
            scenario.start_at = StartAt::Latest;
        } else if one_in(3) {
            scenario.start_at = StartAt::Time(scenario.timestamp(random.i64(0..EARLY_RECORDS)));
        }
        scenario
    }

    /// Of the record with this serial number, so that no two records have the same.
    pub fn timestamp(&self, serial: i64) -> i64 {
        EPOCH_MS + serial - if self.has_old_records { WEEK_MS } else { 0 }
    }

    /// Each with its number of partitions.
    pub fn source_topics(&self) -> &'static [(&'static str, i32)] {
        if self.has_second_source { &SOURCES } else { &SOURCES[..1] }
    }

    pub fn source_partitions(&self) -> Vec<Partition> {
        let mut partitions = Vec::new();
        for (topic, count) in self.source_topics() {
            partitions.extend((0..*count).map(|number| Partition::new(*topic, number)));
        }
        partitions
    }

    /// Whether this source and its mirror are compacted.
    pub fn compacts(&self, source: &str) -> bool {
        self.is_compacted && source == FIRST_SOURCE
    }

    pub fn tuning(&self, guarantee: Guarantee, accept_gaps: &[String]) -> Tuning {
        let is_transactional = guarantee == Guarantee::ExactlyOnce;
        Tuning {
            name: NAME.into(),
            mode: Mode::new(guarantee, self.spans_clusters),
            memory_budget: self.memory_budget,
            commit_interval: Duration::from_millis(if is_transactional { 100 } else { 1000 }),
            records_per_second: None,
            breaker: None,
            start_at: self.start_at,
            accept_gaps: accept_gaps.to_vec(),
            stop_at: None,
            client: ClientTuning {
                session_timeout: SESSION_TIMEOUT,
                transaction_timeout: TRANSACTION_TIMEOUT,
                request_timeouts: [Duration::from_secs(8); 2],
                fetch: FetchTuning {
                    max_wait: Duration::from_millis(200),
                    min_bytes: 1,
                    max_bytes: 1 << 20,
                    partition_bytes: 2000,
                    linger: Duration::ZERO,
                    rack: None,
                },
                batch_bytes: 1000,
                max_in_flight: 5,
                codec: Some(Codec::None),
                compression_level: None,
                checks_checksums: true,
            },
        }
    }
}
