//! The pages of its outputs that a task reads, to see what an earlier owner has written.

use super::Task;
use super::parts::partitions::TopicRole;
use crate::batch::BatchReader;
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::io::{Endpoint, Lane, RequestId};
use crate::protocol::{Answers, FetchPartition, Fetched, KafkaError, answer_for};
use crate::record::Partition;

const PAGE_BYTES: usize = 1 << 20;

impl Task {
    /// If the output has no leader, the task notes that, and fetches nothing until it has one.
    pub fn plan_page(&mut self, context: &mut Context) -> Option<(Endpoint, FetchPartition)> {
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
            position: pipe.lookbacks.get_mut(output).wanted()?,
            max_bytes: PAGE_BYTES,
        };
        Some((known.endpoint(Lane::Fetch)?, page))
    }

    /// The page that it has planned goes in the request with this id.
    pub fn note_page_asked(&mut self, id: RequestId) {
        let lookbacks = &mut self.state.pipe_mut().expect("it has planned a page").lookbacks;
        lookbacks.get_mut(lookbacks.awaited().expect("it has planned a page")).ask(id);
    }

    /// `named_first` is sure to get a batch if it has one. `share` is the memory for what it keeps.
    pub fn on_page(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        (id, named_first): (RequestId, Option<&Partition>),
        answers: &Result<Answers<Fetched>, KafkaError>,
        share: usize,
    ) {
        let Some(pipe) = self.state.pipe_mut() else { return };
        for output in TopicRole::OUTPUTS {
            let lookback = pipe.lookbacks.get_mut(output);
            let (true, Some(known)) = (lookback.take_request(id), self.leaders.get_mut(output))
            else {
                continue;
            };
            match answer_for(answers, known.partition()) {
                Ok(page) => {
                    let partitions = (&self.partition, known.partition());
                    let is_answered = lookback.read_page(reader, partitions, page, share);
                    if !is_answered && named_first == Some(known.partition()) {
                        lookback.end();
                    }
                    if pipe.outflow.is_empty() {
                        pipe.target_retry.clear();
                    }
                }
                Err(error) if error.is_retriable() => {
                    known.forget_leader();
                    pipe.target_retry.note_error(
                        context,
                        &self.partition,
                        PauseCause::Target,
                        &error,
                    );
                }
                // A missing ACL or a floor that retention has passed costs only duplicates.
                Err(_) => lookback.end(),
            }
        }
    }
}
