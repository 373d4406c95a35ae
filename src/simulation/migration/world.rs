//! All that goes on while the operator works: the brokers, `run`, producers, readers and owners.

use std::time::Duration;

use fastrand::Rng;

use super::answers::Brokers;
use super::bugs::Bug;
use super::ledger::{Kind, serial_of};
use super::oracle::Oracle;
use super::owners::{Deed, Owners};
use super::process::Process;
use super::producers::Producers;
use super::readers::Reader;
use super::scenario::{DAY_MS, Edits, Scenario, mirror_of};
use super::timeline::Ticking;
use crate::engine::Halt;
use crate::job::Job;
use crate::protocol::{Checkpoint, TopicConfig};
use crate::record::{Partition, Position};
use crate::simulation::scenario::NAME;

/// How often producers, readers and owners act.
const PEOPLES_INTERVAL: Duration = Duration::from_secs(1);

pub struct World {
    scenario: Scenario,
    bug: Option<Bug>,
    now: Duration,
    brokers: Brokers,
    edits: Edits,
    job: Job,
    process: Option<Process>,
    processes_started: usize,
    producers: Vec<Producers>,
    readers: Vec<Reader>,
    owners: Owners,
    /// `None` while they all pause.
    people_act_at: Option<Duration>,
    /// A log that is cut back during a rebuild ends it for good.
    pub is_rebuilding: bool,
    oracle: Oracle,
    journal: Vec<String>,
}

impl World {
    pub fn new(scenario: &Scenario, bug: Option<Bug>, random: &mut Rng) -> Self {
        let (brokers, edits) = (Brokers::new(scenario), Edits::default());
        let mut oracle = Oracle::new(&brokers);
        if scenario.copies {
            oracle.expect_copies();
        }
        let mut producers = Vec::new();
        for source in &scenario.sources {
            let ledger = oracle.ledger();
            producers.push(Producers::new(*source, scenario, &brokers, ledger, random.fork()));
        }
        let mut readers = Vec::new();
        for number in 0..random.u8(..4) {
            readers.push(Reader::new(
                format!("reader-{number}"),
                scenario,
                &brokers,
                random.fork(),
            ));
        }
        Self {
            scenario: scenario.clone(),
            bug,
            now: Duration::ZERO,
            job: scenario.job(&brokers, &edits, bug),
            brokers,
            edits,
            process: None,
            processes_started: 0,
            producers,
            readers,
            owners: Owners::draw(scenario, random),
            people_act_at: Some(Duration::ZERO),
            is_rebuilding: false,
            oracle,
            journal: vec![format!("{scenario:?}")],
        }
    }

    pub fn job(&self) -> Job {
        self.job.clone()
    }

    pub fn brokers(&self) -> &Brokers {
        &self.brokers
    }

    /// It has seen all that has happened until now.
    pub fn oracle(&mut self) -> (&mut Oracle, &[Reader]) {
        self.oracle.watch_moves(&self.readers, self.now);
        (&mut self.oracle, &self.readers)
    }

    pub fn note(&mut self, line: impl std::fmt::Display) {
        self.journal.push(format!("{:7.2} {line}", self.now.as_secs_f64()));
    }

    pub fn journal(&self) -> String {
        self.journal.join("\n")
    }

    /// What the log of `run` says, if a partition is halted.
    pub fn halt(&self) -> Option<Halt> {
        self.process.as_ref()?.halt()
    }

    pub fn pause_people(&mut self) {
        self.people_act_at = None;
    }

    pub fn resume_people(&mut self) {
        self.people_act_at = Some(self.now);
    }

    /// Starts `run`, in place of any that is running.
    pub fn start_process(&mut self) {
        self.kill_process();
        self.processes_started += 1;
        self.process = Some(Process::start(self.job(), self.processes_started));
    }

    pub fn edit_topology(&mut self, edit: impl FnOnce(&mut Edits)) {
        edit(&mut self.edits);
        if self.edits.has_removed_filter {
            self.oracle.expect_internal_messages();
        }
        if self.edits.has_text_headers {
            self.oracle.expect_text_headers();
        }
        self.job = self.scenario.job(&self.brokers, &self.edits, self.bug);
        self.start_process();
    }

