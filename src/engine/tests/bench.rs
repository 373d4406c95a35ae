//! One engine, and one broker that answers a request only when the test lets it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::fixtures::{Counts, PRODUCER, at, fetched, records_of, tuning};
use crate::engine::{Condition, Engine, Input, Lane, Mode, Output, RequestId, Tuning};
use crate::mirror::testing::{MemoryLog, NoSchemas, processor, topic};
use crate::mirror::{ClusterView, Inquiry, Logs, Origin, Source, SourceTopic};
use crate::protocol::{
    Answers, Checkpoint, ClusterMetadata, Code, FetchPartition, FetchSessions, KafkaError, Lookup,
    Membership, Request, Response, Transit,
};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position, Record};

const TICK: Duration = Duration::from_millis(50);
/// How long a request is waited for before the test fails.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Bench {
    engine: Engine,
    topic: SourceTopic,
    elapsed: Duration,
    unanswered: VecDeque<(RequestId, Request)>,
    logs: BTreeMap<Partition, Vec<Record<'static>>>,
    committed: BTreeMap<Partition, Checkpoint>,
    /// Every request so far.
    sent: Vec<Request>,
    /// The position after the last transaction marker of each partition.
    markers: BTreeMap<Partition, Position>,
    in_transaction: Vec<Partition>,
    sessions: FetchSessions,
    /// No position is taken for it, or if it is an output, no batch.
    pub refused: Option<Partition>,
    /// The lanes whose connections have been given up, in order.
    pub disconnected: Vec<Lane>,
    inquiries: usize,
    counts: Counts,
    tuning: Tuning,
}

impl Bench {
    pub fn new(mode: Mode) -> Self {
        Self::with(tuning(mode), topic(&[], &[]), 1)
    }

    /// The engine is assigned all partitions of the topic.
    pub fn with(tuning: Tuning, mut topic: SourceTopic, partitions: usize) -> Self {
        let Source::Present(source) = &mut topic.source else { unreachable!("it has a source") };
        for described in [source, topic.mirror.as_mut().unwrap()] {
            described.info.leaders = described.info.leaders.repeat(partitions);
        }
        let counts = Counts::default();
        let engine = start(&tuning, &topic, &counts, Duration::ZERO);
        Self {
            engine,
            topic,
            elapsed: Duration::ZERO,
            unanswered: VecDeque::new(),
            logs: BTreeMap::new(),
            committed: BTreeMap::new(),
            sent: Vec::new(),
            markers: BTreeMap::new(),
            in_transaction: Vec::new(),
            sessions: FetchSessions::with_room(true),
            refused: None,
            disconnected: Vec::new(),
            inquiries: 0,
            counts,
            tuning,
        }
    }

    /// Appends to partition 0 of a topic.
    pub fn append(&mut self, topic: &str, records: impl IntoIterator<Item = Record<'static>>) {
        self.append_to(&Partition::new(topic, 0), records);
    }

    pub fn append_to(
        &mut self,
        partition: &Partition,
        records: impl IntoIterator<Item = Record<'static>>,
    ) {
        for record in records {
            let (topic, offset) =
                (partition.topic.to_string().into(), self.end(partition).next_offset());
            self.logs.entry(partition.clone()).or_default().push(Record {
                topic,
                offset,
                ..record
            });
        }
    }

