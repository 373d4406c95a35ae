//! The tests that run simulated migrations.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bugs::Bug;
use super::operator::{Ending, migrate};
use super::oracle::Symptom;
use super::scenario::Scenario;
use super::world::World;
use crate::seeds::seeds;
use crate::simulation::tests::{number_from_env, run_seeds};
use crate::state::{Entry, MoveRefusal, StateTopic};

/// A gate that never passes proves nothing.
const MIN_RETIRED_PERCENT: u64 = 70;
/// A run of fewer seeds may fall short of that by chance.
const SEEDS_TO_JUDGE_THE_SHARE: u64 = 40;
const SEEDS_TO_CATCH_A_BUG: u64 = 1000;

const RARE_SEEDS: [u64; 9] = [35, 359, 905, 1467, 1948, 2255, 2552, 2954, 3838];

/// Each bug with its symptom, and a seed that is known to catch it. The search starts there.
const PLANTED_BUGS: [(Bug, Symptom, u64); 6] = [
    (Bug::IgnoresThatMirrorKeepsLess, Symptom::GateLosesMessage, 0),
    (Bug::CountsHiddenGroupsAsNone, Symptom::GateLeavesReader, 12),
    (Bug::LeavesPartitionToReset, Symptom::GroupMisses, 12),
    (Bug::MovesGroupThatStillCommits, Symptom::GroupMovedWhileReading, 1),
    (Bug::AuditOutlivesOutput, Symptom::GateLosesMessage, 16),
    (Bug::CountsDeletedSourceAsDone, Symptom::DoneAfterLoss, 9),
];

#[test]
fn following_the_offered_steps_ends_and_loses_nothing() {
    let chosen = number_from_env("SEED");
    let range = match chosen {
        Some(seed) => seed..seed + 1,
        None => 0..number_from_env("SEEDS").unwrap_or(seeds(1000)),
    };
    let mut failures = Vec::new();
    let mut endings = BTreeMap::<Ending, u64>::new();
    for (seed, (ending, journal)) in
        range.clone().zip(run_seeds(range.clone(), |seed| migrate(seed, None)))
    {
        if chosen.is_some() {
            println!("{journal}");
        }
        match ending {
            Ok(ending) => *endings.entry(ending).or_default() += 1,
            Err(failure) => failures.push(format!("seed {seed}: {failure:?}")),
        }
    }
    let (count, retired) = (range.end - range.start, endings.get(&Ending::Retired).unwrap_or(&0));
    println!("{retired} of {count} migrations reached `retirable`: {endings:#?}");
    assert!(failures.is_empty(), "SEED=N prints a journal\n{}", failures.join("\n"));
    if count >= SEEDS_TO_JUDGE_THE_SHARE {
        assert!(retired * 100 >= count * MIN_RETIRED_PERCENT, "only {retired} of {count} retired");
    }
}

/// Each of these seeds has met a rare fault in the commands.
#[test]
fn rare_migrations_end_well_too() {
    for seed in RARE_SEEDS {
        let (ending, journal) = migrate(seed, None);
        assert!(ending.is_ok(), "seed {seed}: {ending:?}\n{journal}");
    }
}

#[test]
fn a_seed_gives_the_same_migration_each_time() {
    let mut previous = String::new();
    for seed in 0..seeds(100) {
        let (_, journal) = migrate(seed, None);
        assert_eq!(journal, migrate(seed, None).1, "seed {seed}");
        assert_ne!(journal, previous, "seed {seed}");
        previous = journal;
    }
}

#[test]
fn planted_bugs_are_caught() {
    let mut missed = Vec::new();
    for (bug, symptom, first_seed) in PLANTED_BUGS {
        let catches = |seed: &u64| {
            migrate(*seed, Some(bug)).0.is_err_and(|failure| failure.symptom == symptom)
                && migrate(*seed, None).0.is_ok()
        };
        match (first_seed..first_seed + SEEDS_TO_CATCH_A_BUG).find(catches) {
            Some(seed) => println!("seed {seed} catches {bug:?} as {symptom:?}"),
            None => missed.push((bug, symptom)),
        }
    }
    assert!(missed.is_empty(), "never caught: {missed:?}");
}

/// `offsets --wait` rests on this where no audit was ever recorded.
#[test]
fn what_a_command_supposes_outlasts_a_look_at_a_state_topic_that_does_not_exist() {
    let mut random = fastrand::Rng::with_seed(0);
    let job = Arc::new(World::new(&Scenario::draw(&mut random), None, &mut random).job());
    let mut state_topic = StateTopic::new(&job, &job.connect().unwrap().target);
    let refusal =
        MoveRefusal { group: "app".into(), at_ms: 0, about: String::new(), why: "no".into() };
    state_topic.suppose(Entry::Refusal(refusal));
    state_topic.refresh().unwrap();
    assert_eq!(state_topic.decisions().move_refusal("app", String::new), Some("no"));
}
