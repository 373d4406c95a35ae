//! A failure that is being retried: why a partition waits, and for how long.

use std::fmt::Display;
use std::time::Duration;

use crate::engine::clock::{Backoff, Clock};
use crate::engine::condition::{Condition, Halt, HaltCause, PauseCause};
use crate::engine::context::Context;
use crate::engine::events::Event;
use crate::protocol::{Code, KafkaError};
use crate::record::Partition;

/// For what only a person can mend.
const HALT_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Retry {
    condition: Condition,
    backoff: Backoff,
}

impl Retry {
    /// `cause` is the pause that the error stands for, unless it is one that needs a person.
    pub fn note_error(
        &mut self,
        context: &mut Context,
        partition: &Partition,
        cause: PauseCause,
        error: &KafkaError,
    ) {
        let Some(halt_cause) = needing_a_person(cause, error) else {
            return self.fail(context, partition, cause, error, !error.is_retriable());
        };
        let halt = Halt::new(halt_cause, error);
        self.backoff.wait(&context.clock, HALT_BACKOFF);
        context.observer.event(Event::Halted(partition, &halt));
        self.condition = Condition::Halted(halt);
    }

    /// For a setback that no request has reported, and that may pass.
    pub fn note_setback(
        &mut self,
        context: &mut Context,
        partition: &Partition,
        cause: PauseCause,
        what: &dyn Display,
    ) {
        self.fail(context, partition, cause, what, false);
    }

    pub fn pause_for(
        &mut self,
        clock: &Clock,
        duration: Duration,
        cause: PauseCause,
        why: impl Display,
    ) {
        self.backoff.wait(clock, duration);
        self.condition = Condition::paused(cause, why);
    }

    pub fn prolong(&mut self, clock: &Clock, duration: Duration) {
        self.backoff.wait(clock, duration);
    }

    pub fn clear(&mut self) {
        if self.is_failing() {
            *self = Self::default();
        }
    }

    #[must_use]
    pub fn is_due_or_wake(&self, clock: &mut Clock) -> bool {
        self.backoff.is_over_or_wake(clock)
    }

    pub fn due_at(&self) -> Duration {
        self.backoff.until()
    }

    pub fn is_failing(&self) -> bool {
        !self.condition.is_flowing()
    }

    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    /// What passes with the next change of leaders is not worth a log line.
    fn fail(
        &mut self,
        context: &mut Context,
        partition: &Partition,
        cause: PauseCause,
        why: &dyn Display,
        will_last: bool,
    ) {
        self.backoff.fail(&context.clock);
        if will_last || self.backoff.is_lasting() {
            let what = match cause {
                PauseCause::Source => "read a source",
                PauseCause::Target => "use an output topic",
                _ => "start a partition",
            };
            context.observer.event(Event::Retrying(what, &format_args!("{partition}: {why}")));
        }
        self.condition = Condition::paused(cause, why);
    }
}

fn needing_a_person(cause: PauseCause, error: &KafkaError) -> Option<HaltCause> {
    match (cause, error.code()?) {
        (PauseCause::Source, Code::TopicAuthorizationFailed | Code::CorruptMessage) => {
            Some(HaltCause::SourceUnreadable)
        }
        (
            PauseCause::Target,
            Code::TopicAuthorizationFailed
            | Code::InvalidTopicException
            | Code::UnsupportedCompressionType
            | Code::UnsupportedForMessageFormat,
        ) => Some(HaltCause::TargetUnwritable),
        _ => None,
    }
}
