//! One worker's thread: it carries the engine's requests to sockets, and tells it the time.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::inquirer::Inquirer;
use super::status::Status;
use crate::engine::{
    Condition, Engine, Input, Lane, Now, Observer, Output, PauseCause, RequestId, Rewind, Tuning,
};
use crate::job::{Clusters, Job};
use crate::kafka::{GroupEvent, GroupMember, Pool, Report};
use crate::mirror::Inquiry;
use crate::spare;

/// A report costs a turn and something for each partition, so long ones are made less often.
const STATUS_INTERVAL_PER_PARTITION: Duration = Duration::from_micros(500);
const MIN_STATUS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_STATUS_INTERVAL: Duration = Duration::from_millis(800);

enum Message {
    Input(Input),
    Group(GroupEvent),
}

/// Reaches a worker from any thread.
#[derive(Clone)]
pub(super) struct Mailbox(UnboundedSender<Message>);

impl Mailbox {
    pub fn send(&self, input: Input) {
        let _has_ended = self.0.send(Message::Input(input));
    }
}

/// All that a worker needs, before it has its thread.
pub(super) struct Worker {
    index: usize,
    job: Arc<Job>,
    clusters: Clusters,
    status: Arc<Status>,
    member: GroupMember,
    mailbox: Mailbox,
    messages: UnboundedReceiver<Message>,
}

impl Worker {
    pub fn new(
        index: usize,
        job: &Arc<Job>,
        clusters: &Clusters,
        status: &Arc<Status>,
    ) -> Result<Self> {
        let (sender, messages) = unbounded_channel();
        let mailbox = Mailbox(sender.clone());
        let (group, cluster) = job.group(clusters);
        let listener = move |event| _ = sender.send(Message::Group(event));
        Ok(Self {
            index,
            job: Arc::clone(job),
            clusters: clusters.clone(),
            status: Arc::clone(status),
            member: GroupMember::start(cluster.network(), &group, index, listener)?,
            mailbox,
            messages,
        })
    }

    pub fn mailbox(&self) -> Mailbox {
        self.mailbox.clone()
    }

    /// Runs until [`Input::Shutdown`], and leaves the group. The inner error is why a last commit failed.
    pub fn run(self, tuning: Tuning, observer: Box<dyn Observer>) -> Result<Result<(), Rewind>> {
        spare::keep_freed_memory(tuning.memory_budget / 2);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build_local(tokio::runtime::LocalOptions::default())?;
        let unique_name = format!("{}-{}", self.job.name(), uuid::Uuid::new_v4());
        let networks = [self.clusters.source.network(), self.clusters.target.network()];
        let mut driver = Driver {
            engine: Engine::new(tuning, unique_name, Arc::new(self.job.schemas.clone()), observer),
            pools: networks.map(|network| Pool::new(runtime.handle(), network)),
            began: Instant::now(),
            revocations: Vec::new(),
            inquirer: None,
            worker: self,
        };
        // As a task, because waking the future that a runtime blocks on takes a system call.
        let task = runtime.spawn_local(async move { (driver.drive().await, driver.worker) });
        let (outcome, Worker { member, messages, .. }) = runtime.block_on(task)?;
        runtime.shutdown_background();
        drop(messages);
        member.leave();
        outcome
    }
}

struct Driver {
    worker: Worker,
    engine: Engine,
    /// By the `ClusterSide` of an endpoint.
    pools: [Pool<Lane>; 2],
    began: Instant,
    /// The group waits for as long as these are held.
    revocations: Vec<mpsc::Sender<()>>,
    /// A thread that is started when it is first needed.
    inquirer: Option<mpsc::Sender<(RequestId, Box<Inquiry>)>>,
}

