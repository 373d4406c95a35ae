//! The delivery logic of one worker, as a state machine with no socket, clock or thread.
//!
//! [`Engine::handle`] takes in what has happened, [`Engine::turn`] acts on it, and [`Engine::poll`]
//! gives out what to do. A record passes through these files in order: `fetch`, `intake`, `build`, `outflow`, `produce`, and then
//! `commit` or `transaction`. `docs/architecture.md` has the rules that they keep.

// What goes in and out.
mod events;
mod io;
mod mode;
mod stop;
mod tuning;

// Small tools.
mod brakes;
mod clock;
mod context;
mod coordinators;
mod memory;
mod requests;
mod trouble;

// The state of one partition.
mod build;
mod decide;
mod intake;
mod links;
mod lookback;
mod outflow;
mod pipe;
mod producer;
mod progress;
mod rejection;
mod source_end;
mod starting;
mod task;

// The work that is done for all partitions together, a file for each kind of request.
mod commit;
mod copy;
mod fetch;
mod metadata;
mod probe;
mod process;
mod produce;
mod resume;
mod start;
mod transaction;

mod assignment;
mod machine;
mod report;

pub(crate) use self::brakes::Breaker;
pub(crate) use self::clock::Now;
pub(crate) use self::events::{Event, Observer, Rebalance, Tally};
#[cfg(test)]
pub(crate) use self::io::Endpoint;
pub(crate) use self::io::{Input, Lane, Output, RequestId};
pub(crate) use self::machine::Engine;
pub(crate) use self::mode::{Mode, positions_group};
pub(crate) use self::stop::{Cause, PartitionStatus, Stop};
pub(crate) use self::tuning::{ClientTuning, FetchTuning, Tuning};
