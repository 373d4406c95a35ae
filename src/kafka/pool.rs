//! The connections of one user of a cluster, opened when they are first needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::connection::Connection;
use super::network::Network;
use super::outbox::Report;
use super::wire::Wire;
use crate::protocol::{Destination, KafkaError};

/// A broker that is cut off from the others keeps answering, with what it last knew.
const ANY_BROKER_TENURE: Duration = Duration::from_secs(60);

/// A broker answers a connection's requests in order. Each `Lane` has connections of its own, so
/// that a fetch that waits for records holds nothing else up.
pub(crate) struct Pool<Lane> {
    runtime: Handle,
    network: Arc<Network>,
    connections: BTreeMap<(Destination, Lane), (Connection, Instant)>,
    /// Counts the choices for [`Destination::AnyBroker`].
    turn: usize,
    has_failed: bool,
}

impl<Lane: Copy + Ord> Pool<Lane> {
    pub fn new(runtime: &Handle, network: &Arc<Network>) -> Self {
        Self {
            runtime: runtime.clone(),
            network: Arc::clone(network),
            connections: BTreeMap::new(),
            turn: fastrand::usize(..1024),
            has_failed: false,
        }
    }

    pub fn send<R: Wire>(
        &mut self,
        route: (Destination, Lane),
        request: R,
        not_after: Option<Instant>,
        report: impl Fn(Report<R::Output>) + Send + 'static,
    ) {
        match self.connection(route) {
            Ok(connection) => connection.send(request, not_after, report),
            Err(error) => report(Report::Answer(Err(error))),
        }
    }

    /// Closes a connection that does not answer.
    pub fn give_up(&mut self, route: (Destination, Lane)) {
        if let Some((connection, _)) = self.connections.get(&route) {
            self.network.directory.note_silence(connection.address());
        }
        self.close(route);
    }

    fn close(&mut self, route: (Destination, Lane)) {
        self.connections.remove(&route);
        self.has_failed |= route.0 == Destination::AnyBroker;
    }

    /// What has cut one connection off has often cut all to its address, as a gateway's failover does.
    /// To find that out would take each a time-out, and a new one is cheap.
    fn is_in_doubt(&self, connection: &Connection, opened_at: Instant) -> bool {
        connection.is_idle()
            && self.network.directory.silent_at(connection.address()) > Some(opened_at)
    }

    fn connection(&mut self, route: (Destination, Lane)) -> Result<&Connection, KafkaError> {
        if let Some((connection, opened_at)) = self.connections.get(&route)
            && (connection.is_closed() || self.is_in_doubt(connection, *opened_at))
        {
            self.close(route);
        }
        let directory = &self.network.directory;
        let address = match (route.0, self.connections.get(&route)) {
            (Destination::Broker(id), _) => directory.address(id).ok_or_else(|| {
                KafkaError::not_sent(format_args!("the address of broker {id} is not known"))
            })?,
            (Destination::AnyBroker, Some((current, since)))
                if since.elapsed() < ANY_BROKER_TENURE || !current.is_idle() =>
            {
                current.address().clone()
            }
            (Destination::AnyBroker, _) => {
                self.turn += 1;
                directory.any(self.turn, std::mem::take(&mut self.has_failed))
            }
        };
        // Another broker may have the old address by now.
        let is_outdated = |(current, _): &(Connection, _)| *current.address() != address;
        if self.connections.get(&route).is_none_or(is_outdated) {
            let connection = Connection::open(&self.runtime, &self.network, address);
            self.connections.insert(route, (connection, Instant::now()));
        }
        Ok(&self.connections[&route].0)
    }
}
