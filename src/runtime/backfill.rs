//! A run that ends at the offsets that were last when it began.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::status::Status;
use crate::engine::{Condition, PauseCause};
use crate::job::{Clusters, Job};
use crate::mirror::ClusterView;
use crate::protocol::{KafkaError, Lookup};
use crate::record::{Partition, Position};

pub(super) struct Backfill {
    ranges: HashMap<Partition, Range<Position>>,
    /// Those that end at an open transaction, each with how many offsets lie behind it.
    held_up: Vec<(Partition, u64)>,
}

/// How far a backfill is, in offsets.
pub(crate) struct BackfillProgress {
    pub done: u64,
    pub total: u64,
    /// Every partition is committed up to its end, or is among `halted`.
    pub is_over: bool,
    pub halted: Vec<(Partition, Condition)>,
}

impl Backfill {
    pub fn plan(job: &Job, clusters: &Clusters, view: &ClusterView) -> Result<Self, KafkaError> {
        let partitions = view.partitions();
        // Asked first, so that what is written meanwhile does not look held up.
        let written = clusters.source.positions(&partitions, Lookup::HighWatermark)?;
        let spans = clusters.source.spans(&partitions, Lookup::StableEnd)?;
        let committed = job.checkpoints(clusters, &partitions)?;
        let mut backfill = Self { ranges: HashMap::new(), held_up: Vec::new() };
        for span in spans {
            let behind = span.to.distance_to(written[&span.partition]);
            if behind > 0 {
                backfill.held_up.push((span.partition.clone(), behind));
            }
            let from = committed.get(&span.partition).map_or(span.from, |found| found.position);
            backfill.ranges.insert(span.partition, from..span.to);
        }
        Ok(backfill)
    }

    pub fn ends(&self) -> Arc<HashMap<Partition, Position>> {
        Arc::new(
            self.ranges.iter().map(|(partition, range)| (partition.clone(), range.end)).collect(),
        )
    }

    pub fn held_up(&self) -> &[(Partition, u64)] {
        &self.held_up
    }

    /// Goes by the source's group, so other replicas' work counts too.
    pub fn progress(
        &self,
        job: &Job,
        clusters: &Clusters,
        status: &Status,
    ) -> Result<BackfillProgress, KafkaError> {
        // Offsets that are at the end already prove nothing until a worker has checked them.
        let has_joined = status.readiness().is_ok();
        let (view, statuses) = (status.view(), status.partitions());
        let committed = clusters.source.checkpoints(job.name(), &view.partitions())?;
        let mut progress =
            BackfillProgress { done: 0, total: 0, is_over: true, halted: Vec::new() };
        for (partition, Range { start, end }) in &self.ranges {
            let own = statuses.binary_search_by(|status| status.partition.cmp(partition));
            let own = own.ok().map(|at| &statuses[at]);
            let committed = committed.get(partition).map(|checkpoint| checkpoint.position);
            let reached = committed.max(own.and_then(|own| own.settled)).unwrap_or(*start);
            progress.total += start.distance_to(*end);
            progress.done += start.distance_to(reached.min(*end));

            let condition = match (own, view.unavailable.get(&partition.topic)) {
                (Some(own), _) if !own.condition.is_flowing() => own.condition.clone(),
                (_, Some(why)) => Condition::Halted(why.into()),
                _ => Condition::Flowing,
            };
            // A subject that is not there after the grace period will not appear by itself.
            let lacks_subject = condition.is_paused_by(PauseCause::Schema)
                && job.missing_subject(&view, partition).is_some();
            if condition.halt().is_some() || lacks_subject {
                progress.halted.push((partition.clone(), condition));
            } else {
                let is_settled = own.is_none_or(|own| own.is_checked && own.settled >= Some(*end));
                progress.is_over &= has_joined && is_settled && committed >= Some(*end);
            }
        }
        progress.halted.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(progress)
    }
}
