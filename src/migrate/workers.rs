//! Spreads a command's partitions over threads, each with connections of its own.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use anyhow::Result;
use parking_lot::Mutex;

use super::OnProgress;
use crate::background::with_own_connections;
use crate::job::Clusters;
use crate::kafka::{Cluster, KafkaLog};
use crate::mirror::{Logs, SourceTopic};
use crate::spare::keep_freed_memory;

/// One thread's logs, which it turns to partition after partition.
pub(super) struct Worker {
    pub logs: Logs<KafkaLog>,
    /// The source again, for single records.
    pub source_lookup: KafkaLog,
}

impl Worker {
    pub fn new(clusters: &Clusters) -> Self {
        let connect = |cluster: &Cluster| Arc::new(Cluster::new(cluster.network()));
        let (source, target) = (connect(&clusters.source), connect(&clusters.target));
        Self {
            logs: Logs::connect(&source, &target),
            source_lookup: KafkaLog::for_sources(&source),
        }
    }

    pub fn turn_to(&mut self, topic: &SourceTopic, number: i32) -> Result<()> {
        self.logs.turn_to(topic, number)?;
        self.source_lookup.turn_to_source(topic, number)
    }
}

/// Returns the results in the order of `items`. After an error no further item is begun. Without
/// `threads` it uses every core.
pub(super) fn each<T: Send, R: Send>(
    clusters: &Clusters,
    threads: Option<NonZeroUsize>,
    items: Vec<T>,
    work: impl Fn(&mut Worker, T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    keep_freed_memory(16 << 20);
    let threads = threads.map_or_else(cores, NonZeroUsize::get).min(items.len());
    let (waiting, results) =
        (Mutex::new(Some(items.into_iter().enumerate())), Mutex::new(Vec::new()));
    let next = || waiting.lock().as_mut()?.next();
    let serve = || {
        let mut worker = Worker::new(clusters);
        while let Some((index, item)) = next() {
            let result = work(&mut worker, item).inspect_err(|_| *waiting.lock() = None);
            results.lock().push((index, result));
        }
    };
    if threads > 1 {
        thread::scope(|scope| {
            (0..threads).for_each(|_| _ = scope.spawn(|| with_own_connections(serve)))
        });
    } else {
        serve();
    }
    let mut results = results.into_inner();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn cores() -> usize {
    // Simulated time passes on one thread only.
    #[cfg(test)]
    if crate::clock::simulated::current().is_some() {
        return 1;
    }
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Adds up the progress of all threads.
pub(super) struct Progress<'a> {
    done: AtomicU64,
    total: u64,
    show: OnProgress<'a>,
}

impl<'a> Progress<'a> {
    pub fn new(total: u64, show: OnProgress<'a>) -> Self {
        Self { done: AtomicU64::new(0), total, show }
    }

    /// For one item of this size. The function is told how much of it is done, as often as one likes.
    pub fn of_one(&self, size: u64) -> impl FnMut(u64) {
        const STEP: u64 = 1024;
        let mut counted = 0;
        move |done: u64| {
            let gained = done.min(size).saturating_sub(counted);
            if gained >= STEP || (gained > 0 && done >= size) {
                counted += gained;
                (self.show)(self.done.fetch_add(gained, Ordering::Relaxed) + gained, self.total);
            }
        }
    }
}
