//! `metamirror preview`

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::output::count;
use super::record_file::RecordFile;
use super::{Verdict, WrongCall};
use crate::config::{Loader, Purpose};
use crate::log;
use crate::mirror::TimeDoubt;
use crate::reader::TimeUnit;
use crate::record::Record;
use crate::record::dead_letter::{self, Form, Owner};
use crate::record::file::Line;
use crate::throttle::warn_throttled;
use crate::topology::{Outcome, WaitingProcessor};

#[derive(clap::Args)]
pub(super) struct Preview {
    /// The topology file
    topology: PathBuf,
    /// A record file, one JSON object on each line; - for standard input
    file: PathBuf,
}

impl Preview {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let job = loader.load(&self.topology, Purpose::OneOff)?;
        let mut input = RecordFile::open(&self.file)?;
        let mut output = BufWriter::new(io::stdout().lock());
        let (mut processors, mut summary) = (HashMap::new(), Summary::default());
        while let Some(line) = input.read()? {
            let record = Record::from(line);
            let processor = processors.entry(record.topic.to_string()).or_insert_with(|| {
                job.topology
                    .route(&record.topic)
                    .map(|route| WaitingProcessor::new(&route, &job.schemas))
            });
            if let Some(processor) = processor {
                let dead_letters = processor.route().dead_letters.clone();
                let line = processor
                    .process(&record, |outcome| result_line(&record, outcome, &dead_letters))?;
                writeln!(output, "{}", serde_json::to_string(&line)?)?;
                summary.add(line);
            } else {
                summary.skipped += 1;
                summary.first_skipped.get_or_insert_with(|| {
                    input.wrong(format_args!(
                        "no stream reads the topic `{}`",
                        record.topic.escape_debug()
                    ))
                });
            }
            // Whoever feeds us line by line gets each answer before we wait for the next.
            if input.is_drained() {
                output.flush()?;
            }
        }
        output.flush()?;
        summary.log()?;
        Ok(Verdict::Clean)
    }
}

#[derive(Default)]
struct Summary {
    /// By outcome, with a dead letter's reason.
    outcomes: BTreeMap<String, u64>,
    skipped: u64,
    first_skipped: Option<WrongCall>,
}

impl Summary {
    fn add(&mut self, line: Line) {
        let outcome = match line.reason {
            Some(reason) => format!("dead letter(s) for {reason}"),
            None => line.outcome.unwrap_or_default(),
        };
        *self.outcomes.entry(outcome).or_default() += 1;
    }

    /// It is no preview of the topology if every record was skipped.
    fn log(self) -> Result<(), WrongCall> {
        match self.first_skipped {
            Some(why) if self.outcomes.is_empty() => return Err(why),
            Some(why) => {
                log::warn!("skipped {} record(s), the first at {why}", count(self.skipped))
            }
            None => {}
        }
        let all = count(self.outcomes.values().sum());
        let parts =
            self.outcomes.iter().map(|(outcome, number)| format!(", {} {outcome}", count(*number)));
        log::info!("{all} record(s){}", parts.collect::<String>());
        Ok(())
    }
}

fn result_line(source: &Record, outcome: Outcome, dead_letters: &str) -> Line {
    let (mut line, outcome, reason) = match outcome {
        Outcome::Mirror(mirrored, facts) => {
            if let Some(unit) = facts.received_at.and_then(TimeUnit::mistaken_for_millis) {
                let (topic, doubt) = (&*source.topic, TimeDoubt::WrongUnit(unit));
                warn_throttled!(topic, doubt.into_str(), topic, offset = source.offset, "{doubt}");
            }
            (Line::from(&mirrored), "mirrored", None)
        }
        Outcome::DeadLetter(defect) => {
            let letter =
                dead_letter::write(source, &defect, Form::Whole, dead_letters, Owner::default());
            (Line::from(&letter), "dead_letter", Some(defect.reason().to_string()))
        }
        Outcome::Filtered(_) => (Line::from(source), "filtered", None),
    };
    (line.outcome, line.reason, line.offset) = (Some(outcome.into()), reason, None);
    line
}
