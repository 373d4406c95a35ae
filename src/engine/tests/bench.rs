//! One engine, and one broker that answers a request only when the test lets it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::fixtures::{Nobody, PRODUCER, at, fetched, records_of, tuning};
use crate::engine::{Condition, Engine, Input, Mode, Output, RequestId, Tuning};
use crate::mirror::testing::{NoSchemas, topic};
use crate::mirror::{ClusterView, Origin, Source, SourceTopic};
use crate::protocol::{
    Answers, Checkpoint, ClusterMetadata, KafkaError, Lookup, Membership, Request, Response,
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
        let mut engine =
            Engine::new(tuning, "topology-1".into(), Arc::new(NoSchemas), Box::new(Nobody));
        let topics = [(Arc::clone(&topic.route.source), topic.clone())].into();
        let membership = Membership { member_id: "one".into(), generation: 1, instance_id: None };
        for input in [
            Input::View(Arc::new(ClusterView { topics, ..ClusterView::default() })),
            Input::Membership(Some(membership)),
            Input::Assigned(topic.partitions()),
        ] {
            engine.handle(at(Duration::ZERO), input);
        }
        Self {
            engine,
            topic,
            elapsed: Duration::ZERO,
            unanswered: VecDeque::new(),
            logs: BTreeMap::new(),
            committed: BTreeMap::new(),
            sent: Vec::new(),
        }
    }

    /// Appends to partition 0 of a topic.
    pub fn append(&mut self, topic: &str, records: impl IntoIterator<Item = Record<'static>>) {
        let log = self.logs.entry(Partition::new(topic, 0)).or_default();
        for record in records {
            let offset = log.last().map_or(0, |last| last.offset + 1);
            log.push(Record { offset, ..record });
        }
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

    pub fn answer(&mut self, (id, request): (RequestId, Request)) {
        let response = self.response_to(request);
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
        let origins = self.log("s.mirror").iter().filter_map(|record| Origin::of(record, &source));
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
        self.engine.statuses().remove(0).condition
    }

    fn run(&mut self, duration: Duration, intercepted: &str) -> Option<(RequestId, Request)> {
        let until = self.elapsed + duration;
        while self.elapsed < until {
            self.engine.turn(at(self.elapsed));
            while let Some(output) = self.engine.poll() {
                if let Output::Send { id, request, .. } = output {
                    self.sent.push(request.clone());
                    self.unanswered.push_back((id, request));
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

    fn response_to(&mut self, request: Request) -> Response {
        match request {
            Request::Metadata(_) => Response::Metadata(self.metadata()),
            Request::FindCoordinator(_) => Response::FindCoordinator(0),
            Request::InitProducerId(_) => Response::InitProducerId(PRODUCER),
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
                let mut answers = Answers::new();
                for wanted in asked.partitions {
                    let log = self.logs.entry(wanted.partition.clone()).or_default();
                    answers.insert(
                        wanted.partition,
                        Ok(fetched(log, wanted.position.next_offset(), usize::MAX)),
                    );
                }
                Response::Fetch(answers)
            }
            Request::Produce(asked) => {
                Response::Produce(each(asked.batches.keys().cloned(), |at| {
                    let base = self.end(at);
                    let records = records_of(&asked.batches[at].1, at, base.next_offset());
                    self.logs.entry(at.clone()).or_default().extend(records);
                    base
                }))
            }
            Request::OffsetCommit(asked) => Response::OffsetCommit(self.commit(asked.checkpoints)),
            Request::TxnOffsetCommit(asked) => {
                Response::TxnOffsetCommit(self.commit(asked.checkpoints))
            }
            Request::AddPartitionsToTxn(asked) => {
                Response::AddPartitionsToTxn(each(asked.partitions, |_| ()))
            }
            Request::AddOffsetsToTxn(_) => Response::AddOffsetsToTxn(()),
            Request::EndTxn(_) => Response::EndTxn(()),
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

    fn end(&self, partition: &Partition) -> Position {
        let last = self.logs.get(partition).and_then(|log| log.last());
        last.map_or(Position::default(), |last| Position::after(last.offset))
    }

    fn commit(&mut self, checkpoints: BTreeMap<Partition, Checkpoint>) -> Answers<()> {
        self.committed.extend(checkpoints.clone());
        each(checkpoints.into_keys(), |_| ())
    }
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
