//! The arguments that the commands of a migration have in common.

use std::path::PathBuf;
use std::time::Duration;

use super::WrongCall;
use crate::clock::now_ms;
use crate::config::{Loader, Purpose, parse_time};
use crate::job::Job;
use crate::migrate::{self, Migration, Sources, TopicChoice};
use crate::pattern::NamePattern;

const MAX_NOTE_BYTES: usize = 4096;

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
    pub fn of_one_topic(topology: PathBuf, topic: String, json: bool) -> Self {
        Self { topology, topic_names: vec![topic], topic_patterns: Vec::new(), json }
    }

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

pub(super) fn note(text: &str) -> Result<String, String> {
    if text.trim().is_empty() || text.len() > MAX_NOTE_BYTES {
        return Err(format!("say why, in up to {MAX_NOTE_BYTES} bytes"));
    }
    Ok(text.to_owned())
}

pub(super) fn time_or_age(text: &str) -> Result<i64, String> {
    let ago = |age: std::time::Duration| Some(now_ms() - i64::try_from(age.as_millis()).ok()?);
    parse_time(text).or_else(|why| {
        humantime::parse_duration(text).ok().and_then(ago).ok_or(why + ", or an age such as `2h`")
    })
}
