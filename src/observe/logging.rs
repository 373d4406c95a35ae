//! Logs on standard error, without secrets.

use std::io::{self, IsTerminal, Write};

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::stderr::STDERR;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Leaves a subscriber alone that the embedding program has set.
pub(crate) fn init(format: Format, level: Level) {
    // Below `info`, HTTP libraries would log requests, and with them credentials.
    let filter = Targets::new()
        .with_default(level.min(Level::INFO))
        .with_target(env!("CARGO_CRATE_NAME"), level)
        // The `rdkafka` crate logs only while it closes a client, and then routine events as errors.
        .with_targets([("librdkafka", LevelFilter::OFF), ("rdkafka", LevelFilter::OFF)]);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Scrubbed).with_target(false);
    let lines = match format {
        Format::Text => lines
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();

    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // These become dead letters, whose log lines are rate-limited.
        if !crate::topology::is_guarded() {
            report(panic);
        }
    }));
}

/// Gets each log line in one call.
struct Scrubbed;

impl Write for Scrubbed {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        STDERR.write(&crate::secret::scrub(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
