//! Gathers the dead letters that a command has ended, for the state topic.

use std::collections::BTreeMap;

use super::replayer::Tried;
use crate::migrate::migration::Migration;
use crate::mirror::{RunBuilder, SourceTopic};
use crate::record::Partition;
use crate::state::{EndingKind, Entry};

#[derive(Default)]
pub(super) struct NewEndings(BTreeMap<Partition, RunBuilder>);

impl NewEndings {
    pub fn add(&mut self, tried: &Tried) {
        let source = tried.letter.source;
        let runs = self.0.entry(tried.topic.partition(source.partition)).or_default();
        runs.add(source.offset, tried.timestamps, tried.shares_offset);
    }

    pub fn entries(
        &self,
        migration: &Migration,
        end: impl Fn(&SourceTopic) -> EndingKind,
    ) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (partition, runs) in &self.0 {
            let topic = migration.topic(&partition.topic).expect("its dead letters were chosen");
            entries.extend(Entry::endings(topic, partition.number, runs.runs(), &end(topic)));
        }
        entries
    }
}
