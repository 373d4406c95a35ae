//! The changes to output topics that are planned, and what the target has said to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::follower::NewSettings;
use crate::kafka::{NewTopic, Refusals, Settings};
use crate::mirror::SourceTopic;

/// What `run` would change on the target, or has changed.
#[derive(Default)]
pub(crate) struct Forecast {
    pub(super) new_topics: BTreeMap<Arc<str>, NewTopic>,
    pub(super) partition_counts: BTreeMap<Arc<str>, i32>,
    pub(super) refusals: Refusals,
    /// For each new dead-letter topic, the `retention.ms` to ask for if no limit at all is refused.
    pub(super) least_letter_retention: BTreeMap<Arc<str>, i64>,
    pub(super) new_settings: NewSettings,
    /// They stop no mirroring.
    pub(super) refused_settings: Refusals,
}

impl Forecast {
    pub fn new_topic(&self, name: &str) -> Option<&NewTopic> {
        self.new_topics.get(name)
    }

    /// What `run` would set on a mirror that exists.
    pub fn accepted_settings(&self, mirror: &str) -> Option<&Settings> {
        self.new_settings.get(mirror).filter(|_| !self.refused_settings.contains_key(mirror))
    }

    /// Why the target will not give a source the outputs that it needs.
    pub fn refusal(&self, topic: &SourceTopic) -> Option<String> {
        for name in [&topic.route.mirror, &topic.route.dead_letters] {
            if let Some(error) = self.refusals.get(name) {
                let verb =
                    if self.new_topics.contains_key(name) { "create" } else { "add partitions to" };
                return Some(format!("cannot {verb} `{name}`: {error}"));
            }
        }
        None
    }

    pub(super) fn is_empty(&self) -> bool {
        self.new_topics.is_empty() && self.partition_counts.is_empty()
    }

    pub(super) fn is_accepted(&self, name: &str) -> bool {
        let is_asked =
            self.new_topics.contains_key(name) || self.partition_counts.contains_key(name);
        is_asked && !self.refusals.contains_key(name)
    }

    /// Whether a change that the target has accepted for this source does not show yet.
    pub(super) fn is_under_way(&self, topic: &SourceTopic) -> bool {
        let lacks_mirror = topic.mirror.is_none() || topic.lacks_mirror_partitions();
        (lacks_mirror && self.is_accepted(&topic.route.mirror))
            || (topic.dead_letters.is_none() && self.is_accepted(&topic.route.dead_letters))
    }
}
