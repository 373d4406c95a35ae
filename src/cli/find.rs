//! `metamirror find`

use clap::builder::NonEmptyStringValueParser;

use super::output::{self, Bar, foreign_text, time};
use super::scope::time_or_age;
use super::{Scope, Verdict};
use crate::config::Loader;
use crate::migrate::Sources;
use crate::migrate::find::{self, Found, Search};
use crate::state::Side;

#[derive(clap::Args)]
pub(super) struct Find {
    #[command(flatten)]
    scope: Scope,
    /// The message's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Start at the first record of this time or later: 2025-01-31T08:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    since: Option<i64>,
}

impl Find {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let migration = self.scope.open(loader, Sources::Optional)?;
        let search =
            Bar::during("find", |progress| find::run(&migration, &self.id, self.since, progress))?;
        if self.scope.json { output::json(&search) } else { self.print(&search) }?;
        Ok(Verdict::findings_if(search.found.is_empty()))
    }

    fn print(&self, search: &Search) -> anyhow::Result<()> {
        for (index, found) in search.found.iter().enumerate() {
            if index > 0 {
                output::line("")?;
            }
            for (label, text) in describe(found) {
                output::line(format_args!("{label:<12} {}", foreign_text(&text)))?;
            }
        }
        if search.found.is_empty() {
            let since =
                self.since.map(|millis| format!(" since {}", time(millis))).unwrap_or_default();
            output::line(format_args!(
                "No source, mirror or dead letter has the id `{}`{since}.",
                foreign_text(&self.id)
            ))?;
        }
        search.notes.iter().try_for_each(|note| output::line(foreign_text(note)))
    }
}

fn describe(found: &Found) -> Vec<(&'static str, String)> {
    let at = |millis: Option<i64>| {
        millis.map(|millis| format!(", timestamp {}", time(millis))).unwrap_or_default()
    };
    let (topic, mirror, partition) = (&found.topic, &found.mirror, found.partition);
    let source = match found.offset {
        Some(offset) if found.in_source => {
            format!("{topic}:{partition}:{offset}{}", at(found.timestamp))
        }
        Some(offset) => format!("{topic}:{partition}:{offset}, which it does not hold any more"),
        None => "none; a producer wrote it straight to the mirror".into(),
    };
    let mut lines = vec![("source", source)];
    lines.extend(found.received_at.map(|millis| ("received", time(millis))));
    lines.push(("mirror", match found.mirror_offset {
        Some(offset) => format!("{mirror}:{partition}:{offset}{}", at(found.mirror_timestamp)),
        None if found.dead_letter.is_some() => "not there, since it was set aside".into(),
        None if found.filtered => "not there, since the topology filters it out".into(),
        None if found.pending => "not there yet, since `run` has not reached it".into(),
        None => "not there; `metamirror verify` says whether it is missing, or has expired or been compacted".into(),
    }));
    lines.extend(
        found
            .later_mirror_offsets
            .iter()
            .map(|offset| ("again", format!("{mirror}:{partition}:{offset}"))),
    );
    if let Some(letter) = &found.dead_letter {
        lines.push((
            "dead letter",
            format!(
                "{}:{}:{}, {}: {}",
                letter.topic, letter.partition, letter.offset, letter.reason, letter.message
            ),
        ));
    }
    for group in found.groups.iter().flatten() {
        let passage = match group.passed_on {
            Some(Side::Source) => "has passed it on the source",
            Some(Side::Mirror) => "has passed it on the mirror",
            None => "has not passed it",
        };
        lines.push(("group", format!("{} {passage}", group.group)));
    }
    lines
}