    /// Changes partition 0 of a topic behind the engine's back.
    pub fn edit(&mut self, topic: &str, edit: impl FnOnce(&mut Vec<Record<'static>>)) {
        edit(self.logs.entry(Partition::new(topic, 0)).or_default());
    }

    /// Kills the engine, and starts another after this long.
    pub fn restart_after(&mut self, duration: Duration) {
        self.elapsed += duration;
        self.unanswered.clear();
        self.engine = start(&self.tuning, &self.topic, &self.counts, self.elapsed);
    }

    pub fn lose_offsets(&mut self) {
        self.committed.clear();
    }

    pub fn inquiries(&self) -> usize {
        self.inquiries
    }

    /// How many records were counted as backfill.
    pub fn backfilled(&self) -> u64 {
        self.counts.backfilled.get()
    }

    /// Answers all other requests, and gives the first of this kind unanswered.
    pub fn intercept(&mut self, kind: &str) -> (RequestId, Request) {
        self.run(PATIENCE, kind)
            .unwrap_or_else(|| panic!("no {kind} after {:?}", self.kinds_sent()))
    }

    /// Answers every request for this long.
    pub fn run_for(&mut self, duration: Duration) {
        self.run(duration, "");
    }

    pub fn fail(&mut self, id: RequestId, error: KafkaError) {
        self.engine.handle(at(self.elapsed), Input::Response(id, Err(error)));
    }

    pub fn tell(&mut self, id: RequestId, transit: Transit) {
        self.engine.handle(at(self.elapsed), Input::Transit(id, transit));
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub fn awake_tasks(&self) -> usize {
        self.engine.awake_tasks()
    }

    pub fn answer(&mut self, (id, request): (RequestId, Request)) {
        let response = self.response_to(request);
        self.respond(id, response);
    }

    pub fn respond(&mut self, id: RequestId, response: Response) {
        self.engine.handle(at(self.elapsed), Input::Response(id, Ok(response)));
    }

    pub fn sent(&self) -> &[Request] {
        &self.sent
    }

    pub fn kinds_sent(&self) -> Vec<String> {
        self.sent.iter().map(kind_of).collect()
    }

    pub fn count_sent(&self, kind: &str) -> usize {
        self.kinds_sent().iter().filter(|sent| *sent == kind).count()
    }

    pub fn log(&self, topic: &str) -> &[Record<'static>] {
        self.logs.get(&Partition::new(topic, 0)).map_or(&[], Vec::as_slice)
    }

    /// The source offsets that the mirror's records name.
    pub fn mirrored(&self) -> Vec<i64> {
        let source = self.topic.partition(0);
        let origins =
            self.log("s.mirror").iter().filter_map(|record| Origin::of(record, &source, None));
        origins.map(|origin| origin.offset()).collect()
    }

    /// The source offset and the reason of each dead letter.
    pub fn set_aside(&self) -> Vec<(i64, &str)> {
        let letters = self.log("s.dlq").iter().filter_map(DeadLetter::read);
        letters.map(|letter| (letter.source.offset, letter.reason)).collect()
    }

    pub fn committed(&self) -> Option<&Checkpoint> {
        self.committed.get(&self.topic.partition(0))
    }

    pub fn committed_offset(&self) -> Option<i64> {
        Some(self.committed()?.position.next_offset())
    }

    pub fn condition(&self) -> Condition {
        let mut statuses = self.engine.statuses().into_iter();
        statuses.find(|status| status.partition.number == 0).unwrap().condition
    }

    fn run(&mut self, duration: Duration, intercepted: &str) -> Option<(RequestId, Request)> {
        let until = self.elapsed + duration;
        while self.elapsed < until {
            self.engine.turn(at(self.elapsed));
            while let Some(output) = self.engine.poll() {
                match output {
                    Output::Send { id, request, .. } => {
                        self.sent.push(request.clone());
                        self.unanswered.push_back((id, request));
                    }
                    Output::Inquire(id, inquiry) => self.answer_inquiry(id, *inquiry),
                    Output::Disconnect(endpoint) => self.disconnected.push(endpoint.lane),
                    _ => {}
                }
            }
            for _ in 0..self.unanswered.len() {
                let (id, request) = self.unanswered.pop_front().unwrap();
                if kind_of(&request) == intercepted {
                    return Some((id, request));
                }
                self.answer((id, request));
            }
            self.elapsed += TICK;
        }
        None
    }

    fn answer_inquiry(&mut self, id: RequestId, inquiry: Inquiry) {
        self.inquiries += 1;
        let [source, mirror] = ["s", "s.mirror"].map(|topic| {
            MemoryLog::new(
                self.log(topic).to_vec(),
                Position::default()..self.end(&Partition::new(topic, 0)),
            )
        });
        let mut logs = Logs::new(source, mirror);
        logs.set_partition(&self.topic, 0);
        let answer = inquiry.answer(&mut logs, &mut processor(&self.topic), None).unwrap();
        self.engine.handle(at(self.elapsed), Input::Inquiry(id, Ok(answer)));
    }

    fn response_to(&mut self, request: Request) -> Response {
        match request {
            Request::Metadata(_) => Response::Metadata(self.metadata()),
            Request::FindCoordinator(_) => Response::FindCoordinator(0),
            Request::InitProducerId(_) => {
                self.abort_transaction();
                Response::InitProducerId(PRODUCER)
            }
            Request::OffsetFetch(asked) => {
                Response::OffsetFetch(each(asked.partitions, |at| self.committed.get(at).cloned()))
            }
            Request::ListOffsets(asked) => {
                Response::ListOffsets(each(asked.partitions.into_keys(), |at| {
                    Some(if asked.lookup == Lookup::Start {
                        Position::default()
                    } else {
                        self.end(at)
                    })
                }))
            }
            Request::Fetch(asked) => {
                let read = |all: &[FetchPartition]| {
                    let mut answers = Answers::new();
                    for FetchPartition { partition, position, .. } in all {
                        let log = self.logs.get(partition).map_or(&[][..], Vec::as_slice);
                        answers.insert(
                            partition.clone(),
                            Ok(fetched(log, position.next_offset(), usize::MAX)),
                        );
                    }
                    answers
                };
                Response::Fetch(self.sessions.answer(0, &asked, read).unwrap())
            }
            Request::Produce(mut asked) => {
                let refusal = self.refuse(&mut asked.batches, Code::KafkaStorageError);
                let mut answers = each(asked.batches.keys().cloned(), |at| {
                    let base = self.end(at);
                    let records = records_of(&asked.batches[at].1, at, base.next_offset());
                    self.logs.entry(at.clone()).or_default().extend(records);
                    base
                });
                answers.extend(refusal.map(|(at, error)| (at, Err(error))));
                Response::Produce(answers)
            }
            Request::OffsetCommit(asked) => Response::OffsetCommit(self.commit(asked.checkpoints)),
            Request::TxnOffsetCommit(asked) => {
                Response::TxnOffsetCommit(self.commit(asked.checkpoints))
            }
            Request::AddPartitionsToTxn(asked) => {
                self.in_transaction.extend(asked.partitions.clone());
                Response::AddPartitionsToTxn(each(asked.partitions, |_| ()))
            }
            Request::AddOffsetsToTxn(_) => Response::AddOffsetsToTxn(()),
            Request::EndTxn(_) => {
                for partition in std::mem::take(&mut self.in_transaction) {
                    let after_marker = Position::after(self.end(&partition).next_offset());
                    self.markers.insert(partition, after_marker);
                }
                Response::EndTxn(())
            }
            other => panic!("no test needs {other:?}"),
        }
    }

    fn metadata(&self) -> ClusterMetadata {
        let SourceTopic { route, source, mirror, dead_letters, .. } = &self.topic;
        let names = [&route.source, &route.mirror, &route.dead_letters];
        let mut metadata = ClusterMetadata::default();
        for (name, found) in
            names.into_iter().zip([source.described(), mirror.as_ref(), dead_letters.as_ref()])
        {
            metadata.topics.insert(Arc::clone(name), Ok(found.unwrap().info.clone()));
        }
        metadata
    }

    pub fn end(&self, partition: &Partition) -> Position {
        let last = self.logs.get(partition).and_then(|log| log.last());
        let after_records = last.map(|last| Position::after(last.offset));
        after_records.max(self.markers.get(partition).copied()).unwrap_or_default()
    }

    fn commit(&mut self, mut checkpoints: BTreeMap<Partition, Checkpoint>) -> Answers<()> {
        let refusal = self.refuse(&mut checkpoints, Code::TopicAuthorizationFailed);
        self.committed.extend(checkpoints.clone());
        let mut answers = each(checkpoints.into_keys(), |_| ());
        answers.extend(refusal.map(|(at, error)| (at, Err(error))));
        answers
    }

    fn abort_transaction(&mut self) {
        for partition in std::mem::take(&mut self.in_transaction) {
            let after_marker = Position::after(self.end(&partition).next_offset());
            let began_at = self.markers.insert(partition.clone(), after_marker).unwrap_or_default();
            self.logs
                .entry(partition)
                .or_default()
                .retain(|record| began_at.has_passed(record.offset));
        }
    }

    /// Takes the refused partition out of a request.
    fn refuse<T>(
        &self,
        asked: &mut BTreeMap<Partition, T>,
        code: Code,
    ) -> Option<(Partition, KafkaError)> {
        let (partition, _) = asked.remove_entry(self.refused.as_ref()?)?;
        Some((partition, KafkaError::broker("the request", code, None)))
    }
}

fn start(tuning: &Tuning, topic: &SourceTopic, counts: &Counts, elapsed: Duration) -> Engine {
    let mut engine = Engine::new(
        tuning.clone(),
        "topology-1".into(),
        Arc::new(NoSchemas),
        Box::new(counts.clone()),
    );
    let topics = [(Arc::clone(&topic.route.source), topic.clone())].into();
    let membership = Membership { member_id: "one".into(), generation: 1, instance_id: None };
    for input in [
        Input::View(Arc::new(ClusterView { topics, ..ClusterView::default() })),
        Input::Membership(Some(membership)),
        Input::Assigned(topic.partitions()),
    ] {
        engine.handle(at(elapsed), input);
    }
    engine
}

fn kind_of(request: &Request) -> String {
    format!("{request:?}").split('(').next().unwrap().into()
}

fn each<T>(
    partitions: impl IntoIterator<Item = Partition>,
    mut answer: impl FnMut(&Partition) -> T,
) -> Answers<T> {
    partitions.into_iter().map(|partition| (partition.clone(), Ok(answer(&partition)))).collect()
}
