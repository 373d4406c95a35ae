//! `metamirror verify`

use std::collections::BTreeMap;

use super::output::{self, Bar, count};
use super::{Scope, Verdict, WrongCall};
use crate::clock::now_ms;
use crate::config::{Loader, parse_time};
use crate::migrate::verify::{Counts, Kind, Report, Request};

#[derive(clap::Args)]
pub(super) struct Verify {
    #[command(flatten)]
    scope: Scope,
    /// Start at the first source record of this time or later: 2025-01-31T08:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    since: Option<i64>,
    /// Stop before the first source record of this time or later
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    until: Option<i64>,
    /// How many records of each kind of finding to name; all are counted
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_findings: u64,
}

fn time_or_age(text: &str) -> Result<i64, String> {
    let ago = |age: std::time::Duration| Some(now_ms() - i64::try_from(age.as_millis()).ok()?);
    parse_time(text).or_else(|why| {
        humantime::parse_duration(text).ok().and_then(ago).ok_or(why + ", or an age such as `2h`")
    })
}

impl Verify {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(WrongCall("--since must be earlier than --until".into()).into());
        }
        let request =
            Request { since: self.since, until: self.until, max_named: self.max_findings };
        let migration = self.scope.open(loader)?;
        let report = Bar::during("verify", |progress| migration.verify(request, progress))?;
        if self.scope.json { output::json(&report) } else { print(&report) }?;
        Ok(Verdict::findings_if(!report.ok))
    }
}

fn print(report: &Report) -> anyhow::Result<()> {
    let mut topics = BTreeMap::<&str, (Counts, u64)>::new();
    for partition in &report.partitions {
        let (counts, pending) = topics.entry(&partition.topic).or_default();
        counts.add(&partition.counts);
        *pending += partition.pending;
    }
    let rows = topics.iter().map(|(topic, (counts, pending))| {
        let of = |kind| count(counts.get(kind));
        let gone = count(counts.get(Kind::Expired)) + "/" + &of(Kind::Compacted);
        [
            topic.to_string(),
            of(Kind::Mirrored),
            of(Kind::Filtered),
            of(Kind::DeadLettered),
            of(Kind::Replayed),
            gone,
            of(Kind::Missing),
            count(*pending),
        ]
    });
    output::table(
        [
            "TOPIC",
            "MIRRORED",
            "FILTERED",
            "DEAD LETTERS",
            "REPLAYED",
            "EXPIRED/COMPACTED",
            "MISSING",
            "PENDING",
        ],
        rows,
    )?;

    let name = |kind: Kind| format!("{kind:?}").to_lowercase();
    if !report.findings.is_empty() {
        let offset = |offset: Option<i64>| offset.map_or("-".into(), |offset| offset.to_string());
        let rows = report.findings.iter().map(|found| {
            [
                name(found.kind),
                found.topic.clone(),
                found.partition.to_string(),
                offset(found.offset),
                offset(found.mirror_offset),
                found.detail.clone(),
            ]
        });
        output::line("")?;
        output::table(
            ["FINDING", "TOPIC", "PARTITION", "OFFSET", "MIRROR OFFSET", "DETAIL"],
            rows,
        )?;
    }
    let kinds = [Kind::Missing, Kind::Altered, Kind::Reordered, Kind::Duplicated, Kind::Foreign];
    let totals =
        kinds.map(|kind| format!("{} {}", count(report.totals.get(kind)), name(kind))).join(", ");
    let verdict = match (report.ok, report.totals.get(Kind::Duplicated)) {
        (true, _) if report.partitions.iter().all(|partition| partition.from == partition.to) => {
            "OK, but no committed record was there to audit"
        }
        (true, 0) => "OK",
        (true, _) => "OK, since at-least-once allows identical duplicates",
        (false, _) => "FAILED",
    };
    output::line(format_args!("\n{verdict}: {totals}"))
}
