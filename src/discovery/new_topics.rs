//! What the mirror and the dead-letter topic of a source are created with.

use std::sync::Arc;

use crate::kafka::{NewTopic, ReplicationDefaults};
use crate::mirror::{SourceTopic, TopicOverrides};
use crate::protocol::{TIMESTAMP_LIMITS, TopicConfig};
use crate::record::dead_letter::MIN_LIFETIME_MS;

/// Added to the source's `max.message.bytes`, for the headers that a record gains.
const HEADER_ROOM: i64 = 64 * 1024;
const UNLIMITED: i64 = -1;

/// The settings that decide which records a topic keeps, under any policy and under compaction.
const RETENTION: [&str; 3] = ["cleanup.policy", "retention.ms", "retention.bytes"];
const COMPACTION: [&str; 2] = ["delete.retention.ms", "min.compaction.lag.ms"];
/// These follow only where the source sets them itself. Another cluster's defaults lose no record.
const TUNING: [&str; 3] =
    ["compression.type", "max.compaction.lag.ms", "min.cleanable.dirty.ratio"];
const TIERED_STORAGE: [&str; 3] =
    ["remote.storage.enable", "local.retention.ms", "local.retention.bytes"];
const MIN_IN_SYNC: &str = "min.insync.replicas";

/// Where the topics are created.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// Its defaults hold for both sides, so only the source's own settings are copied.
    SourceCluster,
    OtherCluster {
        brokers: i32,
        defaults: Option<ReplicationDefaults>,
    },
}

pub(super) struct Designer<'a> {
    pub target: Target,
    pub overrides: &'a TopicOverrides,
}

impl Designer<'_> {
    pub fn mirror(&self, topic: &SourceTopic) -> NewTopic {
        let source = topic.source.config();
        let mut mirror = self.output(&topic.route.mirror, topic);
        let config = &mut mirror.config;
        for key in RETENTION.into_iter().chain(COMPACTION).chain(TUNING) {
            let matters =
                RETENTION.contains(&key) || (COMPACTION.contains(&key) && source.is_compacted());
            if source.is_overridden(key) || (self.is_elsewhere() && matters) {
                copy(source, key, config);
            }
        }
        // Another cluster may have no remote storage, and would refuse the topic.
        if source.is_tiered() && !self.is_elsewhere() {
            for key in TIERED_STORAGE.into_iter().filter(|key| source.is_overridden(key)) {
                copy(source, key, config);
            }
        }
        for (key, value) in &self.overrides.config {
            config.set(key, value);
        }
        self.overrides.left_out.iter().for_each(|key| config.remove(key));
        mirror
    }

    pub fn dead_letters(&self, topic: &SourceTopic) -> NewTopic {
        let mut dead_letters = self.output(&topic.route.dead_letters, topic);
        let config = &mut dead_letters.config;
        for (key, value) in &self.overrides.config {
            config.set(key, value);
        }
        // An open letter may be a record's only copy, so there is no limit unless one is asked for.
        let asked = config.number("retention.ms");
        config.set(
            "retention.ms",
            asked.map_or(UNLIMITED, |asked| longer(asked, least_letter_retention(topic))),
        );
        config.set("retention.bytes", UNLIMITED);
        config.set("cleanup.policy", "delete");
        self.overrides.left_out.iter().for_each(|key| config.remove(key));
        dead_letters
    }

    /// What both outputs have in common.
    fn output(&self, name: &Arc<str>, topic: &SourceTopic) -> NewTopic {
        let source = topic.source.config();
        let mut config = TopicConfig::default();
        config.set("message.timestamp.type", "CreateTime");
        // A backfill writes old timestamps, and whatever the source holds must fit. Which of the
        // keys another cluster knows, only its refusals tell.
        for key in TIMESTAMP_LIMITS {
            if source.get(key).is_some() || self.is_elsewhere() {
                config.set(key, i64::MAX);
            }
        }
        if let Some(bytes) = source.number("max.message.bytes") {
            config.set("max.message.bytes", with_header_room(bytes));
        }
        let replication = self.overrides.replication.or_else(|| self.replication(topic));
        if let Some(count) = self.min_in_sync(source, replication) {
            config.set(MIN_IN_SYNC, count);
        }
        let partitions = topic.source.partition_count();
        NewTopic { name: Arc::clone(name), partitions, replication, config }
    }

    /// The source's, unless the target's default is stronger or it has too few brokers.
    fn replication(&self, topic: &SourceTopic) -> Option<i32> {
        let replication = topic.source.replication()?;
        match self.target {
            // A broker that is down must not weaken new topics, so brokers are not counted.
            Target::SourceCluster => Some(replication),
            Target::OtherCluster { brokers, defaults } => {
                let possible = replication.min(brokers);
                match defaults {
                    Some(defaults) => Some(possible.max(defaults.replication.min(brokers))),
                    // No default is weaker than a single replica.
                    None if replication == 1 => None,
                    None => Some(possible),
                }
            }
        }
    }

    /// The source's, unless the target's default is at least as strong or there are too few
    /// replicas for it.
    fn min_in_sync(&self, source: &TopicConfig, replication: Option<i32>) -> Option<i64> {
        let count = source.number(MIN_IN_SYNC)?;
        let is_wanted = match self.target {
            Target::SourceCluster => source.is_overridden(MIN_IN_SYNC),
            Target::OtherCluster { defaults, .. } => {
                count > defaults.map_or(1, |defaults| defaults.min_in_sync)
            }
        };
        let replicas = i64::from(replication.unwrap_or(1));
        (is_wanted && count <= replicas).then_some(count)
    }

    fn is_elsewhere(&self) -> bool {
        matches!(self.target, Target::OtherCluster { .. })
    }
}

/// A dead letter has its source's timestamp, and so may be as old as the source allows.
pub(super) fn least_letter_retention(topic: &SourceTopic) -> i64 {
    let retention = topic.source.config().retention_ms();
    retention.and_then(|millis| millis.checked_add(MIN_LIFETIME_MS)).unwrap_or(UNLIMITED)
}

/// An output's `max.message.bytes`, for this one of its source.
pub(super) fn with_header_room(bytes: i64) -> i64 {
    bytes.saturating_add(HEADER_ROOM).min(i32::MAX.into())
}

/// Makes a dead-letter topic that several sources share fit one more of them.
pub(super) fn widen(shared: &mut NewTopic, other: &NewTopic) {
    for key in ["retention.ms", "max.message.bytes"] {
        if let Some((ours, theirs)) = shared.config.number(key).zip(other.config.number(key)) {
            shared.config.set(key, longer(ours, theirs));
        }
    }
    shared.replication = shared.replication.max(other.replication);
}

/// Whether a topic has the settings that every output is created with, in any release.
pub(crate) fn has_settings_of_an_output(config: &TopicConfig) -> bool {
    let is_lifted = |key: &&str| config.is_overridden(key) && config.number(key) == Some(i64::MAX);
    config.is_overridden("message.timestamp.type")
        && config.is_overridden("max.message.bytes")
        && TIMESTAMP_LIMITS.iter().any(is_lifted)
}

fn copy(from: &TopicConfig, key: &str, to: &mut TopicConfig) {
    if let Some(value) = from.get(key) {
        to.set(key, value);
    }
}

/// The higher of two limits, where a negative one is no limit.
pub(super) fn longer(one: i64, other: i64) -> i64 {
    if one < 0 || other < 0 { UNLIMITED } else { one.max(other) }
}
