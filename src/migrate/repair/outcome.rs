//! What a repair does, or would do, to one topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::mirror::{Kind, RepairCause};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum RepairState {
    Refused,
    Planned,
    Repaired,
    Accepted,
    NothingToDo,
}

#[derive(Serialize)]
pub(crate) struct TopicRepair {
    pub topic: Arc<str>,
    pub state: RepairState,
    /// Why it is refused, and what to do.
    pub reason: Option<String>,
    /// How many records are appended to the mirror, by their cause.
    pub appended: BTreeMap<RepairCause, u64>,
    /// How many are set aside instead, as `run` would.
    pub dead_letters: u64,
    pub accepted: u64,
    /// The groups that read the mirror.
    pub groups: Vec<GroupRepeats>,
    /// Why there may be more of them.
    pub unseen_groups: Option<String>,
    /// The findings that remain.
    pub left: Vec<Left>,
}

#[derive(Serialize)]
pub(crate) struct GroupRepeats {
    pub group: String,
    /// How many of the appended records it may have had already.
    pub repeats: u64,
}

#[derive(Serialize)]
pub(crate) struct Left {
    pub kind: Kind,
    pub count: u64,
    pub why: Vec<&'static str>,
    pub remedy: String,
}

impl TopicRepair {
    pub(super) fn new(topic: &Arc<str>) -> Self {
        Self {
            topic: Arc::clone(topic),
            state: RepairState::NothingToDo,
            reason: None,
            appended: BTreeMap::new(),
            dead_letters: 0,
            accepted: 0,
            groups: Vec::new(),
            unseen_groups: None,
            left: Vec::new(),
        }
    }

    pub(super) fn refuse(&mut self, why: String) {
        (self.state, self.reason) = (RepairState::Refused, Some(why));
    }
}
