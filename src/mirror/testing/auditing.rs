//! Audits topics in memory.

use super::fixtures::{NOW_MS, processor};
use super::topics::Topics;
use crate::mirror::audit::{
    AuditOptions, Audited, AuditedPartition, Boundary, Damage, SoundPoint, audit,
};
use crate::mirror::log::Log;
use crate::mirror::promise::Guarantee;
use crate::record::Position;

#[derive(Clone, Default)]
pub struct Auditing {
    pub guarantee: Guarantee,
    pub is_promoted: bool,
    pub accept_gaps: Vec<String>,
    pub accepted: Damage,
    /// Without it, the topology has reached the source's end.
    pub committed: Option<Position>,
    /// 0.1.0 has written what lies before it in the mirror.
    pub current_rules_from: Position,
}

impl Auditing {
    pub fn whole(&self, topics: &mut Topics) -> Audited {
        self.run(topics, None).unwrap()
    }

    /// `None` if the point has lapsed.
    pub fn run(&self, topics: &mut Topics, resume_from: Option<&SoundPoint>) -> Option<Audited> {
        let (topic, source) = (topics.topic.clone(), topics.logs.source.bounds());
        let committed = self.committed.unwrap_or(source.end).max(source.start);
        let partition = AuditedPartition {
            topic: &topic,
            window: source.start..committed,
            first: source.start,
            committed: Some(committed),
            committed_by_now: None,
            letters: topics.letters(&topic),
            are_dead_letters_cut: false,
            are_vanished_given_up: false,
            promoted: self.is_promoted.then_some(Boundary::TO_COME),
            promoted_until: Position::MAX,
            current_rules_from: self.current_rules_from,
            doubt_before: Position::default(),
            accepted: &self.accepted,
            resume_from,
            processor: processor(&topic),
            source_lookup: &mut topics.logs.source.clone(),
            logs: &mut topics.logs,
            now_ms: NOW_MS,
        };
        let options = AuditOptions {
            guarantee: self.guarantee,
            accept_gaps: &self.accept_gaps,
            has_since: false,
            has_until: false,
            max_named: 1000,
            with_digests: false,
            checks_all_twice: false,
        };
        audit(partition, options, &mut |_| {}).unwrap()
    }
}
