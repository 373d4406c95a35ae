//! What a topology promises about its mirrors: from where on they have the source, and how often.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::protocol::Lookup;

/// What is promised about duplicates. Nothing is lost under either.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum Guarantee {
    /// First copies are in source order; a failure can add later copies.
    #[default]
    AtLeastOnce,
    /// Readers with `isolation.level=read_committed` see each record once.
    ExactlyOnce,
}

/// Where a partition without a committed offset starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StartAt {
    #[default]
    Earliest,
    Latest,
    /// In epoch milliseconds.
    Time(i64),
}

/// As a topology says it.
impl std::fmt::Display for StartAt {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Earliest => formatter.write_str("earliest"),
            Self::Latest => formatter.write_str("latest"),
            Self::Time(millis) => match jiff::Timestamp::from_millisecond(millis) {
                Ok(time) => write!(formatter, "{time}"),
                Err(_) => write!(formatter, "{millis}"),
            },
        }
    }
}

impl StartAt {
    /// How to ask a broker for that place.
    pub fn lookup(self) -> Lookup {
        match self {
            Self::Earliest => Lookup::Start,
            // No record has reached this time, so it stands for the end.
            Self::Latest => Lookup::Time(i64::MAX),
            Self::Time(millis) => Lookup::Time(millis),
        }
    }
}

/// What the topology sets on the topics that are created, in place of what follows from the source.
#[derive(Clone, Default)]
pub(crate) struct TopicOverrides {
    pub replication: Option<i32>,
    pub config: BTreeMap<String, String>,
    /// The settings that are never sent, since the target would refuse them. That asks for no value.
    pub left_out: BTreeSet<String>,
}

impl TopicOverrides {
    /// Whether the topology has its own say about a setting, so that it never follows the source.
    pub fn decides(&self, key: &str) -> bool {
        self.config.contains_key(key) || self.left_out.contains(key)
    }
}
