//! Processes records for a one-off command, which waits for a schema instead of going on with others.

use anyhow::Result;

use super::Route;
use super::process::{Outcome, Processor};
use crate::avro::Subjects;
use crate::reader::{Rules, Topic};
use crate::record::Record;

/// Schemas that may take a while to arrive.
pub(crate) trait WaitForSubjects: Subjects {
    /// Lets some time pass, after it has been called `round` times for the same record. It fails
    /// once that has been too long.
    fn wait(&self, topic: &str, round: u32) -> Result<()>;
}

pub(crate) struct WaitingProcessor<'a> {
    processor: Processor,
    subjects: &'a dyn WaitForSubjects,
}

impl<'a> WaitingProcessor<'a> {
    pub fn new(route: &Route, subjects: &'a dyn WaitForSubjects) -> Self {
        Self { processor: Processor::new(route, subjects), subjects }
    }

    pub fn route(&self) -> &Route {
        self.processor.route()
    }

    pub fn topic(&self) -> &Topic {
        self.processor.topic()
    }

    /// See [`Processor::as_of`]. It has only the schemas that are known by now.
    pub fn as_of(&self, rules: Rules, newest_version: i32) -> Self {
        Self { processor: self.processor.as_of(rules, newest_version), subjects: self.subjects }
    }

    /// Whether the rules of 0.1.0 mirror this record.
    pub fn was_mirrored_by_earlier_rules(&self, record: &Record) -> Result<bool> {
        self.as_of(Rules::Earlier, i32::MAX)
            .process(record, |outcome| matches!(outcome, Outcome::Mirror(..)))
    }

    /// Whether the rules of 0.1.0, under which filters saw tombstones, leave this record out.
    pub fn was_filtered_by_earlier_rules(&self, record: &Record) -> Result<bool> {
        self.as_of(Rules::Earlier, i32::MAX).is_filtered(record)
    }

    /// The outcome borrows from the processor, so it is shown to `then` instead of returned.
    pub fn process<T>(&mut self, record: &Record, then: impl FnOnce(Outcome) -> T) -> Result<T> {
        let mut round = 0;
        loop {
            if let Some(outcome) = self.processor.process(record) {
                return Ok(then(outcome));
            }
            self.subjects.wait(&record.topic, round)?;
            round += 1;
        }
    }

    /// `None` if it would have to wait.
    pub fn process_if_ready<'r>(&'r mut self, record: &'r Record) -> Option<Outcome<'r>> {
        self.processor.process(record)
    }

    pub fn is_filtered(&mut self, record: &Record) -> Result<bool> {
        self.process(record, |outcome| matches!(outcome, Outcome::Filtered(_)))
    }
}
