//! What `run` does beside mirroring: it follows the migration's status, and syncs consumer groups.
//!
//! Mirroring depends on none of this. Each job has its own thread and connections.

mod foreign_writes;
mod group_sync;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLockReadGuard};

use self::foreign_writes::ForeignWrites;
use self::group_sync::GroupSync;
pub(crate) use self::group_sync::{SyncReport, SyncState};
use super::status::{MigrationStatus, StatusReader};
use super::topic_choice::TopicChoice;
use crate::job::{Clusters, Job};
use crate::log;
use crate::mirror::proofs::ProofName;
use crate::runtime::Status;
use crate::throttle::warn_throttled;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(3);
/// The interval grows with the work, so that the cost to Kafka stays the same.
const INTERVAL_PER_TOPIC_OR_GROUP: Duration = Duration::from_millis(10);
const TICK: Duration = Duration::from_millis(100);

/// What the threads have found last.
#[derive(Default)]
pub(crate) struct Watch {
    /// `None` before the first look has ended.
    migration: Mutex<Option<LastStatus>>,
    /// The sources whose mirrors are not promoted, and have had a record from somebody else.
    foreign_writes: Mutex<BTreeSet<Arc<str>>>,
    sync: Mutex<Option<SyncReport>>,
}

#[derive(Clone)]
struct LastStatus {
    result: Result<Arc<MigrationStatus>, String>,
    /// Whether both clusters answered when it began.
    was_connected: bool,
}

impl Watch {
    /// Figures from before a cluster stopped answering would pass for current ones, so they are withheld.
    pub fn migration(&self, status: &Status) -> Option<Result<Arc<MigrationStatus>, String>> {
        let reading = self.migration.lock().clone()?;
        match status.last_look() {
            Some(Err(error)) if reading.was_connected => Some(Err(error.to_string())),
            _ => Some(reading.result),
        }
    }

    pub fn foreign_writes(&self) -> BTreeSet<Arc<str>> {
        self.foreign_writes.lock().clone()
    }

    pub fn sync(&self) -> Option<SyncReport> {
        self.sync.lock().clone()
    }

    /// The threads end when the job stops.
    pub fn start(
        self: &Arc<Self>,
        job: &Arc<Job>,
        status: &Arc<Status>,
        file: &Path,
    ) -> anyhow::Result<()> {
        let clusters = job.connect()?;
        let all = TopicChoice::default();
        let reader = StatusReader::new(job, &clusters, all.clone(), all.invocation(file));
        let (watch, shared) = (Arc::clone(self), Arc::clone(status));
        thread::Builder::new()
            .name("status".into())
            .spawn(move || watch.follow(reader, &clusters, &shared))?;
        if !job.settings.groups.sync.is_empty() {
            *self.sync.lock() = Some(SyncReport::default());
            let (watch, status) = (Arc::clone(self), Arc::clone(status));
            let (sync, interval) = (GroupSync::new(job)?, job.settings.groups.interval);
            thread::Builder::new()
                .name("group-sync".into())
                .spawn(move || watch.keep_synced(sync, &status, interval))?;
        }
        Ok(())
    }

    fn follow(&self, mut reader: StatusReader, clusters: &Clusters, status: &Status) {
        let mut foreign_writes = ForeignWrites::default();
        let mut interval = Duration::ZERO;
        while let Some(_round) = next_round(status, interval) {
            let Some(looked) = status.last_look() else { continue };
            interval = SHORTEST_INTERVAL;
            let read = reader.read(looked.as_deref());
            if let Ok(migration) = &read {
                let work = migration.topics.len() + migration.groups.as_ref().map_or(0, Vec::len);
                interval = interval.max(INTERVAL_PER_TOPIC_OR_GROUP * work as u32);
                log_troubles(migration);
                status.post_retired(
                    migration
                        .topics
                        .iter()
                        .filter(|topic| topic.is_retired)
                        .map(|topic| Arc::clone(&topic.topic))
                        .collect(),
                );
                // `run` needs no ACL to write there, since the commands record it too.
                let has_to_take_back = reader.has_to_take_back();
                if let Err(error) = reader.record_retirable()
                    && has_to_take_back
                {
                    warn_throttled!(
                        "state",
                        "retirable",
                        "{error:#}. Run `metamirror status`, which records it"
                    );
                }
            }
            let is_known = read.is_ok();
            let result = read.map(Arc::new).map_err(|error| format!("{error:#}"));
            *self.migration.lock() = Some(LastStatus { result, was_connected: looked.is_ok() });
            if let (Ok(view), true) = (&looked, is_known) {
                if let Err(error) = foreign_writes.look(
                    &clusters.target,
                    view,
                    &status.partitions(),
                    reader.decisions(),
                ) {
                    log::debug!("cannot look for other producers on the mirrors: {error}");
                }
                self.foreign_writes.lock().clone_from(foreign_writes.found());
            }
        }
    }

    fn keep_synced(&self, mut sync: GroupSync, status: &Status, interval: Duration) {
        let mut pause = Duration::ZERO;
        while let Some(_round) = next_round(status, pause) {
            let Some(Ok(view)) = status.last_look().filter(|_| status.readiness().is_ok()) else {
                pause = Duration::ZERO;
                continue;
            };
            let owned: Vec<_> =
                status.partitions().into_iter().map(|status| status.partition).collect();
            // Partitions come shortly after a start.
            pause = if owned.is_empty() { interval.min(SHORTEST_INTERVAL) } else { interval };
            match sync.round(&view, &owned) {
                Ok(report) => *self.sync.lock() = Some(report),
                Err(error) => warn_throttled!(
                    "groups",
                    "sync",
                    "cannot sync the consumer groups, retrying: {error}"
                ),
            }
        }
    }
}

/// Sleeps first. `None` once the job is stopping.
fn next_round(status: &Status, duration: Duration) -> Option<RwLockReadGuard<'_, ()>> {
    let began = Instant::now();
    thread::sleep(TICK);
    while began.elapsed() < duration && !status.is_stopping() {
        thread::sleep(duration.saturating_sub(began.elapsed()).min(TICK * 10));
    }
    status.begin_round()
}

/// The engine says why a topic is not copied, and knows more about that.
fn log_troubles(migration: &MigrationStatus) {
    for status in &migration.topics {
        let topic = &*status.topic;
        for (name, obstacle) in
            status.assessment.troubles().filter(|(name, _)| *name != ProofName::Copied)
        {
            let proof = name.into_str();
            warn_throttled!(topic, proof, topic, proof, "{}", obstacle.why);
        }
    }
}
