//! What a running task has read for it from both logs: a survey of its compacted mirror, and whether
//! a source without a topic id is still the same topic.

use std::time::Duration;

use super::Task;
use super::parts::build::repair_segment;
use super::parts::lookback::Lookbacks;
use super::parts::partitions::TopicRole;
use super::parts::pipe::{AfterDrain, Inquiring};
use crate::engine::condition::{Halt, HaltCause, PauseCause};
use crate::engine::context::Context;
use crate::engine::io::{Output, RequestId};
use crate::log;
use crate::mirror::{About, HistoryQuestion, Inquiry, InquiryAnswer, Overwritten, TableSurvey};
use crate::protocol::KafkaError;
use crate::record::Position;

const WITNESS_INTERVAL: Duration = Duration::from_secs(2);
const MAX_NAMED_KEYS: usize = 5;

impl Task {
    pub fn inquire(&mut self, context: &mut Context) {
        let Some(pipe) = self.state.pipe_mut().filter(|pipe| pipe.may_inquire()) else { return };
        let (Some(shared), Some(current)) = (&self.shared, self.positions.current()) else {
            return;
        };
        if !self.topic_condition.is_flowing()
            || !pipe.inquiry_retry.is_due_or_wake(&mut context.clock)
        {
            return;
        }
        let (now, is_survey_due) =
            (context.clock.elapsed(), pipe.needs_survey() && pipe.outflow.is_empty());
        let next_witness =
            pipe.next_witness.filter(|next| current.position.has_passed(next.offset));
        let (inquiring, mirror_end, about) = match (&mut pipe.table, next_witness) {
            (Some(table), _) if is_survey_due => {
                let position = current.mirrored_position();
                let question = table.ask(now, current.floors.mirror.unwrap_or_default(), position);
                (Inquiring::Table, table.end(), About::Table(question))
            }
            (_, Some(next))
                if context.clock.is_past_or_wake(pipe.witnessed_at + WITNESS_INTERVAL) =>
            {
                pipe.witnessed_at = now;
                let question =
                    HistoryQuestion { witness: current.witness, ..HistoryQuestion::default() };
                (Inquiring::Witness(next), Position::default(), About::History(question))
            }
            _ => return,
        };
        let (id, topic) = (context.requests.next_id(), (*shared.topic).clone());
        pipe.inquiry = Some((id, inquiring));
        let inquiry = Inquiry { topic, partition: self.partition.number, mirror_end, about };
        context.requests.emit(Output::Inquire(id, Box::new(inquiry)));
    }

    pub fn has_inquired(&self, id: RequestId) -> bool {
        self.state.pipe().and_then(|pipe| pipe.inquiry).is_some_and(|(asked, _)| asked == id)
    }

    pub fn on_inquiry_answer(
        &mut self,
        context: &mut Context,
        answer: Result<InquiryAnswer, KafkaError>,
    ) {
        let pipe = self.state.pipe_mut().expect("it has inquired");
        let (_, inquiring) = pipe.inquiry.take().expect("it has inquired");
        if answer.is_ok() {
            pipe.inquiry_retry.clear();
        }
        match (inquiring, answer) {
            (_, Ok(InquiryAnswer::Table(survey))) => self.on_surveyed(context, survey),
            // The start holds the same witness against the source, and knows what to make of it.
            (_, Ok(InquiryAnswer::History(history))) if history.has_lost_witness => {
                self.wind_down(AfterDrain::Restart)
            }
            // The earlier witness was still there after the next had been read, so the two are of one topic.
            (Inquiring::Witness(next), Ok(_)) => {
                pipe.next_witness = None;
                self.positions.amend(|checkpoint| checkpoint.witness = Some(next));
            }
            (Inquiring::Table, Ok(_)) => unreachable!("an answer is of its question's kind"),
            (_, Err(error)) => {
                if let (Inquiring::Table, Some(table)) = (inquiring, &mut pipe.table) {
                    table.on_survey_failed(
                        self.positions.current().and_then(|found| found.shared_from),
                    );
                }
                pipe.inquiry_retry.note_error(context, &self.partition, PauseCause::Target, &error);
            }
        }
    }

    fn on_surveyed(&mut self, context: &mut Context, survey: TableSurvey) {
        let TableSurvey { to, producers, shared_from, overwritten, repairs } = survey;
        let current = self.positions.current().expect("a running partition has a position");
        let shared_from = current.shared_from.or(shared_from);
        if !overwritten.is_empty() {
            // The next owner then surveys the same records, and halts too.
            self.positions.amend(|checkpoint| {
                checkpoint.floors.mirror = checkpoint.floors.mirror.min(shared_from);
                checkpoint.shared_from = None;
            });
            return self.wind_down(AfterDrain::Halt(halt_for(&overwritten)));
        }
        let pipe = self.state.pipe_mut().expect("it has inquired");
        let table = pipe.table.as_mut().expect("only a table is surveyed");
        table.on_surveyed(producers, repairs.is_empty().then_some(to), shared_from.is_some());
        // A late copy may have come after what the lookback was going to skip.
        if pipe.lookbacks.get_mut(TopicRole::Mirror).reaches(current.position) {
            pipe.lookbacks = Lookbacks::new(&self.leaders, current.floors);
        }
        if pipe.after_drain.is_none() && self.topic_condition.is_flowing() {
            if !repairs.is_empty() {
                let (topic, partition) = (&*self.partition.topic, self.partition.number);
                log::info!(
                    topic,
                    partition,
                    "a late copy has brought back old values, so {} key(s) are written again",
                    repairs.len()
                );
            }
            for repair in &repairs {
                let segment = repair_segment(context, repair, pipe.intake.bookmark());
                pipe.outflow.push(&context.clock, segment);
            }
        }
        self.positions.amend(|checkpoint| checkpoint.shared_from = shared_from);
    }
}

fn halt_for(overwritten: &[Overwritten]) -> Halt {
    let named = overwritten.iter().take(MAX_NAMED_KEYS);
    let named: Vec<_> =
        named.map(|found| format!("`{}` at offset {}", found.key, found.mirror_offset)).collect();
    let detail = format!(
        "copies have replaced the newer values that a producer wrote to the compacted mirror for {} key(s): {}. Have those keys written again, and restart; `metamirror verify` names them all",
        overwritten.len(),
        named.join(", ")
    );
    Halt::new(HaltCause::OtherProducer, detail)
}
