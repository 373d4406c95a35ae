//! Mirrors Kafka topics, with each message's id and timestamp moved from its body into headers.
//!
//! The `metamirror` command needs no code. This library is for teams that have their own record
//! format, or want steps that a topology file cannot express:
//!
//! - [`reader`]: find metadata in a record. [`App::reader`] makes a reader available to topology
//!   files.
//! - [`Topology::builder`]: streams in code, with Kafka Streams' vocabulary.
//! - [`TopologyTestDriver`]: test either without a broker.
//! - [`App`]: the whole command line, with your readers or your topology.
//!
//! ```no_run
//! use metamirror::{App, Topology};
//!
//! fn main() -> Result<std::process::ExitCode, metamirror::TopologyError> {
//!     let mut builder = Topology::builder();
//!     builder.stream_pattern(r"shop\..*").filter(|message| message.extra("Test").is_none());
//!     Ok(App::new().topology(builder.build()?).run())
//! }
//! ```

// A module uses only those above it.
mod background;
mod clock;
mod digest;
mod pattern;
mod secret;
#[cfg(test)]
mod seeds;
mod text_file;
mod throttle;
mod version;

mod record;

mod batch;

mod protocol;

pub mod avro;

pub mod reader;

mod topology;

mod mirror;

mod engine;

mod oauth;

mod schema;

mod kafka;

mod job;

mod spare;
mod state;

mod discovery;

mod runtime;

mod migrate;

mod observe;

mod config;

mod cli;

#[doc(hidden)]
pub mod floor;

#[cfg(test)]
mod simulation;

#[cfg(fuzzing)]
pub mod fuzz;

pub use cli::App;
pub use record::{Defect, Header, Reason, Record};
pub use topology::{
    BoxError, HeaderStyle, Message, MissingId, Piped, Stream, TimestampStyle, Topology,
    TopologyBuilder, TopologyError, TopologyTestDriver, ValueStyle,
};
