//! What can befall the workers, the brokers and the topics.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cluster::BROKERS;
use super::ledger::Delivery;
use super::marks::Mark;
use super::operator::Recreation;
use super::scenario::{FIRST_SOURCE, NAME, SESSION_TIMEOUT, Scenario, mirror_of};
use super::world::{CrashedMember, World};
use crate::engine::{Input, Lane};
use crate::protocol::{Checkpoint, Code};
use crate::record::Partition;

const MAX_WORKERS: usize = 4;
const MAX_FREEZE_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    StartWorker,
    CrashWorker,
    StopWorker,
    FreezeWorker,
    FreezeWorkerBeforeWrite,
    DelayWrites,
    ToggleRegistry,
    MoveLeader,
    RemoveLeader,
    MoveCoordinator,
    ToggleDeadBroker,
    HealLeaders,
    EvictFetchSessions,
    ToggleRefusedPosition,
    ResetOffset,
    ForgetProducers,
    TruncateSource,
    ExpireSource,
    ExpireOutput,
    CompactSource,
    CompactMirror,
    RecreateSource,
}

/// A fault that is listed twice is twice as likely.
fn possible_faults(scenario: &Scenario) -> Vec<Fault> {
    use Fault::*;
    let mut faults = vec![StartWorker, CrashWorker, StopWorker, ToggleRegistry];
    faults.extend([FreezeWorker, FreezeWorkerBeforeWrite, EvictFetchSessions]);
    if scenario.is_compacted {
        faults.extend([CompactSource, CompactSource]);
    }
    if scenario.is_gentle {
        return faults;
    }
    faults.extend([MoveLeader, RemoveLeader, MoveCoordinator, ToggleDeadBroker]);
    faults.extend([HealLeaders, HealLeaders, HealLeaders, ResetOffset, ToggleRefusedPosition]);
    if scenario.is_compacted {
        faults.extend([CompactMirror, DelayWrites, DelayWrites]);
    }
    if scenario.has_old_records {
        faults.push(ForgetProducers);
    }
    if scenario.has_unclean_elections {
        faults.push(TruncateSource);
    }
    if scenario.has_retention {
        faults.extend([ExpireSource, ExpireSource, ExpireOutput, ExpireOutput]);
    }
    if scenario.recreates_source {
        faults.extend([RecreateSource; 4]);
    }
    faults
}

impl World {
    /// Draws a fault, and does nothing if it is not possible now.
    pub fn inject_fault(&mut self) {
        let fault = self.random.choice(possible_faults(&self.scenario)).unwrap();
        let sources = self.scenario.source_partitions();
        let source = self.random.choice(&sources).unwrap();
        let partition = self.random.choice(self.cluster.logs.keys().cloned()).unwrap();
        let broker = self.random.i32(0..BROKERS);
        let freeze = Duration::from_millis(self.random.u64(..MAX_FREEZE_MS));
        let Some(number) = self.random.choice(self.workers.keys().copied()) else { return };
        self.tell(format_args!(
            "fault {fault:?} for worker {number}, {source}, {partition} or broker {broker}"
        ));
        let worker = self.workers.get_mut(&number).unwrap();
        // With the offsets gone, only the mirror's last record and the source's record at its offset
        // show a new process that the topic is another. So both stay until that is accepted.
        let keeps_evidence = self.recreation == Recreation::Unaccepted;
        match fault {
            Fault::StartWorker => {
                if self.workers.len() < MAX_WORKERS {
                    self.start_worker();
                }
            }
            Fault::CrashWorker => self.crash(number),
            Fault::StopWorker => worker.inputs.push_back(Input::Shutdown),
            Fault::FreezeWorker => _ = worker.frozen.get_or_insert(self.now..self.now + freeze),
            Fault::FreezeWorkerBeforeWrite => worker.freeze_before_write = Some(freeze),
            Fault::DelayWrites => {
                for (endpoint, connection) in &mut worker.connections {
                    if endpoint.lane == Lane::Produce {
                        connection.last_request_at =
                            connection.last_request_at.max(self.now + 3 * freeze);
                    }
                }
            }
            Fault::ToggleRegistry => _ = self.is_registry_down.fetch_not(Ordering::Relaxed),
            Fault::MoveLeader => self.cluster.log(&partition).elect(Some(broker)),
            Fault::RemoveLeader => self.cluster.log(&partition).elect(None),
            Fault::MoveCoordinator => self.cluster.coordinator = broker,
            Fault::ToggleDeadBroker => self.dead_broker = self.dead_broker.xor(Some(broker)),
            Fault::HealLeaders => self.heal_leaders(),
            Fault::EvictFetchSessions => self.cluster.fetch_sessions.evict_all(),
            Fault::ToggleRefusedPosition => {
                self.cluster.refused_position =
                    self.cluster.refused_position.take().xor(Some(source.clone()));
            }
            Fault::ForgetProducers => self.cluster.log(&partition).forget_producers(),
            Fault::TruncateSource => self.truncate_source(source),
            Fault::RecreateSource => self.recreate_source(),
            Fault::CompactMirror => self.compact_mirror(),
            Fault::ResetOffset
            | Fault::ExpireSource
            | Fault::ExpireOutput
            | Fault::CompactSource
                if keeps_evidence => {}
            Fault::ResetOffset => self.reset_offset(source),
            Fault::ExpireSource => self.expire_source(source),
            Fault::ExpireOutput if sources.contains(&partition) => {
                self.expire_output(&mirror_of(&partition))
            }
            Fault::ExpireOutput => self.expire_output(&partition),
            Fault::CompactSource => self.compact_source(),
        }
        self.give_up_accepted_records();
    }

