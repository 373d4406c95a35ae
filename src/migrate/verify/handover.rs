//! An audit's report with all that its reader needs who was not there.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::Verification;
use crate::migrate::migration::Migration;
use crate::mirror::proofs::ProofName;
use crate::pattern::NamePattern;
use crate::state::{
    Acceptance, Ending, EndingKind, Promotion, Succession, UndonePromotion, Vanished,
};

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
    /// Whether `ok` also says that the proofs of `verify --complete` hold.
    complete: bool,
    promotions: Vec<&'a Promotion>,
    /// Those that were taken back. What producers wrote meanwhile counts as native.
    undone_promotions: Vec<&'a UndonePromotion>,
    dismissals: Vec<&'a Ending>,
    /// The findings that an operator has accepted.
    acceptances: Vec<&'a Acceptance>,
    /// Dead letters that were given up after retention had removed them.
    vanished: Vec<&'a Vanished>,
    /// What the topology leaves out or takes on trust.
    accept_gaps: &'a [String],
    start_at: String,
    topics_config: &'a BTreeMap<String, String>,
    topics_replication: Option<i32>,
    assume: &'a BTreeMap<ProofName, String>,
    groups_exclude: Vec<&'a str>,
    /// Whose ids the mirrors have: `target`, or `source` if they still depend on that registry.
    schema_registry: &'static str,
    /// Where a topology has gone on after another, from either side.
    successions: Vec<&'a Succession>,
    caveat: String,
    #[serde(flatten)]
    report: &'a Verification,
}

impl<'a> Handover<'a> {
    pub fn new(migration: &'a Migration, report: &'a Verification, complete: bool) -> Result<Self> {
        let (job, clusters, decisions) =
            (migration.job(), migration.clusters(), migration.decisions());
        let endings = migration.topics().iter().flat_map(|topic| decisions.ending_entries(topic));
        let mut caveat =
            "Readers that commit no offsets and join no group cannot be seen.".to_owned();
        if job.schemas.target().is_none() {
            caveat += " Any schema ids in the mirrors are those of the source's registry, so the mirrors still depend on it.";
        }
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
            undone_promotions: migration
                .topics()
                .iter()
                .filter_map(|topic| decisions.undone_promotion(topic))
                .collect(),
            acceptances: migration
                .topics()
                .iter()
                .flat_map(|topic| decisions.acceptances(topic))
                .collect(),
            dismissals: endings
                .filter(|ending| matches!(ending.end, EndingKind::Dismissed { .. }))
                .collect(),
            vanished: migration
                .topics()
                .iter()
                .filter_map(|topic| decisions.vanished(topic))
                .collect(),
            accept_gaps: job.accept_gaps(),
            start_at: job.settings.tuning.start_at.to_string(),
            topics_config: &job.settings.topics.config,
            topics_replication: job.settings.topics.replication,
            assume: &job.settings.assumptions,
            groups_exclude: job.settings.groups.exclude.iter().map(NamePattern::text).collect(),
            schema_registry: if job.schemas.target().is_some() { "target" } else { "source" },
            successions: migration
                .topics()
                .iter()
                .flat_map(|topic| {
                    [
                        decisions.succession(topic, job.name()),
                        decisions.successor(topic, job.name()),
                    ]
                })
                .flatten()
                .collect(),
            caveat,
            report,
        })
    }
}
