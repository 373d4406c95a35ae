//! Hermes changes cluster: a second topology goes on in the mirror that the first has filled.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::answers::Brokers;
use super::commands;
use super::ledger::{Kind, Ledger, Serial, serial_of};
use super::process::Process;
use super::scenario::{DEAD_LETTERS, EPOCH_MS, Scenario, mirror_of, one_in};
use super::timeline::{Ticking, Timeline};
use crate::clock::{simulated, sleep};
use crate::config::{Loader, Purpose};
use crate::job::Job;
use crate::migrate::promote::PromotionState;
use crate::mirror::Kind as Finding;
use crate::protocol::TopicConfig;
use crate::record::Partition;
use crate::seeds::seeds;
use crate::simulation::tests::{number_from_env, run_seeds};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 2;
/// Indices of the two topologies, and of their sources.
const OLD: usize = 0;
const NEW: usize = 1;

struct Move {
    /// As each topology sees them. The successor has only the new cluster.
    brokers: [Brokers; 2],
    jobs: [Job; 2],
    processes: [Option<Process>; 2],
    processes_started: usize,
    /// Where Hermes writes now.
    producing_to: Option<usize>,
    written: [BTreeSet<Serial>; 2],
    has_crashes: bool,
    ledger: Ledger,
    now: Duration,
    random: Rng,
}

impl Move {
    fn new(is_table: bool, mut random: Rng) -> Self {
        let mut scenario = Scenario::draw(&mut random);
        (scenario.has_two_clusters, scenario.has_strict_mirrors) = (true, false);
        let old = Brokers::new(&scenario);
        let brokers = [old.clone(), old.only_target()];
        let mut config = TopicConfig::default();
        config.set("cleanup.policy", if is_table { "compact" } else { "delete" });
        let mode = if one_in(&mut random, 4) { "copy" } else { "normalize" };
        let jobs = [OLD, NEW].map(|side| {
            brokers[side].source().create(TOPIC, PARTITIONS, &config);
            let guarantee = if random.bool() { "exactly_once" } else { "at_least_once" };
            let (start, after) = match side {
                OLD => ("name: old\ntarget: { brokers: new.invalid }", ""),
                _ => ("name: new", "after: old,"),
            };
            let (to, kafka) = (mirror_of(TOPIC), "kafka: { brokers: own.invalid }");
            let stream = format!(
                "from: {TOPIC}, {after} to: {to}, dead_letters: {DEAD_LETTERS}, mode: {mode}"
            );
            let file =
                format!("{start}\n{kafka}\nguarantee: {guarantee}\nstreams: [{{ {stream} }}]\n");
            let mut job = Loader::default()
                .load_text(&file, Path::new("topology.yaml"), Purpose::Run)
                .unwrap();
            let [source, target] =
                brokers[side].stand_ins(Duration::from_millis(random.u64(1..20)), None);
            job.source.stand_in = Some(source);
            job.target.iter_mut().for_each(|settings| settings.stand_in = Some(target.clone()));
            job
        });
        Self {
            brokers,
            jobs,
            processes: [None, None],
            processes_started: 0,
            producing_to: Some(OLD),
            written: Default::default(),
            has_crashes: true,
            ledger: Ledger::default(),
            now: Duration::ZERO,
            random,
        }
    }

    fn write(&mut self, side: usize, kind: Kind) -> Serial {
        let (number, serial) = (self.random.i32(0..PARTITIONS), self.ledger.next_serial());
        let key = format!("{number}-{}", self.random.u8(..4));
        let message = self.ledger.new_message(kind, key, EPOCH_MS + self.now.as_millis() as i64);
        self.brokers[side].source().write(&Partition::new(TOPIC, number), &[message]);
        serial
    }

    /// By partition.
    fn serials_in(&self, topic: &str) -> Vec<Vec<Serial>> {
        let target = self.brokers[OLD].target();
        target
            .partitions(topic)
            .iter()
            .map(|at| target.log(at).readable_records().map(serial_of).collect())
            .collect()
    }

    fn has_successor_written(&self) -> bool {
        self.serials_in(&mirror_of(TOPIC))
            .iter()
            .flatten()
            .any(|serial| self.written[NEW].contains(serial))
    }

    fn kill(&mut self, side: usize) {
        if let Some(process) = self.processes[side].take() {
            process.kill(&self.brokers[side]);
        }
    }
}

