//! A consumer group that reads the sources, and later their mirrors. It commits all that it reads.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::MutexGuard;

use super::answers::Brokers;
use super::broker::Broker;
use super::ledger::{Serial, serial_of};
use super::scenario::{Scenario, mirror_of, one_in};
use crate::protocol::Checkpoint;
use crate::record::{Partition, Position};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    OnSource,
    StopsAt(Duration),
    Stopped,
    OnMirror,
    /// For a rebuild.
    PausedOnMirror,
}

pub struct Reader {
    group: String,
    topics: Vec<&'static str>,
    /// Otherwise it uses `assign()`, and its group never has members.
    joins: bool,
    /// It never gets to this source partition, and so has no offset there.
    neglected: Option<Partition>,
    /// The most that it takes from a partition in one go.
    appetite: usize,
    state: State,
    has_read: BTreeSet<Serial>,
    last_read_at: Duration,
    random: Rng,
}

impl Reader {
    pub fn new(group: String, scenario: &Scenario, brokers: &Brokers, mut random: Rng) -> Self {
        let mut sources = scenario.sources.clone();
        random.shuffle(&mut sources);
        sources.truncate(random.usize(1..=2));
        let neglects = sources[0].partitions > 1 && one_in(&mut random, 3);
        if one_in(&mut random, 8) {
            brokers.source().hide(&group);
        }
        let mut reader = Self {
            group,
            topics: sources.iter().map(|source| source.name).collect(),
            joins: !one_in(&mut random, 3),
            neglected: neglects.then(|| Partition::new(sources[0].name, 1)),
            appetite: random.usize(1..4),
            state: State::OnSource,
            has_read: BTreeSet::new(),
            last_read_at: Duration::ZERO,
            random,
        };
        reader.enter(brokers, State::OnSource);
        // No command can see a reader that has never committed.
        reader.read(brokers, Duration::ZERO);
        reader
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn topics(&self) -> &[&'static str] {
        &self.topics
    }

    pub fn has_read(&self, serial: Serial) -> bool {
        self.has_read.contains(&serial)
    }

    pub fn is_on_mirror(&self) -> bool {
        matches!(self.state, State::OnMirror | State::PausedOnMirror)
    }

    /// When it last read, if it is still running on the source.
    pub fn last_read_on_source(&self) -> Option<Duration> {
        matches!(self.state, State::OnSource | State::StopsAt(_)).then_some(self.last_read_at)
    }

    pub fn ask_to_stop(&mut self, now: Duration) {
        if self.state == State::OnSource {
            self.state = State::StopsAt(now + Duration::from_secs(self.random.u64(..10)));
        }
    }

    pub fn resume(&mut self, brokers: &Brokers) {
        if self.state == State::Stopped {
            self.enter(brokers, State::OnSource);
        }
    }

    pub fn move_to_mirror(&mut self, brokers: &Brokers) {
        self.enter(brokers, State::Stopped);
        self.enter(brokers, State::OnMirror);
    }

    pub fn set_paused(&mut self, brokers: &Brokers, is_paused: bool) {
        if self.is_on_mirror() {
            self.enter(brokers, if is_paused { State::PausedOnMirror } else { State::OnMirror });
        }
    }

    pub fn act(&mut self, brokers: &Brokers, now: Duration) {
        match self.state {
            State::StopsAt(at) if at <= now => self.enter(brokers, State::Stopped),
            State::Stopped | State::PausedOnMirror => {}
            _ if one_in(&mut self.random, 2) => self.read(brokers, now),
            _ => {}
        }
    }

    /// Where it goes on in a partition of a mirror, with `auto.offset.reset=latest`.
    pub fn position_on_mirror(&self, target: &Broker, partition: &Partition) -> i64 {
        let committed = target.offset_of(&self.group, partition).filter(|offset| *offset >= 0);
        committed.unwrap_or(target.log(partition).end())
    }

    fn enter(&mut self, brokers: &Brokers, state: State) {
        let was_on_mirror = self.is_on_mirror();
        self.state = state;
        if self.joins && matches!(state, State::Stopped | State::PausedOnMirror) {
            let mut left = if was_on_mirror { brokers.target() } else { brokers.source() };
            left.subscribe(&self.group, BTreeSet::new());
        } else if self.joins {
            let topics = self.present_topics().into_iter().map(Into::into).collect();
            self.broker(brokers).subscribe(&self.group, topics);
        }
    }

    fn broker<'b>(&self, brokers: &'b Brokers) -> MutexGuard<'b, Broker> {
        if self.is_on_mirror() { brokers.target() } else { brokers.source() }
    }

    fn present_topics(&self) -> Vec<String> {
        let name = |topic: &str| if self.is_on_mirror() { mirror_of(topic) } else { topic.into() };
        self.topics.iter().copied().map(name).collect()
    }

    fn read(&mut self, brokers: &Brokers, now: Duration) {
        let mut broker = self.broker(brokers);
        let mut commits = BTreeMap::new();
        for partition in self.present_topics().iter().flat_map(|topic| broker.partitions(topic)) {
            let from = if self.is_on_mirror() {
                self.position_on_mirror(&broker, &partition)
            } else if self.neglected.as_ref() == Some(&partition) {
                continue;
            } else {
                broker.offset_of(&self.group, &partition).unwrap_or(0)
            };
            let unread = broker.log(&partition).readable_records().filter(|it| it.offset >= from);
            for record in unread.take(self.appetite) {
                self.has_read.insert(serial_of(record));
                self.last_read_at = now;
                commits.insert(partition.clone(), Checkpoint::at(Position::after(record.offset)));
            }
        }
        broker.group(&self.group).store(&commits);
    }
}
