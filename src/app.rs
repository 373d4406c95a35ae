//! A program's own readers, steps and streams, as a command line or inside a service.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use serde::de::DeserializeOwned;

use crate::cli;
use crate::config::{Loader, Purpose};
use crate::embed::{Mirror, MirrorError};
use crate::reader::MessageContentReaderFactory;
use crate::topology::{Step, Topology, TopologyError};

/// metamirror with your readers, steps and streams. [`App::run`] is the whole command line, and
/// [`App::start`] mirrors inside a program that has other work too.
///
/// ```no_run
/// # #[derive(serde::Deserialize)]
/// # struct Acme;
/// # impl metamirror::reader::MessageContentReaderFactory for Acme {
/// #     fn provide(&self, topic: &metamirror::reader::Topic) -> Box<dyn metamirror::reader::MessageContentReader> {
/// #         metamirror::reader::HeaderReader::default().provide(topic)
/// #     }
/// # }
/// fn main() -> std::process::ExitCode {
///     metamirror::App::new().reader::<Acme>("acme").run()
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct App {
    loader: Loader,
}

impl App {
    /// It has the built-in readers, and no streams of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets topology files list a reader by `name`, and `inspect` try it. The factory is deserialized
    /// from the options under that name, or from an empty mapping if there are none.
    pub fn reader<F: MessageContentReaderFactory + DeserializeOwned + 'static>(
        mut self,
        name: &str,
    ) -> Self {
        self.loader.plugins.register_reader::<F>(name);
        self
    }

    /// Lets topology files list a [`Step`] by `name`, under a stream's `steps`. It is deserialized as
    /// a reader's factory is.
    pub fn step<S: Step + DeserializeOwned>(mut self, name: &str) -> Self {
        self.loader.plugins.register_step::<S>(name);
        self
    }

    /// Adds streams that are built in code. A topology file then needs no `streams`, and any that it
    /// has come after these.
    pub fn topology(mut self, topology: Topology) -> Self {
        self.loader.topologies.push(topology);
        self
    }

    /// Reads the streams of a topology file, for instance to test them with a
    /// [`TopologyTestDriver`](crate::TopologyTestDriver).
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Topology, TopologyError> {
        let job = self.loader.load(path.as_ref(), Purpose::OneOff).map_err(TopologyError::new)?;
        Ok(job.topology)
    }

    /// Runs the command that the process's arguments name. Call it once, and return its result
    /// from `main`: it handles signals, and leaves threads that end with the process.
    pub fn run(self) -> ExitCode {
        self.run_with(std::env::args_os())
    }

    /// As [`App::run`], with these arguments. The first is the program's name.
    pub fn run_with(
        self,
        arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    ) -> ExitCode {
        cli::run(&self.loader, arguments)
    }

    /// Starts to mirror as the command `run` does with this topology file, but handles no signal, opens
    /// no port and sets up no logging. It does not wait for Kafka: see [`Mirror::state`].
    pub async fn start(self, path: impl AsRef<Path>) -> Result<Mirror, MirrorError> {
        let path = path.as_ref().to_owned();
        Mirror::start(path.clone(), move || self.loader.load(&path, Purpose::Run)).await
    }

    /// As [`App::start`], with the text of a topology file. Its paths start at the working directory.
    pub async fn start_with(self, yaml: impl Into<String>) -> Result<Mirror, MirrorError> {
        let (yaml, name) = (yaml.into(), Path::new("TOPOLOGY"));
        Mirror::start(name.into(), move || self.loader.load_text(&yaml, name, Purpose::Run)).await
    }
}
