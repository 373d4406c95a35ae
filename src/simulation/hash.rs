//! A hash of all requests of a run, which shows whether a change to the engine alters what it does.
//!
//! Only what goes on the wire is hashed, so that renaming a type or a field changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use xxhash_rust::xxh3::Xxh3Default;

use crate::engine::{Endpoint, Lane};
use crate::protocol::{
    Checkpoint, Destination, Fetch, FindCoordinator, Lookup, Membership, Produce, Request,
    TransactionalProducer,
};
use crate::record::Partition;

/// What Kafka's protocol has for a number or a length that is absent.
const ABSENT: i32 = -1;

#[derive(Default)]
pub struct RequestHash(Xxh3Default);

impl RequestHash {
    pub fn digest(&self) -> u64 {
        self.0.digest()
    }

    pub fn add(&mut self, now: Duration, worker: usize, endpoint: Endpoint, request: &Request) {
        self.number(now.as_nanos() as i64);
        self.size(worker);
        self.endpoint(endpoint);
        self.request(request);
    }

    fn endpoint(&mut self, endpoint: Endpoint) {
        self.number(endpoint.side as i64);
        self.number(match endpoint.to {
            Destination::AnyBroker => ABSENT,
            Destination::Broker(broker) => broker,
        });
        self.text(match endpoint.lane {
            Lane::Fetch => "fetch",
            Lane::QuietFetch => "quiet fetch",
            Lane::Search => "search",
            Lane::Produce => "produce",
            Lane::Control => "control",
            Lane::Coordinator => "coordinator",
        });
    }

    fn request(&mut self, request: &Request) {
        match request {
            Request::Metadata(request) => {
                self.api(ApiKey::Metadata);
                self.number(request.topics.as_ref().map_or(ABSENT, |topics| topics.len() as i32));
                for topic in request.topics.iter().flatten() {
                    self.text(topic);
                }
                self.number(request.with_permissions);
            }
            Request::Fetch(request) => self.fetch(request),
            Request::Produce(request) => self.produce(request),
            Request::ListOffsets(request) => {
                self.api(ApiKey::ListOffsets);
                self.lookup(request.lookup);
                self.size(request.partitions.len());
                for (partition, leader_epoch) in &request.partitions {
                    self.partition(partition);
                    self.number(leader_epoch.unwrap_or(ABSENT));
                }
            }
            Request::OffsetForLeaderEpoch(request) => {
                self.api(ApiKey::OffsetForLeaderEpoch);
                self.size(request.partitions.len());
                for (partition, question) in &request.partitions {
                    self.partition(partition);
                    self.number(question.current_epoch.unwrap_or(ABSENT));
                    self.number(question.earlier_epoch);
                }
            }
            Request::FindCoordinator(request) => {
                self.api(ApiKey::FindCoordinator);
                let (key_type, key) = match request {
                    FindCoordinator::Group(group) => ("group", group),
                    FindCoordinator::Transaction(id) => ("transaction", id),
                };
                self.text(key_type);
                self.text(key);
            }
            Request::HasMembers(_) => self.api(ApiKey::DescribeGroups),
            Request::ListGroups(_) => self.api(ApiKey::ListGroups),
            Request::OffsetFetch(request) => {
                self.api(ApiKey::OffsetFetch);
                self.text(&request.group);
                self.partitions(&request.partitions);
                self.number(request.requires_stable);
            }
            Request::OffsetCommit(request) => {
                self.api(ApiKey::OffsetCommit);
                self.commit(&request.group, request.membership.as_ref(), &request.checkpoints);
            }
            Request::InitProducerId(request) => {
                self.api(ApiKey::InitProducerId);
                self.nullable_text(request.transactional_id.as_deref());
                self.millis(request.transaction_timeout);
            }
            Request::AddPartitionsToTxn(request) => {
                self.api(ApiKey::AddPartitionsToTxn);
                self.producer(&request.owner);
                self.partitions(&request.partitions);
            }
            Request::AddOffsetsToTxn(request) => {
                self.api(ApiKey::AddOffsetsToTxn);
                self.producer(&request.owner);
                self.text(&request.group);
            }
            Request::TxnOffsetCommit(request) => {
                self.api(ApiKey::TxnOffsetCommit);
                self.producer(&request.owner);
                self.commit(&request.group, Some(&request.membership), &request.checkpoints);
            }
            Request::EndTxn(request) => {
                self.api(ApiKey::EndTxn);
                self.producer(&request.owner);
            }
        }
    }