impl Ticking for Move {
    fn tick(&mut self, now: Duration) {
        self.now = now;
        self.brokers.iter().for_each(|brokers| brokers.source().tick(now));
        if let Some(side) = self.producing_to.filter(|_| one_in(&mut self.random, 3)) {
            let serial = self.write(side, Kind::Plain);
            self.written[side].insert(serial);
        }
        for side in [OLD, NEW] {
            if self.has_crashes && one_in(&mut self.random, 60) {
                self.kill(side);
            }
            self.processes_started += usize::from(self.processes[side].is_none());
            let start = || Process::start(self.jobs[side].clone(), self.processes_started);
            self.processes[side].get_or_insert_with(start).act(&self.brokers[side], now);
        }
    }
}

fn change_cluster(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let is_table = random.bool();
    let timeline = Rc::new(Timeline::new(Move::new(is_table, random.fork())));
    let job = |side: usize| timeline.world().jobs[side].clone();
    let mut wait = |most_ms: u64| sleep(Duration::from_millis(random.u64(..most_ms)));
    let promote = || {
        let is_promoted =
            |_| commands::promote(job(OLD)).unwrap()[0].state != PromotionState::Refused;
        assert!((0..20).any(is_promoted), "seed {seed}: it is never promoted");
    };
    simulated::within(timeline.clone(), || {
        sleep(Duration::from_secs(5));
        // Hermes may start on the new cluster long before the promotion, or after it.
        timeline.world().producing_to = (!seed.is_multiple_of(3)).then_some(NEW);
        wait(8000);
        assert!(!timeline.world().has_successor_written(), "seed {seed}: it has not waited");
        promote();
        wait(8000);
        if seed.is_multiple_of(2) {
            let state = commands::undo(job(OLD)).unwrap()[0].state;
            if state == PromotionState::Undone {
                timeline.world().producing_to = Some(OLD);
                sleep(Duration::from_secs(5));
                timeline.world().producing_to = Some(NEW);
                wait(8000);
            }
            assert_eq!(
                timeline.world().has_successor_written(),
                state == PromotionState::Refused,
                "seed {seed}"
            );
            promote();
        }
        timeline.world().producing_to = Some(NEW);
        while !timeline.world().has_successor_written() {
            assert!(
                timeline.world().now < Duration::from_secs(600),
                "seed {seed}: the successor never begins"
            );
            wait(2000);
        }
        let late = timeline.world().write(OLD, Kind::Plain);
        let broken = timeline.world().write(NEW, Kind::Broken);
        wait(8000);
        if seed.is_multiple_of(5) {
            let mut world = timeline.world();
            world.kill(NEW);
            world.brokers[NEW].source().group("new").drop_offsets(TOPIC);
        }
        wait(8000);
        timeline.world().producing_to = None;
        timeline.world().has_crashes = false;
        sleep(Duration::from_secs(20));
        judge(&timeline.world(), [late, broken], seed);

        let is_copy = job(OLD).topology.route(TOPIC).unwrap().is_copy();
        let open = [OLD, NEW].map(|side| commands::count_open_letters(job(side)).unwrap());
        assert!(open[OLD] == 1 || is_table, "seed {seed}: {open:?}");
        assert!(open[NEW] == u64::from(!is_copy) || is_table, "seed {seed}: {open:?}");
        commands::replay(job(OLD)).unwrap();
        for side in [OLD, NEW] {
            commands::dismiss(job(side)).unwrap();
            let audit = commands::verify(job(side), None).unwrap();
            let findings =
                Vec::from_iter(audit.report.findings.iter().map(|it| (it.kind, it.offset)));
            let whys = Vec::from_iter(audit.incomplete.iter().map(|it| &it.why));
            assert!(audit.ok, "seed {seed}, side {side}: {findings:?} {whys:?}");
            let mirrored =
                audit.report.totals.get(Finding::Mirrored) - u64::from(side == NEW && is_copy);
            assert_eq!(mirrored, timeline.world().written[side].len() as u64, "seed {seed}");
        }
    });
}

/// The mirror has all of the old source and then all of the new one, each in order.
fn judge(world: &Move, [late, broken]: [Serial; 2], seed: u64) {
    let mut found = BTreeSet::new();
    for mut serials in world.serials_in(&mirror_of(TOPIC)) {
        serials.retain(|serial| *serial != broken && found.insert(*serial));
        let places = Vec::from_iter(
            serials.iter().map(|serial| (world.written[NEW].contains(serial), *serial)),
        );
        assert!(places.is_sorted(), "seed {seed}: {places:?}");
    }
    assert_eq!(found, &world.written[OLD] | &world.written[NEW], "seed {seed}");
    assert!(world.serials_in(DEAD_LETTERS).concat().contains(&late), "seed {seed}");
}

#[test]
fn a_successor_goes_on_in_order_and_each_audits_its_own_stretch() {
    let range = match number_from_env("SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from_env("SEEDS").unwrap_or(seeds(300)),
    };
    run_seeds(range, change_cluster);
}
