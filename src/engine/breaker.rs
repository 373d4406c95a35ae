//! The optional limit on a partition's dead letters.

use std::collections::VecDeque;

use schemars::JsonSchema;
use serde::Deserialize;

/// Halts a partition that would have more than `max_dead_letters` within `window` offsets.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Breaker {
    /// The most dead letters that are let through.
    pub max_dead_letters: u16,
    /// The length of the stretch in which they are counted. Default 1000.
    #[serde(default = "Breaker::default_window")]
    pub window: u32,
}

impl Breaker {
    fn default_window() -> u32 {
        1000
    }

    /// Adds `offset` to a partition's `recent` dead letters, unless it is one too many.
    pub(super) fn try_count(self, recent: &mut VecDeque<i64>, offset: i64) -> bool {
        // Those at or after `offset` were rewound, and will come again.
        recent.truncate(recent.partition_point(|earlier| *earlier < offset));
        recent
            .drain(..recent.partition_point(|earlier| offset - earlier >= i64::from(self.window)));
        recent.push_back(offset);
        recent.len() <= usize::from(self.max_dead_letters)
    }
}