    fn fetch(&mut self, request: &Fetch) {
        self.api(ApiKey::Fetch);
        self.millis(request.max_wait);
        self.size(request.min_bytes);
        self.size(request.max_bytes);
        self.nullable_text(request.rack.as_deref());
        if let Some(session) = &request.session {
            self.number(session.id);
            self.number(session.epoch);
            session.forgotten.iter().for_each(|(partition, _)| self.partition(partition));
        }
        self.size(request.partitions.len());
        for entry in &request.partitions {
            self.partition(&entry.partition);
            self.nullable_text(entry.topic_id.as_deref());
            self.number(entry.leader_epoch.unwrap_or(ABSENT));
            self.number(entry.position.next_offset());
            self.size(entry.max_bytes);
        }
    }

    fn produce(&mut self, request: &Produce) {
        self.api(ApiKey::Produce);
        self.nullable_text(request.transactional_id.as_deref());
        self.millis(request.timeout);
        self.size(request.batches.len());
        for (partition, (stamp, batch)) in &request.batches {
            self.partition(partition);
            self.bytes(&batch.header(*stamp));
            self.bytes(batch.body());
        }
    }

    fn lookup(&mut self, lookup: Lookup) {
        match lookup {
            Lookup::Start => self.text("earliest"),
            Lookup::StableEnd => self.text("latest, read_committed"),
            Lookup::HighWatermark => self.text("latest, read_uncommitted"),
            Lookup::Time(millis) => {
                self.text("timestamp");
                self.number(millis);
            }
        }
    }

    fn commit(
        &mut self,
        group: &str,
        membership: Option<&Membership>,
        checkpoints: &BTreeMap<Partition, Checkpoint>,
    ) {
        self.text(group);
        self.nullable_text(membership.map(|member| &*member.member_id));
        self.number(membership.map_or(ABSENT, |member| member.generation));
        self.nullable_text(membership.and_then(|member| member.instance_id.as_deref()));
        self.size(checkpoints.len());
        for (partition, checkpoint) in checkpoints {
            self.partition(partition);
            self.number(checkpoint.position.next_offset());
            self.number(checkpoint.leader_epoch.unwrap_or(ABSENT));
            self.text(&checkpoint.metadata());
        }
    }

    fn producer(&mut self, owner: &TransactionalProducer) {
        self.text(&owner.transactional_id);
        self.number(owner.producer.id);
        self.number(owner.producer.epoch);
    }

    fn partitions(&mut self, partitions: &[Partition]) {
        self.size(partitions.len());
        for partition in partitions {
            self.partition(partition);
        }
    }

    fn partition(&mut self, partition: &Partition) {
        self.text(&partition.topic);
        self.number(partition.number);
    }

    fn api(&mut self, key: ApiKey) {
        self.number(key as i16);
    }

    fn millis(&mut self, duration: Duration) {
        self.number(duration.as_millis() as i64);
    }

    fn nullable_text(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.text(text),
            None => self.number(ABSENT),
        }
    }

    fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    /// The length goes first, so that no two requests give the same bytes.
    fn bytes(&mut self, bytes: &[u8]) {
        self.size(bytes.len());
        self.0.update(bytes);
    }

    fn size(&mut self, size: usize) {
        self.number(size as i64);
    }

    fn number(&mut self, number: impl Into<i64>) {
        self.0.update(&number.into().to_be_bytes());
    }
}
