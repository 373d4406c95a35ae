//! `metamirror verify`

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use super::output::{self, Bar, count, foreign_text};
use super::scope::time_or_age;
use super::{Scope, Verdict, WrongCall, recheck};
use crate::config::Loader;
use crate::log;
use crate::migrate::Sources;
use crate::migrate::verify::{
    self, Depth, Handover, Shard, Shortcoming, Verification, VerifyOptions,
};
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
    /// Audit only what is new since the last audit, or since one was interrupted
    #[arg(long, conflicts_with_all = ["since", "until"])]
    resume: bool,
    /// Audit only this share of the partitions, such as 0/4; shards count from 0
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// How many partitions to audit at a time [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Show from the mirrors alone that they still hold what this report describes; - is standard input
    #[arg(long, value_name = "REPORT", conflicts_with_all = ["since", "until", "complete", "resume", "shard", "report"])]
    recheck: Option<PathBuf>,
    /// Also write a report to hand over, with a digest of each mirror partition; - is standard output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["since", "until"])]
    report: Option<PathBuf>,
    /// Replace the report's file if it exists
    #[arg(long, requires = "report")]
    overwrite: bool,
    /// How many records of each kind of finding to name; all are counted
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_findings: u64,
}

impl Verify {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        if let Some(report) = &self.recheck {
            return recheck::execute(&self.scope, loader, report, self.threads);
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(WrongCall("--since must be earlier than --until".into()).into());
        }
        if let Some(path) =
            self.report.as_ref().filter(|path| output::is_taken(path) && !self.overwrite)
        {
            return Err(WrongCall(format!(
                "{} exists; name another file, or add --overwrite",
                path.display()
            ))
            .into());
        }
        let depth = match (self.complete, self.resume) {
            (true, resume) => {
                if resume {
                    log::info!("--complete reads everything, so --resume has no effect");
                }
                Depth::Complete
            }
            (false, true) => Depth::Resumed,
            (false, false) => Depth::Whole,
        };
        let options = VerifyOptions {
            since: self.since,
            until: self.until,
            max_named: self.max_findings,
            with_digests: self.report.is_some(),
            depth,
            shard: self.shard,
            threads: self.threads,
            ..VerifyOptions::default()
        };
        let migration = self.scope.open(loader, Sources::Required)?;
        let audit =
            || Bar::during("verify", |progress| verify::run(&migration, &options, progress));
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
        (Kind::Repaired, "record(s) were appended by `repair`"),
        (Kind::Accepted, "finding(s) were accepted with a note"),
        (Kind::Dismissed, "dead letter(s) were dismissed"),
        (Kind::RepeatedIds, "source record(s) repeat the message id of a recent one"),
    ];
    for (kind, note) in notes {
        if report.totals.get(kind) > 0 {
            output::line(format_args!("{} {note}.", count(report.totals.get(kind))))?;
        }
    }
    print_depth(verification)?;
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
    print_remedies(report)?;
    print_incomplete(&verification.incomplete)?;
    output::line(verdict(verification))
}

/// What this audit has not done itself.
fn print_depth(verification: &Verification) -> anyhow::Result<()> {
    let (report, mut earlier, mut all) = (&verification.report, 0, 0);
    for partition in &report.partitions {
        earlier += partition.resumed_from.map_or(0, |at| partition.from.distance_to(at));
        all += partition.from.distance_to(partition.to);
    }
    if earlier > 0 {
        output::line(format_args!(
            "{} of {} offset(s) are counted as earlier audits found them, and were not read again.",
            count(earlier),
            count(all)
        ))?;
    }
    let once = report.totals.get(Kind::CheckedOnce);
    let copies = [Kind::Mirrored, Kind::Replayed, Kind::Repaired, Kind::Duplicated]
        .iter()
        .map(|kind| report.totals.get(*kind))
        .sum::<u64>()
        .max(once);
    if once > 0 {
        // Rounded down, so that 100% would mean all.
        let percent = ((copies - once) as f64 / copies as f64 * 1000.0).floor() / 10.0;
        output::line(format_args!(
            "Every copy was compared byte for byte, and a second parser checked the payloads of {percent}%."
        ))?;
    }
    if let Some(shard) = &verification.shard {
        output::line(format_args!(
            "Shard {shard} has {} partition(s). Nothing here is about the others.",
            report.partitions.len()
        ))?;
    }
    Ok(())
}

fn print_remedies(report: &AuditReport) -> anyhow::Result<()> {
    let mut kinds = BTreeMap::<&str, BTreeSet<Kind>>::new();
    for range in &report.ranges {
        kinds.entry(&range.first.remedy).or_default().insert(range.first.kind);
    }
    let mut remedies = Vec::from_iter(kinds);
    remedies.sort_by(|a, b| a.1.cmp(&b.1));
    for (remedy, kinds) in remedies {
        let kinds = Vec::from_iter(kinds.iter().map(Kind::into_str));
        output::line(format_args!("For {}: {remedy}", kinds.join(", ")))?;
    }
    Ok(())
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
