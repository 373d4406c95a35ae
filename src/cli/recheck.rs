//! `metamirror verify --recheck`

use std::num::NonZeroUsize;
use std::path::Path;

use super::output::{self, Bar, count, foreign_text};
use super::{Scope, Verdict, WrongCall};
use crate::config::Loader;
use crate::migrate::verify::recheck::{self, Recheck, Report};
use crate::text_file;

pub(super) fn execute(
    scope: &Scope,
    loader: &Loader,
    path: &Path,
    threads: Option<NonZeroUsize>,
) -> anyhow::Result<Verdict> {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    let wrong = |why: String| WrongCall(format!("{}: {why}", path.display()));
    let mut report = Report::parse(&text_file::read(path).map_err(WrongCall)?).map_err(wrong)?;
    let (job, choice) = scope.load(loader)?;
    if !report.narrow(&choice) {
        return Err(wrong("it describes no partition of the chosen topics".into()).into());
    }
    let recheck = Bar::during("recheck", |progress| recheck::run(&job, report, threads, progress))?;
    if scope.json { output::json(&recheck) } else { print(&recheck) }?;
    Ok(Verdict::findings_if(!recheck.ok))
}

fn print(recheck: &Recheck) -> anyhow::Result<()> {
    let failed = Vec::from_iter(
        recheck
            .partitions
            .iter()
            .filter_map(|partition| Some((partition, partition.problem.as_ref()?))),
    );
    if !failed.is_empty() {
        let rows = failed.iter().map(|(at, problem)| {
            [
                foreign_text(&at.mirror),
                at.partition.to_string(),
                at.from.to_string(),
                at.to.to_string(),
                count(at.records),
                (*problem).clone(),
            ]
        });
        output::table(["MIRROR", "PARTITION", "FROM", "TO", "RECORDS", "PROBLEM"], rows)?;
        output::line("")?;
    }
    if recheck.is_other_cluster {
        output::line("The report was made on another cluster than this target.")?;
    }
    if !recheck.report_ok {
        output::line("The audit that wrote this report had failed.")?;
    }
    let (all, records) = (
        recheck.partitions.len(),
        recheck.partitions.iter().map(|partition| partition.records).fold(0, u64::saturating_add),
    );
    if recheck.ok {
        output::line(format_args!(
            "OK: {all} mirror partition(s) still hold the {} record(s) that the report describes",
            count(records)
        ))
    } else {
        output::line(format_args!(
            "FAILED: {} of {all} mirror partition(s) are not shown to hold what the report describes",
            failed.len()
        ))
    }
}
