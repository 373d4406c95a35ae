//! `metamirror verify`

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::output::{self, Bar, count, foreign_text};
use super::{Scope, Verdict, WrongCall};
use crate::clock::now_ms;
use crate::config::{Loader, parse_time};
use crate::migrate::Sources;
use crate::migrate::verify::{self, Handover, Shortcoming, Verification, VerifyOptions};
use crate::mirror::{AuditReport, Counts, Kind};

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
    /// Also fail unless the mirrors are proved to have and keep all that the sources have
    #[arg(long, conflicts_with_all = ["since", "until"])]
    complete: bool,
    /// Also write a report to hand over, with a digest of each mirror partition
    #[arg(long, value_name = "FILE", conflicts_with_all = ["since", "until"])]
    report: Option<PathBuf>,
    /// Replace the report's file if it exists
    #[arg(long, requires = "report")]
    overwrite: bool,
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
        if let Some(path) = self.report.as_ref().filter(|path| path.exists() && !self.overwrite) {
            return Err(WrongCall(format!(
                "{} exists; name another file, or add --overwrite",
                path.display()
            ))
            .into());
        }
        let options = VerifyOptions {
            since: self.since,
            until: self.until,
            max_named: self.max_findings,
            with_digests: self.report.is_some(),
            as_promoted: false,
        };
        let migration = self.scope.open(loader, Sources::Required)?;
        let audit = || {
            Bar::during("verify", |progress| {
                verify::run(&migration, options, self.complete, progress)
            })
        };
        let report = match &self.report {
            // The file is opened first, so that a wrong path shows before the audit.
            Some(path) => output::replace_file(path, output::Audience::Anyone, |file| {
                let report = audit()?;
                serde_json::to_writer_pretty(
                    &mut *file,
                    &Handover::new(&migration, &report, self.complete)?,
                )?;
                writeln!(file)?;
                Ok(report)
            })?,
            None => audit()?,
        };
        if self.scope.json { output::json(&report) } else { print(&report) }?;
        Ok(Verdict::findings_if(!report.ok))
    }
}

/// How many topics a note names.
const MAX_LISTED: usize = 10;

fn print(verification: &Verification) -> anyhow::Result<()> {
    let report = &verification.report;
    print_topics(report)?;
    if !report.ranges.is_empty() {
        output::line("")?;
        print_findings(report)?;
    }
    output::line("")?;
    let notes = [
        (
            Kind::Assumed,
            "record(s) or key(s) were taken as sound unchecked: compaction or retention has removed the evidence",
        ),
        (Kind::Skipped, "offset(s) are left out by `start_at` or `accept_gaps`"),
        (Kind::Native, "record(s) were written straight to a promoted mirror"),
        (
            Kind::EarlierSource,
            "mirror record(s) come from before the source was created again or cut back",
        ),
        (
            Kind::EarlierRules,
            "record(s) were written by the rules of an earlier release, and would differ today",
        ),
        (Kind::Mended, "record(s) were replayed with edits, and differ from their sources"),
        (Kind::Dismissed, "dead letter(s) were dismissed"),
        (Kind::RepeatedIds, "source record(s) repeat the message id of a recent one"),
    ];
    for (kind, note) in notes {
        if report.totals.get(kind) > 0 {
            output::line(format_args!("{} {note}.", count(report.totals.get(kind))))?;
        }
    }
    let lists = [
        (&report.left_out, "Left out by a pattern, as the output of a metamirror"),
        (
            &report.unknown_settings,
            "Not known to be compacted or not, for lack of the ACL DescribeConfigs",
        ),
    ];
    for (topics, label) in lists {
        if !topics.is_empty() {
            let more = if topics.len() > MAX_LISTED { ", ..." } else { "" };
            let listed = topics[..topics.len().min(MAX_LISTED)].join(", ");
            output::line(format_args!("{label}: {listed}{more}"))?;
        }
    }
    print_incomplete(&verification.incomplete)?;
    output::line(verdict(verification))
}

fn print_topics(report: &AuditReport) -> anyhow::Result<()> {
    let mut topics = BTreeMap::<&str, Counts>::new();
    for partition in &report.partitions {
        topics.entry(&partition.topic).or_default().add(&partition.counts);
    }
    let rows = topics.iter().map(|(topic, counts)| {
        let of = |kind| count(counts.get(kind));
        [
            topic.to_string(),
            of(Kind::Mirrored),
            of(Kind::Filtered),
            of(Kind::DeadLettered),
            of(Kind::Replayed),
            of(Kind::Expired) + "/" + &of(Kind::Compacted),
            of(Kind::Missing),
            of(Kind::Lost),
            of(Kind::Stale),
            of(Kind::Pending),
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
            "LOST",
            "STALE",
            "PENDING",
        ],
        rows,
    )
}

fn print_findings(report: &AuditReport) -> anyhow::Result<()> {
    let rows = report.ranges.iter().map(|range| {
        let offsets = |first: Option<i64>| match first {
            None => "-".into(),
            Some(first) if range.records == 1 => first.to_string(),
            Some(first) => format!("{first} to {}", first.saturating_add(range.records - 1)),
        };
        let found = &range.first;
        [
            found.kind.into_str().into(),
            found.topic.clone(),
            found.partition.to_string(),
            offsets(found.offset),
            offsets(found.mirror_offset),
            found.detail.clone(),
        ]
    });
    output::table(["FINDING", "TOPIC", "PARTITION", "OFFSET", "MIRROR OFFSET", "DETAIL"], rows)
}

fn print_incomplete(incomplete: &[Shortcoming]) -> anyhow::Result<()> {
    for Shortcoming { topic, why, next } in incomplete.iter().take(MAX_LISTED) {
        output::line(format_args!(
            "{topic} is not complete: {}\n  next: {next}",
            foreign_text(why)
        ))?;
    }
    if incomplete.len() > MAX_LISTED {
        output::line(format_args!(
            "... and {} more; --json has all proofs",
            incomplete.len() - MAX_LISTED
        ))?;
    }
    Ok(())
}

fn verdict(verification: &Verification) -> String {
    let report = &verification.report;
    let total = |kind| report.totals.get(kind);
    let verdict = if !verification.sound {
        "FAILED"
    } else if !verification.ok {
        "FAILED, since the mirror is not complete"
    } else if !report.has_audited_anything() {
        "OK, but no committed record was there to audit"
    } else if total(Kind::Pending) > 0 {
        "OK so far"
    } else if total(Kind::Duplicated) > 0 {
        "OK, since at-least-once allows identical duplicates"
    } else {
        "OK"
    };
    let wrong =
        Kind::WRONG.map(|kind| format!("{} {}", count(total(kind)), kind.into_str())).join(", ");
    format!(
        "{verdict}: {wrong}; {} pending, {} open dead letter(s)",
        count(total(Kind::Pending)),
        count(report.open_dead_letters)
    )
}
