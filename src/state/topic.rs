//! Reads and writes the state topic. Only its first partition is used, so all entries have one order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::decisions::Decisions;
use super::entries::Entry;
use crate::batch::Codec;
use crate::clock::{Instant, now_ms};
use crate::job::Job;
use crate::kafka::{Change, Cluster, NewTopic, Producer, Scanner};
use crate::mirror::{SourceTopic, TopicOverrides};
use crate::protocol::{Code, KafkaError, Lookup, TopicConfig, TopicInfo};
use crate::record::{Partition, Position, Record};
use crate::throttle::warn_throttled;

const SETTINGS: &str = "`cleanup.policy=compact` and `message.timestamp.type=LogAppendTime`";
/// A broker logs each refusal, so one is believed for this long.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(60);
const BATCH_BYTES: usize = 500_000;

pub(crate) struct StateTopic {
    job: Arc<Job>,
    target: Arc<Cluster>,
    name: Arc<str>,
    decisions: Decisions,
    /// The topic's id, and how far that topic has been read.
    read: (Option<Arc<str>>, Position),
    refused_at: Option<Instant>,
}

/// An entry under its key; `None` removes the key.
pub(super) type Update = (String, Option<Entry>);

impl StateTopic {
    pub fn new(job: &Arc<Job>, target: &Arc<Cluster>) -> Self {
        Self::of_topology(job.name(), job, target)
    }

    /// That of any topology with the same target.
    pub fn of_topology(name: &str, job: &Arc<Job>, target: &Arc<Cluster>) -> Self {
        Self {
            job: Arc::clone(job),
            target: Arc::clone(target),
            name: state_topic_of(name).into(),
            decisions: Decisions::default(),
            read: Default::default(),
            refused_at: None,
        }
    }

    pub fn decisions(&self) -> &Decisions {
        &self.decisions
    }

    /// Reads what has been written since the last call. A topic that does not exist is empty.
    pub fn refresh(&mut self) -> Result<(), KafkaError> {
        if self.refused_at.is_some_and(|at| at.elapsed() < REFUSAL_LIFETIME) {
            return Ok(());
        }
        let info = match self.describe() {
            Ok(Some(info)) if info.may_read => info,
            Ok(None) => {
                self.reset(None);
                return Ok(());
            }
            Err(error) if error.code() != Some(Code::TopicAuthorizationFailed) => {
                return Err(error);
            }
            _ => {
                let name = &self.name;
                self.reset(Some(format!("the ACL Read on the topic `{name}` is missing")));
                return Ok(());
            }
        };
        let mut span = self.target.spans(&[self.partition()], Lookup::HighWatermark)?.remove(0);
        if info.id != self.read.0 || span.to < self.read.1 || self.decisions.refusal().is_some() {
            self.reset(None);
        }
        span.from = span.from.max(self.read.1);
        let mut scanner = Scanner::new(&self.target);
        scanner.open(std::slice::from_ref(&span));
        while let Some(record) = scanner.read()? {
            self.take(&record);
        }
        self.read = (info.id, span.to);
        Ok(())
    }

    /// Creates the topic if need be, with as many replicas as the mirrors have.
    pub fn prepare_to_write(&self, topics: &[SourceTopic]) -> Result<()> {
        let name = &self.name;
        match self.describe()? {
            Some(info) if info.may_read && info.may_write => {
                let config = self.target.configs(&[name])?.remove(&**name).unwrap_or_default();
                let is_fit = config.get("cleanup.policy") == Some("compact")
                    && config.overwrites_timestamps();
                if config.is_known() && !is_fit {
                    bail!("the topic `{name}` needs {SETTINGS}");
                }
                return Ok(());
            }
            Some(_) => bail!("the ACLs Read and Write on the topic `{name}` are needed"),
            None if !self.job.settings.create_topics => {
                bail!("the topic `{name}` does not exist; create it with {SETTINGS}")
            }
            None => {}
        }
        let mirrors = topics.iter().filter_map(|topic| topic.mirror.as_ref());
        let replication = mirrors.map(|mirror| mirror.info.replication).max();
        let new = design(name, &self.job.settings.topics, replication);
        if let Some(refusal) = self.target.create(&[new], Change::Apply)?.remove(name) {
            bail!("cannot create the topic `{name}`: {refusal}");
        }
        // It returns once the new partition has a leader.
        self.target.position(&self.partition(), Lookup::HighWatermark)?;
        Ok(())
    }

