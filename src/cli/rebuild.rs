//! `metamirror rebuild`

use std::path::PathBuf;

use super::output::{self, Bar, count, foreign_text};
use super::{Scope, Verdict};
use crate::config::Loader;
use crate::migrate::Sources;
use crate::migrate::rebuild::{self, RebuildOutcome};

#[derive(clap::Args)]
pub(super) struct Rebuild {
    /// The topology file, with the output as it should be
    topology: PathBuf,
    /// The source topic whose mirror is filled anew
    #[arg(long, value_name = "NAME")]
    topic: String,
    /// Append, move and trim; without this only the plan is printed
    #[arg(long)]
    apply: bool,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

impl Rebuild {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let migration = Scope::of_one_topic(self.topology, self.topic, self.json)
            .open(loader, Sources::Required)?;
        let outcome =
            Bar::during("rebuild", |progress| rebuild::run(&migration, self.apply, progress))?;
        if self.json { output::json(&outcome) } else { print(&outcome) }?;
        Ok(Verdict::findings_if(!outcome.refusals.is_empty()))
    }
}

fn print(outcome: &RebuildOutcome) -> anyhow::Result<()> {
    let RebuildOutcome { topic, mirror, .. } = outcome;
    if outcome.resumed && !outcome.applied {
        output::line("An earlier rebuild has not ended, and this one goes on with it.")?;
    }
    if !outcome.refusals.is_empty() {
        for why in &outcome.refusals {
            output::line(format_args!("Refused: {}.", foreign_text(why)))?;
        }
        return output::line("Nothing was moved or trimmed.");
    }
    output::line(format_args!(
        "The new copy in `{mirror}` covers {} offset(s) of `{topic}`.",
        count(outcome.offsets)
    ))?;
    if outcome.dropped > 0 {
        output::line(format_args!(
            "{} record(s) are on the old stretch alone, and go with it for good. Every group has read them.",
            count(outcome.dropped)
        ))?;
    }
    if outcome.mended > 0 {
        output::line(format_args!(
            "{} record(s) were replayed with edits, and are carried over in their old output.",
            count(outcome.mended)
        ))?;
    }
    if outcome.groups.is_empty() {
        output::line("No group reads the mirror.")?;
    } else {
        output::line("")?;
        output::table(
            ["GROUP", "REPEATS AT MOST"],
            outcome.groups.iter().map(|group| [foreign_text(&group.group), count(group.repeats)]),
        )?;
        output::line("")?;
    }
    output::line(if outcome.applied {
        "Applied. Start `run` with this topology, and the mirror's consumers."
    } else {
        "Nothing was written. Add --apply to carry out this plan."
    })
}
