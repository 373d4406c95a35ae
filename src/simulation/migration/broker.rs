//! A cluster of one broker. It adds settings, cleaning and ACLs to the engine's model of Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::ledger::Kind;
use super::scenario::{DAY_MS, EPOCH_MS, MIRROR_SUFFIX};
use crate::batch::{RecordBatch, Stamp};
use crate::kafka::Members;
use crate::protocol::{
    self, Answers, Checkpoint, ClusterMetadata, Code, GroupProtocol, KafkaError, Metadata, Request,
    Response, TopicConfig,
};
use crate::record::{Partition, Position, Record};
use crate::simulation::cluster::{Cluster, each};
use crate::simulation::group::Group;
use crate::simulation::log::Log;
use crate::simulation::scenario::NAME;
use crate::simulation::stored_batch::{NO_PRODUCER, batch_of, records_of};

const ID: i32 = 0;
pub const INTERRUPTED: &str = "the command is interrupted";

#[derive(Default)]
pub struct Broker {
    name: &'static str,
    now: Duration,
    cluster: Cluster,
    /// A topic exists for as long as it is in here.
    configs: BTreeMap<Arc<str>, TopicConfig>,
    /// The groups that have ever had members, with the topics of their present ones.
    subscriptions: BTreeMap<String, BTreeSet<Arc<str>>>,
    /// ACLs keep these out of every list.
    hidden_groups: BTreeSet<String>,
    /// The mirrors refuse the messages of [`Kind::Awkward`].
    is_strict: bool,
    /// Offsets that somebody has committed for a group without being its member.
    outside_commits: Vec<(Arc<str>, Partition)>,
    has_cleaned: bool,
    /// How many more of a command's writes succeed, if it is to be interrupted.
    writes_left: Option<usize>,
}

impl Broker {
    pub fn new(name: &'static str, is_strict: bool) -> Self {
        Self { name, is_strict, ..Self::default() }
    }

    pub fn tick(&mut self, now: Duration) {
        self.now = now;
        self.cluster.tick(now, false);
    }

    pub fn now_ms(&self) -> i64 {
        EPOCH_MS + self.now.as_millis() as i64
    }

    pub fn create(&mut self, topic: &str, partitions: i32, settings: &TopicConfig) {
        self.cluster.create_topic(topic, partitions);
        let mut config = TopicConfig::default();
        config.set_default("cleanup.policy", "delete");
        config.set_default("retention.ms", 7 * DAY_MS);
        config.set_default("retention.bytes", -1);
        config.set_default("max.message.bytes", 1 << 20);
        for (key, value) in settings.overrides() {
            config.set(key, value);
        }
        self.configs.insert(topic.into(), config);
        for partition in self.partitions(topic) {
            self.cluster.log(&partition).elect(Some(ID));
        }
    }

    pub fn delete(&mut self, topic: &str) {
        self.configs.remove(topic);
        for group in self.cluster.groups.values_mut() {
            group.drop_offsets(topic);
        }
    }

    pub fn config(&self, topic: &str) -> Option<&TopicConfig> {
        self.configs.get(topic)
    }

    pub fn set(&mut self, topic: &str, key: &str, value: impl ToString) {
        if let Some(config) = self.configs.get_mut(topic) {
            config.set(key, value);
        }
    }

    /// None, if the topic does not exist.
    pub fn partitions(&self, topic: &str) -> Vec<Partition> {
        let mut partitions: Vec<_> = self.cluster.logs.keys().cloned().collect();
        partitions.retain(|at| *at.topic == *topic && self.configs.contains_key(topic));
        partitions
    }

    pub fn log(&self, partition: &Partition) -> &Log {
        &self.cluster.logs[partition]
    }

    pub fn write(&mut self, partition: &Partition, records: &[Record]) {
        self.cluster.log(partition).push(NO_PRODUCER, &batch_of(records));
    }

    /// A strict broker refuses awkward messages on a mirror, and any change of settings.
    pub fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// As `offsets.retention.minutes` does, for the topology's groups.
    pub fn expire_offsets(&mut self, topic: &str) {
        for (_, group) in self.cluster.groups.iter_mut().filter(|(name, _)| name.starts_with(NAME))
        {
            group.drop_offsets(topic);
        }
    }

