//! The applications that write to one source, and later to its mirror.

use std::time::Duration;

use fastrand::Rng;

use super::answers::Brokers;
use super::ledger::{Kind, Ledger};
use super::scenario::{EPOCH_MS, HOUR_MS, Keeping, Scenario, Source, mirror_of, one_in};
use crate::protocol::TopicConfig;
use crate::record::Partition;

const KEYS: u8 = 8;
/// The oldest messages are this old, so a week's retention has work to do.
const HISTORY_HOURS: i64 = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    OnSource,
    StopsAt(Duration),
    /// One application may have been forgotten, and then writes to the source once more.
    OnMirror {
        straggles_at: Option<Duration>,
    },
}

pub struct Producers {
    source: Source,
    writes_broken: bool,
    state: State,
    random: Rng,
}

impl Producers {
    /// Creates the source, with a history.
    pub fn new(
        source: Source,
        scenario: &Scenario,
        brokers: &Brokers,
        ledger: &mut Ledger,
        random: Rng,
    ) -> Self {
        let mut config = TopicConfig::default();
        match source.keeping {
            Keeping::AWeek => {}
            Keeping::ForEver => config.set("retention.ms", -1),
            Keeping::LastValues => {
                config.set("cleanup.policy", "compact");
                config.set("delete.retention.ms", 2000);
            }
        }
        brokers.source().create(source.name, source.partitions, &config);
        let writes_broken = scenario.has_broken_messages;
        let mut producers = Self { source, writes_broken, state: State::OnSource, random };
        for number in 0..source.partitions {
            let mut hours = HISTORY_HOURS;
            while hours > 0 {
                let timestamp = EPOCH_MS - hours * HOUR_MS + HOUR_MS / 2;
                producers.write(brokers, ledger, number, timestamp);
                hours -= producers.random.i64(10..60);
            }
        }
        producers
    }

    pub fn topic(&self) -> &'static str {
        self.source.name
    }

    /// Whether nobody has asked them to stop yet.
    pub fn is_on_source(&self) -> bool {
        self.state == State::OnSource
    }

    /// Whether one is about to write to a table's source, where its copy can race with the others.
    pub fn has_straggler_on_table(&self) -> bool {
        self.source.keeping == Keeping::LastValues
            && matches!(self.state, State::OnMirror { straggles_at: Some(_) })
    }

    pub fn mend(&mut self) {
        self.writes_broken = false;
    }

    pub fn ask_to_stop(&mut self, now: Duration) {
        if self.state == State::OnSource {
            self.state = State::StopsAt(now + Duration::from_secs(self.random.u64(..3)));
        }
    }

    pub fn move_to_mirror(&mut self, now: Duration) {
        if !matches!(self.state, State::OnMirror { .. }) {
            let at = now + Duration::from_secs(self.random.u64(..3));
            self.state =
                State::OnMirror { straggles_at: one_in(&mut self.random, 4).then_some(at) };
        }
    }

    pub fn act(&mut self, brokers: &Brokers, ledger: &mut Ledger, now: Duration) {
        let now_ms = EPOCH_MS + now.as_millis() as i64;
        let number = self.random.i32(0..self.source.partitions);
        match self.state {
            State::OnMirror { straggles_at: Some(at) } if at <= now => {
                self.state = State::OnMirror { straggles_at: None };
                self.write(brokers, ledger, number, now_ms);
            }
            State::StopsAt(at) if at <= now => {}
            _ if !one_in(&mut self.random, 3) => {}
            State::OnSource | State::StopsAt(_) => self.write(brokers, ledger, number, now_ms),
            State::OnMirror { .. } => self.write_to_mirror(brokers, ledger, now),
        }
    }

    pub fn write_to_mirror(&mut self, brokers: &Brokers, ledger: &mut Ledger, now: Duration) {
        let (number, name) =
            (self.random.i32(0..self.source.partitions), mirror_of(self.source.name));
        if brokers.target().config(&name).is_some() {
            let message = ledger.new_message(
                Kind::Native,
                self.some_key(number),
                EPOCH_MS + now.as_millis() as i64,
            );
            brokers.target().write(&Partition::new(name, number), &[message]);
        }
    }

    pub fn delete_keys(&mut self, brokers: &Brokers, ledger: &mut Ledger, now: Duration) {
        let (partition, now_ms) =
            (Partition::new(self.source.name, 0), EPOCH_MS + now.as_millis() as i64);
        if self.is_on_source()
            && self.source.keeping == Keeping::LastValues
            && brokers.source().config(self.source.name).is_some()
        {
            for kind in [Kind::Tombstone, Kind::Tombstone, Kind::Plain] {
                let message = ledger.new_message(kind, self.some_key(0), now_ms);
                brokers.source().write(&partition, &[message]);
            }
        }
    }

    fn some_key(&mut self, partition: i32) -> String {
        format!("{}-{partition}-{}", self.source.name, self.random.u8(..KEYS))
    }

    fn write(&mut self, brokers: &Brokers, ledger: &mut Ledger, number: i32, timestamp: i64) {
        if brokers.source().config(self.source.name).is_none() {
            return;
        }
        let mut records = Vec::new();
        for _ in 0..self.random.u8(1..4) {
            let kind = match self.random.u8(..16) {
                0 => Kind::Internal,
                1 => Kind::Awkward,
                2 if self.writes_broken => Kind::Broken,
                3 if self.source.keeping == Keeping::LastValues => Kind::Tombstone,
                _ => Kind::Plain,
            };
            let key = self.some_key(number);
            records.push(ledger.new_message(kind, key, timestamp));
        }
        brokers.source().write(&Partition::new(self.source.name, number), &records);
    }
}
