//! Mirroring inside another program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use prometheus::Registry;
use tokio::sync::{oneshot, watch};

use crate::config::InvalidFile;
use crate::engine::{Condition, Halt};
use crate::job::Job;
use crate::observe::Watched;
use crate::runtime::Status;
use crate::secret::scrub;
use crate::service::Service;

/// How often the state is looked at.
const TICK: Duration = Duration::from_millis(200);
/// A look at Kafka or a sync of groups that takes longer than this is waiting for a broker.
const LAST_ROUNDS_TIMEOUT: Duration = Duration::from_secs(5);

/// A running topology, as `KafkaStreams` is one. [`App::start`](crate::App::start) makes it.
///
/// The work is done on threads of its own, so no method blocks the caller's runtime, which may have
/// a single thread. Dropping it closes it without waiting.
///
/// ```no_run
/// use metamirror::{App, State};
///
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// let registry = prometheus::Registry::new();
/// let mut mirror = App::new().start("topology.yaml").await?;
/// mirror.register_metrics(&registry)?;
/// mirror.state().wait_for(|state| *state == State::Running).await?;
/// // The program does its own work here.
/// mirror.close().await?;
/// # Ok(())
/// # }
/// ```
pub struct Mirror {
    watched: Watched,
    state: watch::Receiver<State>,
    /// The thread closes when this is dropped.
    keep_running: Option<mpsc::Sender<()>>,
    registries: Vec<Registry>,
}

/// How a [`Mirror`] is doing. Each text is a sentence for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is starting, or some of its work waits for something that comes by itself, such as a broker.
    Waiting(String),
    /// It has joined its group, and all of its partitions flow.
    Running,
    /// A partition or a topic waits for an operator. The others go on.
    Halted(String),
    /// It has been closed. This state is final.
    Closed,
    /// It has stopped by itself, and what was not committed will be read again. This state is final.
    Failed(String),
}

/// Why a [`Mirror`] did not start, or has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct MirrorError(String);

impl MirrorError {
    fn new(error: impl Into<anyhow::Error>) -> Self {
        Self(scrub(&format!("{:#}", error.into())))
    }

    fn crashed() -> Self {
        Self("the mirror's thread crashed".into())
    }
}

impl Mirror {
    pub(crate) async fn start(
        file: PathBuf,
        load: impl FnOnce() -> Result<Job, InvalidFile> + Send + 'static,
    ) -> Result<Self, MirrorError> {
        let (started, outcome) = oneshot::channel();
        let (states, state) = watch::channel(State::Waiting("connecting to Kafka".into()));
        let (keep_running, closing) = mpsc::channel();
        let start = move || {
            let mut service = Service::new(load()?, &file)?;
            service.start()?;
            anyhow::Ok(service)
        };
        let work = move || match start() {
            Ok(service) => {
                // If the caller has given up, `keep_running` is gone too.
                let _ = started.send(Ok(service.watched.clone()));
                let end = catch_unwind(AssertUnwindSafe(|| supervise(service, &states, &closing)));
                states
                    .send_replace(end.unwrap_or_else(|_| State::Failed(MirrorError::crashed().0)));
            }
            Err(error) => _ = started.send(Err(MirrorError::new(error))),
        };
        std::thread::Builder::new()
            .name("metamirror".into())
            .spawn(work)
            .map_err(MirrorError::new)?;
        let watched = outcome.await.map_err(|_| MirrorError::crashed())??;
        Ok(Self { watched, state, keep_running: Some(keep_running), registries: Vec::new() })
    }

    /// The present state, and every change of it.
    pub fn state(&self) -> watch::Receiver<State> {
        self.state.clone()
    }

    /// Adds the `metamirror_*` series to a registry of the `prometheus` crate, version 0.14, until the
    /// mirror is closed. It fails if that has another mirror's, since the series could not be told apart.
    pub fn register_metrics(&mut self, registry: &Registry) -> Result<(), MirrorError> {
        registry.register(self.watched.collector()).map_err(|_| {
            MirrorError("the registry has a mirror's series already; give each mirror a registry of its own".into())
        })?;
        self.registries.push(registry.clone());
        Ok(())
    }

    /// Settles the records that are on their way, commits, and leaves the group, within 25 s.
    /// The error is that of [`State::Failed`]. A last commit that fails is only logged, since its records
    /// are read again at the next start.
    pub async fn close(mut self) -> Result<(), MirrorError> {
        self.keep_running = None;
        let is_final = |state: &State| matches!(state, State::Closed | State::Failed(_));
        match self.state.wait_for(is_final).await.as_deref() {
            Ok(State::Failed(why)) => Err(MirrorError(why.clone())),
            Ok(_) => Ok(()),
            Err(_) => Err(MirrorError::crashed()),
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        for registry in &self.registries {
            let _was_removed = registry.unregister(self.watched.collector());
        }
    }
}

/// Returns the final state.
fn supervise(
    service: Service,
    states: &watch::Sender<State>,
    closing: &mpsc::Receiver<()>,
) -> State {
    while closing.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout)
        && !service.supervisor.has_failed()
    {
        service.watched.forget_deleted_topics();
        let present = state_of(&service.watched.status);
        if *states.borrow() != present {
            states.send_replace(present);
        }
    }
    states.send_replace(State::Waiting("shutting down".into()));
    let status = Arc::clone(&service.watched.status);
    let stopped = service.stop();
    status.await_rounds(LAST_ROUNDS_TIMEOUT);
    match stopped {
        Ok(()) => State::Closed,
        Err(error) => State::Failed(MirrorError::new(error).0),
    }
}

fn state_of(status: &Status) -> State {
    if let Some((_, why)) = status.unavailable(&status.view()).first_key_value() {
        return State::Halted(scrub(Halt::from(why).detail()));
    }
    let mut waiting = status.readiness().err();
    for partition in status.partitions() {
        let name = partition.partition;
        match partition.condition {
            Condition::Flowing => {}
            Condition::Paused(_, why) => _ = waiting.get_or_insert(format!("{name}: {why}")),
            Condition::Halted(halt) => {
                return State::Halted(scrub(&format!("{name}: {}", halt.detail())));
            }
        }
    }
    waiting.map_or(State::Running, |why| State::Waiting(scrub(&why)))
}
