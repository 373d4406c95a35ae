//! The requests that the engine makes, each with its answer. They have Kafka's names.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::error::KafkaError;
use super::topic::{BrokerId, Topics};
use crate::batch::{ProducerId, RecordBatch, RecordSet, Stamp};
use crate::record::{Partition, Position};

/// A request, with the type of its answer.
pub(crate) trait Call: Into<Request> {
    type Answer;

    fn answer(response: Response) -> Self::Answer;
}

macro_rules! calls {
    ($($request:ident => $answer:ty,)*) => {
        #[derive(Clone, Debug)]
        pub(crate) enum Request { $($request($request),)* }

        #[derive(Debug)]
        pub(crate) enum Response { $($request($answer),)* }

        $(
            impl From<$request> for Request {
                fn from(request: $request) -> Self {
                    Self::$request(request)
                }
            }

            impl Call for $request {
                type Answer = $answer;

                fn answer(response: Response) -> $answer {
                    match response {
                        Response::$request(answer) => answer,
                        _ => unreachable!("a response is decoded by the request that it answers"),
                    }
                }
            }
        )*
    };
}

calls! {
    Metadata => ClusterMetadata,
    Fetch => FetchAnswer,
    Produce => Answers<Position>,
    ListOffsets => Answers<Option<Position>>,
    OffsetForLeaderEpoch => Answers<Option<EpochEnd>>,
    FindCoordinator => BrokerId,
    ListGroups => Vec<Group>,
    HasMembers => bool,
    OffsetFetch => Answers<Option<Checkpoint>>,
    OffsetCommit => Answers<()>,
    InitProducerId => ProducerId,
    AddPartitionsToTxn => Answers<()>,
    AddOffsetsToTxn => (),
    TxnOffsetCommit => Answers<()>,
    EndTxn => (),
}

/// What becomes of a request before it is answered.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transit {
    /// It waits while its connection is set up or throttled. Both end by themselves.
    Held,
    /// It was held, and has now gone out.
    Released,
    /// Its answer follows, and the broker then reads nothing on its connection for this long.
    Throttled(Duration),
}

/// What a broker says about each partition of a request.
pub(crate) type Answers<T> = HashMap<Partition, Result<T, KafkaError>>;

