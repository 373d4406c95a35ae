//! The questions of a starting task, and what it makes of the answers.

use std::time::Duration;

use super::Task;
use super::parts::intake::Intake;
use super::parts::partitions::TopicRole;
use super::parts::pipe::Pipe;
use super::parts::rejection::Rejections;
use super::parts::starting::{Question, Starting, Step};
use super::state::State;
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::io::{Endpoint, Lane, RequestId};
use crate::mirror::{About, Inquiry, InquiryAnswer};
use crate::protocol::{Checkpoint, EpochEnd, EpochQuestion, KafkaError, Lookup};
use crate::record::{Partition, Position};

const OTHER_GUARANTEE_BACKOFF: Duration = Duration::from_secs(1);

pub enum StartRequest {
    History(Box<Inquiry>),
    Broker { question: Question, endpoint: Endpoint, partition: Partition, epochs: EpochQuestion },
}

/// There is one for each kind of [`Question`].
pub enum StartAnswer {
    HasMembers(bool),
    Checkpoint(Option<Checkpoint>),
    Offset(Option<Position>),
    EpochEnd(Option<EpochEnd>),
    Inquiry(InquiryAnswer),
}

impl Task {
    /// Gives the next question, if one is due. Once all are answered, the task runs or halts.
    pub fn advance_start(&mut self, context: &mut Context) -> Option<StartRequest> {
        let starting = self.state.starting_mut()?;
        if starting.asked().is_some() || !starting.retry().is_due_or_wake(&mut context.clock) {
            return None;
        }
        let (topic, source) = (&self.shared.as_ref()?.topic, self.leaders.get(TopicRole::Source)?);
        let lacks_mirror = context.tuning.mode.keeps_positions_on_target()
            && self.leaders.get(TopicRole::Mirror).is_none();
        if lacks_mirror || topic.stretch.why_waiting().is_some() {
            return None;
        }
        if let Some(leader) = source.leader() {
            starting.follow_leader(leader.epoch);
        }
        match starting.next_step_or_wake(context, topic, &self.leaders, self.positions.current()) {
            Step::Ask(Question::History) => {
                let question =
                    starting.history_question(topic, &self.leaders, self.positions.current());
                let question = question.expect("it is the next step");
                return Some(StartRequest::History(Box::new(Inquiry {
                    topic: (**topic).clone(),
                    partition: self.partition.number,
                    mirror_end: starting
                        .mirror_end()
                        .filter(|_| question.wants_last_copy)
                        .unwrap_or_default(),
                    about: About::History(question),
                })));
            }
            Step::Ask(question) => return self.prepare_request(context, question),
            Step::AwaitLeader(role) => {
                self.leaders.forget_leader(role);
                let why =
                    self.leaders.get(role).map(|known| known.why_unwritable()).unwrap_or_default();
                starting.retry_mut().note_setback(context, &self.partition, pause_for(role), &why);
                context.clock.wake_at(starting.retry().due_at());
            }
            Step::Decide => self.run_or_halt(context),
        }
        None
    }

    pub fn note_question_asked(&mut self, id: RequestId, question: Question) {
        self.starting_mut().ask(id, question);
    }

    /// What it has asked in this request, and under which name.
    pub fn question_in(&self, id: RequestId) -> Option<(Question, Partition)> {
        let (_, question) = self.state.starting()?.asked().filter(|(asked, _)| *asked == id)?;
        Some((question, self.named_partition(question)))
    }

    pub fn on_start_answer(
        &mut self,
        context: &mut Context,
        answer: Result<StartAnswer, KafkaError>,
    ) {
        let question = self.starting_mut().take_question().expect("it has asked");
        // Without this offset there is no floor for the dead letters, which costs at most a duplicate.
        let answer = match (question, answer) {
            (Question::Offset(TopicRole::DeadLetters, _), Err(_)) => StartAnswer::Offset(None),
            (_, Ok(answer)) => answer,
            (_, Err(error)) => return self.on_start_error(context, question, &error),
        };
        let starting = self.state.starting_mut().expect("it has asked");
        starting.retry_mut().clear();
        match (question, answer) {
            (_, StartAnswer::HasMembers(false)) => starting.note_other_group_empty(),
            (Question::Members(role), StartAnswer::HasMembers(true)) => {
                let why = format!(
                    "replicas with the other guarantee are still in the group `{}`; this goes on when they have stopped",
                    context.group_name(role)
                );
                let cause = PauseCause::OtherGuarantee;
                starting.retry_mut().pause_for(&context.clock, OTHER_GUARANTEE_BACKOFF, cause, why);
            }
            (Question::Checkpoint(role), StartAnswer::Checkpoint(checkpoint)) => {
                if let Some(found) = starting.note_checkpoint(context, role, checkpoint) {
                    self.positions.load(context, &self.partition, found);
                }
            }
            (Question::Offset(role, lookup), StartAnswer::Offset(position)) => {
                if let (TopicRole::Source, Lookup::HighWatermark, Some(end)) =
                    (role, lookup, position)
                {
                    self.end.see(&context.clock, end);
                }
                starting.note_offset(role, lookup, position);
            }
            (_, StartAnswer::EpochEnd(end)) => starting.note_epoch_end(end),
            (_, StartAnswer::Inquiry(InquiryAnswer::History(history))) => {
                starting.note_history(history)
            }
            _ => unreachable!("an answer is of its question's kind"),
        }
    }