    /// Compacts a table and removes its tombstones, unless one is younger than the topic allows.
    pub fn clean_tombstones(&mut self, topic: &str) {
        let kept_ms = self.config(topic).and_then(TopicConfig::tombstones_kept_ms);
        let Some(oldest_kept) = kept_ms.map(|millis| self.now_ms() - millis) else { return };
        for partition in self.partitions(topic) {
            let log = self.cluster.log(&partition);
            if log
                .readable_records()
                .all(|it| it.value.is_some() || it.timestamp < Some(oldest_kept))
            {
                self.has_cleaned |= !log.compact(true).is_empty();
            }
        }
    }

    /// Returns whether it was strict until now.
    pub fn relax(&mut self) -> bool {
        std::mem::take(&mut self.is_strict)
    }

    /// Applies each topic's retention and compaction. Tombstones stay.
    pub fn clean(&mut self) {
        let now_ms = self.now_ms();
        for (partition, log) in &mut self.cluster.logs {
            let Some(config) = self.configs.get(&partition.topic) else { continue };
            let start = log.start();
            let first_kept = log.readable_records().find(|it| !has_expired(config, it, now_ms));
            log.expire_before(first_kept.map_or(log.end(), |record| record.offset));
            self.has_cleaned |= log.start() > start;
            if is_compacted(config) {
                self.has_cleaned |= !log.compact(false).is_empty();
            }
        }
    }

    /// Removes all of a topic's records, as DeleteRecords does.
    pub fn purge(&mut self, topic: &str) {
        for partition in self.partitions(topic) {
            self.cluster.log(&partition).expire_before(i64::MAX);
        }
        self.has_cleaned = true;
    }

    pub fn delete_records(&mut self, partition: &Partition, before: i64) -> Result<(), Code> {
        if self.configs[&partition.topic].get("cleanup.policy") == Some("compact") {
            return Err(Code::PolicyViolation);
        }
        let start = self.log(partition).start();
        self.cluster.log(partition).expire_before(before);
        self.has_cleaned |= self.log(partition).start() > start;
        Ok(())
    }

    /// As an unclean election does. Consumers then go back to the new end.
    pub fn truncate(&mut self, partition: &Partition, batches: usize) {
        let log = self.cluster.log(partition);
        let kept = log.batches_from(log.start());
        log.truncate(batches.min(kept));
        log.forget_producers();
        let end = Checkpoint::at(Position::before(log.end()));
        for (_, group) in self.cluster.groups.iter_mut().filter(|(name, _)| !name.starts_with(NAME))
        {
            if group.checkpoint(partition).is_some_and(|at| at.position > end.position) {
                group.store(&[(partition.clone(), end.clone())].into());
            }
        }
        self.has_cleaned = true;
    }

    pub fn interrupt_after(&mut self, writes: Option<usize>) {
        self.writes_left = writes;
    }

    pub fn count_write(&mut self) -> Result<(), KafkaError> {
        if let Some(left) = &mut self.writes_left {
            *left = left.checked_sub(1).ok_or_else(|| KafkaError::lasting(INTERRUPTED))?;
        }
        Ok(())
    }

    pub fn has_cleaned(&self) -> bool {
        self.has_cleaned
    }

