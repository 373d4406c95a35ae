//! Mirrors Kafka topics, with each message's id and timestamp moved from its body into headers.
//!
//! The `metamirror` command needs no code. This library is for teams that have their own record
//! format, or want steps that a topology file cannot express:
//!
//! - [`reader`]: find metadata in a record. [`App::reader`] makes a reader available to topology
//!   files.
//! - [`Topology::builder`]: streams in code, with Kafka Streams' vocabulary. [`App::step`] makes a
//!   [`Step`] available to topology files.
//! - [`TopologyTestDriver`]: test either without a broker.
//! - [`App::run`]: the whole command line, with your readers, steps and streams.
//! - [`App::start`]: a [`Mirror`] inside a service of yours.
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
mod log;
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

mod service;

mod cli;
mod embed;

mod app;

#[doc(hidden)]
pub mod floor;

#[cfg(test)]
mod simulation;

#[cfg(fuzzing)]
pub mod fuzz;

pub use app::App;
pub use embed::{Mirror, MirrorError, State};
pub use record::{Defect, Header, Reason, Record};
pub use topology::{
    BoxError, CloudEventsAttributes, Compression, HeaderStyle, Message, MissingId, Piped, Step,
    Stream, TimestampStyle, Topology, TopologyBuilder, TopologyError, TopologyTestDriver,
    ValueStyle,
};
