//! One simulated process: a real engine, and what its driver and its group member would keep.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::marks::{Mark, Marks};
use crate::avro::SchemaList;
use crate::engine::{
    Endpoint, Engine, Event, HaltCause, Input, Now, Observer, Output, RecordCounts, Tuning,
    positions_group,
};
use crate::record::Partition;

/// What the runtime's driver takes for a worker with few partitions.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);

struct MarkObserver(Marks);

impl Observer for MarkObserver {
    fn settled(&mut self, _: &str, counts: &RecordCounts, _: Now) {
        if counts.saved_writes > 0 {
            self.0.reach(Mark::NewOwnerSavedWrites);
        }
    }

    fn event(&mut self, _: Event) {}
}

/// A connection keeps its order, so nothing arrives before these moments.
#[derive(Default)]
pub struct Connection {
    pub last_request_at: Duration,
    pub last_answer_at: Duration,
    /// The worker writes nothing to it before this, because it is being set up or is throttled.
    pub held_until: Duration,
    pub held: VecDeque<Output>,
    /// The broker reads nothing from it before this.
    pub muted_until: Duration,
}

pub struct Worker {
    pub engine: Engine,
    /// The ids that the sources had when the process started.
    pub first_ids: Vec<Arc<str>>,
    pub group: Arc<str>,
    /// `None` until it has subscribed, and after it has learnt that the group has dropped it.
    pub member_id: Option<String>,
    /// The partitions that its group shares out. It is empty until the engine has subscribed.
    pub subscription: Vec<Partition>,
    pub owned: Vec<Partition>,
    pub revoking: Option<Partition>,
    pub frozen: Option<Range<Duration>>,
    /// It will freeze for this long between a turn and the next write of records.
    pub freeze_before_write: Option<Duration>,
    /// What has reached the process, and waits for its next turn.
    pub inputs: VecDeque<Input>,
    /// What its last turn has asked for, and a freeze has kept from being done.
    pub outputs: VecDeque<Output>,
    pub connections: BTreeMap<Endpoint, Connection>,
    /// What its last statuses ask to have added to `accept_gaps`.
    pub wanted_tokens: Vec<String>,
    status_due_at: Duration,
    marks: Marks,
}

impl Worker {
    pub fn new(tuning: Tuning, number: usize, first_ids: Vec<Arc<str>>, marks: &Marks) -> Self {
        let is_on_target = tuning.mode.keeps_positions_on_target();
        let name = tuning.name.clone();
        Self {
            engine: Engine::new(
                tuning,
                format!("{name}-{number}"),
                Arc::new(SchemaList::default()),
                Box::new(MarkObserver(marks.clone())),
            ),
            first_ids,
            group: if is_on_target { positions_group(&name) } else { name },
            member_id: None,
            subscription: Vec::new(),
            owned: Vec::new(),
            revoking: None,
            frozen: None,
            freeze_before_write: None,
            inputs: VecDeque::new(),
            outputs: VecDeque::new(),
            connections: BTreeMap::new(),
            wanted_tokens: Vec::new(),
            status_due_at: Duration::ZERO,
            marks: marks.clone(),
        }
    }

    /// As in the runtime, a report rides on the first turn after it is due, and gets a turn of its
    /// own when it is late.
    pub fn next_turn_at(&self) -> Duration {
        if !self.inputs.is_empty() || !self.outputs.is_empty() {
            return Duration::ZERO;
        }
        let status_late_at = self.status_due_at + STATUS_INTERVAL;
        let holding = self.connections.values().filter(|connection| !connection.held.is_empty());
        let releases = holding.map(|connection| connection.held_until);
        releases.chain(self.engine.next_timeout()).fold(status_late_at, Duration::min)
    }

    pub fn report_if_due(&mut self, now: Duration) {
        if now < self.status_due_at {
            return;
        }
        self.status_due_at = now + STATUS_INTERVAL;
        self.wanted_tokens.clear();
        for halt in self.engine.statuses().iter().filter_map(|status| status.condition.halt()) {
            match halt.cause() {
                HaltCause::Gap => self.marks.reach(Mark::HaltedAtGap),
                HaltCause::SourceRecreated => self.marks.reach(Mark::HaltedAtRecreation),
                HaltCause::SourceUnreadable | HaltCause::TargetUnwritable => {
                    self.marks.reach(Mark::HaltedAtRefusedPosition)
                }
                HaltCause::SourceTruncated => self.marks.reach(Mark::HaltedAtTruncation),
                _ => {}
            }
            self.wanted_tokens.extend(halt.accept_token().map(str::to_owned));
        }
    }

    /// For the message of a run that is stuck.
    pub fn describe_statuses(&self) -> String {
        format!("{:?}", self.engine.statuses())
    }
}
