//! An audit's report with all that its reader needs who was not there.

use anyhow::Result;
use serde::Serialize;

use crate::migrate::migration::Migration;
use crate::migrate::state::{Ending, EndingKind, Promotion};
use crate::mirror::AuditReport;

#[derive(Serialize)]
pub(crate) struct Handover<'a> {
    format: u32,
    time: String,
    version: &'static str,
    commit: &'static str,
    topology: &'a str,
    topology_sha256: &'a str,
    guarantee: &'static str,
    source_cluster_id: Option<String>,
    target_cluster_id: Option<String>,
    /// Whether `ok` also says that nothing is pending and no dead letter is open.
    complete: bool,
    promotions: Vec<&'a Promotion>,
    dismissals: Vec<&'a Ending>,
    #[serde(flatten)]
    report: &'a AuditReport,
}

impl<'a> Handover<'a> {
    pub fn new(migration: &'a Migration, report: &'a AuditReport, complete: bool) -> Result<Self> {
        let (job, clusters, decisions) =
            (migration.job(), migration.clusters(), migration.decisions());
        let endings = migration.topics().iter().flat_map(|topic| decisions.ending_entries(topic));
        Ok(Self {
            format: 1,
            time: format!("{:.0}", jiff::Timestamp::now()),
            version: crate::version::VERSION,
            commit: crate::version::COMMIT,
            topology: job.name(),
            topology_sha256: &job.topology_hash,
            guarantee: job.guarantee().into_str(),
            source_cluster_id: clusters.source.id()?,
            target_cluster_id: clusters.target.id()?,
            complete,
            promotions: migration
                .topics()
                .iter()
                .filter_map(|topic| decisions.promotion(topic))
                .collect(),
            dismissals: endings
                .filter(|ending| matches!(ending.end, EndingKind::Dismissed { .. }))
                .collect(),
            report,
        })
    }
}
