//! Writes a few records and waits for them, for replays and for the demo.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::client::Client;
use super::cluster::Cluster;
use crate::batch::{BatchWriter, Codec, Compressor, RecordBatch, Stamp};
use crate::protocol::{Code, Destination, InitProducerId, KafkaError, Produce, answer_for};
use crate::record::{Partition, Record};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeliveryEnd {
    Acknowledged,
    /// An attempt was not allowed. An earlier one may have been written.
    GivenUp,
}

pub(crate) struct Producer {
    client: Client,
    compressor: Compressor,
    /// What a partition's first batch is stamped with, once a producer id has been given.
    first_stamp: Option<Stamp>,
    next_stamps: HashMap<Partition, Stamp>,
}

impl Producer {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            client: Client::new(cluster.network()),
            compressor: Compressor::new(cluster.settings().compression_level()),
            first_stamp: None,
            next_stamps: HashMap::new(),
        }
    }

    /// Each partition's records go in one batch.
    pub fn deliver(&mut self, records: &[Record], codec: Codec) -> Result<(), KafkaError> {
        self.deliver_while(&|| true, records, codec).map(|_acknowledged| ())
    }

    /// As `deliver`, but `is_allowed` is asked just before each attempt.
    pub fn deliver_while(
        &mut self,
        is_allowed: &dyn Fn() -> bool,
        records: &[Record],
        codec: Codec,
    ) -> Result<DeliveryEnd, KafkaError> {
        let mut writers = BTreeMap::<Partition, BatchWriter>::new();
        for record in records {
            let partition = Partition::new(&*record.topic, record.partition);
            writers.entry(partition).or_default().append(record);
        }
        for (partition, writer) in writers {
            let batch = writer.finish(codec, &mut self.compressor);
            let sent = self.send(is_allowed, partition, &batch);
            if sent != Ok(DeliveryEnd::Acknowledged) {
                // The batch may have been written, so its sequence must not serve other records.
                self.first_stamp = None;
                self.next_stamps.clear();
                return sent;
            }
        }
        Ok(DeliveryEnd::Acknowledged)
    }

    fn send(
        &mut self,
        is_allowed: &dyn Fn() -> bool,
        partition: Partition,
        batch: &RecordBatch,
    ) -> Result<DeliveryEnd, KafkaError> {
        let first_stamp = self.first_stamp()?;
        let stamp = self.next_stamps.get(&partition).copied().unwrap_or(first_stamp);
        let request = Produce {
            transactional_id: None,
            timeout: REPLICATION_TIMEOUT,
            batches: [(partition.clone(), (stamp, batch.clone()))].into(),
        };
        let delivery = self.client.retry(DELIVERY_TIMEOUT, |attempt| {
            let leader = Destination::Broker(attempt.leaders(&[&partition])?[0].broker);
            if !is_allowed() {
                return Ok(DeliveryEnd::GivenUp);
            }
            let answers = attempt.call_slowly(leader, request.clone(), REPLICATION_TIMEOUT);
            match answer_for(&answers, &partition) {
                Err(error) if error.code() != Some(Code::DuplicateSequenceNumber) => Err(error),
                _ => Ok(DeliveryEnd::Acknowledged),
            }
        })?;
        self.next_stamps.insert(partition, stamp.after(batch.records()));
        Ok(delivery)
    }

    fn first_stamp(&mut self) -> Result<Stamp, KafkaError> {
        if let Some(stamp) = self.first_stamp {
            return Ok(stamp);
        }
        let request =
            InitProducerId { transactional_id: None, transaction_timeout: DELIVERY_TIMEOUT };
        let producer = self.client.retry(DELIVERY_TIMEOUT, |attempt| {
            attempt.call(Destination::AnyBroker, request.clone())
        })?;
        Ok(*self.first_stamp.insert(Stamp { producer, sequence: 0, is_transactional: false }))
    }
}
