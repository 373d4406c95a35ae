//! Asks the questions of all starting partitions, one request for each kind and broker.

use std::collections::BTreeMap;

use crate::engine::context::{Context, Purpose};
use crate::engine::io::{Endpoint, Output, RequestId};
use crate::engine::task::{Question, StartAnswer, StartRequest, Tasks};
use crate::protocol::{
    Call, EpochQuestion, HasMembers, KafkaError, ListGroups, ListOffsets, Lookup, OffsetFetch,
    OffsetForLeaderEpoch, Request, Response, answer_for,
};
use crate::record::Partition;

type Asked = BTreeMap<Partition, EpochQuestion>;

/// `is_leaving` tells the partitions that are being given up, and so need not start.
pub fn ask(context: &mut Context, tasks: &mut Tasks, is_leaving: impl Fn(&Partition) -> bool) {
    let mut requests = BTreeMap::<(Question, Endpoint), (RequestId, Asked)>::new();
    for task in tasks.awake_mut().filter(|task| !is_leaving(task.partition())) {
        match task.advance_start(context) {
            None => {}
            Some(StartRequest::History(inquiry)) => {
                let id = context.requests.next_id();
                context.requests.emit(Output::Inquire(id, inquiry));
                task.note_question_asked(id, Question::History);
            }
            Some(StartRequest::Broker { question, endpoint, partition, epochs }) => {
                let (id, asked) = requests
                    .entry((question, endpoint))
                    .or_insert_with(|| (context.requests.next_id(), Asked::new()));
                asked.insert(partition, epochs);
                task.note_question_asked(*id, question);
            }
        }
    }
    for ((question, endpoint), (id, asked)) in requests {
        let request = request_for(context, question, asked);
        context.send_as(id, Purpose::Start, endpoint, request);
    }
}

pub fn on_answer(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    response: Result<Response, KafkaError>,
) {
    let Some((question, _)) = tasks.awake().find_map(|task| task.question_in(id)) else { return };
    match question {
        Question::Members(role) => {
            let group = context.group_name(role);
            let has_members = match response {
                Ok(Response::ListGroups(groups)) => {
                    let found = groups.iter().find(|found| *found.name == *group);
                    match (
                        found.map_or(Some(false), |found| found.has_members),
                        context.find_coordinator(role),
                    ) {
                        (Some(has_members), _) => Ok(has_members),
                        (None, Some(endpoint)) => {
                            return context.send_as(
                                id,
                                Purpose::Start,
                                endpoint,
                                HasMembers { group },
                            );
                        }
                        // The question is asked again after a pause.
                        (None, None) => Ok(true),
                    }
                }
                described => described.map(HasMembers::answer),
            };
            share_out(context, tasks, id, |_| has_members.clone().map(StartAnswer::HasMembers));
        }
        Question::Checkpoint(_) => {
            let answers = response.map(OffsetFetch::answer);
            share_out(context, tasks, id, |named| {
                answer_for(&answers, named).map(StartAnswer::Checkpoint)
            });
        }
        Question::Offset(_, lookup) => {
            let answers = response.map(ListOffsets::answer);
            share_out(context, tasks, id, |named| match answer_for(&answers, named)? {
                // Only a time can be past every record.
                None if !matches!(lookup, Lookup::Time(_)) => {
                    Err(KafkaError::not_yet("the leader gives no offset"))
                }
                position => Ok(StartAnswer::Offset(position)),
            });
        }
        Question::EpochEnd => {
            let answers = response.map(OffsetForLeaderEpoch::answer);
            share_out(context, tasks, id, |named| {
                answer_for(&answers, named).map(StartAnswer::EpochEnd)
            });
        }
        Question::History => unreachable!("a history is no request to a broker"),
    }
}

fn request_for(context: &Context, question: Question, asked: Asked) -> Request {
    match question {
        Question::Members(_) => ListGroups.into(),
        Question::Checkpoint(role) => {
            let (group, partitions) = (context.group_name(role), asked.into_keys().collect());
            OffsetFetch { group, partitions, requires_stable: true }.into()
        }
        Question::Offset(_, lookup) => {
            let partitions = asked.into_iter().map(|(named, epochs)| (named, epochs.current_epoch));
            ListOffsets { lookup, partitions: partitions.collect() }.into()
        }
        Question::EpochEnd => OffsetForLeaderEpoch { partitions: asked }.into(),
        Question::History => unreachable!("a history is no request to a broker"),
    }
}

/// Gives each task that waits for this request the answer for the partition that it named.
fn share_out(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    answer_about: impl Fn(&Partition) -> Result<StartAnswer, KafkaError>,
) {
    for task in tasks.awake_mut() {
        if let Some((_, named)) = task.question_in(id) {
            task.on_start_answer(context, answer_about(&named));
        }
    }
}
