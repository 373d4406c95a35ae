//! One assigned partition, and the changes between its three states.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::build::Lessons;
use super::context::Context;
use super::events::Event;
use super::links::{Links, Place};
use super::pipe::{self, Ending, Pipe};
use super::producer::Producer;
use super::progress::Progress;
use super::source_end::SourceEnd;
use super::starting::Starting;
use super::stop::{Cause, Stop};
use crate::mirror::SourceTopic;
use crate::protocol::KafkaError;
use crate::record::Partition;
use crate::topology::Processor;

/// A dead-letter topic that refuses a letter may be mended while we run.
const REFUSED_LETTER_BACKOFF: Duration = Duration::from_secs(15);
/// How long a partition that cannot write keeps memory that others need, and how long it then rests.
const STUCK_TIMEOUT: Duration = Duration::from_secs(1);
const EVICTION_BACKOFF: Duration = Duration::from_secs(3);

/// By source partition.
pub(super) type Tasks = BTreeMap<Partition, Task>;

pub(super) enum State {
    Starting(Box<Starting>),
    Running(Box<Pipe>),
    Halted { stop: Stop, retry_at: Option<Duration> },
}

/// What the partitions of one source topic share.
#[derive(Clone)]
pub(super) struct Shared {
    pub topic: Rc<SourceTopic>,
    pub processor: Rc<RefCell<Processor>>,
}

/// Its parts keep their own rules. Each is open to the file that makes its kind of request.
pub(super) struct Task {
    pub partition: Partition,
    pub state: State,
    /// `None` until a view has described the topic.
    pub shared: Option<Shared>,
    pub links: Links,
    /// What the view says keeps the partition from flowing.
    pub obstacle: Option<Stop>,
    pub progress: Progress,
    pub lessons: Lessons,
    pub end: SourceEnd,
    /// The timestamp of the record that is next, or of one close before it.
    pub next_timestamp: Option<i64>,
    pub behind_since_ms: Option<i64>,
}

impl Task {
    pub fn new(context: &Context, partition: Partition) -> Self {
        Self {
            partition,
            state: State::Starting(Box::new(Starting::new(context, false))),
            shared: None,
            links: Links::default(),
            obstacle: None,
            progress: Progress::default(),
            lessons: Lessons::default(),
            end: SourceEnd::default(),
            next_timestamp: None,
            behind_since_ms: None,
        }
    }

    pub fn pipe(&self) -> Option<&Pipe> {
        match &self.state {
            State::Running(pipe) => Some(pipe),
            _ => None,
        }
    }

    pub fn pipe_mut(&mut self) -> Option<&mut Pipe> {
        match &mut self.state {
            State::Running(pipe) => Some(pipe),
            _ => None,
        }
    }

    /// Whether it has something that a running partition would be expected to write.
    pub fn is_busy(&self) -> bool {
        self.pipe().is_some_and(|pipe| !pipe.outflow.is_empty())
    }

    /// Takes over what a new view says.
    pub fn follow(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        shared: Option<Shared>,
        obstacle: Option<Stop>,
    ) {
        let topic = shared.as_ref().map(|shared| &*shared.topic);
        let replaced = self.links.follow(context, topic, self.partition.number);
        self.shared = shared.or(self.shared.take());
        if let Some(stop) = obstacle.as_ref().filter(|_| obstacle != self.obstacle) {
            context.observer.event(Event::Stopped(&self.partition, stop));
        }
        self.obstacle = obstacle;
        if replaced.source || self.links.get(Place::Source).is_none() {
            self.end.forget();
        }

        let is_unwritable =
            self.obstacle.as_ref().is_some_and(|stop| stop.cause == Cause::TargetUnwritable);
        let why = KafkaError::lasting("an output topic has changed");
        match &mut self.state {
            State::Running(pipe) if pipe.ending == Some(Ending::Leave) => {}
            // Only the checkpoint tells whether a new mirror replaces one that had records.
            State::Running(_) if replaced.output => self.restart(context, producer, &why),
            State::Running(pipe) => {
                if replaced.source {
                    pipe.ending.get_or_insert(Ending::Restart);
                }
                if is_unwritable && !pipe.outflow.is_empty() {
                    self.rewind(context, producer, &why);
                }
            }
            _ if replaced.source || replaced.output => self.restart(context, producer, &why),
            _ => {}
        }
    }

    /// Moves the position past every segment that is written and has none before it that is not.
    pub fn acknowledge(&mut self, context: &mut Context) {
        let State::Running(pipe) = &mut self.state else { return };
        while let Some(mut done) = pipe.outflow.pop_acknowledged(&context.clock) {
            // Letters can be out of order, and the floor must stay below those of later records.
            if self.lessons.rejections.has_written_letters_from(done.end.position)
                || pipe.lookbacks.dead_letters.reaches(done.end.position)
            {
                done.floors.dead_letters = None;
            }
            self.progress.advance(context, &self.partition, done);
        }
        if let Some(settled) = self.progress.settled(context) {
            self.lessons.rejections.forget_before(settled);
        }
    }