    /// The records that today's settings do not let the broker remove by that time.
    pub fn kept_until(&self, topic: &str, time_ms: i64) -> Vec<&Record<'static>> {
        let mut kept = Vec::new();
        for partition in self.partitions(topic) {
            let config = &self.configs[topic];
            let mut records: Vec<_> = self.log(&partition).readable_records().collect();
            records.retain(|record| !has_expired(config, record, time_ms));
            if is_compacted(config) {
                let last: BTreeMap<_, _> = records.iter().map(|it| (&it.key, *it)).collect();
                records = last.into_values().collect();
            }
            kept.extend(records);
        }
        kept
    }

    pub fn group(&mut self, name: &str) -> &mut Group {
        self.cluster.group(name)
    }

    /// Gives a group one member, or none if there are no topics.
    pub fn subscribe(&mut self, group: &str, topics: BTreeSet<Arc<str>>) {
        let members = &mut self.cluster.group(group).members;
        members.clear();
        if !topics.is_empty() {
            members.insert("reader".into(), Vec::new());
        }
        self.subscriptions.insert(group.into(), topics);
    }

    pub fn members_of(&self, group: &str) -> Members {
        let topics = self.subscriptions.get(group).cloned().unwrap_or_default();
        Members { count: self.cluster.groups[group].members.len(), topics }
    }

    pub fn offset_of(&self, group: &str, partition: &Partition) -> Option<i64> {
        Some(self.cluster.groups.get(group)?.checkpoint(partition)?.position.next_offset())
    }

    pub fn offsets_of(&self, group: &str) -> BTreeMap<Partition, Checkpoint> {
        let mut offsets = BTreeMap::new();
        for partition in self.cluster.logs.keys() {
            let found = self.cluster.groups[group].checkpoint(partition);
            offsets.extend(found.map(|checkpoint| (partition.clone(), checkpoint)));
        }
        offsets
    }

    pub fn take_outside_commits(&mut self) -> Vec<(Arc<str>, Partition)> {
        std::mem::take(&mut self.outside_commits)
    }

    pub fn hide(&mut self, group: &str) {
        self.hidden_groups.insert(group.into());
    }

    pub fn show_all_groups(&mut self) {
        self.hidden_groups.clear();
    }

    pub fn hides_groups(&self) -> bool {
        !self.hidden_groups.is_empty()
    }

    pub fn answer(&mut self, request: &Request) -> Result<Response, KafkaError> {
        let mut response = match request {
            Request::Metadata(request) => Response::Metadata(self.metadata(request)),
            Request::ListGroups(_) => Response::ListGroups(self.list_groups()),
            Request::Produce(request) => Response::Produce(each(request.batches.keys(), |at| {
                let (stamp, batch) = &request.batches[at];
                self.append(at, *stamp, batch).map(Position::before)
            })),
            _ => self.cluster.answer(self.now, ID, request)?,
        };
        match (request, &mut response) {
            (_, Response::Fetch(answer)) => self.refuse_deleted(&mut answer.partitions),
            (_, Response::ListOffsets(answers)) => self.refuse_deleted(answers),
            (Request::OffsetCommit(commit), Response::OffsetCommit(answers)) => {
                for partition in commit.checkpoints.keys() {
                    if commit.membership.is_none() && answers[partition].is_ok() {
                        self.outside_commits.push((commit.group.clone(), partition.clone()));
                    }
                }
            }
            _ => {}
        }
        Ok(response)
    }

    fn metadata(&self, request: &Metadata) -> ClusterMetadata {
        let mut topics = BTreeMap::new();
        for name in self.configs.keys() {
            if request.topics.as_ref().is_none_or(|asked| asked.contains(name)) {
                topics.insert(name.clone(), Ok(self.cluster.describe(name)));
            }
        }
        let cluster_id = Some(self.name.into());
        ClusterMetadata { cluster_id, brokers: vec![ID], controller: Some(ID), topics }
    }

    fn list_groups(&self) -> Vec<protocol::Group> {
        let mut listed = Vec::new();
        for (name, group) in &self.cluster.groups {
            let has_members = !group.members.is_empty();
            let exists = has_members || !self.offsets_of(name).is_empty();
            let was_joined = has_members || self.subscriptions.contains_key(&**name);
            if exists && !self.hidden_groups.contains(&**name) {
                listed.push(protocol::Group {
                    name: name.to_string(),
                    protocol: if was_joined {
                        GroupProtocol::Consumer
                    } else {
                        GroupProtocol::None
                    },
                    has_members: Some(has_members),
                });
            }
        }
        listed
    }

    fn append(&mut self, to: &Partition, stamp: Stamp, batch: &RecordBatch) -> Result<i64, Code> {
        if stamp.is_transactional && !self.cluster.is_in_transaction(stamp.producer, to) {
            return Err(Code::InvalidTxnState);
        }
        if self.is_strict
            && to.topic.ends_with(MIRROR_SUFFIX)
            && records_of(batch).iter().any(|record| Kind::Awkward.marks(record))
        {
            return Err(Code::InvalidRecord);
        }
        self.cluster.log(to).append(stamp, batch)
    }

    fn refuse_deleted<T>(&self, answers: &mut Answers<T>) {
        for (partition, answer) in answers {
            if !self.configs.contains_key(&partition.topic) {
                *answer = Err(refusal(Code::UnknownTopicOrPartition));
            }
        }
    }
}

pub fn refusal(code: Code) -> KafkaError {
    KafkaError::broker("the model", code, None)
}

// These read the settings by themselves, so that they share no mistake with the commands.
fn is_compacted(config: &TopicConfig) -> bool {
    config.get("cleanup.policy").is_some_and(|policy| policy.starts_with("compact"))
}

fn has_expired(config: &TopicConfig, record: &Record, time_ms: i64) -> bool {
    let retention_ms = config.number("retention.ms").unwrap();
    !is_compacted(config)
        && retention_ms >= 0
        && record.timestamp.is_some_and(|timestamp| timestamp + retention_ms < time_ms)
}
