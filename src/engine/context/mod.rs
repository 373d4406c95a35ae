//! What every part of the engine works with.

mod coordinators;
mod pending;

use std::sync::Arc;
use std::time::Duration;

use self::coordinators::{Coordinator, Coordinators};
use self::pending::Requests;
pub(super) use self::pending::{Outgoing, Purpose};
use super::clock::Clock;
use super::events::{Event, Observer};
use super::io::{CoordinatorRole, Endpoint, Lane, RequestId};
use super::memory::Memory;
use super::mode::positions_group;
use super::tuning::Tuning;
use crate::protocol::{BrokerId, FindCoordinator, KafkaError, Membership, Request};

/// For requests that a broker answers from memory. Short, so that a dead one is soon passed over.
const ANY_BROKER_TIMEOUT: Duration = Duration::from_secs(3);
/// A coordinator gives up on its own writes after 5 s.
const BROKER_TIMEOUT: Duration = Duration::from_secs(8);
/// A broker may look a time up in remote storage for one partition after another.
const MAX_SEARCH_TIMEOUTS: u32 = 16;

pub(super) struct Context {
    pub tuning: Tuning,
    pub clock: Clock,
    pub memory: Memory,
    pub requests: Requests,
    pub observer: Box<dyn Observer>,
    /// `None` while this worker is no member of its group.
    pub membership: Option<Membership>,
    coordinators: Coordinators,
}

impl Context {
    pub fn new(tuning: Tuning, observer: Box<dyn Observer>) -> Self {
        let mut context = Self {
            memory: Memory::new(tuning.memory_budget),
            tuning,
            clock: Clock::default(),
            requests: Requests::default(),
            observer,
            membership: None,
            coordinators: Coordinators::new(),
        };
        for role in [CoordinatorRole::SourceGroup, CoordinatorRole::PositionsGroup] {
            context.set_coordinator_key(role, FindCoordinator::Group(context.group_name(role)));
        }
        context
    }

    pub fn group_name(&self, role: CoordinatorRole) -> Arc<str> {
        match role {
            CoordinatorRole::PositionsGroup => positions_group(&self.tuning.name),
            _ => Arc::clone(&self.tuning.name),
        }
    }

    /// Sends a small request. Its time-out starts short, and grows to the one of the client properties.
    pub fn send(
        &mut self,
        purpose: Purpose,
        endpoint: Endpoint,
        request: impl Into<Request>,
    ) -> RequestId {
        let id = self.requests.next_id();
        self.send_as(id, purpose, endpoint, request);
        id
    }

    pub fn send_as(
        &mut self,
        id: RequestId,
        purpose: Purpose,
        endpoint: Endpoint,
        request: impl Into<Request>,
    ) {
        let is_for_any = endpoint == Endpoint::any(endpoint.side);
        let most = self.tuning.request_timeout(endpoint.side);
        let (timeout, max_timeout) = match endpoint.lane {
            Lane::Search => (most, most * MAX_SEARCH_TIMEOUTS),
            _ if is_for_any => (ANY_BROKER_TIMEOUT.min(most), most),
            _ => (BROKER_TIMEOUT.min(most), most),
        };
        let outgoing = Outgoing { id, purpose, endpoint, timeout, max_timeout, not_after: None };
        self.requests.send(&mut self.clock, outgoing, request);
    }

    pub fn set_coordinator_key(&mut self, role: CoordinatorRole, key: FindCoordinator) {
        self.coordinators.insert(role, Coordinator::new(key));
    }

    /// Gives `None` while the coordinator is not known, and then asks for it.
    pub fn find_coordinator(&mut self, role: CoordinatorRole) -> Option<Endpoint> {
        let coordinator = self.coordinators.get_mut(&role)?;
        if let Some(broker) = coordinator.broker() {
            return Some(Endpoint::new(role.side(), broker, Lane::Coordinator));
        }
        if coordinator.is_due_or_wake(&mut self.clock) {
            let id = self.requests.next_id();
            let request = coordinator.ask(id);
            self.send_as(id, Purpose::FindCoordinator(role), Endpoint::any(role.side()), request);
        }
        None
    }

    pub fn on_coordinator(
        &mut self,
        role: CoordinatorRole,
        id: RequestId,
        answer: Result<BrokerId, KafkaError>,
    ) {
        if let Some(coordinator) = self.coordinators.get_mut(&role)
            && let Some(error) = coordinator.on_answer(&self.clock, id, answer)
        {
            let what = match role {
                CoordinatorRole::Transaction => "find the transaction coordinator",
                _ => "find the group's coordinator",
            };
            self.observer.event(Event::Retrying(what, error));
        }
    }

    pub fn note_coordinator_error(&mut self, role: CoordinatorRole, error: &KafkaError) {
        if let Some(coordinator) = self.coordinators.get_mut(&role) {
            coordinator.note_error(error);
        }
    }

    pub fn why_no_coordinator(&self, role: CoordinatorRole) -> Option<&KafkaError> {
        self.coordinators.get(&role)?.last_error()
    }
}
