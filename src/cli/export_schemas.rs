//! `metamirror export-schemas`

use std::path::PathBuf;

use super::output::{self, count};
use super::{Verdict, WrongCall};
use crate::config::{Loader, Purpose};

#[derive(clap::Args)]
pub(super) struct ExportSchemas {
    /// A topology file with `schemas.registry`
    topology: PathBuf,
    /// The file to write, for `schemas.file`, or - for standard output
    file: PathBuf,
}

impl ExportSchemas {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let job = loader.load(&self.topology, Purpose::OneOff)?;
        let registry = job.schemas.registry();
        let registry = registry.ok_or_else(|| {
            WrongCall(format!("{} has no `schemas.registry`", self.topology.display()))
        })?;
        let (text, versions) = registry.export()?;
        output::replace_file(&self.file, output::Audience::Anyone, |file| {
            Ok(writeln!(file, "{text}")?)
        })?;
        output::line(format_args!(
            "Wrote {} schema version(s) to {}.",
            count(versions as u64),
            self.file.display()
        ))?;
        Ok(Verdict::Clean)
    }
}
