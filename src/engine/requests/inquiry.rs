//! Passes on the questions of running partitions that take reading both logs, one for each.

use crate::engine::context::Context;
use crate::engine::io::RequestId;
use crate::engine::task::{StartAnswer, Tasks};
use crate::mirror::InquiryAnswer;
use crate::protocol::KafkaError;

pub fn ask(context: &mut Context, tasks: &mut Tasks) {
    for task in tasks.awake_mut() {
        task.inquire(context);
    }
}

/// An answer that nobody waits for any more is dropped.
pub fn on_answer(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    answer: Result<InquiryAnswer, KafkaError>,
) {
    for task in tasks.awake_mut() {
        if task.has_inquired(id) {
            return task.on_inquiry_answer(context, answer);
        }
        if task.question_in(id).is_some() {
            return task.on_start_answer(context, answer.map(StartAnswer::Inquiry));
        }
    }
}
