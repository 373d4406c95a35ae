//! What one seed stands for: a topology, its settings, and how harsh the world is.

use std::time::Duration;

use crate::batch::Codec;
use crate::engine::{ClientTuning, FetchTuning, Mode, Tuning};
use crate::mirror::{Guarantee, StartAt};

pub const SOURCE: &str = "s";
pub const MIRROR: &str = "s.mirror";
pub const DEAD_LETTERS: &str = "s.dlq";
pub const NAME: &str = "job";
pub const PARTITIONS: i32 = 3;
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
pub const EPOCH_MS: i64 = 1_800_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub guarantee: Guarantee,
    pub spans_clusters: bool,
    /// Only crashes and rebalances happen, after which not even at-least-once may repeat a record.
    pub is_gentle: bool,
    /// New workers may have the other guarantee, as during a rollout.
    pub changes_guarantee: bool,
    /// Brokers forget the producers of such records at any time.
    pub has_old_records: bool,
    pub memory_budget: usize,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            seed,
            guarantee: if random.bool() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce },
            spans_clusters: random.u8(..3) == 0,
            is_gentle: random.u8(..4) == 0,
            changes_guarantee: random.u8(..6) == 0,
            has_old_records: random.bool(),
            memory_budget: if random.bool() { 32 << 10 } else { 4 << 20 },
        }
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
            start_at: StartAt::Earliest,
            accept_gaps: accept_gaps.to_vec(),
            stop_at: None,
            client: ClientTuning {
                session_timeout: SESSION_TIMEOUT,
                transaction_timeout: TRANSACTION_TIMEOUT,
                request_timeout: Duration::from_secs(5),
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
