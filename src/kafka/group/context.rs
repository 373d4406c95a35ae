//! What librdkafka calls back: rebalances, errors and log lines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::ffi;
use crate::log;
use crate::protocol::{Code, KafkaError, Membership};
use crate::record::Partition;
use crate::throttle::warn_throttled;

pub(crate) enum GroupEvent {
    /// Comes before the other events that it belongs to, and whenever the generation changes.
    Membership(Option<Membership>),
    Assigned(Vec<Partition>),
    /// Their offsets can still be committed. The group waits until the guard is dropped.
    Revoked(Vec<Partition>, mpsc::Sender<()>),
    /// Another member may have them already.
    Lost(Vec<Partition>),
}

pub(super) type Listener = Arc<dyn Fn(GroupEvent) + Send + Sync>;

pub(super) struct MemberContext {
    listener: Listener,
    state: Mutex<MemberState>,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct MemberState {
    membership: Option<Membership>,
    owned: Vec<Partition>,
    /// The member id under which `owned` was assigned.
    owner: Option<String>,
    /// The member is being replaced, and has given up its partitions for good.
    is_retired: bool,
}

impl MemberContext {
    pub fn new(listener: &Listener) -> Self {
        Self { listener: Arc::clone(listener), state: Mutex::default(), has_failed: false.into() }
    }

    /// The generation also changes without a rebalance of our own.
    pub fn report_membership(&self, consumer: &BaseConsumer<Self>) {
        let current = ffi::membership(consumer.client().native_client());
        let is_lost = consumer.assignment_lost();
        let mut state = self.state.lock();
        if state.owned.is_empty() {
            state.owner = current.as_ref().map(|membership| membership.member_id.clone());
        }
        // A new identity must never vouch for partitions that an earlier one was given.
        let is_owner =
            |membership: &Membership| state.owner.as_ref() == Some(&membership.member_id);
        let current = current.filter(|_| !is_lost);
        if !current.as_ref().is_none_or(is_owner) {
            drop(state);
            return self.retire();
        }
        if state.membership != current && !state.is_retired {
            state.membership.clone_from(&current);
            (self.listener)(GroupEvent::Membership(current));
        }
    }

    pub fn owns_partitions(&self) -> bool {
        !self.state.lock().owned.is_empty()
    }

    pub fn is_retired(&self) -> bool {
        self.state.lock().is_retired
    }

    /// Whether an error has come since the last call.
    pub fn take_failure(&self) -> bool {
        self.has_failed.swap(false, Ordering::Relaxed)
    }

    /// Nothing is reported afterwards.
    pub fn retire(&self) {
        let mut state = self.state.lock();
        state.is_retired = true;
        (self.listener)(GroupEvent::Membership(None));
        (self.listener)(GroupEvent::Lost(std::mem::take(&mut state.owned)));
    }

    fn report_rebalance(&self, is_assignment: bool, is_lost: bool, partitions: Vec<Partition>) {
        let mut state = self.state.lock();
        if state.is_retired {
            return;
        }
        if is_assignment {
            state.owned.extend_from_slice(&partitions);
            (self.listener)(GroupEvent::Assigned(partitions));
            return;
        }
        state.owned.retain(|owned| partitions.binary_search(owned).is_err());
        drop(state);
        if is_lost {
            (self.listener)(GroupEvent::Lost(partitions));
        } else {
            let (guard, released) = mpsc::channel();
            (self.listener)(GroupEvent::Revoked(partitions, guard));
            let _dropped = released.recv();
        }
    }
}

impl ConsumerContext for MemberContext {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_assignment = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let mut partitions = Vec::new();
        for entry in list.elements() {
            partitions.push(Partition::new(entry.topic(), entry.partition()));
        }
        partitions.sort_unstable();
        self.report_membership(consumer);
        self.report_rebalance(is_assignment, consumer.assignment_lost(), partitions);

        // librdkafka keeps the group's assignment apart from what it is told to fetch.
        let nothing = TopicPartitionList::new();
        let answered = match (consumer.rebalance_protocol(), is_assignment) {
            (RebalanceProtocol::Cooperative, true) => consumer.incremental_assign(&nothing),
            (RebalanceProtocol::Cooperative, false) => consumer.incremental_unassign(&nothing),
            (_, true) => consumer.assign(&nothing),
            (_, false) => consumer.unassign(),
        };
        if let Err(error) = answered {
            log::debug!("librdkafka: {error}");
        }
    }
}

impl ClientContext for MemberContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // CONFWARN is about the properties of producers. The others repeat an error event.
        let is_noise = matches!(facility, "CONFWARN" | "FAIL" | "FATAL" | "ERROR" | "TERMINATE");
        if matches!(level, RDKafkaLogLevel::Debug) {
            log::info!(facility, "librdkafka: {message}");
        } else if is_noise {
            log::debug!(facility, "librdkafka: {message}");
        } else {
            warn_throttled!("librdkafka", facility, facility, "librdkafka: {message}");
        }
    }

    fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
        self.has_failed.store(true, Ordering::Relaxed);
        let Some(code) = error.rdkafka_error_code() else { return };
        // The first only sums up other errors. The second is reported when the member is replaced.
        if matches!(code, RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::Fatal) {
            return;
        }
        // Codes below 0 are librdkafka's own.
        let message = match Code::try_from_code((code as i16).max(0)) {
            Some(code) => KafkaError::broker("the group's member", code, Some(reason)).to_string(),
            None => format!("the group's member: {reason}"),
        };
        warn_throttled!("group", &format!("{code:?}"), "{message}");
    }
}
