//! Asks the questions of all starting partitions, one request for each kind and broker.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Context;
use super::intake::Intake;
use super::io::{Endpoint, Lane, Output, RequestId};
use super::links::{Links, Place};
use super::pipe::Pipe;
use super::requests::{Purpose, Role};
use super::starting::{Question, Starting, Step};
use super::stop::{Cause, Stop};
use super::task::{State, Task, Tasks};
use crate::mirror::{HistoryQuestion, MirrorHistory};
use crate::protocol::{
    Call, EpochQuestion, KafkaError, ListGroups, ListOffsets, Lookup, OffsetFetch,
    OffsetForLeaderEpoch, Request, Response, answer_for,
};
use crate::record::{Partition, Position};

const OTHER_GUARANTEE_BACKOFF: Duration = Duration::from_secs(1);

type Batches = BTreeMap<(Question, Endpoint), (RequestId, Request)>;

/// `is_leaving` tells the partitions that are being given up, and so need not start.
pub(super) fn ask(
    context: &mut Context,
    tasks: &mut Tasks,
    is_leaving: impl Fn(&Partition) -> bool,
) {
    let mut batches = Batches::new();
    for task in tasks.values_mut() {
        if let State::Starting(starting) = &task.state
            && starting.asked.is_none()
            && starting.trouble.allows_retry(&context.clock)
            && !is_leaving(&task.partition)
        {
            step(context, task, &mut batches);
        }
    }
    for ((_, endpoint), (id, mut request)) in batches {
        if let Request::OffsetFetch(request) = &mut request {
            request.partitions.sort_unstable();
        }
        context.send_as(id, Purpose::Start, endpoint, request);
    }
}

fn step(context: &mut Context, task: &mut Task, batches: &mut Batches) {
    let (State::Starting(starting), Some(shared)) = (&mut task.state, &task.shared) else { return };
    let Some(source) = task.links.get(Place::Source) else { return };
    if context.tuning.mode.keeps_positions_on_target() && task.links.get(Place::Mirror).is_none() {
        return;
    }
    if let Some(leader) = source.leader() {
        starting.follow_leader(leader.epoch);
    }
    match starting.next_step(context, &shared.topic, &task.links, task.progress.current()) {
        Step::Ask(Question::History) => {
            let spans = starting
                .span(Place::Source, &task.links)
                .zip(starting.span(Place::Mirror, &task.links));
            let (source, mirror) =
                spans.expect("both logs are measured before their history is asked for");
            let question = HistoryQuestion { topic: (*shared.topic).clone(), source, mirror };
            let id = context.requests.next_id();
            context.requests.emit(Output::FindHistory(id, Box::new(question)));
            starting.asked = Some((id, Question::History));
        }
        Step::Ask(question) => {
            let Some(endpoint) = endpoint_for(context, question, &task.links) else { return };
            let (id, request) = batches
                .entry((question, endpoint))
                .or_insert_with(|| (context.requests.next_id(), empty_request(context, question)));
            starting.asked = Some((*id, question));
            add_to(request, question, task);
        }
        Step::AwaitLeader(place) => {
            task.links.forget_leader(place);
            let cause = if place == Place::Source { Cause::Source } else { Cause::Target };
            let error = KafkaError::not_sent(
                task.links.get(place).map(|link| link.why_unwritable()).unwrap_or_default(),
            );
            starting.trouble.note(context, &task.partition, cause, &error);
            starting.trouble.allows_retry(&context.clock);
        }
        Step::Decide => finish(context, task),
    }
}

fn finish(context: &mut Context, task: &mut Task) {
    let (State::Starting(starting), Some(shared)) = (&task.state, &task.shared) else { return };
    let evidence = starting.evidence(context, &shared.topic, &task.links, task.progress.current());
    let end = evidence.log.to;
    let checkpoint = match evidence.decide(&context.tuning) {
        Ok(checkpoint) => checkpoint,
        Err(stop) => return task.halt(context, stop),
    };
    // What was learnt about offsets means nothing once they may stand for other records.
    if task.progress.current().is_none_or(|earlier| {
        earlier.position != checkpoint.position
            || earlier.topics.source_id != checkpoint.topics.source_id
    }) {
        task.lessons.rejections = Default::default();
    }
    task.lessons.live_from = Some(task.lessons.live_from.map_or(end, |from| from.min(end)));
    let stop_at = match &context.tuning.stop_at {
        Some(ends) => ends.get(&task.partition).copied().unwrap_or_default(),
        None => Position::MAX,
    };
    let intake = Intake::new(checkpoint.bookmark(), stop_at, end, starting.leader_epoch());
    let mut pipe = Pipe::new(context.clock.elapsed(), intake, &task.links, checkpoint.floors);
    pipe.target_trouble = std::mem::take(&mut task.lessons.target_trouble);
    task.state = State::Running(Box::new(pipe));
    task.progress.start_at(checkpoint);
}

fn endpoint_for(context: &mut Context, question: Question, links: &Links) -> Option<Endpoint> {
    match question {
        Question::Members(role) | Question::Checkpoint(role) => context.coordinator(role),
        _ => links.get(place_of(question))?.endpoint(Lane::Control),
    }
}

/// The partition that a question names. The target's group knows a partition by its mirror's name.
fn place_of(question: Question) -> Place {
    match question {
        Question::Offset(place, _) => place,
        Question::Checkpoint(Role::PositionsGroup) | Question::History => Place::Mirror,
        _ => Place::Source,
    }
}

fn named_partition(task: &Task, question: Question) -> Partition {
    match (task.links.get(place_of(question)), &task.shared) {
        (Some(link), _) => link.partition().clone(),
        (None, Some(shared)) if place_of(question) == Place::Mirror => {
            Partition::new(shared.topic.route.mirror.clone(), task.partition.number)
        }
        (None, _) => task.partition.clone(),
    }
}

