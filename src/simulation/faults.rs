//! One run: load and faults, then a fault that lasts, and last a world that is whole again.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cluster::{BROKERS, REFUSED};
use super::judge::{self, FILTERED};
use super::scenario::{EPOCH_MS, MIRROR, NAME, PARTITIONS, SESSION_TIMEOUT, SOURCE};
use super::worker::{BROKEN, NEEDS_SCHEMA};
use super::world::World;
use crate::batch::{BatchWriter, Codec, Compressor, ProducerId, Stamp};
use crate::engine::Input;
use crate::mirror::Guarantee;
use crate::protocol::{Checkpoint, Code};
use crate::record::{Partition, Record};

const ROUNDS: usize = 60;
const PROGRESS_TIMEOUT_SECONDS: u32 = 90;

/// What has happened that weakens what the judge may ask for.
#[derive(Default)]
struct Past {
    records: u32,
    was_reset: bool,
    was_truncated: bool,
    had_at_least_once: bool,
}

impl World {
    pub fn run(&mut self) -> Result<(), String> {
        let mut past = Past::default();
        self.unreliability = if self.scenario.is_gentle { 0 } else { self.random.u32(..30) };
        for round in 0..ROUNDS {
            if self.workers.is_empty() {
                self.start(&mut past);
            }
            self.load(&mut past);
            let pause = Duration::from_millis(self.random.u64(1..400));
            self.pass(pause)?;
            if self.random.u8(..4) == 0 {
                self.strike(&mut past);
            }
            // An offset that was committed before a truncation says nothing of the new records.
            let can_judge = !past.was_truncated && !self.cluster.awaits_markers();
            for number in (0..PARTITIONS).filter(|_| round % 10 == 9 && can_judge) {
                let end = judge::committed(&mut self.cluster, number);
                self.judge(&past, number, end)?;
            }
        }

        self.heal();
        if past.was_truncated {
            self.accept_gaps = vec![SOURCE.into()];
        }
        if past.was_truncated || self.scenario.changes_guarantee {
            self.workers.values_mut().for_each(|worker| worker.inputs.push_back(Input::Stop));
        }
        self.scenario.changes_guarantee = false;
        self.start(&mut past);
        if !self.scenario.is_gentle && !past.was_truncated {
            let sick = self.random.i32(0..PARTITIONS);
            let topic = if self.random.bool() { MIRROR } else { SOURCE };
            self.load(&mut past);
            self.pass(Duration::from_millis(100))?;
            let log = self.cluster.log(&Partition::new(topic, sick));
            match self.random.u8(..3) {
                0 if topic == MIRROR => log.lasting_error = Some(Code::NotEnoughReplicas),
                1 if topic == MIRROR => log.lasting_error = Some(Code::KafkaStorageError),
                _ => log.elect(None),
            }
            self.load(&mut past);
            self.await_progress(Some(sick))?;
            self.heal();
        }
        self.load(&mut past);
        self.await_progress(None)?;
        self.pass(Duration::from_secs(1))?;
        (0..PARTITIONS).try_for_each(|number| self.judge(&past, number, i64::MAX))
    }

    fn judge(&self, past: &Past, number: i32, end: i64) -> Result<(), String> {
        let may_repeat = past.had_at_least_once && !self.scenario.is_gentle;
        judge::check(&self.cluster, number, end, may_repeat || past.was_reset || past.was_truncated)
    }

    fn await_progress(&mut self, except: Option<i32>) -> Result<(), String> {
        for _ in 0..PROGRESS_TIMEOUT_SECONDS {
            self.pass(Duration::from_secs(1))?;
            let has_arrived =
                (0..PARTITIONS).filter(|number| Some(*number) != except).all(|number| {
                    let source = Partition::new(SOURCE, number);
                    let log = self.cluster.log(&source);
                    let (end, epoch) = (log.end(), log.epoch_end(i32::MAX).epoch);
                    let committed = self.cluster.group(NAME).checkpoint(&source);
                    committed.is_some_and(|found| {
                        found.position.next_offset() == end && found.leader_epoch == Some(epoch)
                    })
                });
            if has_arrived {
                return Ok(());
            }
        }
        let statuses: Vec<_> =
            self.workers.values_mut().map(|worker| worker.engine.statuses()).collect();
        Err(format!("stuck beside {except:?}: {statuses:?}"))
    }

