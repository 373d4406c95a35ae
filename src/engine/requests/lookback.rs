//! Fetches the pages of the outputs that lookbacks wait for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::batch::BatchReader;
use crate::engine::context::{Context, Purpose};
use crate::engine::io::{Endpoint, RequestId};
use crate::engine::task::Tasks;
use crate::protocol::{Answers, Fetch, Fetched, KafkaError};
use crate::record::Partition;

/// One request at a time, which bounds the memory.
#[derive(Default)]
pub struct PageFetcher {
    /// Set while a request is out. The partition named first is sure to get a batch if it has one.
    first_partition: Option<Partition>,
    /// Brokers take turns, so that a dead one holds the others up only for its time-out.
    last_endpoint: Option<Endpoint>,
}

impl PageFetcher {
    pub fn ask(&mut self, context: &mut Context, tasks: &mut Tasks) {
        if self.first_partition.is_some() {
            return;
        }
        let mut wanted = BTreeMap::<Endpoint, Vec<_>>::new();
        for task in tasks.values_mut() {
            if let Some((endpoint, page)) = task.plan_page(context) {
                wanted.entry(endpoint).or_default().push((task, page));
            }
        }
        let next = wanted.keys().find(|endpoint| Some(**endpoint) > self.last_endpoint);
        let Some(endpoint) = next.or(wanted.keys().next()).copied() else { return };

        let id = context.requests.next_id();
        let mut partitions = BTreeMap::new();
        for (task, page) in wanted.remove(&endpoint).unwrap_or_default() {
            // Tasks that share a dead-letter partition take turns.
            if !partitions.contains_key(&page.partition) {
                task.note_page_asked(id);
                partitions.insert(page.partition.clone(), page);
            }
        }
        self.first_partition = partitions.keys().next().cloned();
        self.last_endpoint = Some(endpoint);
        let request = Fetch {
            partitions: partitions.into_values().collect(),
            max_wait: Duration::ZERO,
            min_bytes: 0,
            max_bytes: context.memory.fetch_bytes(),
            rack: None,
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
        let first = self.first_partition.take();
        let share = context.memory.share_of(tasks.len());
        for task in tasks.values_mut() {
            task.on_page(context, reader, (id, first.as_ref()), answers, share);
        }
    }
}
