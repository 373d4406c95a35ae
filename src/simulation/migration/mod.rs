//! A whole migration from one seed: the real commands and a real engine against a model of Kafka,
//! in simulated time. An operator follows the steps that `status` offers, and an oracle judges.

// The model of Kafka.
mod answers;
mod broker;

// What goes on beside the commands.
mod ledger;
mod owners;
mod process;
mod producers;
mod readers;
mod scenario;
mod timeline;
mod world;

// The operator.
mod commands;
mod decisions;
mod operator;

// What is concluded from a run.
mod agreement;
mod bugs;
mod oracle;
mod tests;

// Another end of a migration, with a world and a script of its own.
mod succession;
