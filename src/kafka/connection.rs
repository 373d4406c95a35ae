//! One connection to one broker, with any number of requests in flight.
//!
//! It never reconnects, retries or times out: its user decides all that. A broker that throttles
//! us stops reading the connection, which slows it as much as waiting would.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use super::dial::Session;
use super::directory::{Address, Directory};
use super::network::Network;
use super::wire::{self, Frame, Sent, Versions, Wire};
use crate::protocol::{ErrorKind, KafkaError};

/// A request of any type, with whoever waits for its answer.
trait Exchange: Send {
    fn encode(
        &self,
        versions: &Versions,
        id: i32,
        client: &str,
    ) -> Result<(Frame, Sent), KafkaError>;
    fn answer(self: Box<Self>, sent: Sent, frame: Bytes, directory: &Directory);
    fn fail(self: Box<Self>, error: KafkaError);
}

struct Awaited<R, F> {
    request: R,
    deliver: F,
}

impl<R: Wire, F: FnOnce(Result<R::Output, KafkaError>) + Send> Exchange for Awaited<R, F> {
    fn encode(
        &self,
        versions: &Versions,
        id: i32,
        client: &str,
    ) -> Result<(Frame, Sent), KafkaError> {
        wire::encode(&self.request, versions, id, client)
    }

    fn answer(self: Box<Self>, sent: Sent, frame: Bytes, directory: &Directory) {
        (self.deliver)(wire::decode(&self.request, sent, frame, directory));
    }

    fn fail(self: Box<Self>, error: KafkaError) {
        (self.deliver)(Err(error));
    }
}

struct QueuedRequest {
    exchange: Box<dyn Exchange>,
    not_after: Option<Instant>,
    _unanswered: Arc<()>,
}

type InFlight = Mutex<VecDeque<(QueuedRequest, Sent)>>;

/// Dropping it closes the socket at once, and the unanswered requests are never answered.
pub(super) struct Connection {
    address: Address,
    waiting: mpsc::UnboundedSender<QueuedRequest>,
    /// Each job holds a clone, so the count tells whether any is left.
    unanswered: Arc<()>,
    task: JoinHandle<()>,
}

impl Connection {
    /// Returns at once. Requests wait in order until the connection is up.
    pub fn open(runtime: &Handle, network: &Arc<Network>, address: Address) -> Self {
        let (waiting, queue) = mpsc::unbounded_channel();
        let task = runtime.spawn(run(Arc::clone(network), address.clone(), queue));
        Self { address, waiting, unanswered: Arc::default(), task }
    }

    /// A request whose `not_after` has passed when its turn comes fails without being written.
    pub fn send<R: Wire>(
        &self,
        request: R,
        not_after: Option<Instant>,
        deliver: impl FnOnce(Result<R::Output, KafkaError>) + Send + 'static,
    ) {
        let exchange = Box::new(Awaited { request, deliver });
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

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(
    network: Arc<Network>,
    address: Address,
    mut queue: mpsc::UnboundedReceiver<QueuedRequest>,
) {
    let in_flight = InFlight::default();
    let Err(error) = serve(&network, &address, &mut queue, &in_flight).await;
    let error = error.about(&address);
    tracing::debug!("closed the connection to {error}");
    queue.close();
    for (queued, _) in in_flight.into_inner() {
        queued.exchange.fail(KafkaError::new(ErrorKind::NoAnswer, &error));
    }
    while let Some(queued) = queue.recv().await {
        queued.exchange.fail(error.clone());
    }
}

/// Its error is worded for the requests that were not sent.
async fn serve(
    network: &Network,
    address: &Address,
    queue: &mut mpsc::UnboundedReceiver<QueuedRequest>,
    in_flight: &InFlight,
) -> Result<std::convert::Infallible, KafkaError> {
    let mut session = Session::open(network, address).await?;
    loop {
        let (mut reader, mut writer) = tokio::io::split(&mut session.socket);
        let drained = Notify::new();
        let write_until_renewal = async {
            let mut correlation_id = 0_i32;
            while let Some(queued) = next_job(queue, session.renew_at).await {
                correlation_id = correlation_id.wrapping_add(1);
                let client_id = network.settings.client_id();
                match queued.exchange.encode(&session.versions, correlation_id, client_id) {
                    Ok(encoded) => write(&mut writer, queued, encoded, in_flight).await?,
                    Err(error) => queued.exchange.fail(error.about(address)),
                }
            }
            while !in_flight.lock().is_empty() {
                drained.notified().await;
            }
            Ok::<(), KafkaError>(())
        };
        tokio::select! {
            biased;
            written = write_until_renewal => written?,
            error = read_answers(&mut reader, network, in_flight, &drained) => return Err(error),
        }
        drop((reader, writer));
        session.renew(network).await?;
    }
}

/// `None` once it is time to authenticate again.
async fn next_job(
    queue: &mut mpsc::UnboundedReceiver<QueuedRequest>,
    renew_at: Option<tokio::time::Instant>,
) -> Option<QueuedRequest> {
    let next = async {
        match queue.recv().await {
            Some(queued) => queued,
            // The handle is gone, and has asked for this task's end.
            None => std::future::pending().await,
        }
    };
    match renew_at {
        Some(at) if at <= tokio::time::Instant::now() => None,
        Some(at) => tokio::time::timeout_at(at, next).await.ok(),
        None => Some(next.await),
    }
}

async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    queued: QueuedRequest,
    (frame, sent): (Frame, Sent),
    in_flight: &InFlight,
) -> Result<(), KafkaError> {
    // Checked this late so that a process that was frozen writes nothing when it wakes up.
    if queued.not_after.is_some_and(|deadline| Instant::now() >= deadline) {
        queued.exchange.fail(KafkaError::not_sent("the request waited past its deadline"));
        return Ok(());
    }
    in_flight.lock().push_back((queued, sent));
    frame.write_to(writer).await.map_err(KafkaError::not_sent)
}

/// It also reads while nothing is in flight, to notice a broker that closes an idle connection.
async fn read_answers(
    reader: &mut (impl AsyncRead + Unpin),
    network: &Network,
    in_flight: &InFlight,
    drained: &Notify,
) -> KafkaError {
    loop {
        let frame = match wire::read_frame(reader).await {
            Ok(frame) => frame,
            Err(error) => return KafkaError::not_sent(error),
        };
        let mut in_flight = in_flight.lock();
        if !in_flight.front().is_some_and(|(_, sent)| sent.is_answered_by(&frame)) {
            return KafkaError::not_sent("the broker answered something that was not asked");
        }
        let (queued, sent) = in_flight.pop_front().expect("it was just looked at");
        queued.exchange.answer(sent, frame, &network.directory);
        if in_flight.is_empty() {
            drained.notify_one();
        }
    }
}
