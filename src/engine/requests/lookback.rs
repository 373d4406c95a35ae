//! Fetches the pages of the outputs that lookbacks wait for.
//!
//! A dead-letter partition is read once for all the tasks that share it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::batch::BatchReader;
use crate::engine::context::{Context, Purpose};
use crate::engine::io::{Endpoint, RequestId};
use crate::engine::task::{Tasks, share_page};
use crate::protocol::{Answers, Fetch, Fetched, KafkaError, answer_for};
use crate::record::{Partition, Position};

/// One request at a time, which bounds the memory.
#[derive(Default)]
pub struct PageFetcher {
    /// Where each page starts, while a request is out. The first is sure to get a batch if it has one.
    asked: BTreeMap<Partition, Position>,
    /// Brokers take turns, so that a dead one holds the others up only for its time-out.
    last_endpoint: Option<Endpoint>,
}

impl PageFetcher {
    pub fn ask(&mut self, context: &mut Context, tasks: &mut Tasks) {
        if !self.asked.is_empty() {
            return;
        }
        let mut wishes = BTreeMap::<Endpoint, Vec<_>>::new();
        for task in tasks.awake_mut() {
            if let Some(wish) = task.plan_page(context) {
                wishes.entry(wish.endpoint).or_default().push(wish);
            }
        }
        let next = wishes.keys().find(|endpoint| Some(**endpoint) > self.last_endpoint);
        let Some(endpoint) = next.or(wishes.keys().next()).copied() else { return };

        let (id, mut pages) = (context.requests.next_id(), BTreeMap::new());
        for wish in wishes.remove(&endpoint).unwrap_or_default() {
            if wish.is_shared {
                tasks.wake_all();
            }
            pages.insert(wish.page.partition.clone(), wish.page);
        }
        for task in tasks.awake_mut() {
            task.join_page(id, &mut pages);
        }
        self.asked = pages.values().map(|page| (page.partition.clone(), page.position)).collect();
        self.last_endpoint = Some(endpoint);
        let request = Fetch {
            partitions: pages.into_values().collect(),
            max_wait: Duration::ZERO,
            min_bytes: 0,
            max_bytes: context.memory.fetch_bytes(),
            rack: None,
            session: None,
        };
        context.send_as(id, Purpose::Lookback, endpoint, request);
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        tasks: &mut Tasks,
        id: RequestId,
        answers: &Result<Answers<Fetched>, KafkaError>,
    ) {
        let max_bytes = context.memory.share_of(tasks.len());
        let mut takers = BTreeMap::<Partition, Vec<_>>::new();
        for task in tasks.awake_mut() {
            if let Some((output, role)) = task.end_page(id) {
                takers.entry(output).or_default().push((task, role));
            }
        }
        for (index, (output, from)) in std::mem::take(&mut self.asked).into_iter().enumerate() {
            if let Some(takers) = takers.remove(&output) {
                let answer = answer_for(answers, &output);
                share_page(context, reader, takers, (&output, from), answer, index == 0, max_bytes);
            }
        }
    }
}
