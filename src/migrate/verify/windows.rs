//! Which offsets of each source partition an audit accounts for.

use std::collections::HashMap;
use std::ops::Range;
use std::slice;

use anyhow::Result;

use super::options::VerifyOptions;
use crate::migrate::look;
use crate::migrate::migration::Migration;
use crate::mirror::{AuditReport, StartAt};
use crate::protocol::Lookup;
use crate::record::{Partition, Position};

pub(super) type ByPartition = HashMap<Partition, Position>;

/// Where the topology starts each partition when it has no offset.
pub(crate) fn first_positions(migration: &Migration) -> Result<ByPartition> {
    let job = migration.job();
    let mut firsts = job.first_positions(migration.clusters(), &migration.source_partitions())?;
    if job.settings.tuning.start_at == StartAt::Latest {
        // Where no commit says what was left out, nothing counts as left out.
        for (partition, first) in &mut firsts {
            let began_at = migration.checkpoint(partition).and_then(|found| found.topics.began_at);
            *first = began_at.unwrap_or_default();
        }
    }
    Ok(firsts)
}

pub(super) fn windows(
    migration: &Migration,
    firsts: &ByPartition,
    options: &VerifyOptions,
) -> Result<HashMap<Partition, Range<Position>>> {
    let partitions = migration.source_partitions();
    let at = |time: Option<i64>| match time {
        Some(millis) => migration.clusters().source.positions(&partitions, Lookup::Time(millis)),
        None => Ok(ByPartition::new()),
    };
    let (since, until) = (at(options.since)?, at(options.until)?);
    let mut windows = HashMap::new();
    for partition in partitions {
        let from = firsts[&partition].max(since.get(&partition).copied().unwrap_or_default());
        let committed = migration.position(&partition).unwrap_or(from);
        let to = until.get(&partition).map_or(committed, |until| committed.min(*until));
        windows.insert(partition, from..to.max(from));
    }
    Ok(windows)
}

/// Asks again where the source starts past the position, since a running topology may have gone on.
pub(super) fn committed_by_now(
    migration: &Migration,
    partition: &Partition,
    source_start: Position,
) -> Result<Option<Position>> {
    if migration.position(partition).unwrap_or_default() >= source_start {
        return Ok(None);
    }
    let checkpoints = look::fetch_checkpoints(migration, slice::from_ref(partition))?;
    Ok(checkpoints.get(partition).map(|checkpoint| checkpoint.position))
}

/// Comes last, so that it includes what was written during the audit.
pub(super) fn count_pending(
    migration: &Migration,
    firsts: &ByPartition,
    report: &mut AuditReport,
) -> Result<()> {
    let (source, partitions) = (&migration.clusters().source, migration.source_partitions());
    let starts = source.positions(&partitions, Lookup::Start)?;
    let ends = source.positions(&partitions, Lookup::HighWatermark)?;
    report.count_pending(|partition| {
        let Some(end) = ends.get(partition) else { return 0 };
        let reached = migration.position(partition).unwrap_or(firsts[partition]);
        reached.max(starts[partition]).distance_to(*end)
    });
    Ok(())
}
