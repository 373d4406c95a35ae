//! Which of a topology's source topics a command is about.

use std::collections::BTreeSet;
use std::path::Path;

use crate::mirror::proofs::Invocation;
use crate::pattern::NamePattern;

/// Without names and patterns, all are meant.
#[derive(Clone, Default)]
pub(crate) struct TopicChoice {
    pub names: BTreeSet<String>,
    pub patterns: Vec<NamePattern>,
}

impl TopicChoice {
    /// What the commands that are offered as next steps start with.
    pub fn invocation(&self, file: &Path) -> Invocation {
        let mut topic_flags = String::new();
        for name in &self.names {
            topic_flags += &format!(" --topic {}", shell_word(name));
        }
        for pattern in &self.patterns {
            topic_flags += &format!(" --topics {}", shell_word(pattern.text()));
        }
        Invocation { file: shell_word(&file.to_string_lossy()), topic_flags }
    }

    pub(super) fn is_all(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub(super) fn is_by_name(&self) -> bool {
        !self.names.is_empty() && self.patterns.is_empty()
    }

    pub(super) fn holds(&self, topic: &str) -> bool {
        self.is_all()
            || self.names.contains(topic)
            || self.patterns.iter().any(|pattern| pattern.matches(topic))
    }
}

pub(crate) fn shell_word(text: &str) -> String {
    // Only a NUL cannot be quoted, and no argument has one.
    shlex::try_quote(text).map_or_else(|_| "''".into(), |word| word.into_owned())
}
