//! The requests that wait for their turn on one connection.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::directory::Directory;
use super::wire::{self, Frame, Sent, Versions, Wire};
use crate::protocol::{KafkaError, Transit};

/// What the sender of a request is told. The answer comes last.
pub(crate) enum Report<T> {
    Transit(Transit),
    Answer(Result<T, KafkaError>),
}

/// A request of any type, with whoever waits for its answer.
pub(super) trait Exchange: Send {
    fn encode(
        &self,
        versions: &Versions,
        id: i32,
        client: &str,
    ) -> Result<(Frame, Sent), KafkaError>;
    fn tell(&self, transit: Transit);
    /// Returns how long the broker throttles the connection.
    fn answer(self: Box<Self>, sent: Sent, frame: Bytes, directory: &Directory) -> Duration;
    fn fail(self: Box<Self>, error: KafkaError);
}

pub(super) struct Awaited<R, F> {
    pub request: R,
    pub report: F,
}

impl<R: Wire, F: Fn(Report<R::Output>) + Send> Exchange for Awaited<R, F> {
    fn encode(
        &self,
        versions: &Versions,
        id: i32,
        client: &str,
    ) -> Result<(Frame, Sent), KafkaError> {
        wire::encode(&self.request, versions, id, client)
    }

    fn tell(&self, transit: Transit) {
        (self.report)(Report::Transit(transit));
    }

    fn answer(self: Box<Self>, sent: Sent, frame: Bytes, directory: &Directory) -> Duration {
        let (answer, throttle) = wire::decode(&self.request, sent, frame, directory);
        if !throttle.is_zero() {
            self.tell(Transit::Throttled(throttle));
        }
        (self.report)(Report::Answer(answer));
        throttle
    }

    fn fail(self: Box<Self>, error: KafkaError) {
        (self.report)(Report::Answer(Err(error)));
    }
}

pub(super) struct QueuedRequest {
    pub exchange: Box<dyn Exchange>,
    pub not_after: Option<Instant>,
    pub _unanswered: Arc<()>,
}

pub(super) struct Outbox {
    arrivals: mpsc::UnboundedReceiver<QueuedRequest>,
    waiting: VecDeque<QueuedRequest>,
    /// How many of the first in `waiting` have been told that they are held.
    held: usize,
}

impl Outbox {
    pub fn new(arrivals: mpsc::UnboundedReceiver<QueuedRequest>) -> Self {
        Self { arrivals, waiting: VecDeque::new(), held: 0 }
    }

    /// Tells every request that it is held, so that its time-out does not run during `wait`.
    pub async fn hold_during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        loop {
            for queued in self.waiting.range(self.held..) {
                queued.exchange.tell(Transit::Held);
            }
            self.held = self.waiting.len();
            tokio::select! {
                biased;
                result = &mut wait => return result,
                () = self.receive() => {}
            }
        }
    }

    pub async fn until_not_empty(&mut self) {
        if self.waiting.is_empty() {
            self.receive().await;
        }
    }

    pub fn take(&mut self) -> Option<QueuedRequest> {
        let queued = self.waiting.pop_front()?;
        if self.held > 0 {
            self.held -= 1;
            queued.exchange.tell(Transit::Released);
        }
        Some(queued)
    }

    /// Takes no more requests.
    pub fn close(&mut self) {
        self.arrivals.close();
    }

    pub async fn fail_all(mut self, error: &KafkaError) {
        while let Some(queued) = self.arrivals.recv().await {
            self.waiting.push_back(queued);
        }
        for queued in self.waiting {
            queued.exchange.fail(error.clone());
        }
    }

    async fn receive(&mut self) {
        match self.arrivals.recv().await {
            Some(queued) => self.waiting.push_back(queued),
            // The handle is gone, and has asked for this task's end.
            None => std::future::pending().await,
        }
    }
}