impl Driver {
    async fn drive(&mut self) -> Result<Result<(), Rewind>> {
        let longest = MAX_STATUS_INTERVAL.min(self.worker.job.settings.liveness_timeout / 4);
        // A report rides on the first turn after it is due, and gets a turn of its own when it is late.
        let (mut status_due, mut status_late) = (Duration::ZERO, Duration::ZERO);
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            while let Ok(message) = self.worker.messages.try_recv() {
                self.deliver(message);
            }
            let now = self.now();
            self.engine.turn(now);
            while let Some(output) = self.engine.poll() {
                if let Some(committed) = self.carry_out(output)? {
                    return Ok(committed);
                }
            }
            if now.elapsed >= status_due {
                let interval = STATUS_INTERVAL_PER_PARTITION * self.post_status()? as u32;
                let interval = interval.min(longest).max(MIN_STATUS_INTERVAL);
                (status_due, status_late) = (now.elapsed + interval, now.elapsed + interval * 2);
            }

            let wake_at = self.engine.next_timeout().map_or(status_late, |at| at.min(status_late));
            if wake_at <= now.elapsed {
                tokio::task::yield_now().await;
                continue;
            }
            // A timer that goes off early costs one turn, and setting it anew a system call.
            let wake_at = tokio::time::Instant::from_std(self.began + wake_at);
            if timer.is_elapsed() || wake_at < timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                Some(message) = self.worker.messages.recv() => self.deliver(message),
                () = &mut timer => {}
            }
        }
    }

    fn now(&self) -> Now {
        Now { elapsed: self.began.elapsed(), epoch_micros: jiff::Timestamp::now().as_microsecond() }
    }

    fn deliver(&mut self, message: Message) {
        let input = match message {
            Message::Input(input) => input,
            Message::Group(GroupEvent::Membership(membership)) => Input::Membership(membership),
            Message::Group(GroupEvent::Assigned(partitions)) => Input::Assigned(partitions),
            Message::Group(GroupEvent::Lost(partitions)) => Input::Lost(partitions),
            Message::Group(GroupEvent::Revoked(partitions, guard)) => {
                self.revocations.push(guard);
                Input::Revoked(partitions)
            }
        };
        self.engine.handle(self.now(), input);
    }

    /// Gives the outcome of the last commit once the engine has stopped.
    fn carry_out(&mut self, output: Output) -> Result<Option<Result<(), Rewind>>> {
        match output {
            Output::Send { id, endpoint, request, not_after } => {
                let mailbox = self.worker.mailbox();
                let report = move |report| match report {
                    Report::Transit(transit) => mailbox.send(Input::Transit(id, transit)),
                    Report::Answer(response) => mailbox.send(Input::Response(id, response)),
                };
                let not_after = not_after.map(|elapsed| self.began + elapsed);
                self.pools[endpoint.side as usize].send(
                    (endpoint.to, endpoint.lane),
                    request,
                    not_after,
                    report,
                );
            }
            Output::Disconnect(endpoint) => {
                self.pools[endpoint.side as usize].give_up((endpoint.to, endpoint.lane))
            }
            Output::Inquire(id, inquiry) => self
                .inquirer()?
                .send((id, inquiry))
                .map_err(|_| anyhow::anyhow!("the inquirer's thread crashed"))?,
            Output::Subscribe(topics) => self.worker.member.subscribe(topics),
            Output::Released => self.revocations.clear(),
            Output::Stopped(committed) => {
                self.revocations.clear();
                return Ok(Some(committed));
            }
        }
        Ok(None)
    }

    fn inquirer(&mut self) -> Result<&mpsc::Sender<(RequestId, Box<Inquiry>)>> {
        if let Some(inquirer) = self.inquirer.take() {
            return Ok(self.inquirer.insert(inquirer));
        }
        let (sender, inquiries) = mpsc::channel::<(RequestId, Box<Inquiry>)>();
        let (mut inquirer, mailbox) =
            (Inquirer::new(&self.worker.job, &self.worker.clusters), self.worker.mailbox());
        std::thread::Builder::new().name("inquirer".into()).spawn(move || {
            for (id, inquiry) in inquiries {
                mailbox.send(Input::Inquiry(id, inquirer.answer(*inquiry)));
            }
        })?;
        Ok(self.inquirer.insert(sender))
    }

    /// Returns how many partitions it has reported.
    fn post_status(&mut self) -> Result<usize> {
        let Worker { index, job, status, member, .. } = &self.worker;
        if member.has_crashed() {
            bail!("the group's member crashed");
        }
        let mut statuses = self.engine.statuses();
        // The engine knows only that a reader is not ready.
        for partition in &mut statuses {
            if let Condition::Paused(PauseCause::Schema, detail) = &mut partition.condition
                && let Some(why) = job.missing_subject(&status.view(), &partition.partition)
            {
                *detail = why;
            }
        }
        let partitions = statuses.len();
        status.post_worker(*index, self.engine.is_ready(), statuses);
        Ok(partitions)
    }
}
