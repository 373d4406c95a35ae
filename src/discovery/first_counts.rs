//! Tells the partitions that `start_at: latest` is about from those that came later.
//!
//! Wherever there is doubt the count is too low, and so a partition is mirrored whole.

use std::collections::HashMap;
use std::sync::Arc;

use crate::job::{Clusters, Job};
use crate::protocol::{KafkaError, Lookup, Topics};
use crate::record::{Partition, Position};

/// For each source, how many partitions it had when the topology began on it.
pub(super) struct FirstCounts {
    /// As the first look saw them. An earlier process may have begun when they were fewer.
    seen: HashMap<Arc<str>, Vec<Partition>>,
    counts: HashMap<Arc<str>, i32>,
}

impl FirstCounts {
    /// A topic that cannot be described may not exist yet, so it counts as one that came later.
    pub fn new(first_look: &Topics) -> Self {
        let mut seen = HashMap::new();
        for (name, info) in first_look {
            if let Ok(info) = info {
                seen.insert(Arc::clone(name), info.partitions(name));
            }
        }
        Self { seen, counts: HashMap::new() }
    }

    /// A topic that came after the first look had none.
    pub fn of(&self, source: &str) -> i32 {
        self.counts.get(source).copied().unwrap_or(0)
    }

    /// Looks for what earlier processes have left, for the sources that can be read by now.
    pub fn complete(
        &mut self,
        job: &Job,
        clusters: &Clusters,
        sources: &Topics,
        outputs: &Topics,
    ) -> Result<(), KafkaError> {
        let mut partitions = Vec::new();
        for (name, seen) in &self.seen {
            if matches!(sources.get(name), Some(Ok(info)) if info.may_read) {
                partitions.extend_from_slice(seen);
            }
        }
        if partitions.is_empty() {
            return Ok(());
        }
        let committed = job.checkpoints(clusters, &partitions)?;
        let mut counts = HashMap::new();
        let mut source_of = HashMap::new();
        for partitions in partitions.chunk_by(|a, b| a.topic == b.topic) {
            let source = &partitions[0].topic;
            let count = if partitions.iter().any(|partition| committed.contains_key(partition)) {
                // Partitions that were added later commit too, but they never began at their end.
                let began_at_end = |partition| {
                    committed.get(partition).is_some_and(|found| found.topics.began_at.is_some())
                };
                partitions.iter().rposition(began_at_end).map_or(0, |last| last + 1)
            } else {
                for mirror in mirror_partitions_with_leaders(job, source, outputs) {
                    source_of.insert(mirror, source);
                }
                partitions.len()
            };
            counts.insert(Arc::clone(source), count as i32);
        }
        // A mirror that has been written to shows that offsets were lost, also for its idle partitions.
        let mirrors: Vec<_> = source_of.keys().cloned().collect();
        for (mirror, end) in clusters.target.positions(&mirrors, Lookup::HighWatermark)? {
            if end > Position::default() {
                counts.insert(Arc::clone(source_of[&mirror]), 0);
            }
        }
        self.seen.retain(|name, _| !counts.contains_key(name));
        self.counts.extend(counts);
        Ok(())
    }
}

/// To wait for the others would hold up every topic.
fn mirror_partitions_with_leaders(job: &Job, source: &str, outputs: &Topics) -> Vec<Partition> {
    let Some(route) = job.topology.route(source) else { return Vec::new() };
    let Some(Ok(info)) = outputs.get(&route.mirror) else { return Vec::new() };
    let mut partitions = info.partitions(&route.mirror);
    partitions.retain(|partition| info.leader(partition.number).is_some());
    partitions
}
