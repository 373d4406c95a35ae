//! `metamirror status`

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use super::output::{self, count, foreign_text, known, span_of_time};
use super::{Scope, Verdict};
use crate::config::Loader;
use crate::discovery::{Access, MetadataRefresher};
use crate::log;
use crate::migrate::groups::GroupPlace;
use crate::migrate::status::{GroupStatus, MigrationStatus, Stage, StatusReader, TopicStatus};
use crate::throttle::warn_throttled;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(super) struct Status {
    #[command(flatten)]
    scope: Scope,
    /// Redraw until interrupted, or until --require holds
    #[arg(long)]
    watch: bool,
    /// Exit with 1 unless this stage holds for every topic
    #[arg(long, value_name = "STAGE")]
    require: Option<Stage>,
    /// How many topics and groups to list, the worst first; JSON has them all
    #[arg(long, value_name = "N", default_value_t = 50)]
    rows: usize,
}

impl Status {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let (job, choice) = self.scope.load(loader)?;
        let (clusters, job) = (job.connect()?, Arc::new(job));
        let mut refresher = MetadataRefresher::new(&job, &clusters, Access::Read);
        let invocation = choice.invocation(&self.scope.topology);
        let mut reader = StatusReader::new(&job, &clusters, choice, invocation).with_last_writes();
        loop {
            let read = reader.read(refresher.look().as_ref());
            if self.watch && !self.scope.json && std::io::stdout().is_terminal() {
                output::line(CLEAR_SCREEN)?;
            }
            match read {
                Ok(status) => {
                    if let Err(error) = reader.record_retirable() {
                        warn_throttled!("state", "retirable", "{error:#}");
                    }
                    self.print(job.name(), &status)?;
                    let is_met = self.require.map(|stage| {
                        !status.topics.is_empty() && lacking(&status, stage).is_empty()
                    });
                    if !self.watch || is_met == Some(true) {
                        return Ok(Verdict::findings_if(is_met == Some(false)));
                    }
                }
                Err(error) if self.watch => {
                    log::warn!("cannot reach Kafka, retrying: {error:#}")
                }
                Err(error) => return Err(error),
            }
            std::thread::sleep(WATCH_INTERVAL);
        }
    }

    fn print(&self, name: &str, status: &MigrationStatus) -> anyhow::Result<()> {
        match (self.scope.json, self.watch) {
            (true, true) => return output::line(serde_json::to_string(status)?),
            (true, false) => return output::json(status),
            (false, _) => output::line(format_args!("{name}: {}", summary_line(status)))?,
        }
        status.notes.iter().try_for_each(output::line)?;
        if !status.topics.is_empty() {
            self.print_topics(status)?;
        }
        if let Some(entries) = &status.accept_gaps {
            output::line(format_args!(
                "\nTo go on from every gap, the topology needs this line in place of any that it has:\naccept_gaps: {}",
                serde_json::json!(entries)
            ))?;
        }
        if let Some(groups) = status.groups.as_deref().filter(|groups| !groups.is_empty()) {
            self.print_groups(groups)?;
        }
        if let Some(stage) = self.require {
            let (lacking, all) = (lacking(status, stage), status.topics.len());
            let first = lacking.first().map(|topic| format!(", not for `{}`", topic.topic));
            output::line(format_args!(
                "\n`{}` holds for {} of {all} topic(s){}",
                stage.into_str(),
                all - lacking.len(),
                first.unwrap_or_default()
            ))?;
            if let Some((topic, gate)) = lacking.first().zip(stage.gate()) {
                for (name, obstacle) in topic.assessment.obstacles(gate) {
                    let why = foreign_text(&crate::secret::scrub(&obstacle.why));
                    output::line(format_args!("  {}: {why}", name.into_str()))?;
                }
            }
        }
        Ok(())
    }

    fn print_topics(&self, status: &MigrationStatus) -> anyhow::Result<()> {
        let shown = &status.topics[..self.rows.min(status.topics.len())];
        let rows = shown.iter().map(|topic| {
            let ago =
                |at_ms: i64| span_of_time((status.at_ms - at_ms).max(0) as u64 / 1000) + " ago";
            [
                topic.topic.to_string(),
                known(topic.stage, |stage| stage.into_str().into()),
                // Rounded down, so that 100% means all.
                known(topic.copied, |share| format!("{}%", (share * 100.0).floor())),
                known(topic.lag, count),
                known(topic.eta_seconds, span_of_time),
                known(topic.last_source_write_ms, ago),
                known(topic.groups_moved.zip(topic.groups), |(moved, all)| {
                    format!("{moved} of {all}")
                }),
                known(topic.open_dead_letters, count),
                known(topic.audit, |audit| match (audit.at_ms, (audit.sound * 100.0).floor()) {
                    (Some(at_ms), percent) => format!("{percent}%, {}", ago(at_ms)),
                    (None, 0.0 | 100.0) => "no".into(),
                    (None, percent) => format!("{percent}%"),
                }),
                topic.next.clone(),
            ]
        });
        output::line("")?;
        output::table(
            [
                "TOPIC",
                "STAGE",
                "COPIED",
                "LAG",
                "TIME LEFT",
                "LAST WRITE",
                "GROUPS MOVED",
                "OPEN DEAD LETTERS",
                "AUDITED",
                "NEXT",
            ],
            rows,
        )?;
        self.print_rest(status.topics.len(), "topic")?;
        let mut gap = "\n";
        for topic in shown {
            if let Some(why) = topic.trouble.as_ref().or(topic.to_decide.as_ref()) {
                output::line(format_args!("{gap}{}: {}", topic.topic, foreign_text(why)))?;
                gap = "";
            }
        }
        Ok(())
    }

    fn print_groups(&self, groups: &[GroupStatus]) -> anyhow::Result<()> {
        let rows = groups.iter().take(self.rows).map(|group| {
            let renamed =
                (group.group != group.to_group).then(|| format!(" -> {}", group.to_group));
            [
                foreign_text(&(group.group.clone() + &renamed.unwrap_or_default())),
                group.place.into_str().to_owned() + if group.synced { " (synced)" } else { "" },
                known(group.members, |members| members.to_string()),
                known(group.lag, count),
            ]
        });
        output::line("")?;
        output::table(["GROUP", "PLACE", "MEMBERS", "LAG"], rows)?;
        self.print_rest(groups.len(), "group")
    }

    fn print_rest(&self, all: usize, what: &str) -> anyhow::Result<()> {
        if all <= self.rows {
            return Ok(());
        }
        let rest = count((all - self.rows) as u64);
        output::line(format_args!(
            "... and {rest} more {what}(s), none worse; see --rows, --topics or --json"
        ))
    }
}

