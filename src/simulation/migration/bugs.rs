//! Faults that earlier gates had, planted around the commands to show that the oracle sees them.

use super::answers::Brokers;
use super::scenario::{MIRROR_SUFFIX, mirror_of};
use crate::protocol::{GroupProtocol, Request, Response, TopicConfig};
use crate::record::{Partition, Position, Record};
use crate::simulation::scenario::NAME;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// The commands are shown the source's settings as the mirror's.
    IgnoresThatMirrorKeepsLess,
    /// They are told that no ACL hides a group.
    CountsHiddenGroupsAsNone,
    /// A move commits nothing for a partition in which the group had no offset.
    LeavesPartitionToReset,
    /// Every group is listed as one that its readers join.
    MovesGroupThatStillCommits,
    /// The stream keeps its version when its filter changes.
    AuditOutlivesOutput,
    /// A source's deletion records that it was retirable.
    CountsDeletedSourceAsDone,
}

impl Bug {
    pub fn false_config(self, brokers: &Brokers, topic: &str) -> Option<TopicConfig> {
        if self != Self::IgnoresThatMirrorKeepsLess {
            return None;
        }
        brokers.source().config(topic.strip_suffix(MIRROR_SUFFIX)?).cloned()
    }

    pub fn alter_request(self, brokers: &Brokers, request: &mut Request) {
        if let (Self::LeavesPartitionToReset, Request::OffsetCommit(commit)) = (self, request) {
            for (mirror, checkpoint) in &mut commit.checkpoints {
                let topic = mirror.topic.trim_end_matches(MIRROR_SUFFIX);
                let source = Partition::new(topic, mirror.number);
                // To Kafka, a negative offset is none.
                if brokers.source().offset_of(&commit.group, &source).is_none() {
                    checkpoint.position = Position::before(-1);
                }
            }
        }
    }

    pub fn alter_response(self, response: &mut Response) {
        if let (Self::MovesGroupThatStillCommits, Response::ListGroups(groups)) = (self, response) {
            for group in groups {
                group.protocol = GroupProtocol::Consumer;
            }
        }
    }

    pub fn follow_deletion(self, brokers: &Brokers, topic: &str) {
        let mut target = brokers.target();
        let state = target.partitions(&format!("__metamirror-{NAME}"));
        if self != Self::CountsDeletedSourceAsDone || state.is_empty() {
            return;
        }
        let promotion = serde_json::json!({
            "format": 1, "kind": "promotion", "topic": topic, "at_ms": 0, "mirror": mirror_of(topic),
            "source_ends": [], "mirror_ends": [], "native": 0, "output": "",
        });
        let retirable = serde_json::json!({
            "format": 1, "kind": "retirable", "topic": topic, "at_ms": 0, "holds": true, "scope": true,
        });
        for (kind, entry) in [("promotion", promotion), ("retirable", retirable)] {
            let record = Record::new("", entry.to_string()).with_key(format!("{kind}/{topic}"));
            target.write(&state[0], &[record]);
        }
    }
}
