//! The running job's state, for probes, metrics and the status page to read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::engine::{PartitionStatus, PauseCause};
use crate::mirror::{ClusterView, Unavailable};
use crate::protocol::KafkaError;

/// A worker is not ready once all its partitions have been paused this long for these causes. Under the
/// others it does its part, and a rollout must be able to go on.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const STUCK_CAUSES: [PauseCause; 5] = [
    PauseCause::Starting,
    PauseCause::Source,
    PauseCause::Target,
    PauseCause::Group,
    PauseCause::Stalled,
];

struct WorkerStatus {
    turned_at: Instant,
    is_ready: bool,
    partitions: Vec<PartitionStatus>,
    /// Since when all of its partitions have waited for Kafka.
    stuck_since: Option<Instant>,
}

pub(crate) struct Status {
    view: Mutex<Arc<ClusterView>>,
    /// The outcome of the latest look at the clusters.
    connection: Mutex<Option<Result<(), KafkaError>>>,
    /// The sources that were deleted after they were retirable.
    retired: Mutex<BTreeSet<Arc<str>>>,
    workers: Vec<Mutex<WorkerStatus>>,
    liveness_timeout: Duration,
    is_stopping: AtomicBool,
    /// The threads beside the workers share it for as long as they may change something in Kafka.
    rounds: RwLock<()>,
}

impl Status {
    pub(super) fn new(workers: usize, liveness_timeout: Duration) -> Self {
        let worker = |_| {
            Mutex::new(WorkerStatus {
                turned_at: Instant::now(),
                is_ready: false,
                partitions: Vec::new(),
                stuck_since: None,
            })
        };
        Self {
            view: Mutex::default(),
            connection: Mutex::default(),
            retired: Mutex::default(),
            workers: (0..workers).map(worker).collect(),
            liveness_timeout,
            is_stopping: AtomicBool::new(false),
            rounds: RwLock::default(),
        }
    }

    pub fn view(&self) -> Arc<ClusterView> {
        Arc::clone(&self.view.lock())
    }

    /// The sources of a view that cannot be read, and are missed.
    pub fn unavailable(&self, view: &ClusterView) -> BTreeMap<Arc<str>, Unavailable> {
        let (mut unavailable, retired) = (view.unavailable.clone(), self.retired.lock());
        unavailable.retain(|name, _| !retired.contains(name));
        unavailable
    }

    pub fn post_retired(&self, retired: BTreeSet<Arc<str>>) {
        *self.retired.lock() = retired;
    }

    /// `None` before the first has ended.
    pub fn last_look(&self) -> Option<Result<Arc<ClusterView>, KafkaError>> {
        let connection = self.connection.lock().clone()?;
        Some(connection.map(|()| self.view()))
    }

    /// The partitions that this process has, sorted. Those of a retired source are stopped for good reason, and left out.
    pub fn partitions(&self) -> Vec<PartitionStatus> {
        let mut all: Vec<_> =
            self.workers.iter().flat_map(|worker| worker.lock().partitions.clone()).collect();
        let retired = self.retired.lock();
        all.retain(|status| !retired.contains(&status.partition.topic));
        all.sort_by(|a, b| a.partition.cmp(&b.partition));
        all.dedup_by(|a, b| a.partition == b.partition);
        all
    }

    /// Fails only when a restart would help: every wait for a broker or a registry is bounded.
    pub fn liveness(&self) -> Result<(), String> {
        let mut stalls =
            self.workers.iter().map(|worker| worker.lock().turned_at.elapsed()).enumerate();
        match stalls.find(|(_, stall)| *stall > self.liveness_timeout) {
            Some((worker, stall)) => {
                Err(format!("worker {worker} has not turned for {} s", stall.as_secs()))
            }
            None => Ok(()),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        if self.is_stopping() {
            return Err("shutting down".into());
        }
        self.last_look().ok_or("connecting to Kafka")?.map_err(|error| error.to_string())?;
        self.liveness()?;
        if !self.workers.iter().all(|worker| worker.lock().is_ready) {
            return Err("joining the consumer group and starting the producer".into());
        }
        for worker in self.workers.iter().map(Mutex::lock) {
            if worker.stuck_since.is_some_and(|since| since.elapsed() > STUCK_AFTER) {
                let PartitionStatus { partition, condition, .. } = &worker.partitions[0];
                let (_, detail) = condition.explanation().expect("it is paused");
                return Err(format!(
                    "none of a worker's partitions gets on; {partition}: {detail}"
                ));
            }
        }
        Ok(())
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// To be held through one round of a thread's work. `None` once the job is stopping.
    pub fn begin_round(&self) -> Option<RwLockReadGuard<'_, ()>> {
        Some(self.rounds.read()).filter(|_| !self.is_stopping())
    }

    /// After a stop, waits up to `timeout` for the rounds that have begun.
    pub fn await_rounds(&self, timeout: Duration) {
        drop(self.rounds.try_write_for(timeout));
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// After a failure the last view stands.
    pub(super) fn post_view(&self, surveyed: Result<ClusterView, KafkaError>) {
        let outcome = surveyed.map(|view| *self.view.lock() = Arc::new(view));
        *self.connection.lock() = Some(outcome);
    }

    pub(super) fn post_worker(
        &self,
        worker: usize,
        is_ready: bool,
        partitions: Vec<PartitionStatus>,
    ) {
        let waits_for_kafka = |status: &PartitionStatus| {
            STUCK_CAUSES.iter().any(|cause| status.condition.is_paused_by(*cause))
        };
        let is_stuck = !partitions.is_empty() && partitions.iter().all(waits_for_kafka);
        let (mut worker, now) = (self.workers[worker].lock(), Instant::now());
        let stuck_since = is_stuck.then(|| worker.stuck_since.unwrap_or(now));
        *worker = WorkerStatus { turned_at: now, is_ready, partitions, stuck_since };
    }
}
