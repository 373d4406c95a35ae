//! `metamirror offsets`

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::output::{self, Bar, count, foreign_text};
use super::scope::duration;
use super::{Scope, Verdict, WrongCall, positions};
use crate::config::Loader;
use crate::migrate::Sources;
use crate::migrate::offsets::{self, GroupChoice, GroupState, MoveOptions, Plan};
use crate::pattern::NamePattern;
use crate::state::Side;

/// How many groups that are as they should be get a row.
const MAX_SETTLED_ROWS: usize = 50;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").required(true).args(["names", "pattern", "all", "positions"])))]
pub(super) struct Offsets {
    #[command(flatten)]
    scope: Scope,
    /// A consumer group to move; may be repeated
    #[arg(long = "group", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    names: Vec<String>,
    /// Move the groups whose whole name matches
    #[arg(long = "groups", value_name = "REGEX", value_parser = NamePattern::new)]
    pattern: Option<NamePattern>,
    /// Move every group that reads these topics
    #[arg(long)]
    all: bool,
    /// Translate the positions in this file, which a program keeps for itself, and commit nothing; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["exclude", "to_group", "wait", "apply", "overwrite", "accept_existing", "leave_behind"])]
    positions: Option<PathBuf>,
    /// Leave out the groups whose whole name matches; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = NamePattern::new)]
    exclude: Vec<NamePattern>,
    /// A group's name on the mirrors. It may hold {group}, and the named groups of --groups
    #[arg(long, value_name = "TEMPLATE", value_parser = NonEmptyStringValueParser::new())]
    to_group: Option<String>,
    /// Wait this long for members to stop, and move each group as soon as it is empty
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// Write the offsets; without this only the plan is printed
    #[arg(long)]
    apply: bool,
    /// Move from the mirrors back to the sources
    #[arg(long)]
    reverse: bool,
    /// Replace offsets that a group has there already
    #[arg(long)]
    overwrite: bool,
    /// Take a group as moved if it has gone on there by itself, as from synced offsets
    #[arg(long, conflicts_with = "overwrite")]
    accept_existing: bool,
    /// Move a group to another cluster or name although it reads topics that stay
    #[arg(long)]
    leave_behind: bool,
}

impl Offsets {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let names = self.names.iter().cloned().collect();
        let groups =
            GroupChoice::new(names, self.pattern.clone(), self.exclude, self.to_group.clone());
        let options = MoveOptions {
            groups: groups.map_err(WrongCall)?,
            to: if self.reverse { Side::Source } else { Side::Mirror },
            overwrite: self.overwrite,
            accepts_existing: self.accept_existing,
            leaves_behind: self.leave_behind,
            wait: self.wait.unwrap_or_default(),
            apply: self.apply,
        };
        let migration = self.scope.open(loader, Sources::Required)?;
        if let Some(path) = &self.positions {
            return positions::execute(&migration, &options, path);
        }
        if let Some(own) =
            self.names.iter().chain(&self.to_group).find(|name| migration.job().owns_group(name))
        {
            return Err(WrongCall(format!(
                "`{own}` is the topology's own group; name a consumer's"
            ))
            .into());
        }
        let mut moves =
            Bar::during("offsets", |progress| offsets::run(&migration, &options, progress))?;
        match (&moves.groups[..], self.names.len() == 1, self.scope.json) {
            ([plan], true, false) => print_one(plan)?,
            (_, _, true) => output::json(&moves)?,
            ([], _, false) if moves.unseen.is_some() => {}
            (_, _, false) => print_many(&mut moves.groups)?,
        }
        if let Some(why) = moves.unseen.as_ref().filter(|_| !self.scope.json) {
            output::line(format_args!("Groups may have been left out: {}", foreign_text(why)))?;
        }
        let has_matched_nothing = moves.groups.is_empty() && self.pattern.is_some();
        let are_all_settled = moves.unseen.is_none() && moves.groups.iter().all(Plan::is_settled);
        Ok(Verdict::findings_if(has_matched_nothing || !are_all_settled))
    }
}

