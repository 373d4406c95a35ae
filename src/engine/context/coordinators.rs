//! Which brokers coordinate the groups and the transactional id.

use std::collections::BTreeMap;

use crate::engine::clock::{Backoff, Clock};
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::protocol::{BrokerId, Code, ErrorKind, FindCoordinator, KafkaError};

pub(super) struct Coordinator {
    key: FindCoordinator,
    state: Search,
    backoff: Backoff,
    last_error: Option<KafkaError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    Unknown,
    Asked(RequestId),
    Known(BrokerId),
}

pub(super) type Coordinators = BTreeMap<CoordinatorRole, Coordinator>;

impl Coordinator {
    pub fn new(key: FindCoordinator) -> Self {
        Self { key, state: Search::Unknown, backoff: Backoff::default(), last_error: None }
    }

    pub fn broker(&self) -> Option<BrokerId> {
        match self.state {
            Search::Known(broker) => Some(broker),
            _ => None,
        }
    }

    /// Why it is not known.
    pub fn last_error(&self) -> Option<&KafkaError> {
        self.last_error.as_ref()
    }

    pub fn is_due_or_wake(&self, clock: &mut Clock) -> bool {
        self.state == Search::Unknown && self.backoff.is_over_or_wake(clock)
    }

    pub fn ask(&mut self, id: RequestId) -> FindCoordinator {
        self.state = Search::Asked(id);
        self.key.clone()
    }

    /// Returns an error that is worth a log line.
    pub fn on_answer(
        &mut self,
        clock: &Clock,
        id: RequestId,
        answer: Result<BrokerId, KafkaError>,
    ) -> Option<&KafkaError> {
        if self.state != Search::Asked(id) {
            return None;
        }
        self.last_error = answer.as_ref().err().cloned();
        match answer {
            Ok(broker) => {
                self.state = Search::Known(broker);
                self.backoff.reset();
            }
            Err(_) => {
                self.state = Search::Unknown;
                self.backoff.fail(clock);
            }
        }
        self.last_error.as_ref().filter(|error| !error.is_retriable() || self.backoff.is_lasting())
    }

    /// Takes in the error of a request to the coordinator, which may have moved or died.
    pub fn note_error(&mut self, error: &KafkaError) {
        let is_gone = match error.kind() {
            ErrorKind::Broker(code) => {
                matches!(code, Code::NotCoordinator | Code::CoordinatorNotAvailable)
            }
            ErrorKind::NotSent | ErrorKind::NoAnswer | ErrorKind::NotYet | ErrorKind::Lasting => {
                true
            }
        };
        if is_gone && self.broker().is_some() {
            self.state = Search::Unknown;
        }
    }
}
