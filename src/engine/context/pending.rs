//! The requests that await an answer, and their time-outs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::engine::clock::Clock;
use crate::engine::io::{ClusterSide, CoordinatorRole, Endpoint, Lane, Output, RequestId};
use crate::protocol::{BrokerId, Destination, Request, Transit};

/// After this long without an answer, it is worth asking whether the broker still leads.
const OVERDUE_AFTER: Duration = Duration::from_secs(2);
/// What is left to a request whose broker or connection is in doubt. A sound one needs no longer.
const TIMEOUT_IN_DOUBT: Duration = Duration::from_secs(2);
/// A longer time-out is kept for this many times its length after it was last needed.
const PATIENCE_LIFETIMES: u32 = 4;

/// Who gets the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Metadata(ClusterSide),
    FindCoordinator(CoordinatorRole),
    Start,
    Ends,
    Lookback,
    Fetch,
    InitProducer,
    Produce,
    /// An OffsetCommit, or a step of a transaction.
    Commit,
    Copy,
}

pub struct Outgoing {
    pub id: RequestId,
    pub purpose: Purpose,
    pub endpoint: Endpoint,
    pub timeout: Duration,
    /// The most that the time-out grows to on a connection that keeps timing out.
    pub max_timeout: Duration,
    pub not_after: Option<Duration>,
}

struct Pending {
    purpose: Purpose,
    endpoint: Endpoint,
    least_timeout: Duration,
    timeout: Duration,
    sent_at: Duration,
    /// `None` while the request is held.
    deadline: Option<Duration>,
    /// `None` once it has been reported.
    overdue_at: Option<Duration>,
}

/// The time-out of a connection on which a shorter one has not been enough.
#[derive(Clone, Copy)]
struct Patience {
    timeout: Duration,
    needed_at: Duration,
}

#[derive(Default)]
pub struct Requests {
    last_id: u64,
    pending: BTreeMap<RequestId, Pending>,
    patience: BTreeMap<Endpoint, Patience>,
    /// The end of the latest throttle on each connection that has had one.
    throttled_until: BTreeMap<Endpoint, Duration>,
    outputs: VecDeque<Output>,
}

