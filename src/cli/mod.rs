//! The command line. Results go to standard output, logs and progress to standard error.

mod acls;
mod check;
mod copy_schemas;
mod dead_letters;
mod demo;
mod export_schemas;
mod find;
mod inspect;
mod offsets;
mod output;
mod positions;
mod preview;
mod promote;
mod rebuild;
mod recheck;
mod record_file;
mod repair;
mod run;
mod scope;
mod signals;
mod status;
mod verify;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::scope::Scope;
use crate::config::{InvalidFile, Loader, json_schema};
use crate::log;
use crate::observe::STDERR;
use crate::observe::logging;

/// Mirrors Hermes topics on Kafka, with each message's id and timestamp moved into headers
#[derive(Parser)]
#[command(
    version = crate::version::with_commit(),
    after_help = "Exit status: 0 success, 1 a failed run or a finding, 2 a wrong call or an invalid topology."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written
    #[arg(
        long,
        global = true,
        env = "METAMIRROR_LOG_FORMAT",
        default_value = "text",
        help_heading = "Logging"
    )]
    log_format: logging::Format,
    /// The least severe lines to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "METAMIRROR_LOG_LEVEL",
        default_value = "info",
        help_heading = "Logging"
    )]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Show the whole product on an embedded broker with generated traffic
    Demo(demo::Demo),
    /// Mirror the topology's topics
    Run(run::Run),
    /// Validate a topology, describe it, and test it against the clusters
    Check(check::Check),
    /// Show what the mirror would get for a record file, without a broker
    Preview(preview::Preview),
    /// Survey topics without changing anything, dump records, and propose a topology
    Inspect(Box<inspect::Inspect>),
    /// Show where the whole migration stands, and what to do next
    Status(status::Status),
    /// Audit the mirror against its source
    Verify(verify::Verify),
    /// Mend what an audit finds, or accept it
    Repair(repair::Repair),
    /// Fill a mirror anew, and carry its groups along
    Rebuild(rebuild::Rebuild),
    /// Say where a message is, by its id
    Find(find::Find),
    /// Move consumer groups to the mirrors, or back
    Offsets(offsets::Offsets),
    /// Hand mirrors over to their own producers
    Promote(promote::Promote),
    /// See, mend, retry or give up the records that were set aside
    #[command(subcommand)]
    DeadLetters(dead_letters::DeadLetters),
    /// Register the topics' schemas in the target's registry
    CopySchemas(copy_schemas::CopySchemas),
    /// Print the ACLs that metamirror needs, or that the sources' clients need on the mirrors
    Acls(acls::Acls),
    /// Write all of a registry's schemas to a file, for `schemas.file`
    ExportSchemas(export_schemas::ExportSchemas),
    /// Print the JSON Schema of topology files, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
}

/// How a command that ran to its end went.
enum Verdict {
    Clean,
    Findings,
}

impl Verdict {
    fn findings_if(has_findings: bool) -> Self {
        if has_findings { Self::Findings } else { Self::Clean }
    }
}

/// An argument or an input file is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongCall(String);

/// Runs the command that the arguments name. The first is the program's name.
pub(crate) fn run(
    loader: &Loader,
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
) -> ExitCode {
    let arguments = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { 2 } else { 0 });
        }
    };
    logging::init(arguments.log_format, arguments.log_level);
    let code = match execute(loader, arguments.command) {
        Ok(Verdict::Clean) => ExitCode::SUCCESS,
        Ok(Verdict::Findings) => ExitCode::FAILURE,
        Err(error) => report(&error, arguments.log_format),
    };
    STDERR.flush();
    code
}

fn report(error: &anyhow::Error, format: logging::Format) -> ExitCode {
    // The reader of our output has seen enough, as `head` does.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::FAILURE;
    }
    match format {
        logging::Format::Text => {
            STDERR.write(&crate::secret::scrub(&format!("error: {error:#}\n")))
        }
        logging::Format::Json => log::error!("{error:#}"),
    }
    ExitCode::from(if error.is::<InvalidFile>() || error.is::<WrongCall>() { 2 } else { 1 })
}

fn execute(loader: &Loader, command: Command) -> anyhow::Result<Verdict> {
    if !matches!(command, Command::Run(_) | Command::Demo(_)) {
        signals::exit_on_signal()?;
    }
    match command {
        Command::Demo(demo) => demo.execute(),
        Command::Run(run) => run.execute(loader),
        Command::Check(check) => check.execute(loader),
        Command::Preview(preview) => preview.execute(loader),
        Command::Inspect(inspect) => inspect.execute(&loader.plugins),
        Command::Verify(verify) => verify.execute(loader),
        Command::Repair(repair) => repair.execute(loader),
        Command::Rebuild(rebuild) => rebuild.execute(loader),
        Command::Find(find) => find.execute(loader),
        Command::Offsets(offsets) => offsets.execute(loader),
        Command::Status(status) => status.execute(loader),
        Command::Promote(promote) => promote.execute(loader),
        Command::DeadLetters(command) => command.execute(loader),
        Command::CopySchemas(copy) => copy.execute(loader),
        Command::Acls(acls) => acls.execute(loader),
        Command::ExportSchemas(export) => export.execute(loader),
        Command::Schema => output::json(&json_schema(&loader.plugins)).map(|()| Verdict::Clean),
        Command::Man { folder } => {
            clap_mangen::generate_to(Arguments::command(), folder)?;
            Ok(Verdict::Clean)
        }
        Command::Completions { shell } => {
            let program = std::env::current_exe()?;
            let program = program.file_stem().unwrap_or_default().to_string_lossy();
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), program, &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(Verdict::Clean)
        }
    }
}
