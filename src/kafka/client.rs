//! Blocking requests to one cluster, for everything but the engine.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

use super::network::Network;
use super::outbox::Report;
use super::pool::Pool;
use super::wire::Wire;
use crate::background;
use crate::clock::{Instant, sleep};
use crate::protocol::{
    ClusterMetadata, Destination, KafkaError, Leader, Metadata, TopicInfo, Transit,
};
use crate::record::Partition;

/// Short at first, so that a silent broker is soon passed over. It doubles for each silence, up to
/// the request time-out.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);
/// Enough to go round three brokers.
const MIN_ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

pub(super) struct Client {
    network: Arc<Network>,
    pool: Mutex<Pool<()>>,
    /// Remembered for their leaders, until an attempt fails.
    topics: Mutex<HashMap<Arc<str>, TopicInfo>>,
}

/// One try at something that may take several requests.
pub(super) struct Attempt<'a> {
    client: &'a Client,
    timeout: Duration,
}

impl Client {
    pub fn new(network: &Arc<Network>) -> Self {
        Self {
            network: Arc::clone(network),
            pool: Mutex::new(Pool::new(&background::for_connections(), network)),
            topics: Mutex::default(),
        }
    }

    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }

    /// The one retry loop. It gives up on an error that will last, or once `timeout` has passed. A
    /// broker that is only slow gets the request time-out in any case.
    pub fn retry<T>(
        &self,
        timeout: Duration,
        mut try_once: impl FnMut(&Attempt) -> Result<T, KafkaError>,
    ) -> Result<T, KafkaError> {
        let (began, request_timeout) = (Instant::now(), self.network.settings.request_timeout());
        let mut attempt = Attempt { client: self, timeout: FIRST_TIMEOUT.min(request_timeout) };
        let mut backoff = FIRST_BACKOFF;
        let mut attempts = 0;
        loop {
            let attempt_began = Instant::now();
            let error = match try_once(&attempt) {
                Ok(found) => return Ok(found),
                Err(error) => error,
            };
            self.topics.lock().clear();
            attempts += 1;
            let was_silent = attempt_began.elapsed() >= attempt.timeout;
            let is_over = if was_silent {
                began.elapsed() >= timeout.max(request_timeout)
            } else {
                attempts >= MIN_ATTEMPTS && began.elapsed() >= timeout
            };
            if !error.is_retriable() || is_over {
                return Err(error);
            }
            if was_silent {
                attempt.timeout = request_timeout.min(attempt.timeout * 2);
            }
            sleep(backoff);
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }
}

impl Attempt<'_> {
    pub fn call<R: Wire>(&self, to: Destination, request: R) -> Result<R::Output, KafkaError> {
        self.call_slowly(to, request, Duration::ZERO)
    }

    /// For a request that the broker may hold for `wait` before it answers.
    pub fn call_slowly<R: Wire>(
        &self,
        to: Destination,
        request: R,
        wait: Duration,
    ) -> Result<R::Output, KafkaError> {
        #[cfg(test)]
        if let Some(stand_in) = &self.client.network.settings.stand_in {
            return super::stand_in::ask(&**stand_in, &request);
        }
        let (api, _) = request.api();
        let (sender, reports) = mpsc::channel();
        self.client
            .pool
            .lock()
            .send((to, ()), request, None, move |report| _ = sender.send(report));
        let (timeout, mut is_held) = (self.timeout + wait, false);
        loop {
            match reports.recv_timeout(timeout) {
                Ok(Report::Answer(result)) => return result,
                Ok(Report::Transit(transit)) => is_held = matches!(transit, Transit::Held),
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(KafkaError::no_answer("the connection was given up"));
                }
                Err(mpsc::RecvTimeoutError::Timeout) if is_held => {}
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    self.client.pool.lock().give_up((to, ()));
                    let brokers = &self.client.network.settings.brokers;
                    return Err(KafkaError::no_answer(format_args!(
                        "{brokers}: no answer to {api:?} in {timeout:?}"
                    )));
                }
            }
        }
    }

    /// `None` asks for all topics.
    pub fn metadata(&self, topics: Option<Vec<Arc<str>>>) -> Result<ClusterMetadata, KafkaError> {
        let with_permissions = topics.is_some();
        let metadata = self.call(Destination::AnyBroker, Metadata { topics, with_permissions })?;
        let mut remembered = self.client.topics.lock();
        for (name, info) in &metadata.topics {
            if let (Ok(info), true) = (info, with_permissions) {
                remembered.insert(Arc::clone(name), info.clone());
            }
        }
        Ok(metadata)
    }

    /// In the order of `partitions`. It fails if one has none.
    pub fn leaders(&self, partitions: &[&Partition]) -> Result<Vec<Leader>, KafkaError> {
        let known = |partition: &Partition| {
            self.client.topics.lock().get(&partition.topic)?.leader(partition.number)
        };
        let mut unknown = Vec::new();
        for partition in partitions.iter().filter(|partition| known(partition).is_none()) {
            unknown.push(Arc::clone(&partition.topic));
        }
        unknown.sort_unstable();
        unknown.dedup();
        if !unknown.is_empty() {
            for (name, info) in self.metadata(Some(unknown))?.topics {
                info.map_err(|error| error.about(format_args!("cannot describe `{name}`")))?;
            }
        }
        let leaderless =
            |partition: &Partition| KafkaError::not_yet(format_args!("{partition} has no leader"));
        partitions
            .iter()
            .map(|partition| known(partition).ok_or_else(|| leaderless(partition)))
            .collect()
    }
}
