//! What an operator has asked for.

use std::time::Duration;

use super::choice::GroupChoice;
use crate::migrate::groups::{ConsumerGroup, GroupOnTopic};
use crate::state::Side;

pub(crate) struct MoveOptions {
    pub groups: GroupChoice,
    pub to: Side,
    pub overwrite: bool,
    /// The operator vouches for offsets that a group has got on its new side by itself.
    pub accepts_existing: bool,
    /// A group may move although it reads topics that do not.
    pub leaves_behind: bool,
    /// How long to wait for members to stop, and for the mirror to reach a group.
    pub wait: Duration,
    pub apply: bool,
}

impl MoveOptions {
    pub(super) fn accepts(&self, consumer: &ConsumerGroup) -> bool {
        let has_arrived = |on_topic: &GroupOnTopic| {
            on_topic.is_on(self.to) && !on_topic.on(self.from()).is_assigned
        };
        self.accepts_existing && consumer.topics.values().all(has_arrived)
    }

    pub(super) fn from(&self) -> Side {
        match self.to {
            Side::Source => Side::Mirror,
            Side::Mirror => Side::Source,
        }
    }
}
