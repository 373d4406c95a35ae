//! Writes lines to standard error, and lets no caller wait long for a reader that hangs.
//!
//! A caller waits until its line is out, which keeps lines in order with other output. Once one has
//! waited too long, lines queue up without a wait, and past a limit they are dropped and counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::MultiProgress;
use parking_lot::{Condvar, Mutex};

use crate::log;

const WRITE_TIMEOUT: Duration = Duration::from_millis(100);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_QUEUED_LINES: usize = 1000;

/// Every progress bar belongs to this.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(crate) static STDERR: LazyLock<Arc<LineWriter>> = LazyLock::new(|| {
    LineWriter::start(|line| {
        let write = || _ = io::stderr().write_all(line.as_bytes());
        // A write that hangs must not hold the lock of bars that nobody sees.
        if BARS.is_hidden() { write() } else { BARS.suspend(write) }
    })
});

#[derive(Default)]
pub(crate) struct LineWriter {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The first stays while it is being written.
    lines: VecDeque<Arc<str>>,
    is_stuck: bool,
    dropped: u64,
}

impl LineWriter {
    fn start(write: impl Fn(&str) + Send + 'static) -> Arc<Self> {
        let writer = Arc::new(Self::default());
        let own = Arc::clone(&writer);
        let thread = std::thread::Builder::new().name("log".into());
        thread.spawn(move || own.run(write)).expect("the operating system gives a thread");
        writer
    }

    /// `line` ends with its line break.
    pub fn write(&self, line: &str) {
        let mut queue = self.queue.lock();
        if queue.lines.len() >= MAX_QUEUED_LINES {
            queue.dropped += 1;
            return;
        }
        queue.lines.push_back(line.into());
        self.changed.notify_all();
        let is_waiting = |queue: &mut Queue| !queue.lines.is_empty() && !queue.is_stuck;
        if self.changed.wait_while_for(&mut queue, is_waiting, WRITE_TIMEOUT).timed_out() {
            queue.is_stuck = true;
        }
    }

    /// Gives the lines that are queued a last chance before the process ends.
    pub fn flush(&self) {
        let has_lines = |queue: &mut Queue| !queue.lines.is_empty();
        self.changed.wait_while_for(&mut self.queue.lock(), has_lines, FLUSH_TIMEOUT);
    }

    fn run(&self, write: impl Fn(&str)) {
        loop {
            let mut queue = self.queue.lock();
            self.changed.wait_while(&mut queue, |queue| queue.lines.is_empty());
            let line = Arc::clone(&queue.lines[0]);
            drop(queue);
            write(&line);

            let mut queue = self.queue.lock();
            queue.lines.pop_front();
            self.changed.notify_all();
            if queue.lines.is_empty() && queue.dropped > 0 {
                let dropped = std::mem::take(&mut queue.dropped);
                drop(queue);
                log::warn!("{dropped} log line(s) were dropped while nothing read standard error");
            } else if queue.lines.is_empty() {
                queue.is_stuck = false;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn behind_a_reader_that_hangs_the_first_lines_are_kept_and_no_caller_hangs() {
        let (sender, reader) = mpsc::sync_channel(0);
        let writer = LineWriter::start(move |line| _ = sender.send(line.to_owned()));
        for number in 0..MAX_QUEUED_LINES + 5 {
            writer.write(&number.to_string());
        }
        assert_eq!(writer.queue.lock().dropped, 5);
        for number in 0..MAX_QUEUED_LINES {
            assert_eq!(reader.recv().unwrap(), number.to_string());
        }
    }
}
