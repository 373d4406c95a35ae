//! The pages of its outputs that a task reads, to see what an earlier owner has written.

use std::collections::BTreeMap;

use super::Task;
use super::parts::lookback::read_page;
use super::parts::partitions::TopicRole;
use crate::batch::BatchReader;
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::io::{Endpoint, Lane, RequestId};
use crate::protocol::{FetchPartition, Fetched, KafkaError};
use crate::record::{Partition, Position};

const PAGE_BYTES: usize = 1 << 20;

pub struct PageWish {
    pub endpoint: Endpoint,
    pub page: FetchPartition,
    /// Other tasks may write to the same partition.
    pub is_shared: bool,
}

impl Task {
    /// If the output has no leader, the task notes that, and fetches nothing until it has one.
    pub fn plan_page(&mut self, context: &mut Context) -> Option<PageWish> {
        let pipe = self.state.pipe_mut()?;
        let output = pipe.lookbacks.awaited()?;
        if !pipe.target_retry.is_due_or_wake(&mut context.clock) {
            return None;
        }
        let Some(known) = self.leaders.get(output).filter(|known| known.leader().is_some()) else {
            pipe.blocked_on = Some(output);
            return None;
        };
        let page = FetchPartition {
            partition: known.partition().clone(),
            topic_id: known.topic_id().cloned(),
            leader_epoch: known.leader()?.epoch,
            position: pipe.lookbacks.get_mut(output).next_page()?,
            max_bytes: PAGE_BYTES,
        };
        let is_shared = output == TopicRole::DeadLetters;
        Some(PageWish { endpoint: known.endpoint(Lane::Fetch)?, page, is_shared })
    }

    /// Takes part in the first page of the request with this id that it can use, even if it does not
    /// need that yet. The page then starts no later than it must for this task.
    pub fn join_page(&mut self, id: RequestId, pages: &mut BTreeMap<Partition, FetchPartition>) {
        let Some(pipe) = self.state.pipe_mut() else { return };
        for output in TopicRole::OUTPUTS {
            let lookback = pipe.lookbacks.get_mut(output);
            if let Some(position) = lookback.next_page()
                && let Some(known) = self.leaders.get(output)
                && let Some(page) = pages.get_mut(known.partition())
                && page.topic_id.as_ref() == known.topic_id()
            {
                page.position = page.position.min(position);
                return lookback.ask(id);
            }
        }
    }

    /// The output whose page it takes from the request with this id.
    pub fn end_page(&mut self, id: RequestId) -> Option<(Partition, TopicRole)> {
        let lookbacks = &mut self.state.pipe_mut()?.lookbacks;
        let mut outputs = TopicRole::OUTPUTS.into_iter();
        let output = outputs.find(|output| lookbacks.get_mut(*output).take_request(id))?;
        Some((self.leaders.get(output)?.partition().clone(), output))
    }

    fn on_page_failed(&mut self, context: &mut Context, output: TopicRole, error: &KafkaError) {
        let pipe = self.state.pipe_mut().expect("it has asked for a page");
        if pipe.lookbacks.get_mut(output).is_awaited() {
            self.leaders.forget_leader(output);
            pipe.target_retry.note_error(context, &self.partition, PauseCause::Target, error);
        }
    }
}

/// Gives the page of an output that starts at `from` to the tasks that have asked for it, in the order of
/// their partitions. The first page of a request, `is_first`, is sure to get a batch if there is one.
pub fn share_page(
    context: &mut Context,
    reader: &mut BatchReader,
    mut takers: Vec<(&mut Task, TopicRole)>,
    (output, from): (&Partition, Position),
    answer: Result<Fetched, KafkaError>,
    is_first: bool,
    max_bytes: usize,
) {
    let leads_nowhere = match answer {
        Ok(page) => {
            let mut lookbacks = Vec::new();
            for (task, role) in &mut takers {
                let pipe = task.state.pipe_mut().expect("it has asked for a page");
                if pipe.outflow.is_empty() && pipe.lookbacks.get_mut(*role).is_awaited() {
                    pipe.target_retry.clear();
                }
                lookbacks.push((&task.partition, pipe.lookbacks.get_mut(*role)));
            }
            !read_page(reader, (output, from), page, lookbacks, max_bytes) && is_first
        }
        Err(error) if error.is_retriable() => {
            for (task, role) in &mut takers {
                task.on_page_failed(context, *role, &error);
            }
            false
        }
        Err(_) => true,
    };
    // A missing ACL or a floor that retention has passed costs only duplicates.
    for (task, role) in takers.into_iter().filter(|_| leads_nowhere) {
        let lookback =
            task.state.pipe_mut().expect("it has asked for a page").lookbacks.get_mut(role);
        if lookback.next_page() == Some(from) {
            lookback.end();
        }
    }
}
