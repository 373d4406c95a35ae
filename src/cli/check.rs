//! `metamirror check`

use std::path::PathBuf;
use std::sync::Arc;

use super::{Verdict, output};
use crate::config::{Loader, Purpose};
use crate::discovery::Severity;
use crate::migrate::check;

#[derive(clap::Args)]
pub(super) struct Check {
    /// The topology file
    topology: PathBuf,
    /// Only validate and describe; contact nothing
    #[arg(long)]
    offline: bool,
}

impl Check {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let job = Arc::new(loader.load(&self.topology, Purpose::OneOff)?);
        output::line(format_args!(
            "{} ({})\n{}",
            job.name(),
            job.guarantee().into_str(),
            job.topology.describe()
        ))?;
        let checklist = check::run(&job, self.offline);
        for (severity, text) in checklist.lines() {
            print_line(severity, &text)?;
        }
        print_line(None, &format!("{} is valid", self.topology.display()))?;
        Ok(Verdict::findings_if(checklist.has_failures()))
    }
}

fn print_line(severity: Option<Severity>, text: &str) -> anyhow::Result<()> {
    let label = match severity {
        None => "ok",
        Some(Severity::Warning) => "warn",
        Some(Severity::Failure) => "FAIL",
    };
    output::line(format_args!("{label:<5}{}", crate::secret::scrub(text)))
}
