//! Runs a topology against Kafka: threads, sockets and the clock around the engine.

mod backfill;
mod driver;
mod inquirer;
mod status;
mod supervisor;

#[cfg(test)]
pub(crate) use self::inquirer::Inquirer;
pub(crate) use self::status::Status;
pub(crate) use self::supervisor::Supervisor;
