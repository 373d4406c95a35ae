//! The benchmark's floor: the least that mirroring can cost through our client.
//!
//! It fetches batches, checks their checksums, inflates and compresses them, and produces them under
//! new checksums. It touches no record and commits nothing, and any error ends it. It is not part of
//! the public API.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::mpsc::unbounded_channel;

use crate::batch::{BatchCopier, RecordBatch, Stamp};
use crate::engine::Lane;
use crate::kafka::{Cluster, ClusterSettings, Network, Pool, Report};
use crate::protocol::{
    Destination, Fetch, FetchAnswer, FetchPartition, InitProducerId, Produce, Request, Response,
};
use crate::record::{Partition, Position};
use crate::spare::keep_freed_memory;

/// These are what `run` has by default.
const FETCH_BYTES: usize = 2 << 20;
const MAX_IN_FLIGHT: usize = 5;
const MAX_WAIT: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Behind a backlog, more would not fit an answer.
const BACKLOGS_PER_FETCH: usize = 16;

/// One partition on its way.
struct Flow {
    source: Partition,
    mirror: Partition,
    position: Position,
    is_behind: bool,
    /// As it is stored.
    largest_batch: usize,
    batches: VecDeque<RecordBatch>,
    sequence: i32,
}

/// Copies `source` to `mirror` for ever, from the batches at the offsets of `group` on. The cluster has one broker.
pub fn copy(
    brokers: &str,
    properties: BTreeMap<String, String>,
    [group, source, mirror]: [&str; 3],
) -> Result<()> {
    let settings =
        ClusterSettings { brokers: brokers.into(), properties, ..ClusterSettings::default() };
    let cluster = Cluster::new(&Network::new(&settings)?);
    let info = cluster.describe(&[source])?.remove(source).context("there is no source")??;
    let partitions = info.partitions(&source.into());
    let (checkpoints, mirror) =
        (cluster.checkpoints(group, &partitions)?, Arc::<str>::from(mirror));
    let mut flows = VecDeque::new();
    for source in partitions {
        flows.push_back(Flow {
            mirror: Partition::new(Arc::clone(&mirror), source.number),
            position: checkpoints.get(&source).context("the group has no offset")?.position,
            source,
            is_behind: true,
            largest_batch: 1,
            batches: VecDeque::new(),
            sequence: 0,
        });
    }
    let broker = Destination::Broker(info.leader(0).context("there is no leader")?.broker);

    keep_freed_memory(8 * FETCH_BYTES);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let pool = Pool::new(runtime.handle(), cluster.network());
    runtime.block_on(runtime.spawn(pump(pool, broker, flows)))?
}

async fn pump(mut pool: Pool<Lane>, broker: Destination, mut flows: VecDeque<Flow>) -> Result<()> {
    let (sender, mut answers) = unbounded_channel();
    let mut send = |lane, request: Request| {
        let sender = sender.clone();
        pool.send((broker, lane), request, None, move |report| {
            if let Report::Answer(answer) = report {
                _ = sender.send(answer);
            }
        });
    };
    send(
        Lane::Control,
        InitProducerId { transactional_id: None, transaction_timeout: TIMEOUT }.into(),
    );
    let (mut copier, mut producer) = (BatchCopier::default(), None);
    let (mut is_fetching, mut in_flight) = (false, 0);
    loop {
        match answers.recv().await.expect("a sender is kept")? {
            Response::InitProducerId(id) => producer = Some(id),
            Response::Fetch(answer) => {
                is_fetching = false;
                take_in(&mut copier, &mut flows, answer)?;
            }
            Response::Produce(written) => {
                in_flight -= 1;
                written.into_values().try_for_each(|answer| answer.map(drop))?;
            }
            _ => unreachable!("nothing else is asked"),
        }
        let producer = producer.expect("it is answered first");
        while in_flight < MAX_IN_FLIGHT && flows.iter().any(|flow| !flow.batches.is_empty()) {
            let mut batches = BTreeMap::new();
            for flow in &mut flows {
                let Some(batch) = flow.batches.pop_front() else { continue };
                let stamp = Stamp { producer, sequence: flow.sequence, is_transactional: false };
                flow.sequence = stamp.after(batch.records()).sequence;
                batches.insert(flow.mirror.clone(), (stamp, batch));
            }
            send(
                Lane::Produce,
                Produce { transactional_id: None, timeout: TIMEOUT, batches }.into(),
            );
            in_flight += 1;
        }
        if !is_fetching && flows.iter().all(|flow| flow.batches.is_empty()) {
            send(Lane::Fetch, next_fetch(&mut flows).into());
            is_fetching = true;
        }
    }
}

/// Backlogs take turns. Without any, it waits for all partitions.
fn next_fetch(flows: &mut VecDeque<Flow>) -> Fetch {
    flows.rotate_left(BACKLOGS_PER_FETCH % flows.len());
    let mut listed: Vec<_> =
        flows.iter().filter(|flow| flow.is_behind).take(BACKLOGS_PER_FETCH).collect();
    if listed.is_empty() {
        listed = flows.iter().collect();
    }
    let share = FETCH_BYTES / listed.len();
    let entry = |flow: &Flow| FetchPartition {
        partition: flow.source.clone(),
        topic_id: None,
        leader_epoch: None,
        position: flow.position,
        // A broker also sends the start of the batch that does not fit, and that is thrown away.
        max_bytes: (share / flow.largest_batch).max(1) * flow.largest_batch
            + flow.largest_batch / 32,
    };
    let partitions = listed.into_iter().map(entry).collect();
    Fetch {
        partitions,
        max_wait: MAX_WAIT,
        min_bytes: 1,
        max_bytes: 2 * FETCH_BYTES,
        rack: None,
        session: None,
    }
}

fn take_in(
    copier: &mut BatchCopier,
    flows: &mut VecDeque<Flow>,
    mut answer: FetchAnswer,
) -> Result<()> {
    for flow in flows {
        let Some(mut fetched) = answer.partitions.remove(&flow.source).transpose()? else {
            continue;
        };
        let sizes = fetched.records.outline().map(|(size, _)| size);
        flow.largest_batch = sizes.max().unwrap_or(flow.largest_batch);
        while let Some((batch, after)) =
            copier.copy(&mut fetched.records).map_err(|why| anyhow!(why))?
        {
            flow.position = after;
            flow.batches.push_back(batch);
        }
        flow.is_behind = flow.position < fetched.stable_end;
    }
    Ok(())
}
