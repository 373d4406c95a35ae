//! Tables, JSON and progress, the same for every command.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use comfy_table::presets::NOTHING;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::WrongCall;
use crate::log;
use crate::migrate::OnProgress;
use crate::observe::{BARS, STDERR};
use crate::record::{Record, excerpt};
use crate::secret::{REDACTED, is_credential, mask_credentials};

const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// A file is written to standard output, so what the command says about it goes to standard error.
static IS_STDOUT_A_FILE: AtomicBool = AtomicBool::new(false);

/// Prints a line. Unlike `println!`, it does not panic when the output is closed.
pub(super) fn line(text: impl Display) -> anyhow::Result<()> {
    if IS_STDOUT_A_FILE.load(Ordering::Relaxed) {
        STDERR.write(&format!("{text}\n"));
        return Ok(());
    }
    Ok(BARS.suspend(|| writeln!(std::io::stdout(), "{text}"))?)
}

pub(super) fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub(super) fn table<const N: usize>(
    heads: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).set_header(heads).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    line(table.trim_fmt())
}

pub(super) fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

/// A figure, or a word that no one takes for 0.
pub(super) fn known<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or("?".into(), show)
}

/// In its largest unit, or two where one would be too coarse.
pub(super) fn span_of_time(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..3600 => format!("{} min", seconds / 60),
        3600..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// In UTC, to the millisecond.
pub(super) fn time(epoch_ms: i64) -> String {
    jiff::Timestamp::from_millisecond(epoch_ms)
        .map_or(epoch_ms.to_string(), |time| format!("{time:.3}"))
}

/// Text from Kafka, such as a group's name, made safe for a terminal.
pub(super) fn foreign_text(text: &str) -> String {
    excerpt(text.as_bytes(), 2000)
}

/// Who may read a new file, as its permission bits before the umask.
#[derive(Clone, Copy)]
pub(super) enum Audience {
    /// For a file with records, which may hold anything.
    Owner = 0o600,
    Anyone = 0o666,
}

/// Wherever a file is written, `-` is standard output, since a container may have no place for one.
pub(super) fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether writing there would replace something.
pub(super) fn is_taken(path: &Path) -> bool {
    !is_stdout(path) && path.exists()
}

/// Writes a file whole or not at all.
pub(super) fn replace_file<T>(
    path: &Path,
    audience: Audience,
    fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    if is_stdout(path) {
        let mut stdout = BufWriter::new(create_file(path, audience)?);
        let filled = fill(&mut stdout)?;
        return Ok(stdout.flush().map(|()| filled)?);
    }
    let unwritable = |error| WrongCall(format!("cannot write {}: {error}", path.display()));
    let mut partial = path.as_os_str().to_owned();
    partial.push(format!(".{}.partial", std::process::id()));
    let mut file = BufWriter::new(create_file(partial.as_ref(), audience).map_err(unwritable)?);
    let written = fill(&mut file).and_then(|filled| {
        file.flush().and_then(|()| std::fs::rename(&partial, path)).map_err(unwritable)?;
        Ok(filled)
    });
    if written.is_err() {
        let _the_first_error_counts = std::fs::remove_file(&partial);
    }
    written
}

pub(super) fn create_file(path: &Path, audience: Audience) -> std::io::Result<Box<dyn Write>> {
    if is_stdout(path) {
        IS_STDOUT_A_FILE.store(true, Ordering::Relaxed);
        return Ok(Box::new(std::io::stdout()));
    }
    let file =
        File::options().write(true).create(true).truncate(true).mode(audience as u32).open(path)?;
    Ok(Box::new(file))
}

/// A record's headers and value for a person, without credentials. `decoded` stands in for the value's bytes.
pub(super) fn describe_record(record: &Record, decoded: Option<&serde_json::Value>) -> String {
    const LIMIT: usize = 400;
    let show = |bytes: Option<&[u8]>| match bytes {
        None => "null".into(),
        Some(bytes @ [0, ..]) if matches!(bytes.len(), 4 | 8) => {
            format!(
                "{} ({} bytes)",
                bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)),
                bytes.len()
            )
        }
        Some(bytes) => mask_credentials(&excerpt(bytes, LIMIT)),
    };
    let mut lines = vec![format!("    key      {}", show(record.key.as_deref()))];
    for header in &record.headers {
        let name = excerpt(&header.name, LIMIT);
        let value =
            if is_credential(&name) { REDACTED.into() } else { show(header.value.as_deref()) };
        lines.push(format!("    header   {name}: {value}"));
    }
    lines.push(match decoded {
        Some(json) => {
            format!("    value    {} (Avro, decoded)", show(Some(json.to_string().as_bytes())))
        }
        None => format!("    value    {}", show(record.value.as_deref())),
    });
    lines.join("\n")
}

/// A bar on a terminal; elsewhere a log line every few seconds.
pub(super) struct Bar {
    bar: ProgressBar,
    /// When the last line was logged or the first figure came, and how much was done then.
    logged: Mutex<Option<(Instant, u64)>>,
}

impl Bar {
    pub fn new(what: &'static str) -> Self {
        let style = ProgressStyle::with_template(
            "{msg} {wide_bar} {human_pos}/{human_len} {percent}% {per_sec:0} {eta} left",
        );
        let bar = ProgressBar::no_length()
            .with_message(what)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar: BARS.add(bar), logged: Mutex::new(None) }
    }

    /// Shows the progress that `work` reports, and clears the bar before anything is printed.
    pub fn during<T>(what: &'static str, work: impl FnOnce(OnProgress) -> T) -> T {
        let bar = Self::new(what);
        work(&|done, total| bar.show(done, total))
    }

    pub fn show(&self, done: u64, total: u64) {
        let mut logged = self.logged.lock();
        // Each step of a command starts from nothing.
        if self.bar.length() != Some(total) || done < self.bar.position() / 2 {
            self.bar.set_length(total);
            self.bar.reset_eta();
            logged.take_if(|(_, done_then)| *done_then > done);
        }
        self.bar.set_position(done);
        let (at, done_then) = *logged.get_or_insert((Instant::now(), done));
        if at.elapsed() >= LOG_INTERVAL && !std::io::stderr().is_terminal() {
            *logged = Some((Instant::now(), done));
            let rate = done.saturating_sub(done_then) as f64 / at.elapsed().as_secs_f64();
            let left =
                (rate > 0.0).then(|| (total.saturating_sub(done) as f64 / rate).ceil() as u64);
            log::info!(
                "{}: {} of {}, {} a second, {} left",
                self.bar.message(),
                count(done),
                count(total),
                count(rate as u64),
                known(left, span_of_time)
            );
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