    fn start(&mut self, past: &mut Past) {
        let mut guarantee = self.scenario.guarantee;
        if self.scenario.changes_guarantee {
            guarantee =
                if self.random.bool() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce };
        }
        past.had_at_least_once |= guarantee == Guarantee::AtLeastOnce;
        self.start_worker(guarantee);
    }

    fn load(&mut self, past: &mut Past) {
        let age_ms = if self.scenario.has_old_records { 7 * 86_400_000 } else { 0 };
        for number in 0..PARTITIONS {
            let mut writer = BatchWriter::default();
            for _ in 0..self.random.u8(1..8) {
                past.records += 1;
                let kind = [BROKEN, REFUSED, FILTERED, NEEDS_SCHEMA]
                    .get(self.random.usize(..50))
                    .unwrap_or(&"plain");
                let record = Record::new(SOURCE, vec![b'x'; self.random.usize(..200)]);
                writer.append(
                    &record
                        .with_key(format!("{kind}-{}", past.records))
                        .with_timestamp(EPOCH_MS - age_ms),
                );
            }
            let stamp = Stamp {
                producer: ProducerId { id: -1, epoch: -1 },
                sequence: -1,
                is_transactional: false,
            };
            let batch = writer.finish(Codec::None, &mut Compressor::default());
            self.cluster.log(&Partition::new(SOURCE, number)).push(stamp, batch);
        }
    }

    fn strike(&mut self, past: &mut Past) {
        let victim = self.random.choice(self.workers.keys().copied());
        let partition = self.random.choice(self.cluster.logs.keys().cloned()).unwrap();
        let broker = self.random.i32(0..BROKERS);
        match (self.random.u8(..if self.scenario.is_gentle { 4 } else { 14 }), victim) {
            (0, _) if self.workers.len() < 4 => self.start(past),
            (1, Some(victim)) => {
                let worker = self.workers.remove(&victim).unwrap();
                let until = self.now + SESSION_TIMEOUT;
                self.corpses.extend(worker.member_id.map(|id| (worker.group, id, until)));
            }
            (2, Some(victim)) => {
                self.workers.get_mut(&victim).unwrap().inputs.push_back(Input::Stop)
            }
            (3, _) => _ = self.is_registry_down.fetch_not(Ordering::Relaxed),
            (4 | 5, Some(victim)) => {
                let until = self.now + Duration::from_millis(self.random.u64(..10_000));
                self.workers.get_mut(&victim).unwrap().frozen.get_or_insert(self.now..until);
            }
            (6, _) => self.cluster.log(&partition).elect(Some(broker)),
            (7, _) => self.cluster.log(&partition).elect(None),
            (8, _) => self.cluster.coordinator = broker,
            (9, _) => self.dead_broker = self.dead_broker.xor(Some(broker)),
            (10, _) if self.scenario.has_old_records => {
                self.cluster.log(&partition).forget_producers()
            }
            (11, _) if *partition.topic == *SOURCE && self.random.bool() => {
                self.cluster.log(&partition).truncate(self.random.usize(1..4));
                past.was_truncated = true;
            }
            (12, _) if self.cluster.groups.values().all(|group| group.members.is_empty()) => {
                let source = Partition::new(SOURCE, partition.number);
                self.cluster.group(NAME).store(&[(source, Checkpoint::default())].into());
                past.was_reset = true;
            }
            _ => self.heal_leaders(),
        }
    }

    fn heal_leaders(&mut self) {
        let alive = (self.dead_broker.unwrap_or(0) + 1) % BROKERS;
        for log in self.cluster.logs.values_mut() {
            log.lasting_error = None;
            if log.leader.is_none() || log.leader == self.dead_broker {
                log.elect(Some(alive));
            }
        }
        if Some(self.cluster.coordinator) == self.dead_broker {
            self.cluster.coordinator = alive;
        }
    }

    /// A dead broker stays dead.
    fn heal(&mut self) {
        self.unreliability = 0;
        self.is_registry_down.store(false, Ordering::Relaxed);
        self.heal_leaders();
    }
}
