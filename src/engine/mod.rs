//! The delivery logic of one worker, as a state machine with no socket, clock or thread.
//!
//! [`Engine::handle`] takes in what has happened, [`Engine::turn`] acts on it, and [`Engine::poll`]
//! gives out what to do. `docs/architecture.md` has the rules that they keep.
//!
//! A module uses only those above it.

// What goes in and out.
mod breaker;
mod clock;
mod condition;
mod rewind;

mod io;

mod events;
mod mode;

mod tuning;

// What all parts work with.
mod memory;
mod pace;

mod context;

mod producer;

// One partition. Its state is private, and the modules below ask it what it wants.
mod task;

// What is done for all partitions together.
mod assignment;
mod delivery;
mod scheduler;

mod requests;

mod machine;

#[cfg(test)]
mod tests;

pub(crate) use self::breaker::Breaker;
pub(crate) use self::clock::Now;
#[cfg(test)]
pub(crate) use self::condition::HaltCause;
pub(crate) use self::condition::{Condition, Halt, PartitionStatus, PauseCause};
pub(crate) use self::events::{Event, Observer, Rebalance, RecordCounts};
#[cfg(test)]
pub(crate) use self::io::{ClusterSide, Endpoint};
pub(crate) use self::io::{Input, Lane, Output, RequestId};
pub(crate) use self::machine::Engine;
pub(crate) use self::mode::{Mode, positions_group};
pub(crate) use self::rewind::Rewind;
pub(crate) use self::tuning::{ClientTuning, FetchTuning, Tuning};
