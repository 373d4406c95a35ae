//! Starts the threads of a job, watches them, and stops them under one deadline.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::backfill::{Backfill, BackfillProgress};
use super::driver::{Mailbox, Worker};
use super::status::Status;
use crate::discovery::{Forecast, Provisioner, findings};
use crate::engine::{Halt, Input, Observer, Rewind};
use crate::job::{Clusters, Job};
use crate::log;
use crate::mirror::ClusterView;
use crate::protocol::KafkaError;
use crate::record::Partition;
use crate::schema::Registry;
use crate::throttle::warn_throttled;

/// Below the 25 s that are promised, and Kubernetes' default grace period of 30 s.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(20);
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// How long a backfill waits for its first answer from Kafka, and between its attempts.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_BACKOFF: Duration = Duration::from_millis(500);

pub(crate) struct Supervisor {
    job: Arc<Job>,
    clusters: Clusters,
    status: Arc<Status>,
    /// Until `start` hands it to its thread.
    provisioner: Option<Provisioner>,
    /// It ends early only for something that no waiting mends.
    refreshing: Option<JoinHandle<Result<()>>>,
    backfill: Option<Backfill>,
    workers: Vec<(Mailbox, WorkerThread)>,
}

type WorkerThread = JoinHandle<Result<Result<(), Rewind>>>;

impl Supervisor {
    pub fn new(job: Arc<Job>) -> Result<Self, KafkaError> {
        let clusters = job.connect()?;
        Ok(Self {
            status: Arc::new(Status::new(job.settings.threads, job.settings.liveness_timeout)),
            provisioner: Some(Provisioner::new(&job, &clusters)),
            refreshing: None,
            job,
            clusters,
            backfill: None,
            workers: Vec::new(),
        })
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub fn clusters(&self) -> &Clusters {
        &self.clusters
    }

    pub fn status(&self) -> &Arc<Status> {
        &self.status
    }

    /// Makes the run a backfill that ends at the offsets that are last now. Call before `start`.
    pub fn plan_backfill(&mut self, is_cancelled: impl Fn() -> bool) -> Result<()> {
        let provisioner = self.provisioner.as_mut().expect("the job has not started");
        let began = Instant::now();
        let (backfill, view) = loop {
            let planned = provisioner
                .provision()
                .and_then(|view| Ok((Backfill::plan(&self.job, &self.clusters, &view)?, view)));
            match planned {
                Ok(planned) => break planned,
                Err(error) if began.elapsed() > CONNECT_TIMEOUT || is_cancelled() => bail!(error),
                Err(_) => thread::sleep(CONNECT_BACKOFF),
            }
        };
        if view.topics.is_empty() {
            log::warn!("no topic matches the topology");
        }
        self.status.post_view(Ok(view));
        self.backfill = Some(backfill);
        Ok(())
    }

    pub fn start<O: Observer + 'static>(
        &mut self,
        observer: impl Fn() -> O + Clone + Send + 'static,
    ) -> Result<()> {
        for index in 0..self.job.settings.threads {
            let worker = Worker::new(index, &self.job, &self.clusters, &self.status)?;
            let mailbox = worker.mailbox();
            mailbox.send(Input::View(self.status.view()));
            let mut tuning = self.job.settings.tuning.for_worker(self.job.settings.threads);
            tuning.stop_at = self.backfill.as_ref().map(Backfill::ends);
            let observer = observer.clone();
            let work = move || worker.run(tuning, Box::new(observer()));
            self.workers.push((
                mailbox,
                thread::Builder::new().name(format!("worker-{index}")).spawn(work)?,
            ));
        }
        let refreshing = Refreshing {
            provisioner: self.provisioner.take().expect("a job is started once"),
            status: Arc::clone(&self.status),
            mailboxes: self.workers.iter().map(|(mailbox, _)| mailbox.clone()).collect(),
            reviewed: HashSet::new(),
        };
        let (job, clusters) = (Arc::clone(&self.job), self.clusters.clone());
        let refresh = move || refreshing.run(&job, &clusters);
        self.refreshing = Some(thread::Builder::new().name("refresher".into()).spawn(refresh)?);
        Ok(())
    }

