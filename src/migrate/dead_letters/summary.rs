//! Counts the dead letters that a command meets, for its output.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::record::{Provenance, excerpt};

/// Other programs may write to a dead-letter topic, with any number of reasons.
const MAX_ROWS: usize = 10_000;

/// Dead letters of one topic that have something in common, with the first of them.
#[derive(Serialize)]
pub(crate) struct LetterRow {
    pub topic: String,
    pub reason: String,
    /// Absent in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'static str>,
    pub count: u64,
    pub partition: i32,
    pub offset: i64,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct LetterSummary {
    rows: BTreeMap<(String, Option<&'static str>, String), LetterRow>,
    has_failures: bool,
}

impl LetterSummary {
    pub fn into_rows(self) -> Vec<LetterRow> {
        self.rows.into_values().collect()
    }

    /// Whether the command has left any undone.
    pub fn has_failures(&self) -> bool {
        self.has_failures
    }

    pub(super) fn note_failure(&mut self) {
        self.has_failures = true;
    }

    pub(super) fn add(
        &mut self,
        source: Provenance,
        outcome: Option<&'static str>,
        reason: &str,
        message: &str,
    ) {
        let Provenance { topic, partition, offset } = source;
        let reason = if self.rows.len() < MAX_ROWS {
            excerpt(reason.as_bytes(), 80)
        } else {
            "(others)".into()
        };
        let first = || LetterRow {
            topic: topic.into(),
            reason: reason.clone(),
            outcome,
            count: 0,
            partition,
            offset,
            message: excerpt(message.as_bytes(), 300),
        };
        self.rows.entry((topic.to_owned(), outcome, reason.clone())).or_insert_with(first).count +=
            1;
    }
}
