//! One connection to one broker, with any number of requests in flight.
//!
//! It never reconnects or retries, and only its set-up times out: its user decides all else. While
//! the broker throttles it, nothing is written, so that a request which is given up never arrives.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, oneshot};

use super::dial::Session;
use super::directory::Address;
use super::network::Network;
use super::outbox::{Awaited, Outbox, QueuedRequest, Report};
use super::wire::{self, Frame, Sent, Wire};
use crate::log;
use crate::protocol::{ErrorKind, KafkaError};

/// What the writing and the reading half share.
#[derive(Default)]
struct Link {
    in_flight: Mutex<VecDeque<(QueuedRequest, Sent)>>,
    drained: Notify,
    throttled_until: Mutex<Option<Instant>>,
}

/// Dropping it closes the socket at once, and fails the unanswered requests.
pub(super) struct Connection {
    address: Address,
    waiting: mpsc::UnboundedSender<QueuedRequest>,
    /// Each job holds a clone, so the count tells whether any is left.
    unanswered: Arc<()>,
    /// Its drop ends the task.
    _closer: oneshot::Sender<()>,
}

impl Connection {
    /// Returns at once. Requests wait in order until the connection is up.
    pub fn open(runtime: &Handle, network: &Arc<Network>, address: Address) -> Self {
        let (waiting, queue) = mpsc::unbounded_channel();
        let (closer, closed) = oneshot::channel();
        runtime.spawn(run(Arc::clone(network), address.clone(), Outbox::new(queue), closed));
        Self { address, waiting, unanswered: Arc::default(), _closer: closer }
    }

    /// A request whose `not_after` has passed when its turn comes fails without being written.
    pub fn send<R: Wire>(
        &self,
        request: R,
        not_after: Option<Instant>,
        report: impl Fn(Report<R::Output>) + Send + 'static,
    ) {
        let exchange = Box::new(Awaited { request, report });
        let queued =
            QueuedRequest { exchange, not_after, _unanswered: Arc::clone(&self.unanswered) };
        if let Err(mpsc::error::SendError(queued)) = self.waiting.send(queued) {
            queued
                .exchange
                .fail(KafkaError::not_sent("the connection is closed").about(&self.address));
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn is_closed(&self) -> bool {
        self.waiting.is_closed()
    }

    pub fn is_idle(&self) -> bool {
        Arc::strong_count(&self.unanswered) == 1
    }
}

async fn run(
    network: Arc<Network>,
    address: Address,
    mut outbox: Outbox,
    closed: oneshot::Receiver<()>,
) {
    let link = Link::default();
    let error = tokio::select! {
        biased;
        _ = closed => KafkaError::not_sent("the connection was given up"),
        Err(error) = serve(&network, &address, &mut outbox, &link) => error,
    };
    let error = error.about(&address);
    log::debug!("closed the connection to {error}");
    outbox.close();
    for (queued, _) in link.in_flight.into_inner() {
        queued.exchange.fail(KafkaError::new(ErrorKind::NoAnswer, &error));
    }
    outbox.fail_all(&error).await;
}

/// Its error is worded for the requests that were not sent.
async fn serve(
    network: &Network,
    address: &Address,
    outbox: &mut Outbox,
    link: &Link,
) -> Result<std::convert::Infallible, KafkaError> {
    let mut session = outbox.hold_during(Session::open(network, address)).await?;
    loop {
        let (mut reader, mut writer) = tokio::io::split(&mut session.socket);
        let write_until_renewal = async {
            let mut correlation_id = 0_i32;
            while let Some(queued) = next_request(outbox, link, session.renew_at).await {
                correlation_id = correlation_id.wrapping_add(1);
                let client_id = network.settings.client_id();
                match queued.exchange.encode(&session.versions, correlation_id, client_id) {
                    Ok(encoded) => write(&mut writer, queued, encoded, link).await?,
                    Err(error) => queued.exchange.fail(error.about(address)),
                }
            }
            while !link.in_flight.lock().is_empty() {
                link.drained.notified().await;
            }
            wait_out_throttle(outbox, link).await;
            Ok::<(), KafkaError>(())
        };
        tokio::select! {
            biased;
            written = write_until_renewal => written?,
            error = read_answers(&mut reader, network, link) => return Err(error),
        }
        drop((reader, writer));
        outbox.hold_during(session.renew(network, address)).await?;
    }
}

/// `None` once it is time to authenticate again.
async fn next_request(
    outbox: &mut Outbox,
    link: &Link,
    renew_at: Option<tokio::time::Instant>,
) -> Option<QueuedRequest> {
    match renew_at {
        Some(at) => tokio::time::timeout_at(at, outbox.until_not_empty()).await.ok()?,
        None => outbox.until_not_empty().await,
    }
    wait_out_throttle(outbox, link).await;
    if renew_at.is_some_and(|at| at <= tokio::time::Instant::now()) {
        return None;
    }
    outbox.take()
}

async fn wait_out_throttle(outbox: &mut Outbox, link: &Link) {
    loop {
        let Some(until) = link.throttled_until.lock().take() else { return };
        outbox.hold_during(tokio::time::sleep_until(until.into())).await;
    }
}

async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    queued: QueuedRequest,
    (frame, sent): (Frame, Sent),
    link: &Link,
) -> Result<(), KafkaError> {
    // Checked this late so that a process that was frozen writes nothing when it wakes up.
    if queued.not_after.is_some_and(|deadline| Instant::now() >= deadline) {
        queued.exchange.fail(KafkaError::not_sent("the request waited past its deadline"));
        return Ok(());
    }
    link.in_flight.lock().push_back((queued, sent));
    frame.write_to(writer).await.map_err(KafkaError::not_sent)
}

/// It also reads while nothing is in flight, to notice a broker that closes an idle connection.
async fn read_answers(
    reader: &mut (impl AsyncRead + Unpin),
    network: &Network,
    link: &Link,
) -> KafkaError {
    loop {
        let frame = match wire::read_frame(reader).await {
            Ok(frame) => frame,
            Err(error) => return KafkaError::not_sent(error),
        };
        let mut in_flight = link.in_flight.lock();
        if !in_flight.front().is_some_and(|(_, sent)| sent.is_answered_by(&frame)) {
            return KafkaError::not_sent("the broker answered something that was not asked");
        }
        let (queued, sent) = in_flight.pop_front().expect("it was just looked at");
        let throttle = queued.exchange.answer(sent, frame, &network.directory);
        if !throttle.is_zero() {
            *link.throttled_until.lock() = Some(Instant::now() + throttle);
        }
        if in_flight.is_empty() {
            link.drained.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::settings::ClusterSettings;
    use crate::protocol::{Metadata, Transit};

    /// A held request has no time-out, so its sender would wait for good.
    #[tokio::test]
    async fn a_connection_that_is_dropped_fails_the_requests_that_it_holds() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address =
            Address { host: "127.0.0.1".into(), port: silent.local_addr().unwrap().port() };
        let settings = ClusterSettings { brokers: address.to_string(), ..Default::default() };
        let connection =
            Connection::open(&Handle::current(), &Network::new(&settings).unwrap(), address);
        let (sender, mut reports) = mpsc::unbounded_channel();
        let request = Metadata { topics: None, with_permissions: false };
        connection.send(request, None, move |report| drop(sender.send(report)));
        assert!(matches!(reports.recv().await, Some(Report::Transit(Transit::Held))));

        drop(connection);
        let Some(Report::Answer(Err(error))) = reports.recv().await else {
            panic!("it has no answer")
        };
        assert!(error.is_retriable() && error.to_string().contains("given up"), "{error}");
    }
}