impl Requests {
    /// A partition notes the id of the request that it waits for, and ignores any other answer.
    pub fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }

    pub fn send(&mut self, clock: &mut Clock, outgoing: Outgoing, request: impl Into<Request>) {
        let Outgoing { id, purpose, endpoint, timeout: least, max_timeout: most, not_after } =
            outgoing;
        let timeout = self.grown_timeout(clock, endpoint).unwrap_or(least).min(most).max(least);
        let now = clock.elapsed();
        let pending = Pending {
            purpose,
            endpoint,
            least_timeout: least,
            timeout,
            sent_at: now,
            deadline: Some(now + timeout),
            overdue_at: Some(now + OVERDUE_AFTER),
        };
        assert!(self.pending.insert(id, pending).is_none(), "an id serves one request");
        self.outputs.push_back(Output::Send { id, endpoint, request: request.into(), not_after });
        clock.wake_at(now + timeout.min(OVERDUE_AFTER));
    }

    pub fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// A time-out does not run while a connection is set up or throttled.
    pub fn note_transit(&mut self, clock: &Clock, id: RequestId, transit: Transit) {
        let (Some(pending), now) = (self.pending.get_mut(&id), clock.elapsed()) else { return };
        match transit {
            Transit::Held => pending.deadline = None,
            Transit::Released => {
                pending.sent_at = now;
                pending.deadline = Some(now + pending.timeout);
            }
            Transit::Throttled(duration) => {
                let endpoint = pending.endpoint;
                self.throttled_until.insert(endpoint, now + duration);
                for behind in self.pending.values_mut().filter(|other| other.endpoint == endpoint) {
                    behind.deadline = behind.deadline.map(|_| now + duration + behind.timeout);
                }
            }
        }
    }

    /// The end of the connection's latest throttle, which may be past.
    pub fn throttled_until(&self, endpoint: Endpoint) -> Option<Duration> {
        self.throttled_until.get(&endpoint).copied()
    }

    /// The end of the latest throttle on any connection that carries batches.
    pub fn writes_throttled_until(&self) -> Duration {
        let of_writes = self.throttled_until.iter().filter(|(at, _)| at.lane == Lane::Produce);
        of_writes.map(|(_, until)| *until).max().unwrap_or_default()
    }

    pub fn are_writes_throttled(&self, clock: &Clock) -> bool {
        self.writes_throttled_until() > clock.elapsed()
    }

    /// `None` for a request that has been given up.
    pub fn finish(&mut self, clock: &Clock, id: RequestId) -> Option<Purpose> {
        let pending = self.pending.remove(&id)?;
        if let Some(patience) = self.patience.get_mut(&pending.endpoint)
            && clock.since(pending.sent_at) > pending.least_timeout
        {
            patience.needed_at = clock.elapsed();
        }
        Some(pending.purpose)
    }

    /// Stops waiting long for a broker that is no longer a leader. It may be dead.
    pub fn note_deposed(&mut self, clock: &Clock, side: ClusterSide, broker: BrokerId) {
        for pending in self.pending.values_mut() {
            if pending.endpoint.side == side && pending.endpoint.to == Destination::Broker(broker) {
                pending.doubt(clock);
            }
        }
    }

    /// The connections whose requests have just become overdue.
    pub fn take_overdue(&mut self, clock: &mut Clock) -> Vec<Endpoint> {
        let mut overdue = Vec::new();
        for pending in self.pending.values_mut() {
            if pending.overdue_at.take_if(|at| clock.is_past_or_wake(*at)).is_some() {
                overdue.push(pending.endpoint);
            }
        }
        overdue
    }

    /// Closes each connection that has a request past its deadline. Returns all that was on those.
    pub fn expire(
        &mut self,
        clock: &mut Clock,
        spans_clusters: bool,
    ) -> Vec<(RequestId, Endpoint)> {
        let mut expired = BTreeMap::new();
        for pending in self.pending.values() {
            if pending.deadline.is_some_and(|deadline| clock.is_past_or_wake(deadline)) {
                expired.entry(pending.endpoint).or_insert(pending.timeout);
            }
        }
        for (&endpoint, &timeout) in &expired {
            self.outputs.push_back(Output::Disconnect(endpoint));
            // If it times out again, the broker is more likely slow than cut off.
            if self.grown_timeout(clock, endpoint).is_none() {
                self.doubt_neighbours(clock, endpoint, spans_clusters);
            }
            let patience = Patience { timeout: timeout * 2, needed_at: clock.elapsed() };
            self.patience.insert(endpoint, patience);
        }
        let all = self.pending.iter().map(|(id, pending)| (*id, pending.endpoint));
        all.filter(|(_, endpoint)| expired.contains_key(endpoint)).collect()
    }

    fn grown_timeout(&self, clock: &Clock, endpoint: Endpoint) -> Option<Duration> {
        let Patience { timeout, needed_at } = *self.patience.get(&endpoint)?;
        (clock.since(needed_at) < timeout * PATIENCE_LIFETIMES).then_some(timeout)
    }

    /// What has cut one connection off has often cut all to its broker.
    fn doubt_neighbours(&mut self, clock: &mut Clock, dead: Endpoint, spans_clusters: bool) {
        for pending in self.pending.values_mut() {
            let Endpoint { side, to, .. } = pending.endpoint;
            let is_same_broker = to == dead.to
                && to != Destination::AnyBroker
                && (side == dead.side || !spans_clusters);
            let is_throttled = self.throttled_until.get(&pending.endpoint) > Some(&clock.elapsed());
            if is_same_broker && pending.deadline.is_some() && !is_throttled {
                pending.doubt(clock);
                clock.wake_at(clock.elapsed() + TIMEOUT_IN_DOUBT);
            }
        }
    }
}

impl Pending {
    fn doubt(&mut self, clock: &Clock) {
        let soon = clock.elapsed() + TIMEOUT_IN_DOUBT;
        self.deadline = Some(self.deadline.map_or(soon, |deadline| deadline.min(soon)));
    }
}
