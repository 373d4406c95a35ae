//! Sends the batches whose turn it is, in one request for each broker, and takes in the answers.

use std::collections::BTreeMap;
use std::time::Duration;

use super::context::Context;
use super::io::{Endpoint, Lane, RequestId, Side};
use super::links::Place;
use super::producer::Producer;
use super::requests::{Outgoing, Purpose};
use super::stop::Cause;
use super::task::{State, Tasks};
use super::transaction::Transaction;
use crate::batch::{RecordBatch, Stamp};
use crate::protocol::{Answers, BrokerId, Code, KafkaError, Produce, answer_for};
use crate::record::{Partition, Position};

/// Far below the 100 MB that a broker takes, whatever the memory budget is.
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// The broker's own time-out comes first, so that its answer says what went wrong.
const ANSWER_MARGIN: Duration = Duration::from_secs(2);

/// What allows a worker to write.
pub(super) enum Permit<'a> {
    /// Until this moment, no other member can have been given its partitions.
    Lease(Duration),
    Transaction(&'a mut Transaction),
}

struct Draft {
    id: RequestId,
    bytes: usize,
    batches: BTreeMap<Partition, (Stamp, RecordBatch)>,
}

pub(super) fn send(
    context: &mut Context,
    producer: &mut Producer,
    tasks: &mut Tasks,
    mut permit: Permit,
) {
    let (not_after, serial) = match &permit {
        Permit::Lease(until) if context.clock.elapsed() >= *until => return,
        Permit::Lease(until) => (Some(*until), None),
        Permit::Transaction(transaction) => (None, Some(transaction.serial())),
    };
    if !producer.is_ready() {
        return;
    }
    let mut drafts = BTreeMap::<BrokerId, Draft>::new();
    for task in tasks.values_mut() {
        let State::Running(pipe) = &mut task.state else { continue };
        if pipe.outflow.is_empty() || !pipe.target_trouble.allows_retry(&context.clock) {
            continue;
        }
        let mirror_leader = task.links.leader(Place::Mirror).map(|leader| leader.broker);
        let Some((segment, index)) = pipe.outflow.next_to_send(context, mirror_leader, serial)
        else {
            continue;
        };
        // A batch that holds a claim goes whatever becomes of the rest: others may wait for its partition.
        let last =
            if segment.writes[index].claim().is_some() { index } else { segment.writes.len() - 1 };
        let mut outputs = segment.writes[index..=last].iter().map(|write| write.output());
        pipe.blocked_on = outputs.clone().find(|output| !task.links.is_writable(*output));
        if pipe.blocked_on.is_some() {
            continue;
        }
        if let Permit::Transaction(transaction) = &mut permit
            && !segment.has_begun()
            && !transaction
                .admits(context, outputs.clone().filter_map(|output| task.links.get(output)))
        {
            continue;
        }
        let link =
            outputs.next().and_then(|output| task.links.get(output)).expect("it is writable");
        let broker = link.leader().expect("it is writable").broker;
        if drafts.get(&broker).is_some_and(|draft| draft.bytes >= MAX_REQUEST_BYTES) {
            context.clock.wake_at_once();
            continue;
        }

        let write = &mut segment.writes[index];
        if write.claim().is_none() {
            let is_shared = write.output() == Place::DeadLetters;
            *write.claim() = producer.claim(link.partition(), write.batch().records(), is_shared);
        }
        let Some(stamp) = write.claim().as_ref().map(|claim| claim.stamp) else { continue };
        let draft = drafts.entry(broker).or_insert_with(|| Draft {
            id: context.requests.next_id(),
            bytes: 0,
            batches: BTreeMap::new(),
        });
        draft.bytes += write.batch().size();
        let earlier =
            draft.batches.insert(link.partition().clone(), (stamp, write.batch().clone()));
        assert!(earlier.is_none(), "a partition has one writer at a time");
        write.note_sent(draft.id, broker);
        if pipe.intake.is_holding() || pipe.outflow.has_unsent() {
            context.clock.wake_at_once();
        }
    }
    for (broker, Draft { id, batches, .. }) in drafts {
        let timeout = context.tuning.client.request_timeout;
        let request = Produce { transactional_id: producer.transactional_id(), timeout, batches };
        let endpoint = Endpoint::new(Side::Target, broker, Lane::Produce);
        let outgoing = Outgoing {
            id,
            purpose: Purpose::Produce,
            endpoint,
            timeout: timeout + ANSWER_MARGIN,
            not_after,
        };
        context.requests.send(&context.clock, outgoing, request);
    }
}

/// `transaction` is the serial number of the one that is open.
pub(super) fn on_answer(
    context: &mut Context,
    tasks: &mut Tasks,
    id: RequestId,
    answers: &Result<Answers<Position>, KafkaError>,
    transaction: Option<u64>,
) {
    for task in tasks.values_mut() {
        let State::Running(pipe) = &mut task.state else { continue };
        let Some((output, claim)) = pipe.outflow.carried_by(id) else { continue };
        let answer =
            answer_for(answers, &claim.partition).map_err(|error| error.about(&claim.partition));
        if answer.is_ok() {
            pipe.target_trouble.clear();
            task.lessons.consecutive_failures = 0;
        }
        if let Some(error) = pipe.outflow.on_answer(id, answer, transaction) {
            // The last transaction's markers are still being written, which says nothing of the leader.
            if error.code() != Some(Code::ConcurrentTransactions) {
                task.links.forget_leader(output);
            }
            pipe.target_trouble.note(context, &task.partition, Cause::Target, &error);
        }
        task.acknowledge(context);
    }
}
