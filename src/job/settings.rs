//! What a topology file sets beside its clusters and its streams.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{ClientTuning, FetchTuning, Mode, Tuning};
use crate::kafka::ClusterSettings;
use crate::mirror::proofs::ProofName;
use crate::mirror::{Guarantee, TopicOverrides};
use crate::pattern::NamePattern;

/// A broker remembers the sequence numbers of this many batches.
const MAX_IN_FLIGHT: usize = 5;

#[derive(Clone)]
pub(crate) struct Settings {
    /// For all threads together.
    pub tuning: Tuning,
    pub threads: usize,
    pub discovery_interval: Duration,
    pub liveness_timeout: Duration,
    pub create_topics: bool,
    pub topics: Arc<TopicOverrides>,
    pub accept_missing_subjects: Vec<String>,
    pub groups: GroupSettings,
    /// The proofs that an operator vouches for, each with a note.
    pub assumptions: BTreeMap<ProofName, String>,
    pub histograms: Histograms,
}

/// Stands for a group's name on the source.
pub(crate) const GROUP: &str = "{group}";

/// What becomes of the consumer groups that read the sources.
#[derive(Clone)]
pub(crate) struct GroupSettings {
    pub sync: Vec<NamePattern>,
    pub exclude: Vec<NamePattern>,
    /// The template for a group's name on the mirrors.
    pub to: String,
    pub interval: Duration,
}

impl Default for GroupSettings {
    fn default() -> Self {
        let interval = Duration::from_secs(30);
        Self { sync: Vec::new(), exclude: Vec::new(), to: GROUP.into(), interval }
    }
}

impl GroupSettings {
    pub fn excludes(&self, group: &str) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches(group))
    }

    pub fn syncs(&self, group: &str) -> bool {
        self.sync.iter().any(|pattern| pattern.matches(group)) && !self.excludes(group)
    }
}

/// Which latency histograms there are.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Histograms {
    /// A set for each topic.
    #[default]
    Topic,
    /// One set for the process. A topic gets most of its counters only with its first record.
    Total,
}

impl Settings {
    pub fn defaults(
        name: &str,
        guarantee: Guarantee,
        source: &ClusterSettings,
        target: Option<&ClusterSettings>,
    ) -> Self {
        let mode = Mode::new(guarantee, target.is_some());
        Self {
            tuning: Tuning::new(name, mode, client_tuning(source, target.unwrap_or(source))),
            threads: 1,
            discovery_interval: Duration::from_secs(5),
            liveness_timeout: Duration::from_secs(60),
            create_topics: true,
            topics: Arc::default(),
            assumptions: BTreeMap::new(),
            accept_missing_subjects: Vec::new(),
            groups: GroupSettings::default(),
            histograms: Histograms::default(),
        }
    }
}

fn client_tuning(source: &ClusterSettings, target: &ClusterSettings) -> ClientTuning {
    ClientTuning {
        session_timeout: source.session_timeout(),
        transaction_timeout: target.transaction_timeout(),
        request_timeouts: [source.request_timeout(), target.request_timeout()],
        fetch: FetchTuning {
            max_wait: source.duration("fetch.wait.max.ms").unwrap_or(Duration::from_millis(500)),
            min_bytes: source.number("fetch.min.bytes").unwrap_or(1),
            max_bytes: source.number("fetch.max.bytes").unwrap_or(16 << 20).max(1),
            partition_bytes: source.number("max.partition.fetch.bytes").unwrap_or(1 << 20),
            linger: target.duration("linger.ms").unwrap_or_default(),
            rack: source.get("client.rack").map(Arc::from),
        },
        batch_bytes: target.number("batch.size").unwrap_or(1_000_000),
        max_in_flight: target.number("max.in.flight").unwrap_or(usize::MAX).min(MAX_IN_FLIGHT),
        codec: target.codec(),
        compression_level: target.compression_level(),
        checks_checksums: source.checks_checksums(),
    }
}