    /// Stops `run` and the readers of the mirrors, or starts them again.
    pub fn set_paused(&mut self, is_paused: bool) {
        for reader in &mut self.readers {
            reader.set_paused(&self.brokers, is_paused);
        }
        if is_paused { self.kill_process() } else { self.start_process() }
    }

    pub fn are_producers_on_sources(&self) -> bool {
        self.producers.iter().all(Producers::is_on_source)
    }

    pub fn ask_readers_to_stop(&mut self) {
        for reader in &mut self.readers {
            reader.ask_to_stop(self.now);
        }
    }

    pub fn resume_reader(&mut self, group: &str) {
        for reader in self.readers.iter_mut().filter(|reader| reader.group() == group) {
            reader.resume(&self.brokers);
        }
    }

    pub fn move_reader(&mut self, group: &str) {
        for reader in self.readers.iter_mut().filter(|reader| reader.group() == group) {
            reader.move_to_mirror(&self.brokers);
        }
    }

    pub fn ask_producers_to_stop(&mut self) {
        for producers in &mut self.producers {
            producers.ask_to_stop(self.now);
        }
    }

    pub fn mend_producers(&mut self) {
        self.producers.iter_mut().for_each(Producers::mend);
    }

    pub fn move_producers(&mut self, topic: &str) {
        for producers in self.producers.iter_mut().filter(|it| it.topic() == topic) {
            producers.move_to_mirror(self.now);
        }
    }

    pub fn delete_source(&mut self, topic: &str) {
        if self.brokers.source().config(topic).is_none() {
            return;
        }
        self.oracle.note_deletion(topic, &self.readers);
        self.brokers.source().delete(topic);
        // The model's group takes no partition back, so a new process stands in for that rebalance.
        if self.process.is_some() {
            self.start_process();
        }
    }

    /// Each as `offset=serial/key`, with the source offset that it names.
    pub fn note_all_records(&mut self) {
        let sources = Vec::from_iter(self.producers.iter().map(Producers::topic));
        for topic in sources.iter().flat_map(|name| [name.to_string(), mirror_of(name)]) {
            let is_source = sources.contains(&&*topic);
            let broker = if is_source { self.brokers.source() } else { self.brokers.target() };
            let mut lines = Vec::new();
            for partition in broker.partitions(&topic) {
                let mut line = format!("{partition} from {}:", broker.log(&partition).start());
                for record in broker.log(&partition).readable_records() {
                    let key = String::from_utf8_lossy(record.key.as_deref().unwrap_or_default());
                    let origin = record.header("metamirror.source").unwrap_or_default();
                    let (serial, origin) = (serial_of(record), String::from_utf8_lossy(origin));
                    line += &format!(" {}={serial}/{key}({origin})", record.offset);
                }
                lines.push(line);
            }
            drop(broker);
            lines.iter().for_each(|line| self.note(line));
        }
        if let Some(process) = &self.process {
            self.note(format!("{:?}", process.conditions()));
        }
    }

    fn kill_process(&mut self) {
        if let Some(process) = self.process.take() {
            process.kill(&self.brokers);
        }
    }

