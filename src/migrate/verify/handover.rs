//! An audit's report with all that its reader needs who was not there.

use anyhow::Result;
use serde::Serialize;

use super::Report;
use crate::migrate::Migration;
use crate::migrate::state::{End, Ending, Promotion};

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
    report: &'a Report,
}

impl Migration {
    pub fn handover<'a>(&'a self, report: &'a Report, complete: bool) -> Result<Handover<'a>> {
        let state = self.state();
        let endings = self.topics.iter().flat_map(|topic| state.endings(topic));
        Ok(Handover {
            format: 1,
            time: format!("{:.0}", jiff::Timestamp::now()),
            version: crate::version::VERSION,
            commit: crate::version::COMMIT,
            topology: self.job.name(),
            topology_sha256: &self.job.fingerprint,
            guarantee: self.job.guarantee().into_str(),
            source_cluster_id: self.clusters.source.id()?,
            target_cluster_id: self.clusters.target.id()?,
            complete,
            promotions: self.topics.iter().filter_map(|topic| state.promotion(topic)).collect(),
            dismissals: endings
                .filter(|ending| matches!(ending.end, End::Dismissed { .. }))
                .collect(),
            report,
        })
    }
}
