//! Shows from the mirrors alone that they still hold what a report describes.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::migrate::OnProgress;
use crate::migrate::topic_choice::TopicChoice;
use crate::migrate::workers::{self, Progress, Worker};
use crate::mirror::{Described, Log, MirrorDigest};
use crate::record::{Partition, Position};

/// The part of a report that is about the mirrors.
#[derive(Deserialize)]
pub(crate) struct Report {
    /// What the audit said.
    ok: bool,
    target_cluster_id: Option<String>,
    partitions: Vec<ReportedPartition>,
}

#[derive(Deserialize)]
struct ReportedPartition {
    topic: String,
    partition: i32,
    mirror: MirrorDigest,
}

#[derive(Serialize)]
pub(crate) struct Recheck {
    /// Every partition is shown to hold what the report describes.
    pub ok: bool,
    /// Whether the audit that wrote the report had passed.
    pub report_ok: bool,
    /// The target is another cluster than the report's.
    pub is_other_cluster: bool,
    pub partitions: Vec<Rechecked>,
}

#[derive(Serialize)]
pub(crate) struct Rechecked {
    pub topic: String,
    pub partition: i32,
    pub mirror: String,
    pub from: Position,
    pub to: Position,
    pub records: u64,
    /// Why it is not shown to hold them.
    pub problem: Option<String>,
}

impl Report {
    pub fn parse(text: &str) -> Result<Self, String> {
        let not_one =
            |why: &dyn std::fmt::Display| format!("it is no report of `verify --report`: {why}");
        let json: serde_json::Value =
            serde_json::from_str(text).map_err(|error| not_one(&error))?;
        match json["format"].as_u64() {
            Some(1) => serde_path_to_error::deserialize(json).map_err(|error| not_one(&error)),
            Some(format) => Err(format!("it has format {format}, of a later metamirror")),
            None => Err(not_one(&"it has no `format`")),
        }
    }

    /// Keeps the chosen source topics. Returns whether any partition is left.
    pub fn narrow(&mut self, choice: &TopicChoice) -> bool {
        self.partitions.retain(|reported| choice.holds(&reported.topic));
        !self.partitions.is_empty()
    }
}

/// It asks the source cluster nothing.
pub(crate) fn run(
    job: &Job,
    report: Report,
    threads: Option<NonZeroUsize>,
    progress: OnProgress,
) -> Result<Recheck> {
    let clusters = job.connect()?;
    let names =
        BTreeSet::from_iter(report.partitions.iter().map(|reported| &*reported.mirror.topic));
    let mut mirrors = HashMap::new();
    for (name, info) in clusters.target.describe(&Vec::from_iter(names))? {
        mirrors.insert(name, Described { info: info?, config: Default::default() });
    }
    let size = |reported: &ReportedPartition| reported.mirror.from.distance_to(reported.mirror.to);
    let progress =
        Progress::new(report.partitions.iter().map(size).fold(0, u64::saturating_add), progress);
    let partitions = workers::each(&clusters, threads, report.partitions, |worker, reported| {
        let mirror = mirrors.get(&*reported.mirror.topic);
        let problem = find_problem(worker, &reported, mirror, progress.of_one(size(&reported)))?;
        let ReportedPartition {
            topic,
            partition,
            mirror: MirrorDigest { topic: mirror, from, to, records, .. },
        } = reported;
        Ok(Rechecked { topic, partition, mirror, from, to, records, problem })
    })?;
    Ok(Recheck {
        ok: partitions.iter().all(|partition| partition.problem.is_none()),
        report_ok: report.ok,
        is_other_cluster: report
            .target_cluster_id
            .zip(clusters.target.id()?)
            .is_some_and(|(then, now)| then != now),
        partitions,
    })
}

fn find_problem(
    worker: &mut Worker,
    reported: &ReportedPartition,
    mirror: Option<&Described>,
    mut show: impl FnMut(u64),
) -> Result<Option<String>> {
    let (then, log) = (&reported.mirror, &mut worker.logs.mirror);
    if !mirror
        .is_some_and(|mirror| (0..mirror.info.partition_count()).contains(&reported.partition))
    {
        return Ok((then.from < then.to).then(|| "the partition does not exist".into()));
    }
    log.turn_to(Partition::new(&*then.topic, reported.partition), mirror)?;
    let expired = |start: Position| {
        (start > then.from && then.records > 0)
            .then(|| format!("it starts at {start} now, so the digest cannot be computed again"))
    };
    let bounds = log.bounds();
    if bounds.end < then.to {
        return Ok(Some(format!(
            "it ends at {} now, so it was cut back or created again",
            bounds.end
        )));
    }
    if let Some(why) = expired(bounds.start) {
        return Ok(Some(why));
    }
    let now = then.compute_again(log, |position| show(then.from.distance_to(position)))?;
    show(u64::MAX);
    Ok(if now == *then {
        None
    } else if now.records == then.records {
        Some("it has other records at those offsets".into())
    } else {
        expired(log.refresh_start()?).or(Some(format!(
            "it has {} records at those offsets now, as after compaction or a loss",
            now.records
        )))
    })
}