fn empty_request(context: &Context, question: Question) -> Request {
    match question {
        Question::Checkpoint(role) => OffsetFetch {
            group: context.group(role),
            partitions: Vec::new(),
            requires_stable: true,
        }
        .into(),
        Question::Offset(_, lookup) => ListOffsets { lookup, partitions: BTreeMap::new() }.into(),
        Question::EpochEnd => OffsetForLeaderEpoch { partitions: BTreeMap::new() }.into(),
        Question::Members(_) | Question::History => ListGroups.into(),
    }
}

fn add_to(request: &mut Request, question: Question, task: &Task) {
    let partition = named_partition(task, question);
    let current_epoch = task.links.leader(place_of(question)).and_then(|leader| leader.epoch);
    match request {
        Request::OffsetFetch(request) => request.partitions.push(partition),
        Request::ListOffsets(request) => _ = request.partitions.insert(partition, current_epoch),
        Request::OffsetForLeaderEpoch(request) => {
            let earlier_epoch =
                task.progress.current().and_then(|found| found.leader_epoch).unwrap_or(0);
            request.partitions.insert(partition, EpochQuestion { current_epoch, earlier_epoch });
        }
        _ => {}
    }
}

pub(super) fn on_answer(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    response: Result<Response, KafkaError>,
) {
    let Some(question) = tasks.values().find_map(|task| asked_by(task, id)) else { return };
    match question {
        Question::Members(role) => {
            let group = context.group(role);
            let has_members = response.map(ListGroups::answer).map(|groups| {
                groups.iter().any(|found| *found.name == *group && found.has_members)
            });
            each_asker(context, tasks, id, |context, task, _| {
                note_members(context, starting_of(task), &group, has_members.clone()?);
                Ok(())
            });
        }
        Question::Checkpoint(role) => {
            let answers = response.map(OffsetFetch::answer);
            each_asker(context, tasks, id, |context, task, named| {
                let checkpoint = answer_for(&answers, named)?;
                if let Some(found) = starting_of(task).note_checkpoint(context, role, checkpoint) {
                    task.progress.load(context, &task.partition, found);
                }
                Ok(())
            });
        }
        Question::Offset(place, lookup) => {
            let answers = response.map(ListOffsets::answer);
            each_asker(context, tasks, id, |context, task, named| {
                note_offset(context, task, (place, lookup), answer_for(&answers, named))
            });
        }
        Question::EpochEnd => {
            let answers = response.map(OffsetForLeaderEpoch::answer);
            each_asker(context, tasks, id, |_, task, named| {
                starting_of(task).note_epoch_end(answer_for(&answers, named)?);
                Ok(())
            });
        }
        Question::History => unreachable!("a history is no request to a broker"),
    }
}

pub(super) fn on_history(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    history: &Result<MirrorHistory, KafkaError>,
) {
    each_asker(context, tasks, id, |_, task, _| {
        starting_of(task).note_history(history.clone()?);
        Ok(())
    });
}

fn note_members(context: &Context, starting: &mut Starting, group: &str, has_members: bool) {
    if has_members {
        let detail = format!(
            "replicas with the other guarantee are still in the group `{group}`; this goes on when they have stopped"
        );
        starting.trouble.rest(
            &context.clock,
            Stop::new(Cause::OtherGuarantee, detail),
            OTHER_GUARANTEE_BACKOFF,
        );
    } else {
        starting.note_other_group_empty();
    }
}

fn note_offset(
    context: &Context,
    task: &mut Task,
    (place, lookup): (Place, Lookup),
    answer: Result<Option<Position>, KafkaError>,
) -> Result<(), KafkaError> {
    let position = match (answer, lookup) {
        (Err(_), _) if place == Place::DeadLetters => None,
        (Ok(None), Lookup::Time(_)) => None,
        (answer, _) => Some(answer?.ok_or_else(|| KafkaError::no_answer("no offset was given"))?),
    };
    if let (Place::Source, Lookup::HighWatermark, Some(end)) = (place, lookup, position) {
        task.end.see(&context.clock, end);
    }
    starting_of(task).note_offset(place, lookup, position);
    Ok(())
}

/// Gives each partition that waits for this request its answer, and notes a failure.
fn each_asker(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    mut answer: impl FnMut(&mut Context, &mut Task, &Partition) -> Result<(), KafkaError>,
) {
    for task in tasks.values_mut() {
        let Some(question) = asked_by(task, id) else { continue };
        let starting = starting_of(task);
        starting.asked = None;
        let earlier_trouble = std::mem::take(&mut starting.trouble);
        let Err(error) = answer(context, task, &named_partition(task, question)) else { continue };
        let cause = match question {
            Question::Members(role) | Question::Checkpoint(role) => {
                context.note_coordinator_error(role, &error);
                starting_of(task).forget_group_answers();
                Cause::Group
            }
            _ if place_of(question) == Place::Source => Cause::Source,
            _ => Cause::Target,
        };
        if cause != Cause::Group {
            task.links.forget_leader(place_of(question));
        }
        let partition = task.partition.clone();
        let trouble = &mut starting_of(task).trouble;
        *trouble = earlier_trouble;
        trouble.note(context, &partition, cause, &error);
    }
}

fn asked_by(task: &Task, id: RequestId) -> Option<Question> {
    match &task.state {
        State::Starting(starting) => {
            starting.asked.filter(|(asked, _)| *asked == id).map(|(_, question)| question)
        }
        _ => None,
    }
}

fn starting_of(task: &mut Task) -> &mut Starting {
    match &mut task.state {
        State::Starting(starting) => starting,
        _ => unreachable!("only a starting partition has asked"),
    }
}
