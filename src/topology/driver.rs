//! Runs records through a topology without a broker.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Outcome, Processor, Topology, TopologyError};
use crate::avro::{Schema, SchemaList};
use crate::record::dead_letter::{self, Form, Owner};
use crate::record::{Defect, Record};

/// Pipes records through the production code, synchronously.
///
/// ```
/// use metamirror::{Record, Topology, TopologyTestDriver};
///
/// let mut builder = Topology::builder();
/// builder.stream(["orders"]);
/// let mut driver = TopologyTestDriver::new(builder.build()?);
///
/// let envelope = r#"{"metadata":{"messageId":"a1","timestamp":7},"message":{"n":1.10}}"#;
/// driver.pipe(Record::new("orders", envelope))?;
/// driver.pipe(Record::new("orders", &envelope[..40]))?;
///
/// let mirrored = driver.read("orders.mirror");
/// assert_eq!(mirrored[0].value.as_deref(), Some(&br#"{"n":1.10}"#[..]));
/// assert_eq!(mirrored[0].header("id"), Some(&b"a1"[..]));
/// assert_eq!(driver.read("orders.dlq").len(), 1);
/// # Ok::<(), metamirror::TopologyError>(())
/// ```
pub struct TopologyTestDriver {
    topology: Topology,
    schemas: SchemaList,
    processors: HashMap<String, Processor>,
    next_offsets: HashMap<(String, i32), i64>,
    unread: HashMap<String, Vec<Record<'static>>>,
}

/// What became of a piped record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piped {
    /// It is on the mirror topic.
    Mirrored,
    /// A filter dropped it.
    Filtered,
    /// It is on the dead-letter topic.
    DeadLetter(Defect),
    /// A reader was not ready. Nothing was written and no offset was used: pipe it again.
    NotReady,
}

impl TopologyTestDriver {
    /// A driver with empty topics and no schemas.
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            schemas: SchemaList::default(),
            processors: HashMap::new(),
            next_offsets: HashMap::new(),
            unread: HashMap::new(),
        }
    }

    /// Registers an Avro schema, as a registry would hold it.
    pub fn register_schema(
        &mut self,
        subject: &str,
        version: i32,
        id: i32,
        schema: &str,
    ) -> Result<(), TopologyError> {
        let schema = Schema::parse(schema, &[]).map_err(TopologyError::new)?;
        self.schemas
            .0
            .push((subject.to_owned(), Arc::new(schema.registered(Some(id), Some(version)))));
        self.processors.clear();
        Ok(())
    }

    /// Appends a record to its source partition and processes it. Offsets count up from 0, or on
    /// from the record's own if that is higher. Fails if no stream reads the topic.
    pub fn pipe(&mut self, mut record: Record) -> Result<Piped, TopologyError> {
        let topic = record.topic.to_string();
        let route = self.topology.route(&topic);
        let route =
            route.ok_or_else(|| TopologyError::new(format_args!("no stream reads `{topic}`")))?;
        let partition = (topic.clone(), record.partition);
        record.offset = record.offset.max(self.next_offsets.get(&partition).copied().unwrap_or(0));
        let processor =
            self.processors.entry(topic).or_insert_with(|| Processor::new(&route, &self.schemas));
        let Some(outcome) = processor.process(&record) else { return Ok(Piped::NotReady) };
        let (piped, written) = match outcome {
            Outcome::Mirror(mirrored, _) => (Piped::Mirrored, Some(mirrored.into_owned())),
            Outcome::Filtered(_) => (Piped::Filtered, None),
            Outcome::DeadLetter(defect) => {
                let letter = dead_letter::write(
                    &record,
                    &defect,
                    Form::Whole,
                    &route.dead_letters,
                    Owner::default(),
                );
                (Piped::DeadLetter(defect), Some(letter.into_owned()))
            }
        };
        self.next_offsets.insert(partition, record.offset.saturating_add(1));
        if let Some(mut written) = written {
            let next = self
                .next_offsets
                .entry((written.topic.to_string(), written.partition))
                .or_default();
            written.offset = std::mem::replace(next, *next + 1);
            self.unread.entry(written.topic.to_string()).or_default().push(written);
        }
        Ok(piped)
    }

    /// Takes the records written to a mirror or dead-letter topic since the last call.
    pub fn read(&mut self, topic: &str) -> Vec<Record<'static>> {
        self.unread.remove(topic).unwrap_or_default()
    }
}
