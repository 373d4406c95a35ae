//! Several real engines against a model of Kafka, from one seed.
//!
//! `SEEDS=100000 cargo test --release simulation` makes a long run, and `SEED=7` repeats one.
//! `HASHES=FILE` writes the hash of each seed's requests, so that two commits can be compared.

// The model of Kafka.
mod cluster;
mod coordinator;
mod group;
mod log;
mod stored_batch;

// What a real process has around its engine.
mod driver;
mod inquiry;
mod rebalance;
mod topology;
mod view;
mod worker;

// What happens in a run.
mod bugs;
mod faults;
mod load;
mod operator;
mod run;
mod scenario;
mod world;

// What is concluded from a run.
mod hash;
mod judge;
mod ledger;
mod marks;
mod tests;

// The commands of a migration, on the same model.
mod migration;
