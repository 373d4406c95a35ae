//! Which of a topology's source topics a command is about.

use std::collections::BTreeSet;

use crate::pattern::NamePattern;

/// Without names and patterns, all are meant.
#[derive(Clone, Default)]
pub(crate) struct TopicChoice {
    pub names: BTreeSet<String>,
    pub patterns: Vec<NamePattern>,
}

impl TopicChoice {
    pub(super) fn holds(&self, topic: &str) -> bool {
        (self.names.is_empty() && self.patterns.is_empty())
            || self.names.contains(topic)
            || self.patterns.iter().any(|pattern| pattern.matches(topic))
    }
}