    /// Makes a source partition, its mirror or its position unusable until the next [`Self::heal`].
    pub fn break_partition(&mut self, source: &Partition) {
        match self.random.u8(..4) {
            0 => return self.cluster.log(source).elect(None),
            1 => return self.cluster.refused_position = Some(source.clone()),
            _ => {}
        }
        let errors = [Some(Code::NotEnoughReplicas), Some(Code::KafkaStorageError), None];
        let log = self.cluster.log(&mirror_of(source));
        log.lasting_error = self.random.choice(errors).unwrap();
        if log.lasting_error.is_none() {
            log.elect(None);
        }
    }

    /// A dead broker stays dead.
    pub fn heal(&mut self) {
        self.unreliability = 0;
        self.cluster.refused_position = None;
        self.is_registry_down.store(false, Ordering::Relaxed);
        self.heal_leaders();
    }

    fn heal_leaders(&mut self) {
        let alive = self.live_broker();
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

    fn crash(&mut self, number: usize) {
        let worker = self.workers.remove(&number).unwrap();
        if let Some(member_id) = worker.member_id {
            let session_ends_at = self.now + SESSION_TIMEOUT;
            self.crashed_members.push(CrashedMember {
                group: worker.group,
                member_id,
                session_ends_at,
            });
        }
    }

    /// An operator sets the group back to offset 0, which is allowed only while no replica runs.
    fn reset_offset(&mut self, source: &Partition) {
        if self.cluster.groups.values().any(|group| !group.members.is_empty()) {
            return;
        }
        self.cluster.group(NAME).store(&[(source.clone(), Checkpoint::default())].into());
        self.was_reset = true;
        for entry in self.ledger.current_entries(source) {
            if entry.delivery == Delivery::Forbidden {
                entry.delivery = Delivery::Optional;
            }
        }
    }

    fn truncate_source(&mut self, source: &Partition) {
        let log = self.cluster.log(source);
        log.truncate(self.random.usize(1..4));
        self.was_truncated = true;
        for entry in self.ledger.current_entries(source) {
            if entry.record.offset >= log.end() {
                entry.is_removed = true;
                entry.make_optional();
            }
        }
    }

    /// Half the time retention takes all that there is, which is likely to pass the group's offset.
    fn expire(&mut self, partition: &Partition) {
        let log = self.cluster.log(partition);
        let offset = if self.random.bool() { log.end() } else { self.random.i64(0..=log.end()) };
        log.expire_before(offset);
    }

    fn expire_output(&mut self, output: &Partition) {
        self.expire(output);
        if self.cluster.logs[output].start() > 0 {
            self.marks.reach(Mark::OutputRecordsExpired);
        }
    }

    /// The records stay required until an operator accepts the gap.
    fn expire_source(&mut self, source: &Partition) {
        self.expire(source);
        let start = self.cluster.logs[source].start();
        let has_begun = self.cluster.checkpoint(source).is_some();
        for entry in self.ledger.current_entries(source) {
            if entry.record.offset < start {
                entry.is_removed = true;
                // What expires before mirroring has begun is no gap.
                if !has_begun {
                    entry.make_optional();
                }
            }
        }
    }

    fn compact_source(&mut self) {
        let removes_tombstones = self.random.bool();
        for source in self.first_source_partitions() {
            let removed = self.cluster.log(&source).compact(removes_tombstones);
            // An offset from before a truncation does not tell which of the new records were read.
            let committed =
                if self.was_truncated { 0 } else { self.cluster.lowest_committed(&source) };
            for entry in self.ledger.current_entries(&source) {
                if removed.contains(&entry.record.offset) {
                    entry.is_removed = true;
                    if entry.record.offset >= committed {
                        entry.make_optional();
                        self.marks.reach(Mark::UnreadRecordCompacted);
                    }
                }
            }
        }
    }

    fn compact_mirror(&mut self) {
        let removes_tombstones = self.random.bool() && self.recreation != Recreation::Unaccepted;
        for source in self.first_source_partitions() {
            if !self.cluster.log(&mirror_of(&source)).compact(removes_tombstones).is_empty() {
                self.marks.reach(Mark::MirrorCompacted);
            }
        }
    }

    fn recreate_source(&mut self) {
        let sources = self.first_source_partitions();
        // Beside an empty mirror, a new process cannot tell the topic from one never mirrored.
        let has_mirrored = |source: &Partition| {
            self.cluster.logs[&mirror_of(source)].readable_records().next().is_some()
        };
        if self.recreation != Recreation::NotYet || !sources.iter().all(has_mirrored) {
            return;
        }
        for source in &sources {
            let committed = self.cluster.lowest_committed(source);
            for entry in self.ledger.current_entries(source) {
                entry.is_removed = true;
                entry.is_of_deleted_topic = true;
                if entry.record.offset >= committed {
                    entry.make_optional();
                }
            }
        }
        self.cluster.create_topic(FIRST_SOURCE, sources.len() as i32);
        self.recreation = Recreation::Unaccepted;
    }

    fn first_source_partitions(&self) -> Vec<Partition> {
        let mut sources = self.scenario.source_partitions();
        sources.retain(|source| *source.topic == *FIRST_SOURCE);
        sources
    }
}
