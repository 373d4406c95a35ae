//! The arguments that the commands of a migration have in common.

use std::path::PathBuf;
use std::time::Duration;

use super::WrongCall;
use crate::config::{Loader, Purpose};
use crate::job::Job;
use crate::migrate::{self, Migration, Sources, TopicChoice};
use crate::pattern::NamePattern;

#[derive(clap::Args)]
pub(super) struct Scope {
    /// The topology file
    pub topology: PathBuf,
    /// Only this source topic; may be repeated
    #[arg(long = "topic", value_name = "TOPIC")]
    topic_names: Vec<String>,
    /// Only the source topics whose whole name matches; may be repeated
    #[arg(long = "topics", value_name = "REGEX", value_parser = NamePattern::new)]
    topic_patterns: Vec<NamePattern>,
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
}

impl Scope {
    pub fn load(&self, loader: &Loader) -> anyhow::Result<(Job, TopicChoice)> {
        let job = loader.load(&self.topology, Purpose::OneOff)?;
        if let Some(topic) =
            self.topic_names.iter().find(|topic| job.topology.route(topic).is_none())
        {
            let file = self.topology.display();
            return Err(WrongCall(format!("no stream of {file} reads `{topic}`")).into());
        }
        let names = self.topic_names.iter().cloned().collect();
        Ok((job, TopicChoice { names, patterns: self.topic_patterns.clone() }))
    }

    pub fn open(&self, loader: &Loader, sources: Sources) -> anyhow::Result<Migration> {
        let (job, choice) = self.load(loader)?;
        migrate::open(job, &self.topology, &choice, sources)
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok();
    let duration = duration.filter(|duration| duration.as_secs() <= 365 * 86_400);
    duration.ok_or("expected a duration of up to a year with its unit, such as `60s` or `10m`")
}
