//! The engine against a broker that answers as each test says. The simulator adds chance.

mod bench;
pub(super) mod fixtures;

mod build;
mod delivery;
mod intake;
mod network;
mod requests;
mod restarts;
mod table;