    fn suffer(&mut self, deed: Deed, topic: &str) {
        self.note(format_args!("an owner of {topic}: {deed:?}"));
        if matches!(deed, Deed::ShortenMirror | Deed::CompactMirror | Deed::KeepSourceForEver) {
            self.oracle.note_change_of_settings();
        }
        let mirror = mirror_of(topic);
        match deed {
            Deed::ShortenMirror => self.brokers.target().set(&mirror, "retention.ms", DAY_MS),
            Deed::CompactMirror => self.brokers.target().set(&mirror, "cleanup.policy", "compact"),
            Deed::KeepSourceForEver => self.brokers.source().set(topic, "retention.ms", -1),
            Deed::PurgeSource => {
                self.oracle.note_purge(topic);
                self.brokers.source().purge(topic);
            }
            Deed::LoseOffsets => {
                self.oracle.note_lost_offsets();
                self.kill_process();
                self.brokers.source().expire_offsets(topic);
                self.brokers.target().expire_offsets(&mirror);
            }
            Deed::WriteEarly | Deed::DeleteKeys => {
                self.oracle.note_risk_of_stale_keys();
                let producers = self.producers.iter_mut().find(|it| it.topic() == topic).unwrap();
                if matches!(deed, Deed::WriteEarly) {
                    producers.write_to_mirror(&self.brokers, self.oracle.ledger(), self.now);
                } else {
                    producers.delete_keys(&self.brokers, self.oracle.ledger(), self.now);
                    self.kill_process();
                }
            }
            Deed::CleanTombstones => self.brokers.source().clean_tombstones(topic),
            Deed::DeleteSource => {
                if self.producers.iter().any(|it| it.topic() == topic && it.is_on_source()) {
                    self.delete_source(topic);
                    if let Some(bug) = self.bug {
                        bug.follow_deletion(&self.brokers, topic);
                    }
                }
            }
            Deed::TruncateMirror
            | Deed::MoveMirrorStart
            | Deed::ReplaceMirror
            | Deed::TruncateSource
            | Deed::SkipRecords => self.damage(deed, topic),
            Deed::KillProcess => self.kill_process(),
            Deed::RunCleaner => {
                self.brokers.source().clean();
                self.brokers.target().clean();
            }
        }
    }

    fn damage(&mut self, deed: Deed, topic: &str) {
        let (source, mirror) = (Partition::new(topic, 0), Partition::new(mirror_of(topic), 0));
        let Some(config) = self.brokers.target().config(&mirror.topic).cloned() else { return };
        let is_on_source = self.producers.iter().any(|it| it.topic() == topic && it.is_on_source());
        let has_natives =
            self.brokers.target().log(&mirror).readable_records().any(|it| Kind::Native.marks(it));
        let Some(is_table) = self.brokers.source().config(topic).map(TopicConfig::is_compacted)
        else {
            return;
        };
        if !is_on_source || has_natives || self.is_rebuilding {
            return;
        }
        self.kill_process();
        self.oracle.note_damage();
        match deed {
            Deed::TruncateMirror => self.brokers.target().truncate(&mirror, 2),
            Deed::MoveMirrorStart => {
                let half = self.brokers.target().log(&mirror).end() / 2;
                let _a_table_refuses = self.brokers.target().delete_records(&mirror, half);
            }
            Deed::ReplaceMirror
                if !self
                    .readers
                    .iter()
                    .any(|it| self.brokers.target().offset_of(it.group(), &mirror).is_some()) =>
            {
                let partitions = self.brokers.target().partitions(&mirror.topic).len();
                self.brokers.target().create(&mirror.topic, partitions as i32, &config);
            }
            // The oracle takes a table's deletions from its ledger, so it cannot see one lost.
            Deed::TruncateSource if !is_table => {
                self.brokers.source().truncate(&source, 2);
                self.oracle.note_lost_offsets();
            }
            Deed::SkipRecords if self.job.positions_group().is_none() && !is_table => {
                let mut broker = self.brokers.source();
                let end = Position::before(broker.log(&source).end());
                if let Some(found) =
                    broker.group(NAME).checkpoint(&source).filter(|at| at.position < end)
                {
                    broker
                        .group(NAME)
                        .store(&[(source, Checkpoint { position: end, ..found })].into());
                }
            }
            _ => {}
        }
    }
}

impl Ticking for World {
    fn tick(&mut self, now: Duration) {
        self.oracle.watch_moves(&self.readers, self.now);
        self.now = now;
        self.brokers.source().tick(now);
        self.brokers.target().tick(now);
        if self.people_act_at.is_some_and(|at| at <= now) {
            self.people_act_at = Some(now + PEOPLES_INTERVAL);
            for producers in &mut self.producers {
                if producers.has_straggler_on_table() {
                    self.oracle.note_risk_of_stale_keys();
                }
                producers.act(&self.brokers, self.oracle.ledger(), now);
            }
            for reader in &mut self.readers {
                reader.act(&self.brokers, now);
            }
            while let Some((deed, topic)) = self.owners.take_due(now) {
                self.suffer(deed, topic);
            }
        }
        if let Some(process) = &mut self.process {
            process.act(&self.brokers, now);
        }
    }
}
