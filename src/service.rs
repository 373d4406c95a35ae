//! A job with all that runs beside it, for the command `run` and for a program that embeds it.

use std::path::Path;
use std::sync::Arc;

use crate::job::Job;
use crate::log;
use crate::migrate::TopicChoice;
use crate::migrate::watch::Watch;
use crate::observe::{Metrics, Recorder, Watched};
use crate::runtime::Supervisor;

pub(crate) struct Service {
    pub supervisor: Supervisor,
    pub watched: Watched,
}

impl Service {
    /// `file` is what the offered commands call the topology.
    pub fn new(job: Job, file: &Path) -> anyhow::Result<Self> {
        for cluster in [&job.source].into_iter().chain(&job.target) {
            cluster.security_warnings().iter().for_each(|warning| log::warn!("{warning}"));
        }
        let metrics = Arc::new(Metrics::new(job.settings.histograms)?);
        let job = Arc::new(job);
        let supervisor = Supervisor::new(Arc::clone(&job))?;
        let (status, watch) = (Arc::clone(supervisor.status()), Arc::new(Watch::default()));
        watch.start(&job, &status, file)?;
        let topology_file = TopicChoice::default().invocation(file).file.into();
        let watched =
            Watched { job, status, watch, metrics, topology_file, example: Arc::default() };
        Ok(Self { supervisor, watched })
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        let metrics = Arc::clone(&self.watched.metrics);
        self.supervisor.start(move || Recorder::new(Arc::clone(&metrics)))
    }

    /// A last commit that fails is no failure of the run: nothing is lost by it.
    pub fn stop(self) -> anyhow::Result<()> {
        match self.supervisor.stop()? {
            Ok(()) => log::info!("stopped"),
            Err(error) => log::warn!(
                "stopped without a last commit, so some records will be read again: {error}"
            ),
        }
        Ok(())
    }
}