fn lacking(status: &MigrationStatus, stage: Stage) -> Vec<&TopicStatus> {
    status.topics.iter().filter(|topic| !topic.holding.contains(&stage)).collect()
}

fn summary_line(status: &MigrationStatus) -> String {
    let summary = &status.summary;
    let mut stages = Vec::new();
    for (stage, topics) in summary.stages.iter().filter(|(_, topics)| **topics > 0) {
        stages.push(format!("{} {}", count(*topics as u64), stage.into_str()));
    }
    stages.extend((summary.in_trouble > 0).then(|| format!("{} in trouble", summary.in_trouble)));
    let stages =
        if stages.is_empty() { String::new() } else { format!(" ({})", stages.join(", ")) };
    let moved = |groups: &Vec<GroupStatus>| {
        let moved = groups.iter().filter(|group| group.place == GroupPlace::Mirror).count();
        format!("{} of {}", count(moved as u64), count(groups.len() as u64))
    };
    format!(
        "{} topic(s){stages}; lag {}, {} left; {} group(s) moved; {} open dead letter(s){}",
        count(summary.topics as u64),
        known(summary.lag, count),
        known(summary.eta_seconds, span_of_time),
        known(status.groups.as_ref().filter(|_| status.has_all_groups), moved),
        known(summary.open_dead_letters, count),
        if summary.running == Some(false) { "; no replica is running" } else { "" }
    )
}