    pub fn write(&self, entries: Vec<Entry>) -> Result<()> {
        let updates = entries.into_iter().map(|entry| (entry.new_key(), Some(entry)));
        self.writer().write(updates)
    }

    /// Records what a command has seen, if the topic exists.
    pub fn record(&self, entries: Vec<Entry>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        match self.describe()? {
            None => Ok(()),
            Some(info) if info.may_write => self.write(entries),
            Some(_) => bail!("the ACL Write on the topic `{}` is missing", self.name),
        }
    }

    /// Lets an entry count that may not be in the topic.
    pub fn suppose(&mut self, entry: Entry) {
        self.decisions.suppose(entry);
    }

    /// Lets bad news count at once, and records it where that is allowed.
    pub fn take_back(&mut self, entries: Vec<Entry>) {
        if let Err(error) = self.record(entries.clone()) {
            warn_throttled!(
                "state",
                "lapse",
                "an audit has lapsed, and that cannot be recorded: {error:#}"
            );
        }
        entries.into_iter().for_each(|entry| self.suppose(entry));
    }

    pub fn remove(&self, keys: Vec<String>) -> Result<()> {
        self.writer().write(keys.into_iter().map(|key| (key, None)))
    }

    pub(super) fn writer(&self) -> Writer {
        Writer { producer: Producer::new(&self.target), topic: Arc::clone(&self.name) }
    }

    fn describe(&self) -> Result<Option<TopicInfo>, KafkaError> {
        self.target.describe(&[&self.name])?.remove(&self.name).transpose()
    }

    fn partition(&self) -> Partition {
        Partition::new(Arc::clone(&self.name), 0)
    }

    fn reset(&mut self, refusal: Option<String>) {
        self.refused_at = refusal.as_ref().map(|_| Instant::now());
        // While there is nothing to forget, what a command has supposed stays.
        if self.read != Default::default() || self.decisions.refusal() != refusal.as_deref() {
            self.decisions = refusal.map(Decisions::refused).unwrap_or_default();
            self.read = Default::default();
        }
    }

    fn take(&mut self, record: &Record) {
        let key = String::from_utf8_lossy(record.key.as_deref().unwrap_or_default()).into_owned();
        let entry = record.value.as_deref().map(Entry::parse).transpose().unwrap_or_else(|why| {
            let (name, offset) = (&self.name, record.offset);
            warn_throttled!(name, "entry", "offset {offset} of `{name}` is passed over: {why}");
            None
        });
        self.decisions.set(key, entry, record.timestamp.unwrap_or(0));
    }
}

pub(super) struct Writer {
    producer: Producer,
    topic: Arc<str>,
}

impl Writer {
    pub fn write(&mut self, updates: impl IntoIterator<Item = Update>) -> Result<()> {
        let mut updates = updates.into_iter().peekable();
        while updates.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && let Some((key, entry)) = updates.next()
            {
                let mut record =
                    Record::new(&*self.topic, "").with_key(key).with_timestamp(now_ms());
                record.value = entry.map(|entry| entry.to_bytes().into());
                bytes += record.size();
                batch.push(record);
            }
            let written = self.producer.deliver(&batch, Codec::None);
            written.with_context(|| format!("cannot write to `{}`", self.topic))?;
        }
        Ok(())
    }
}

/// No pattern takes a topic that starts with two underscores. A group's name may be any text.
pub(crate) fn state_topic_of(topology: &str) -> String {
    let is_legal = |c: &char| c.is_ascii_alphanumeric() || "._-".contains(*c);
    let legal: String = topology.chars().filter(is_legal).take(200).collect();
    if legal == topology {
        return format!("__metamirror-{legal}");
    }
    format!("__metamirror-{legal}-{:016x}", xxhash_rust::xxh3::xxh3_64(topology.as_bytes()))
}

/// The topic keeps its entries for good.
fn design(name: &Arc<str>, overrides: &TopicOverrides, replication: Option<i32>) -> NewTopic {
    let mut config = TopicConfig::default();
    config.set("cleanup.policy", "compact");
    // Locks expire by these timestamps, so they must come from one clock.
    config.set("message.timestamp.type", "LogAppendTime");
    if let Some(count) = overrides.config.get("min.insync.replicas") {
        config.set("min.insync.replicas", count);
    }
    let replication = overrides.replication.or(replication);
    NewTopic { name: Arc::clone(name), partitions: 1, replication, config }
}
