//! Writes what an audit finds to the state topic while it goes on, so that an interruption loses little.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use crate::clock::Instant;
use crate::log;
use crate::migrate::migration::Migration;
use crate::state::{Audit, Entry, StateTopic};

const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Recorder<'m> {
    migration: &'m Migration,
    /// `None` where nothing is to be recorded.
    writer: Option<Mutex<Writer>>,
}

struct Writer {
    topic: StateTopic,
    /// By key.
    waiting: BTreeMap<String, Audit>,
    written: BTreeMap<String, Audit>,
    /// The keys for which another command has recorded bad news since this audit began.
    overtaken: BTreeSet<String>,
    written_at: Instant,
}

impl<'m> Recorder<'m> {
    /// The state topic must have been prepared.
    pub fn new(migration: &'m Migration) -> Self {
        let topic = StateTopic::new(migration.job(), &migration.clusters().target);
        let writer = Writer {
            topic,
            waiting: BTreeMap::new(),
            written: BTreeMap::new(),
            overtaken: BTreeSet::new(),
            written_at: Instant::now(),
        };
        Self { migration, writer: Some(Mutex::new(writer)) }
    }

    pub fn none(migration: &'m Migration) -> Self {
        Self { migration, writer: None }
    }

    /// A write that fails is tried again when a later audit is added.
    pub fn add(&self, audit: Audit) {
        let Some(mut writer) = self.writer.as_ref().map(Mutex::lock) else { return };
        writer.waiting.insert(Audit::key(&audit.topic, audit.partition), audit);
        if writer.written_at.elapsed() >= INTERVAL
            && let Err(error) = writer.flush(self.migration)
        {
            log::debug!("cannot record the audit's progress: {error:#}");
        }
    }

    pub fn finish(self) -> Result<()> {
        self.writer.map_or(Ok(()), |writer| writer.into_inner().flush(self.migration))
    }
}

impl Writer {
    fn flush(&mut self, migration: &Migration) -> Result<()> {
        let written = self.write(migration);
        self.written_at = Instant::now();
        written
    }

    fn write(&mut self, migration: &Migration) -> Result<()> {
        self.topic.refresh()?;
        // Another command may have seen something meanwhile that this audit has passed already.
        self.waiting.retain(|key, ours| {
            let at_start = migration.decisions().any_audit(&ours.topic, ours.partition);
            let stored = self.topic.decisions().any_audit(&ours.topic, ours.partition);
            let is_news = stored != self.written.get(key).or(at_start);
            if is_news && stored.is_some_and(Audit::is_bad_news) {
                self.overtaken.insert(key.clone());
            }
            if !self.overtaken.contains(key) {
                return true;
            }
            *ours = ours.lapsed();
            ours.verdict.is_some()
        });
        self.topic.write(
            self.waiting.values().map(|audit| Entry::Audit(audit.clone().into())).collect(),
        )?;
        self.written.append(&mut self.waiting);
        Ok(())
    }
}