    /// Makes the changes of state that are due. `share` is the memory that it may keep for long.
    pub fn review(&mut self, context: &mut Context, producer: &mut Producer, share: usize) {
        let pipe = match &mut self.state {
            State::Running(pipe) => pipe,
            State::Halted { retry_at: Some(at), .. } if context.clock.has_come(*at) => {
                return self.start(context);
            }
            _ => return,
        };
        if self
            .links
            .leader(Place::Source)
            .is_some_and(|now| now.epoch != pipe.intake.leader_epoch())
        {
            pipe.ending.get_or_insert(Ending::Restart);
        }
        if pipe.intake.is_holding() && pipe.intake.free_memory(context, share) {
            let stop = Stop::new(Cause::Schema, "a reader is waiting for a schema");
            pipe.source_trouble.rest(&context.clock, stop, EVICTION_BACKOFF);
        }
        if !pipe.outflow.is_empty() || pipe.intake.has_inbox() {
            self.recover(context, producer);
        } else if !self.end.is_past(pipe.intake.bookmark().position) {
            pipe.target_trouble.clear();
        }
        self.end_if_drained(context);
    }

    /// Deals with a batch that was refused, and with one that is stuck while memory is short.
    fn recover(&mut self, context: &mut Context, producer: &mut Producer) {
        let State::Running(pipe) = &mut self.state else { return };
        if let Some((error, output, contents)) = pipe.outflow.refusal() {
            let now_ms = context.clock.now().epoch_millis();
            match error.rejection() {
                Some(reason) => self.lessons.rejections.learn(output, contents, reason, now_ms),
                None => pipe.target_trouble.note(context, &self.partition, Cause::Target, &error),
            }
            return self.rewind(context, producer, &error);
        }
        // Left in place, a batch that keeps failing would hold its transaction up until that aborts.
        if context.tuning.mode.is_transactional() && pipe.outflow.has_failed_harmlessly() {
            return self.rewind(
                context,
                producer,
                &KafkaError::not_sent("the batch was not taken"),
            );
        }
        let is_stuck = pipe.target_trouble.stop().is_some()
            || pipe.unwritable(&self.links).is_some()
            || self.obstacle.is_some();
        let since = pipe.outflow.waiting_since().or(pipe.intake.arrived_at()).unwrap_or_default();
        if is_stuck
            && context.memory.is_tight()
            && !pipe.outflow.has_in_flight()
            && context.clock.has_come(since + STUCK_TIMEOUT)
        {
            pipe.target_trouble.prolong(&context.clock, EVICTION_BACKOFF);
            self.rewind(
                context,
                producer,
                &KafkaError::no_answer("other partitions need the memory"),
            );
        }
    }

    fn end_if_drained(&mut self, context: &mut Context) {
        let Some(pipe) = self.pipe().filter(|pipe| pipe.outflow.is_empty()) else { return };
        match pipe.ending.clone() {
            // What was fetched of a source that has since gone is still worth mirroring.
            Some(Ending::Restart) if !pipe.intake.has_inbox() || self.obstacle.is_some() => {
                self.start(context)
            }
            Some(Ending::Reload) if self.progress.to_commit().is_none() => {
                self.progress.forget();
                self.start(context);
            }
            Some(Ending::Halt(stop)) => self.halt(context, stop),
            _ => {}
        }
    }

    pub fn halt(&mut self, context: &mut Context, stop: Stop) {
        context.observer.event(Event::Stopped(&self.partition, &stop));
        let may_mend = stop.cause == Cause::DeadLetterRefused;
        let retry_at = may_mend.then(|| context.clock.elapsed() + REFUSED_LETTER_BACKOFF);
        if let Some(at) = retry_at {
            context.clock.has_come(at);
        }
        self.state = State::Halted { stop, retry_at };
    }

    /// Lets what has been sent be written, and then ends.
    pub fn wind_down(&mut self, ending: Ending) {
        if let Some(pipe) = self.pipe_mut().filter(|pipe| pipe.ending != Some(Ending::Leave)) {
            pipe.intake.drop_fetched();
            pipe.outflow.drop_unbegun();
            pipe.ending = Some(ending);
        }
    }

    /// Gives up all that is not acknowledged, so that it is fetched again.
    pub fn rewind(&mut self, context: &mut Context, producer: &mut Producer, why: &KafkaError) {
        let (State::Running(pipe), Some(current)) = (&mut self.state, self.progress.current())
        else {
            return;
        };
        self.next_timestamp = pipe.outflow.oldest_timestamp().or(self.next_timestamp);
        pipe.outflow.discard(context, producer, &mut self.lessons.rejections, why);
        pipe.intake.rewind_to(current.bookmark());
        pipe.lookbacks = pipe::lookbacks(&self.links, current.floors);
        // The record that it halts at lies ahead again.
        pipe.ending.take_if(|ending| matches!(ending, Ending::Halt(_)));
    }

    /// As `rewind`, and has the position checked again.
    pub fn restart(&mut self, context: &mut Context, producer: &mut Producer, why: &KafkaError) {
        self.rewind(context, producer, why);
        self.start(context);
    }

    pub fn start(&mut self, context: &Context) {
        assert!(!self.is_busy(), "a pipe is drained or rewound before it is dropped");
        let has_position = self.progress.current().is_some();
        self.state = State::Starting(Box::new(Starting::new(context, has_position)));
    }
}
