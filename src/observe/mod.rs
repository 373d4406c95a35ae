//! What a running job shows: logs, metrics, probes and the status page.

mod exposition;
mod gauges;
mod http;
mod latency;
mod listener;
pub(crate) mod logging;
mod metrics;
mod migration_gauges;
mod recent;
mod recorder;
mod status;
mod stderr;

use std::sync::{Arc, OnceLock};

pub(crate) use self::http::serve;
pub(crate) use self::metrics::{Metrics, Totals};
pub(crate) use self::recorder::Recorder;
pub(crate) use self::status::ExampleRecord;
pub(crate) use self::stderr::{BARS, STDERR};
use crate::job::Job;
use crate::migrate::watch::Watch;
use crate::runtime::Status;

/// All that can be seen of a running job.
#[derive(Clone)]
pub(crate) struct Watched {
    pub job: Arc<Job>,
    pub status: Arc<Status>,
    pub watch: Arc<Watch>,
    pub metrics: Arc<Metrics>,
    /// The topology file, as a word for a shell.
    pub topology_file: Arc<str>,
    /// A record before and after. Only the demo, whose records are made up, sets it.
    pub example: Arc<OnceLock<[ExampleRecord; 2]>>,
}