    /// [`Self::stop`] then says why.
    pub fn has_failed(&self) -> bool {
        self.workers.iter().any(|(_, thread)| thread.is_finished())
            || self.refreshing.as_ref().is_some_and(JoinHandle::is_finished)
    }

    /// Only after `plan_backfill`.
    pub fn progress(&self) -> Result<BackfillProgress, KafkaError> {
        let backfill = self.backfill.as_ref().expect("only a backfill has an end");
        backfill.progress(&self.job, &self.clusters, &self.status)
    }

    /// The partitions whose backfill ends at an open transaction, each with how many offsets follow.
    pub fn held_up(&self) -> Vec<(Partition, u64)> {
        self.backfill.as_ref().map(|backfill| backfill.held_up().to_vec()).unwrap_or_default()
    }

    /// Stops intake, and waits for the workers to drain, commit and leave. Returns why a last commit
    /// failed, if one did; its records will be read again.
    pub fn stop(mut self) -> Result<Result<(), String>> {
        let failed = self.refreshing.take().filter(JoinHandle::is_finished);
        self.ask_to_stop();
        let began = Instant::now();
        while !self.workers.iter().all(|(_, thread)| thread.is_finished())
            && began.elapsed() < SHUTDOWN_DEADLINE
        {
            thread::sleep(Duration::from_millis(5));
        }
        if let Some(thread) = failed {
            thread.join().map_err(|_| anyhow!("the refresher crashed"))??;
        }
        let mut committed = Ok(());
        for (_, thread) in self.workers.drain(..) {
            if thread.is_finished() {
                let own = thread.join().map_err(|_| anyhow!("a worker crashed"))??;
                committed = committed.and(own.map_err(|why| why.to_string()));
            } else {
                committed = Err(format!("a worker did not finish in {SHUTDOWN_DEADLINE:?}"));
            }
        }
        Ok(committed)
    }

    fn ask_to_stop(&self) {
        self.status.stop();
        for (mailbox, _) in &self.workers {
            mailbox.send(Input::Shutdown);
        }
    }
}

/// A program that goes on must be left no thread and no request, also by a start that fails halfway.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.ask_to_stop();
        self.job.schemas.registry().into_iter().for_each(Registry::close);
    }
}

/// The thread that keeps the view current.
struct Refreshing {
    provisioner: Provisioner,
    status: Arc<Status>,
    mailboxes: Vec<Mailbox>,
    /// The topics whose warnings have been logged.
    reviewed: HashSet<Arc<str>>,
}

impl Refreshing {
    fn run(mut self, job: &Job, clusters: &Clusters) -> Result<()> {
        let mut is_protocol_checked = false;
        let status = Arc::clone(&self.status);
        while let Some(round) = status.begin_round() {
            let view = self.provisioner.provision();
            match &view {
                Ok(view) => self.log(view),
                Err(error) => {
                    warn_throttled!("kafka", "view", "cannot reach Kafka, retrying: {error}")
                }
            }
            if view.is_ok() && !is_protocol_checked {
                match job.group(clusters).1.why_no_group_protocol() {
                    Ok(Some(why)) => bail!(why),
                    checked => is_protocol_checked = checked.is_ok(),
                }
            }
            // After a failure the last view stands, but its leaders would be out of date.
            let is_new = view.is_ok();
            self.status.post_view(view);
            for mailbox in self.mailboxes.iter().filter(|_| is_new) {
                mailbox.send(Input::View(self.status.view()));
            }
            drop(round);
            let interval = REFRESH_INTERVAL.min(job.settings.discovery_interval);
            thread::sleep(if is_new { self.provisioner.stretch(interval) } else { interval });
        }
        Ok(())
    }

    fn log(&mut self, view: &ClusterView) {
        for (topic, why) in &self.status.unavailable(view) {
            let halt = Halt::from(why);
            warn_throttled!(topic, halt.cause().into_str(), topic = &**topic, "{}", halt.detail());
        }
        for (name, topic) in &view.topics {
            if self.reviewed.insert(Arc::clone(name)) {
                for (_, finding) in findings(topic, &Forecast::default()) {
                    log::warn!(topic = &**name, "{finding}");
                }
            }
        }
        for name in &view.left_out {
            if self.reviewed.insert(format!("left out: {name}").into()) {
                log::warn!(topic = &**name, "{}", ClusterView::why_left_out(name));
            }
        }
    }
}
