//! The tests that run the simulator.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::thread;

use super::bugs::Bug;
use super::judge::{Failure, Symptom};
use super::marks::Mark;
use super::scenario::Scenario;
use super::world::World;

/// A build with debug assertions is for the loop between two edits, so its run is short.
const DEFAULT_SEEDS: u64 = if cfg!(debug_assertions) { 24 } else { 1500 };
/// A run of fewer seeds may miss a mark by chance.
const SEEDS_TO_REACH_ALL_MARKS: u64 = 500;
const SEEDS_TO_REPEAT: u64 = if cfg!(debug_assertions) { 3 } else { 50 };
const SEEDS_TO_CATCH_A_BUG: u64 = 5000;

/// Each bug with its symptom, and a seed that is known to catch it. The search starts there.
const PLANTED_BUGS: [(Bug, Symptom, u64); 16] = [
    (Bug::CommitsTooEarly, Symptom::Lost, 4),
    (Bug::SkipsUpToHighestOffset, Symptom::Lost, 157),
    (Bug::TakesTimeoutForSuccess, Symptom::Lost, 49),
    (Bug::IgnoresLeaderEpochs, Symptom::Lost, 512),
    (Bug::FencesNoZombie, Symptom::Duplicate, 174),
    (Bug::ReadsUnstableOffsets, Symptom::Duplicate, 933),
    (Bug::SeesNoEarlierWrites, Symptom::Duplicate, 19),
    (Bug::IgnoresNotAfter, Symptom::Duplicate, 36),
    (Bug::ChangesValue, Symptom::Changed, 0),
    (Bug::ChangesTimestamp, Symptom::Changed, 0),
    (Bug::NamesWrongSource, Symptom::Invented, 0),
    (Bug::SetsGoodRecordAside, Symptom::GoodRecordSetAside, 3),
    (Bug::MirrorsFilteredRecord, Symptom::FilteredRecordWritten, 0),
    (Bug::IgnoresStartAt, Symptom::BeforeStart, 2),
    (Bug::AcceptsEveryGap, Symptom::GapSkipped, 8),
    (Bug::AcceptsEveryGap, Symptom::RecreationIgnored, 32),
];

pub fn number_from_env(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

struct Outcome {
    seed: u64,
    failure: Option<Failure>,
    hash: u64,
    marks: Vec<Mark>,
}

fn run_seed(seed: u64) -> Outcome {
    let mut world = World::new(Scenario::new(seed), None);
    world.has_journal = number_from_env("SEED").is_some();
    let failure = world.run().err();
    let marks = Mark::ALL.into_iter().filter(|mark| world.marks.has(*mark)).collect();
    Outcome { seed, failure, hash: world.requests.digest(), marks }
}

/// Shares the seeds out among the cores, and gives the outcomes in the order of their seeds.
pub fn run_seeds<T: Send>(seeds: Range<u64>, run: fn(u64) -> T) -> Vec<T> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut outcomes = BTreeMap::new();
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for core in 0..cores {
            let share = seeds.clone().skip(core).step_by(cores);
            threads
                .push(scope.spawn(move || share.map(|seed| (seed, run(seed))).collect::<Vec<_>>()));
        }
        for thread in threads {
            outcomes.extend(thread.join().unwrap());
        }
    });
    outcomes.into_values().collect()
}

#[test]
fn nothing_is_lost_and_all_that_can_flow_does() {
    let seeds = match number_from_env("SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number_from_env("SEEDS").unwrap_or(DEFAULT_SEEDS),
    };
    let mut failures = Vec::new();
    let mut hashes = String::new();
    let mut runs_by_mark = BTreeMap::from(Mark::ALL.map(|mark| (mark, 0)));
    for outcome in run_seeds(seeds.clone(), run_seed) {
        let scenario = Scenario::new(outcome.seed);
        failures.extend(outcome.failure.map(|failure| format!("{scenario:?}: {failure}")));
        writeln!(hashes, "{} {:016x}", outcome.seed, outcome.hash).unwrap();
        for mark in outcome.marks {
            *runs_by_mark.entry(mark).or_default() += 1;
        }
    }
    if let Some(path) = std::env::var_os("HASHES") {
        std::fs::write(path, hashes).unwrap();
    }
    println!("runs that reached each mark: {runs_by_mark:#?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    if seeds.end - seeds.start >= SEEDS_TO_REACH_ALL_MARKS {
        for (mark, runs) in runs_by_mark {
            assert!(runs > 0, "no run reached {mark:?}");
        }
    }
}

#[test]
fn a_seed_gives_the_same_requests_each_time() {
    let mut previous = None;
    for seed in 0..SEEDS_TO_REPEAT {
        let hash = run_seed(seed).hash;
        assert_eq!(hash, run_seed(seed).hash, "seed {seed}");
        assert_ne!(Some(hash), previous.replace(hash), "seed {seed}");
    }
}

#[test]
fn planted_bugs_are_caught() {
    let mut missed = Vec::new();
    for (bug, symptom, first_seed) in PLANTED_BUGS {
        let catches = |seed: &u64| {
            let result = World::new(Scenario::new(*seed), Some(bug)).run();
            result.is_err_and(|failure| failure.symptom == symptom)
        };
        match (first_seed..first_seed + SEEDS_TO_CATCH_A_BUG).find(catches) {
            Some(seed) => println!("seed {seed} catches {bug:?} as {symptom:?}"),
            None => missed.push((bug, symptom)),
        }
    }
    assert!(missed.is_empty(), "never caught: {missed:?}");
}
