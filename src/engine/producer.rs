//! The producer id, and the next sequence number for each partition that is written.

use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use super::clock::Backoff;
use super::context::{Context, Purpose};
use super::events::Event;
use super::io::{ClusterSide, CoordinatorRole, Endpoint, RequestId};
use super::rewind::Rewind;
use crate::batch::{ProducerId, Stamp};
use crate::protocol::{Code, FindCoordinator, InitProducerId, KafkaError, TransactionalProducer};
use crate::record::Partition;

/// A transaction cannot end while one of its partitions has no leader, and its id is stuck with it.
const STUCK_ID_TIMEOUT: Duration = Duration::from_secs(3);

/// A batch's place in a partition's sequence.
pub(super) struct SequenceRange {
    pub partition: Partition,
    pub stamp: Stamp,
    _holder: Rc<()>,
}

struct Sequence {
    next: Stamp,
    /// Alive while a claim is.
    holder: Weak<()>,
}

pub(super) struct Producer {
    id: Option<ProducerId>,
    /// Never shared. Zombies are fenced through the group, so a new process needs no stable name.
    transactional_id: Option<Arc<str>>,
    unique_name: String,
    renames: u32,
    sequences: HashMap<Partition, Sequence>,
    request: Option<RequestId>,
    backoff: Backoff,
    stuck_since: Option<Duration>,
    last_error: Option<KafkaError>,
    /// Set when the open transaction can no longer be committed.
    failure: Option<Rewind>,
}

impl Producer {
    /// `unique_name` starts the transactional ids, and so must start with the topology's name.
    pub fn new(context: &mut Context, unique_name: String) -> Self {
        let mut producer = Self {
            id: None,
            transactional_id: None,
            unique_name,
            renames: 0,
            sequences: HashMap::new(),
            request: None,
            backoff: Backoff::default(),
            stuck_since: None,
            last_error: None,
            failure: None,
        };
        if context.tuning.mode.is_transactional() {
            producer.rename(context);
        }
        producer
    }

    pub fn is_ready(&self) -> bool {
        self.id.is_some() && self.failure.is_none()
    }

    pub fn why_not_ready(&self, context: &Context) -> String {
        match context.why_no_coordinator(CoordinatorRole::Transaction).or(self.last_error.as_ref())
        {
            Some(error) => format!("cannot start the producer: {error}"),
            None => "starting the producer".into(),
        }
    }

    pub fn transactional_id(&self) -> Option<Arc<str>> {
        self.transactional_id.clone()
    }

    pub fn transactional(&self) -> Option<TransactionalProducer> {
        let producer = self.id.filter(|_| self.is_ready())?;
        Some(TransactionalProducer { transactional_id: self.transactional_id()?, producer })
    }

    pub fn initialize(&mut self, context: &mut Context) {
        if self.id.is_some()
            || self.request.is_some()
            || !self.backoff.is_over_or_wake(&mut context.clock)
        {
            return;
        }
        let endpoint = match self.transactional_id {
            Some(_) => context.find_coordinator(CoordinatorRole::Transaction),
            None => Some(Endpoint::any(ClusterSide::Target)),
        };
        if let Some(endpoint) = endpoint {
            let request = InitProducerId {
                transactional_id: self.transactional_id(),
                transaction_timeout: context.tuning.client.transaction_timeout,
            };
            self.request = Some(context.send(Purpose::InitProducer, endpoint, request));
        }
    }

    pub fn on_initialized(
        &mut self,
        context: &mut Context,
        answer: Result<ProducerId, KafkaError>,
    ) {
        self.request = None;
        let error = match answer {
            Ok(id) => {
                self.id = Some(id);
                self.backoff.reset();
                self.stuck_since = None;
                self.last_error = None;
                return;
            }
            Err(error) => error,
        };
        context.note_coordinator_error(CoordinatorRole::Transaction, &error);
        self.backoff.fail(&context.clock);
        if !error.is_retriable() || self.backoff.is_lasting() {
            context.observer.event(Event::Retrying("start the producer", &error));
        }
        if error.code() == Some(Code::ConcurrentTransactions) {
            let since = *self.stuck_since.get_or_insert(context.clock.elapsed());
            if context.clock.since(since) > STUCK_ID_TIMEOUT {
                self.rename(context);
            }
        }
        self.last_error = Some(error);
    }

    /// Takes the next place in a partition's sequence. With `is_exclusive` it waits until earlier
    /// claims are gone, so that tasks which share the partition cannot break each other's sequence.
    pub fn claim(
        &mut self,
        partition: &Partition,
        records: i32,
        is_exclusive: bool,
    ) -> Option<SequenceRange> {
        let first = Stamp {
            producer: self.id.filter(|_| self.is_ready())?,
            sequence: 0,
            is_transactional: self.transactional_id.is_some(),
        };
        let sequence = self.sequences.entry(partition.clone());
        let sequence = sequence.or_insert(Sequence { next: first, holder: Weak::new() });
        if is_exclusive && sequence.holder.strong_count() > 0 {
            return None;
        }
        let holder = Rc::new(());
        sequence.holder = Rc::downgrade(&holder);
        let stamp = sequence.next;
        sequence.next = stamp.after(records);
        Some(SequenceRange { partition: partition.clone(), stamp, _holder: holder })
    }

    /// Gives back a claim and all later ones. No broker may have taken any of their batches.
    pub fn give_back(&mut self, claim: &SequenceRange) {
        if let Some(sequence) = self.sequences.get_mut(&claim.partition) {
            sequence.next = claim.stamp;
        }
    }

    /// Gives up a claim whose batch may have been written. Its sequence numbers must never serve
    /// other records, since a broker would acknowledge those as duplicates and drop them.
    pub fn abandon(&mut self, context: &mut Context, claim: &SequenceRange, why: &Rewind) {
        if self.transactional_id.is_some() {
            return self.fail(why);
        }
        context.observer.event(Event::Abort(&format_args!("{}: {why}", claim.partition)));
        // Outside transactions a broker keeps the epoch for each partition, and takes a higher one
        // on trust. That also fences the old batch if it is still on its way.
        let ProducerId { id, epoch } = claim.stamp.producer;
        match (self.sequences.get_mut(&claim.partition), epoch.checked_add(1)) {
            (Some(sequence), Some(epoch)) if epoch < i16::MAX => {
                sequence.next =
                    Stamp { producer: ProducerId { id, epoch }, sequence: 0, ..claim.stamp };
            }
            _ => {
                self.sequences.remove(&claim.partition);
                self.id.take_if(|current| current.id == id);
            }
        }
    }

    /// Dooms the open transaction.
    pub fn fail(&mut self, why: &Rewind) {
        if self.id.is_some() {
            self.failure.get_or_insert_with(|| why.clone());
        }
    }

    /// After a failure the producer starts anew, which aborts its transaction.
    pub fn take_failure(&mut self) -> Option<Rewind> {
        let failure = self.failure.take()?;
        self.id = None;
        self.sequences.clear();
        Some(failure)
    }

    fn rename(&mut self, context: &mut Context) {
        let id: Arc<str> = format!("{}-{}", self.unique_name, self.renames).into();
        context.set_coordinator_key(
            CoordinatorRole::Transaction,
            FindCoordinator::Transaction(Arc::clone(&id)),
        );
        self.transactional_id = Some(id);
        self.renames += 1;
        self.stuck_since = None;
        self.backoff.reset();
    }
}
