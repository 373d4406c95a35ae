//! The settings that the engine goes by, with their defaults.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::breaker::Breaker;
use super::io::ClusterSide;
use super::mode::Mode;
use crate::batch::Codec;
use crate::mirror::StartAt;
use crate::record::{Partition, Position};

const MAX_STEP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Tuning {
    /// The topology's name, and so its group on the source cluster.
    pub name: Arc<str>,
    pub mode: Mode,
    /// Bytes of records that may be held.
    pub memory_budget: usize,
    pub commit_interval: Duration,
    pub records_per_second: Option<f64>,
    pub breaker: Option<Breaker>,
    pub start_at: StartAt,
    pub accept_gaps: Vec<String>,
    /// Where a backfill ends. A partition that is not in it has nothing to do.
    pub stop_at: Option<Arc<HashMap<Partition, Position>>>,
    pub client: ClientTuning,
}

/// What the clusters' client properties say.
#[derive(Clone)]
pub(crate) struct ClientTuning {
    pub session_timeout: Duration,
    pub transaction_timeout: Duration,
    /// Of the source and of the target.
    pub request_timeouts: [Duration; 2],
    pub fetch: FetchTuning,
    /// The most that a batch holds before compression.
    pub batch_bytes: usize,
    pub max_in_flight: usize,
    /// For the streams that name no codec. Without one, each source batch's is kept.
    pub codec: Option<Codec>,
    pub compression_level: Option<u32>,
    pub checks_checksums: bool,
}

#[derive(Clone)]
pub(crate) struct FetchTuning {
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub partition_bytes: usize,
    /// The least time between two fetches of live records. A batch holds what one fetch brought.
    pub linger: Duration,
    pub rack: Option<Arc<str>>,
}

impl Tuning {
    /// The defaults for one worker.
    pub fn new(name: &str, mode: Mode, client: ClientTuning) -> Self {
        Self {
            name: name.into(),
            mode,
            memory_budget: 32 << 20,
            commit_interval: Duration::from_millis(if mode.is_transactional() {
                100
            } else {
                1000
            }),
            records_per_second: None,
            breaker: None,
            start_at: StartAt::Earliest,
            accept_gaps: Vec::new(),
            stop_at: None,
            client,
        }
    }

    /// The share of one among `workers`.
    pub fn for_worker(&self, workers: usize) -> Self {
        Self {
            memory_budget: self.memory_budget / workers,
            records_per_second: self.records_per_second.map(|rate| rate / workers as f64),
            ..self.clone()
        }
    }

    pub(super) fn request_timeout(&self, side: ClusterSide) -> Duration {
        self.client.request_timeouts[side as usize]
    }

    /// The longest wait for acknowledgements before a commit, and for the commit itself.
    pub(super) fn step_timeout(&self) -> Duration {
        MAX_STEP_TIMEOUT.min(self.client.transaction_timeout / 2)
    }
}
