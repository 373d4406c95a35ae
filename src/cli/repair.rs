//! `metamirror repair`

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::output::{self, Bar, count, foreign_text};
use super::scope::note;
use super::{Scope, Verdict};
use crate::config::Loader;
use crate::migrate::Sources;
use crate::migrate::repair::{self, RepairOptions, RepairState, TopicRepair};
use crate::mirror::{Kind, RepairCause};

#[derive(clap::Args)]
pub(super) struct Repair {
    #[command(flatten)]
    scope: Scope,
    /// Append nothing, and accept the findings of this kind that there are now
    #[arg(long, value_name = "KIND", requires = "note", value_parser = finding())]
    accept: Option<Kind>,
    /// Why they do no harm; an audit's report repeats it
    #[arg(long, value_name = "TEXT", requires = "accept", value_parser = note)]
    note: Option<String>,
    /// Write; without this only the plan is printed
    #[arg(long)]
    apply: bool,
}

fn finding() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::WRONG.map(|kind| kind.into_str())).try_map(|name| name.parse())
}

impl Repair {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let migration = self.scope.open(loader, Sources::Required)?;
        let options = RepairOptions { accept: self.accept.zip(self.note), apply: self.apply };
        let topics = Bar::during("repair", |progress| repair::run(&migration, &options, progress))?;
        if self.scope.json {
            output::json(&serde_json::json!({"topics": topics}))
        } else {
            print(&topics)
        }?;
        // An acceptance is about one kind, so it has done its work whatever else is left.
        let has_failed = |topic: &TopicRepair| {
            topic.reason.is_some() || (self.accept.is_none() && !topic.left.is_empty())
        };
        Ok(Verdict::findings_if(topics.iter().any(has_failed)))
    }
}

fn print(topics: &[TopicRepair]) -> anyhow::Result<()> {
    let shown = Vec::from_iter(
        topics
            .iter()
            .filter(|topic| topic.state != RepairState::NothingToDo || !topic.left.is_empty()),
    );
    if shown.is_empty() {
        return output::line(format_args!(
            "The audit of {} topic(s) found nothing to repair or to accept.",
            topics.len()
        ));
    }
    let rows = shown.iter().map(|topic| {
        let of = |cause| count(topic.appended.get(&cause).copied().unwrap_or(0));
        [
            topic.topic.to_string(),
            topic.state.into_str().replace('_', " "),
            of(RepairCause::Missing),
            of(RepairCause::Lost),
            of(RepairCause::Altered),
            of(RepairCause::Stale),
            of(RepairCause::Deleted),
            count(topic.dead_letters),
            count(topic.accepted),
        ]
    });
    output::table(
        [
            "TOPIC",
            "STATE",
            "MISSING",
            "LOST",
            "ALTERED",
            "STALE",
            "DELETIONS",
            "DEAD LETTERS",
            "ACCEPTED",
        ],
        rows,
    )?;
    if shown.iter().any(|topic| !topic.groups.is_empty()) {
        let rows = shown.iter().flat_map(|topic| {
            topic.groups.iter().map(|group| {
                [foreign_text(&group.group), topic.topic.to_string(), count(group.repeats)]
            })
        });
        output::line("")?;
        output::table(["GROUP", "TOPIC", "REPEATS AT MOST"], rows)?;
    }
    output::line("")?;
    for TopicRepair { topic, reason, unseen_groups, left, .. } in &shown {
        if let Some(why) = unseen_groups {
            output::line(format_args!(
                "{topic}: more groups may get repeats: {}",
                foreign_text(why)
            ))?;
        }
        if let Some(why) = reason {
            output::line(format_args!("{topic} is refused: {}", foreign_text(why)))?;
            continue;
        }
        for left in left {
            let why = if left.why.is_empty() {
                String::new()
            } else {
                format!(": {}", left.why.join("; "))
            };
            output::line(format_args!(
                "{topic}: {} {} remain(s){why}\n  next: {}",
                count(left.count),
                left.kind.into_str(),
                left.remedy
            ))?;
        }
    }
    let any_is = |state| shown.iter().any(|topic| topic.state == state);
    output::line(if any_is(RepairState::Planned) {
        "Nothing was written. Add --apply to carry out this plan."
    } else if !any_is(RepairState::Repaired) && !any_is(RepairState::Accepted) {
        "Nothing was appended or accepted."
    } else if shown.iter().all(|topic| topic.left.is_empty() && topic.reason.is_none()) {
        "Applied, and the audit passes now."
    } else {
        "Applied, but findings remain."
    })
}