fn print_one(plan: &Plan) -> anyhow::Result<()> {
    if !plan.moves.is_empty() {
        print_moves(plan)?;
        output::line("")?;
    }
    if !plan.without_offset.is_empty() {
        let partitions = plan.without_offset.join(", ");
        output::line(format_args!(
            "The group has no offset on {partitions}, so it starts at the beginning there."
        ))?;
    }
    if let Some(note) = left_behind(plan) {
        output::line(format_args!("The group {note}."))?;
    }
    for why in &plan.refusals {
        output::line(format_args!("Refused: {}.", foreign_text(why)))?;
    }
    output::line(match plan.state {
        GroupState::Moved => {
            format!("Applied. Start the consumers of `{}` on their new topics.", plan.group)
        }
        GroupState::AlreadyMoved => format!("`{}` is there already.", plan.group),
        GroupState::Planned => "Nothing was written. Add --apply to carry out this plan.".into(),
        GroupState::Waiting | GroupState::Refused => "Nothing was written.".into(),
    })
}

fn print_moves(plan: &Plan) -> anyhow::Result<()> {
    let rows = plan.moves.iter().map(|step| {
        let unseen = &step.unseen_dead_letters;
        let named: Vec<_> = unseen.offsets.iter().take(10).map(i64::to_string).collect();
        let more = unseen.count - named.len() as u64;
        [
            step.from_topic.clone(),
            step.partition.to_string(),
            step.from_offset.to_string(),
            step.to_topic.clone(),
            step.to_offset.map_or("refused".into(), |offset| offset.to_string()),
            step.repeats.map_or("-".into(), count),
            named.join(", ")
                + &if more > 0 { format!(" and {} more", count(more)) } else { String::new() },
        ]
    });
    output::table(
        ["FROM", "PARTITION", "OFFSET", "TO", "OFFSET", "REPEATS", "DEAD LETTERS IT WILL NOT SEE"],
        rows,
    )
}

fn print_many(plans: &mut [Plan]) -> anyhow::Result<()> {
    if plans.is_empty() {
        return output::line("No group of that kind reads these topics.");
    }
    plans.sort_by_key(|plan| plan.state);
    let shown =
        plans.len().min(plans.partition_point(|plan| !plan.is_settled()) + MAX_SETTLED_ROWS);
    let rows = plans[..shown].iter().map(|plan| {
        let renamed = (plan.group != plan.to_group).then(|| format!(" -> {}", plan.to_group));
        let without_offset = (!plan.without_offset.is_empty()).then(|| {
            format!(
                "no offset on {} partition(s), where it starts at the beginning",
                plan.without_offset.len()
            )
        });
        let notes = Vec::from_iter(without_offset.into_iter().chain(left_behind(plan))).join("; ");
        [
            foreign_text(&(plan.group.clone() + &renamed.unwrap_or_default())),
            words(plan.state).into(),
            count(plan.moves.len() as u64),
            count(plan.moves.iter().filter_map(|step| step.repeats).sum()),
            count(plan.moves.iter().map(|step| step.unseen_dead_letters.count).sum()),
            foreign_text(
                plan.refusals
                    .last()
                    .filter(|_| plan.state == GroupState::Refused)
                    .unwrap_or(&notes),
            ),
        ]
    });
    output::table(["GROUP", "STATE", "PARTITIONS", "REPEATS", "UNSEEN DEAD LETTERS", ""], rows)?;
    if shown < plans.len() {
        output::line(format_args!(
            "... and {} more; --json lists them all",
            count((plans.len() - shown) as u64)
        ))?;
    }
    let mut totals = Vec::new();
    for state in [
        GroupState::Planned,
        GroupState::Moved,
        GroupState::AlreadyMoved,
        GroupState::Waiting,
        GroupState::Refused,
    ] {
        let number = plans.iter().filter(|plan| plan.state == state).count() as u64;
        let why = if state == GroupState::Waiting { " for their members to stop" } else { "" };
        totals.extend((number > 0).then(|| format!("{} {}{why}", count(number), words(state))));
    }
    output::line(format_args!("\n{}", totals.join(", ")))?;
    if plans.iter().any(|plan| plan.state == GroupState::Planned) {
        output::line("Nothing was written. Add --apply to carry out this plan.")?;
    }
    Ok(())
}

fn left_behind(plan: &Plan) -> Option<String> {
    let is_worth_saying = !plan.left_behind.is_empty() && plan.state != GroupState::Refused;
    is_worth_saying.then(|| {
        format!(
            "also reads `{}`, where its offsets stay as they are",
            plan.left_behind.join("`, `")
        )
    })
}

fn words(state: GroupState) -> &'static str {
    match state {
        GroupState::Planned => "planned",
        GroupState::Moved => "moved",
        GroupState::AlreadyMoved => "already there",
        GroupState::Waiting => "waiting",
        GroupState::Refused => "refused",
    }
}
