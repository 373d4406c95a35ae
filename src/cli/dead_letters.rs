//! `metamirror dead-letters`

use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::output::{self, Bar, count, describe_record};
use super::record_file::RecordFile;
use super::scope::note;
use super::{Scope, Verdict, WrongCall};
use crate::config::Loader;
use crate::log;
use crate::migrate::dead_letters::{
    self, LetterRow, LetterSummary, Mended, ReplayOptions, Selection,
};
use crate::migrate::{Migration, Sources};
use crate::record::file::Line;
use crate::record::{Reason, Record};

#[derive(clap::Subcommand)]
pub(super) enum DeadLetters {
    /// Count dead letters by topic and reason, and show single ones
    List {
        #[command(flatten)]
        chosen: Chosen,
        /// Also show the first N whole; by default only those chosen with --offset
        #[arg(long, value_name = "N")]
        show: Option<u16>,
        /// Only those that are neither replayed nor dismissed
        #[arg(long)]
        open: bool,
    },
    /// Write the records of the open dead letters to a record file, to be mended for `replay --from`
    Export {
        #[command(flatten)]
        chosen: Chosen,
        /// The record file to write, or - for standard output
        file: PathBuf,
    },
    /// Send dead letters through today's topology; those that still fail stay where they are
    Replay {
        #[command(flatten)]
        chosen: Chosen,
        /// Say what would happen, and write nothing
        #[arg(long)]
        dry_run: bool,
        /// Also send those of which retention has left it unknown whether they were replayed or superseded
        #[arg(long)]
        include_unknown: bool,
        /// Also send those that were dismissed
        #[arg(long)]
        include_dismissed: bool,
        /// Send the records of this file in place of the dead letters that they were exported from; - is standard input
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// Give open dead letters up, so that they hold back neither an audit nor a promotion
    Dismiss {
        #[command(flatten)]
        chosen: Chosen,
        /// Why; an audit's report repeats it
        #[arg(long, value_name = "TEXT", value_parser = note)]
        note: String,
        /// Say what would happen, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Chosen {
    #[command(flatten)]
    scope: Scope,
    /// Only this reason; may be repeated
    #[arg(long = "reason", value_name = "REASON", value_parser = PossibleValuesParser::new(Reason::ALL.map(Reason::as_str)))]
    reasons: Vec<String>,
    /// Only this source partition; may be repeated
    #[arg(long = "partition", value_name = "N")]
    partitions: Vec<i32>,
    /// Only this source offset; may be repeated
    #[arg(long = "offset", value_name = "N")]
    offsets: Vec<i64>,
}

impl DeadLetters {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let (Self::List { chosen, .. }
        | Self::Export { chosen, .. }
        | Self::Replay { chosen, .. }
        | Self::Dismiss { chosen, .. }) = &self;
        let (migration, as_json) =
            (chosen.scope.open(loader, Sources::Optional)?, chosen.scope.json);
        let selection = Selection {
            reasons: chosen.reasons.clone(),
            partitions: chosen.partitions.clone(),
            offsets: chosen.offsets.clone(),
        };
        let (summary, dry_run) = match self {
            Self::List { show, open, .. } => {
                return list(&migration, &selection, show, open, as_json);
            }
            Self::Export { file, .. } => (export(&migration, &selection, &file)?, false),
            Self::Dismiss { note, dry_run, .. } => {
                (dead_letters::dismiss(&migration, &selection, &note, dry_run)?, dry_run)
            }
            Self::Replay { dry_run, include_unknown, include_dismissed, from, .. } => {
                let options = ReplayOptions {
                    is_dry_run: dry_run,
                    sends_unknown: include_unknown,
                    sends_dismissed: include_dismissed,
                    mended: from.as_deref().map(read_mended).transpose()?,
                };
                (
                    Bar::during("topics", |progress| {
                        dead_letters::replay(&migration, &selection, &options, progress)
                    })?,
                    dry_run,
                )
            }
        };
        let verdict = Verdict::findings_if(summary.has_failures());
        let groups = summary.into_rows();
        if as_json {
            output::json(&json!({"dry_run": dry_run, "groups": groups}))
        } else {
            print(&groups)
        }?;
        Ok(verdict)
    }
}

fn list(
    migration: &Migration,
    selection: &Selection,
    show: Option<u16>,
    only_open: bool,
    as_json: bool,
) -> anyhow::Result<Verdict> {
    let show = show.unwrap_or(if selection.offsets.is_empty() { 0 } else { 100 }).into();
    let (groups, records) = dead_letters::list(migration, selection, only_open, show)?;
    if as_json {
        let records: Vec<_> = records.iter().map(Line::from).collect();
        output::json(&json!({"groups": groups.into_rows(), "records": records}))?;
        return Ok(Verdict::Clean);
    }
    print(&groups.into_rows())?;
    for record in &records {
        let Record { topic, partition, offset, .. } = record;
        output::line(format_args!(
            "\n{topic}:{partition}:{offset}\n{}",
            describe_record(record, None)
        ))?;
    }
    Ok(Verdict::Clean)
}

fn export(
    migration: &Migration,
    selection: &Selection,
    path: &Path,
) -> anyhow::Result<LetterSummary> {
    let mut summary = LetterSummary::default();
    let earlier =
        if output::is_taken(path) { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
    output::replace_file(path, output::Audience::Owner, |file| {
        let mut unmatched = Some(&earlier[..]);
        summary = dead_letters::export(migration, selection, |record, reason| {
            let mut line = Line::from(record);
            line.reason = Some(reason.to_owned());
            let text = serde_json::to_string(&line)? + "\n";
            unmatched = unmatched.and_then(|rest| {
                if rest.is_empty() { Some(rest) } else { rest.strip_prefix(text.as_bytes()) }
            });
            Ok(file.write_all(text.as_bytes())?)
        })?;
        // A file is replaced only by one that starts with all that it holds.
        if unmatched.is_none_or(|rest| !rest.is_empty()) {
            let why = "it exists with other records, and may hold edits";
            return Err(WrongCall(format!("cannot write {}: {why}", path.display())).into());
        }
        Ok(())
    })?;
    Ok(summary)
}

fn read_mended(path: &Path) -> Result<Mended, WrongCall> {
    let (mut file, mut mended) = (RecordFile::open(path)?, Mended::default());
    while let Some(line) = file.read()? {
        mended.insert(line).map_err(|why| file.wrong(why))?;
    }
    if mended.is_empty() {
        log::warn!("{} has no records, so nothing is replayed", path.display());
    }
    Ok(mended)
}

fn print(groups: &[LetterRow]) -> anyhow::Result<()> {
    let Some(first) = groups.first() else { return output::line("No dead letters match.") };
    let rows = groups.iter().map(|group| {
        let reason = group
            .outcome
            .map_or(group.reason.clone(), |outcome| format!("{outcome} ({})", group.reason));
        [
            group.topic.clone(),
            reason,
            count(group.count),
            format!("{}:{}", group.partition, group.offset),
            group.message.clone(),
        ]
    });
    output::table(
        [
            "TOPIC",
            if first.outcome.is_some() { "OUTCOME" } else { "REASON" },
            "COUNT",
            "FIRST",
            "MESSAGE",
        ],
        rows,
    )
}
