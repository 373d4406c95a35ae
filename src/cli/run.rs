//! `metamirror run`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::output::{self, Bar, count};
use super::{Verdict, signals};
use crate::config::{Loader, Purpose};
use crate::job::Job;
use crate::log;
use crate::migrate::{TopicChoice, backfill};
use crate::observe::{self, Metrics};
use crate::record::Reason;
use crate::service::Service;

const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Run {
    /// The topology file
    topology: PathBuf,
    #[command(flatten)]
    listen: Listen,
    /// Stop at the offsets that are last now, and print a summary
    #[arg(long)]
    until_end: bool,
}

#[derive(clap::Args)]
pub(super) struct Listen {
    /// Where to serve /metrics, /healthz, /readyz and the status page
    #[arg(long = "listen", value_name = "ADDR", default_value = "127.0.0.1:9464", value_parser = host_and_port)]
    address: String,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let is_valid = text
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    is_valid.then(|| text.to_owned()).ok_or("expected HOST:PORT, such as 0.0.0.0:9464")
}

/// A service with its HTTP port and its signal handlers.
pub(super) struct Server {
    pub service: Service,
    pub address: SocketAddr,
    is_signalled: Arc<AtomicBool>,
}

impl Server {
    pub fn new(job: Job, listen: &Listen, file: &Path) -> anyhow::Result<Self> {
        let is_signalled = signals::watch()?;
        let service = Service::new(job, file)?;
        let address =
            observe::serve(&listen.address, service.watched.clone()).with_context(|| {
                format!("cannot listen on {}; choose another address with --listen", listen.address)
            })?;
        Ok(Self { service, address, is_signalled })
    }

    pub fn should_stop(&self) -> bool {
        self.is_signalled.load(Ordering::Relaxed) || self.service.supervisor.has_failed()
    }
}

impl Run {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let job = loader.load(&self.topology, Purpose::Run)?;
        let (name, guarantee) = (job.name().to_owned(), job.guarantee().into_str());
        let mut server = Server::new(job, &self.listen, &self.topology)?;
        log::info!(
            topology = name,
            guarantee,
            "metamirror {} is listening on http://{}",
            crate::version::with_commit(),
            server.address
        );
        if self.until_end {
            return backfill(server, &self.topology);
        }
        server.service.start()?;
        while !server.should_stop() {
            std::thread::sleep(TICK);
        }
        server.service.stop().map(|()| Verdict::Clean)
    }
}

fn backfill(mut server: Server, file: &Path) -> anyhow::Result<Verdict> {
    let began = Instant::now();
    let is_signalled = Arc::clone(&server.is_signalled);
    server.service.supervisor.plan_backfill(|| is_signalled.load(Ordering::Relaxed))?;
    let supervisor = &server.service.supervisor;
    let (job, clusters, view) =
        (Arc::clone(supervisor.job()), supervisor.clusters().clone(), supervisor.status().view());
    backfill::require_sources(&job, &clusters, &view)?;
    server.service.start()?;
    let bar = Bar::new("backfill");
    let halted = loop {
        std::thread::sleep(TICK);
        if server.should_stop() {
            break None;
        }
        // While Kafka is away there is no progress to show; the workers log why.
        let Ok(progress) = server.service.supervisor.progress() else { continue };
        bar.show(progress.done, progress.total);
        if progress.is_over {
            break Some(progress.halted);
        }
    };
    drop(bar);
    let (metrics, held_up) =
        (Arc::clone(&server.service.watched.metrics), server.service.supervisor.held_up());
    server.service.stop()?;
    summarize(&metrics, began.elapsed())?;
    let Some(halted) = halted else {
        bail!("stopped before the end; run it again to go on from here")
    };
    for (partition, offsets) in held_up {
        output::line(format_args!(
            "{partition} stopped short at a producer's open transaction, with {} offset(s) behind it; run this again once that has ended",
            count(offsets)
        ))?;
    }
    for (partition, condition) in &halted {
        let (cause, detail) = condition.explanation().expect("it does not flow");
        output::line(crate::secret::scrub(&format!("{partition} is halted ({cause}): {detail}")))?;
    }
    let doubts =
        backfill::doubts(&job, &clusters, &view, &TopicChoice::default().invocation(file))?;
    doubts.iter().try_for_each(output::line)?;
    Ok(Verdict::findings_if(!halted.is_empty() || !doubts.is_empty()))
}

fn summarize(metrics: &Metrics, took: Duration) -> anyhow::Result<()> {
    let rows = metrics.by_topic().into_iter().map(|(topic, totals)| {
        let reasons = Reason::ALL.iter().zip(totals.reasons).filter(|(_, number)| *number > 0);
        let reasons: Vec<_> =
            reasons.map(|(reason, number)| format!("{reason} {}", count(number))).collect();
        [
            topic,
            count(totals.mirrored),
            count(totals.filtered),
            count(totals.dead_letters),
            reasons.join(", "),
        ]
    });
    output::table(["TOPIC", "MIRRORED", "FILTERED", "DEAD LETTERS", "REASONS"], rows)?;
    let totals = metrics.totals();
    let (records, seconds) =
        (totals.mirrored + totals.filtered + totals.dead_letters, took.as_secs_f64());
    output::line(format_args!(
        "{} records in {seconds:.1} s, {} a second",
        count(records),
        count((records as f64 / seconds) as u64)
    ))
}
