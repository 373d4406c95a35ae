//! `metamirror promote`

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::output::{self, Bar, count};
use super::scope::duration;
use super::{Scope, Verdict};
use crate::config::Loader;
use crate::migrate::Sources;
use crate::migrate::promote::{self, PromoteOptions, PromotionOutcome, PromotionState};

#[derive(clap::Args)]
pub(super) struct Promote {
    #[command(flatten)]
    scope: Scope,
    /// How long a source's end must stand still
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    quiet_for: Duration,
    /// Wait up to this much longer for producers to stop and the mirror to catch up
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// Take a promotion back
    #[arg(long, conflicts_with_all = ["quiet_for", "wait"])]
    undo: bool,
    /// Record the result; without this only the plan is printed
    #[arg(long)]
    apply: bool,
}

impl Promote {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let outcomes = if self.undo {
            promote::undo(&self.scope.open(loader, Sources::Optional)?, self.apply)?
        } else {
            let migration = self.scope.open(loader, Sources::Required)?;
            let wait = self.wait.unwrap_or_default();
            let options = PromoteOptions { quiet_for: self.quiet_for, wait, apply: self.apply };
            Bar::during("audit", |progress| promote::run(&migration, &options, progress))?
        };
        if self.scope.json {
            output::json(&serde_json::json!({"topics": outcomes}))?;
        } else {
            self.print(&outcomes)?;
        }
        Ok(Verdict::findings_if(
            outcomes.iter().any(|outcome| outcome.state == PromotionState::Refused),
        ))
    }

    fn print(&self, outcomes: &[PromotionOutcome]) -> anyhow::Result<()> {
        let rows = outcomes.iter().map(|outcome| {
            [
                outcome.topic.to_string(),
                words(outcome.state).into(),
                outcome.boundary.as_ref().map_or("-".into(), |boundary| count(boundary.native)),
                outcome.reason.as_ref().map(ToString::to_string).unwrap_or_default(),
            ]
        });
        output::table(["TOPIC", "STATE", "NATIVE RECORDS", ""], rows)?;
        let mut totals = BTreeMap::<PromotionState, u64>::new();
        for outcome in outcomes {
            *totals.entry(outcome.state).or_default() += 1;
        }
        let phrases: Vec<_> = totals
            .iter()
            .map(|(state, number)| format!("{} {}", count(*number), words(*state)))
            .collect();
        output::line(format_args!("\n{}", phrases.join(", ")))?;
        for step in
            outcomes.iter().filter_map(|outcome| outcome.next.as_ref()).collect::<BTreeSet<_>>()
        {
            output::line(format_args!("next: {step}"))?;
        }
        if totals.contains_key(&PromotionState::Planned) {
            output::line("Nothing was written. Add --apply to carry out this plan.")?;
        }
        Ok(())
    }
}

fn words(state: PromotionState) -> &'static str {
    match state {
        PromotionState::Refused => "refused",
        PromotionState::Planned => "planned",
        PromotionState::Promoted => "promoted",
        PromotionState::AlreadyPromoted => "promoted already",
        PromotionState::Undone => "undone",
        PromotionState::NotPromoted => "not promoted",
    }
}