    fn on_start_error(&mut self, context: &mut Context, question: Question, error: &KafkaError) {
        let starting = self.state.starting_mut().expect("it has asked");
        let cause = if let Question::Members(role) | Question::Checkpoint(role) = question {
            context.note_coordinator_error(role, error);
            starting.forget_group_answers();
            PauseCause::Group
        } else {
            self.leaders.forget_leader(question.subject());
            pause_for(question.subject())
        };
        starting.retry_mut().note_error(context, &self.partition, cause, error);
    }

    fn prepare_request(&self, context: &mut Context, question: Question) -> Option<StartRequest> {
        let endpoint = match question {
            Question::Members(role) | Question::Checkpoint(role) => {
                context.find_coordinator(role)?
            }
            Question::Offset(role, Lookup::Time(_)) => {
                self.leaders.get(role)?.endpoint(Lane::Search)?
            }
            _ => self.leaders.get(question.subject())?.endpoint(Lane::Control)?,
        };
        let epochs = EpochQuestion {
            current_epoch: self.leaders.leader(question.subject()).and_then(|leader| leader.epoch),
            earlier_epoch: self
                .positions
                .current()
                .and_then(|found| found.leader_epoch)
                .unwrap_or(0),
        };
        let partition = self.named_partition(question);
        Some(StartRequest::Broker { question, endpoint, partition, epochs })
    }

    fn named_partition(&self, question: Question) -> Partition {
        match (self.leaders.get(question.subject()), &self.shared) {
            (Some(known), _) => known.partition().clone(),
            (None, Some(shared)) if question.subject() == TopicRole::Mirror => {
                Partition::new(shared.topic.route.mirror.clone(), self.partition.number)
            }
            (None, _) => self.partition.clone(),
        }
    }

    fn run_or_halt(&mut self, context: &mut Context) {
        let (Some(starting), Some(shared)) = (self.state.starting(), &self.shared) else { return };
        let evidence =
            starting.evidence(context, &shared.topic, &self.leaders, self.positions.current());
        let (end, mirror_end) = (evidence.source.to, evidence.mirror_end);
        let checkpoint = match evidence.decide(&context.tuning) {
            Ok(checkpoint) => checkpoint,
            Err(halt) => return self.halt(context, halt),
        };
        // What was learnt about offsets means nothing once they may stand for other records.
        if self.positions.current().is_none_or(|earlier| {
            earlier.position != checkpoint.position
                || earlier.topics.source_id != checkpoint.topics.source_id
        }) {
            self.build_state.rejections = Rejections::default();
        }
        self.build_state.live_from = (!checkpoint.is_backfill).then(Position::default);
        let stop_at = match &context.tuning.stop_at {
            Some(ends) => ends.get(&self.partition).copied().unwrap_or_default(),
            None => Position::MAX,
        };
        let intake = Intake::new(checkpoint.bookmark(), stop_at, end, starting.leader_epoch());
        let mut pipe =
            Pipe::new(context.clock.elapsed(), intake, &self.leaders, &checkpoint, mirror_end);
        pipe.target_retry = std::mem::take(&mut self.next_target_retry);
        self.state.enter(State::Running(Box::new(pipe)));
        self.positions.start_at(checkpoint);
    }

    fn starting_mut(&mut self) -> &mut Starting {
        self.state.starting_mut().expect("only a starting partition has questions")
    }
}

fn pause_for(role: TopicRole) -> PauseCause {
    if role == TopicRole::Source { PauseCause::Source } else { PauseCause::Target }
}
