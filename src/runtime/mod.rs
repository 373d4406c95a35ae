//! Runs a topology against Kafka: threads, sockets and the clock around the engine.

mod backfill;
mod driver;
mod history;
mod status;
mod supervisor;

pub(crate) use self::status::Status;
pub(crate) use self::supervisor::Supervisor;