/// One partition's answer, or the error of the whole request.
pub(crate) fn answer_for<T: Clone>(
    answers: &Result<Answers<T>, KafkaError>,
    partition: &Partition,
) -> Result<T, KafkaError> {
    match answers.as_ref().map_err(Clone::clone)?.get(partition) {
        Some(answer) => answer.clone(),
        None => Err(KafkaError::left_out(partition)),
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Metadata {
    /// `None` asks for all.
    pub topics: Option<Vec<Arc<str>>>,
    /// Whether `may_read` and `may_write` are wanted, which costs the broker more.
    pub with_permissions: bool,
}

#[derive(Debug, Default)]
pub(crate) struct ClusterMetadata {
    pub cluster_id: Option<String>,
    /// Those that are alive.
    pub brokers: Vec<BrokerId>,
    pub controller: Option<BrokerId>,
    pub topics: Topics,
}

/// Reads committed records.
#[derive(Clone, Debug)]
pub(crate) struct Fetch {
    /// A broker fills its answer in this order. Only the first batch that it finds may be larger
    /// than the limits.
    pub partitions: Vec<FetchPartition>,
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    /// Lets the leader name a replica nearby.
    pub rack: Option<Arc<str>>,
    /// With one, the broker also fetches the partitions that earlier requests have listed.
    pub session: Option<FetchSession>,
}

/// A request's place in a fetch session (KIP-227).
#[derive(Clone, Debug, Default)]
pub(crate) struct FetchSession {
    /// It is 0 for none.
    pub id: i32,
    /// At 0 the request lists all its partitions, and a new session replaces the one that `id` names.
    pub epoch: i32,
    /// The partitions that leave the session, each with its topic's id.
    pub forgotten: Vec<(Partition, Option<Arc<str>>)>,
    /// The name for each topic id in the session. It is empty where topics go by their names.
    pub topic_names: Arc<HashMap<Arc<str>, Arc<str>>>,
}

#[derive(Debug)]
pub(crate) struct FetchAnswer {
    /// It is 0 if the broker keeps no session.
    pub session_id: i32,
    /// Within a session, those are left out that have no records and have not changed.
    pub partitions: Answers<Fetched>,
}

#[derive(Clone, Debug)]
pub(crate) struct FetchPartition {
    pub partition: Partition,
    /// With it, a later topic of the same name cannot answer.
    pub topic_id: Option<Arc<str>>,
    pub leader_epoch: Option<i32>,
    pub position: Position,
    pub max_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Fetched {
    pub records: RecordSet,
    pub high_watermark: Position,
    /// Where the oldest open transaction starts, or else the high watermark.
    pub stable_end: Position,
    pub preferred_replica: Option<BrokerId>,
}

/// Answers with the position before each batch.
#[derive(Clone, Debug)]
pub(crate) struct Produce {
    pub transactional_id: Option<Arc<str>>,
    pub timeout: Duration,
    /// A map, because a broker drops the first batch of a partition that is named twice.
    pub batches: BTreeMap<Partition, (Stamp, RecordBatch)>,
}

/// A place in a partition to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lookup {
    Start,
    /// As far as a reader of committed records can get.
    StableEnd,
    /// After all that is written, even inside open transactions.
    HighWatermark,
    /// Before the first record at or after this time.
    Time(i64),
}

/// Answers `None` for a time that no record has reached.
#[derive(Clone, Debug)]
pub(crate) struct ListOffsets {
    pub lookup: Lookup,
    /// Each with the epoch of its leader.
    pub partitions: BTreeMap<Partition, Option<i32>>,
}

/// Asks where an earlier leader's records end. Answers `None` if the leader does not know.
#[derive(Clone, Debug)]
pub(crate) struct OffsetForLeaderEpoch {
    pub partitions: BTreeMap<Partition, EpochQuestion>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct EpochQuestion {
    pub current_epoch: Option<i32>,
    pub earlier_epoch: i32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct EpochEnd {
    /// The latest epoch in the leader's log, up to the one that was asked for.
    pub epoch: i32,
    pub end: Position,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FindCoordinator {
    Group(Arc<str>),
    Transaction(Arc<str>),
}

/// Lists the groups that one broker coordinates.
#[derive(Clone, Debug)]
pub(crate) struct ListGroups;

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub name: String,
    pub protocol: GroupProtocol,
    /// `None` where the broker lists no states, as before Kafka 2.6 and Redpanda 24.2.
    pub has_members: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GroupProtocol {
    /// No member has ever joined it. A tool has set its offsets, or a reader that uses `assign()`.
    #[default]
    None,
    Consumer,
    Share,
    Streams,
    /// Its members read no topics, as Kafka Connect's workers.
    Other,
}

/// A DescribeGroups for one group, where its list does not tell.
#[derive(Clone, Debug)]
pub(crate) struct HasMembers {
    pub group: Arc<str>,
}

#[derive(Clone, Debug)]
pub(crate) struct OffsetFetch {
    pub group: Arc<str>,
    /// Sorted.
    pub partitions: Vec<Partition>,
    /// Fails for a partition whose offset an open transaction may still change.
    pub requires_stable: bool,
}

/// Proves to a broker that a commit comes from a current member of its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Membership {
    /// Never empty, since a broker accepts an empty one in a transaction from anybody.
    pub member_id: String,
    /// The member's epoch, under `group.protocol: consumer`.
    pub generation: i32,
    pub instance_id: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct OffsetCommit {
    pub group: Arc<str>,
    /// Without one, a broker accepts the commit only while the group has no members.
    pub membership: Option<Membership>,
    pub checkpoints: BTreeMap<Partition, Checkpoint>,
}

/// Splits a commit into parts that a coordinator takes. It stores a request as one batch, and refuses
/// one of over 1 MB by default.
pub(crate) fn commit_parts(
    group: &str,
    checkpoints: impl IntoIterator<Item = (Partition, Checkpoint)>,
) -> Vec<BTreeMap<Partition, Checkpoint>> {
    const MAX_STORED_BYTES: usize = 400_000;
    const OVERHEAD_BYTES: usize = 80;
    let (mut parts, mut room) = (Vec::<BTreeMap<_, _>>::new(), 0);
    for (partition, checkpoint) in checkpoints {
        let bytes =
            group.len() + partition.topic.len() + checkpoint.metadata().len() + OVERHEAD_BYTES;
        if bytes > room {
            parts.push(BTreeMap::new());
            room = MAX_STORED_BYTES;
        }
        room = room.saturating_sub(bytes);
        parts.last_mut().expect("one has been begun").insert(partition, checkpoint);
    }
    parts
}

/// With a transactional id, it also ends the open transaction and fences earlier epochs.
#[derive(Clone, Debug)]
pub(crate) struct InitProducerId {
    pub transactional_id: Option<Arc<str>>,
    pub transaction_timeout: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct TransactionalProducer {
    pub transactional_id: Arc<str>,
    pub producer: ProducerId,
}

#[derive(Clone, Debug)]
pub(crate) struct AddPartitionsToTxn {
    pub owner: TransactionalProducer,
    /// Sorted.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub(crate) struct AddOffsetsToTxn {
    pub owner: TransactionalProducer,
    pub group: Arc<str>,
}

#[derive(Clone, Debug)]
pub(crate) struct TxnOffsetCommit {
    pub owner: TransactionalProducer,
    pub group: Arc<str>,
    pub membership: Membership,
    pub checkpoints: BTreeMap<Partition, Checkpoint>,
}

/// Commits. Aborting is left to [`InitProducerId`], which also fences what is still on its way.
#[derive(Clone, Debug)]
pub(crate) struct EndTxn {
    pub owner: TransactionalProducer,
}
