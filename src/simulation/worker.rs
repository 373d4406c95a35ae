//! One simulated process: a real engine, and what its driver and its group member would keep.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::judge::FILTERED;
use super::scenario::{MIRROR, NAME, SOURCE};
use crate::avro::SchemaList;
use crate::engine::{
    Endpoint, Engine, Event, Input, Now, Observer, Tally, Tuning, positions_group,
};
use crate::reader::{MessageContentReader, Reading, Topic};
use crate::record::{Defect, Partition, Reason, Record};
use crate::topology::Topology;

pub const BROKEN: &str = "broken";
pub const NEEDS_SCHEMA: &str = "avro";

struct Reader(Arc<AtomicBool>);

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let key = record.key.as_deref().unwrap_or_default();
        if key.starts_with(BROKEN.as_bytes()) {
            return Err(Defect::new(Reason::MalformedEnvelope, "as planned"));
        }
        let waits = key.starts_with(NEEDS_SCHEMA.as_bytes()) && self.0.load(Ordering::Relaxed);
        Ok(if waits { Reading::NotReady } else { Reading::NotMine })
    }
}

pub fn topology(is_registry_down: &Arc<AtomicBool>) -> Topology {
    let is_down = Arc::clone(is_registry_down);
    let mut builder = Topology::builder();
    builder.stream([SOURCE]).read_with(move |_: &Topic| Reader(Arc::clone(&is_down))).filter(
        |message| {
            !message.source().key.as_deref().unwrap_or_default().starts_with(FILTERED.as_bytes())
        },
    );
    builder.build().unwrap()
}

struct SavedWrites(Rc<Cell<u64>>);

impl Observer for SavedWrites {
    fn settled(&mut self, _: &str, tally: &Tally, _: Now) {
        self.0.set(self.0.get() + tally.saved_writes);
    }

    fn event(&mut self, _: Event) {}
}

pub struct Worker {
    pub engine: Engine,
    pub group: Arc<str>,
    topic: &'static str,
    /// `None` until it has subscribed, and after it has learnt that the group has dropped it.
    pub member_id: Option<String>,
    pub is_subscribed: bool,
    pub owned: Vec<i32>,
    pub revoking: Option<i32>,
    pub frozen: Option<std::ops::Range<Duration>>,
    /// What has reached the process, and waits for its next turn.
    pub inputs: VecDeque<Input>,
    /// For each connection, when its last request arrives and when its last answer does.
    pub connections: BTreeMap<Endpoint, [Duration; 2]>,
}

impl Worker {
    pub fn new(tuning: Tuning, serial: usize, saved_writes: &Rc<Cell<u64>>) -> Self {
        let is_on_target = tuning.mode.keeps_positions_on_target();
        let observer = Box::new(SavedWrites(Rc::clone(saved_writes)));
        Self {
            engine: Engine::new(
                tuning,
                format!("{NAME}-{serial}"),
                Arc::new(SchemaList::default()),
                observer,
            ),
            group: if is_on_target { positions_group(NAME) } else { NAME.into() },
            topic: if is_on_target { MIRROR } else { SOURCE },
            member_id: None,
            is_subscribed: false,
            owned: Vec::new(),
            revoking: None,
            frozen: None,
            inputs: VecDeque::new(),
            connections: BTreeMap::new(),
        }
    }

    /// As its group names them.
    pub fn partitions(&self, numbers: &[i32]) -> Vec<Partition> {
        numbers.iter().map(|number| Partition::new(self.topic, *number)).collect()
    }
}
