//! Readers and steps, by the names that a topology file uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::de::DeserializeOwned;

use super::de::unknown;
use super::error::{InvalidFile, Result};
use super::tree::{self, Node};
use crate::reader::{Catalog, MessageContentReaderFactory, NamedReader, add_built_in};
use crate::topology::{Step, Stream};

/// Takes the reader's name and its options.
type BuildReader = fn(&str, &Node) -> Result<NamedReader>;
type AddStep = fn(&Node, &mut Stream) -> Result<()>;

pub(crate) struct Plugins {
    readers: BTreeMap<String, BuildReader>,
    built_in: BTreeSet<String>,
    steps: BTreeMap<String, AddStep>,
}

impl Default for Plugins {
    fn default() -> Self {
        let mut plugins =
            Self { readers: BTreeMap::new(), built_in: BTreeSet::new(), steps: BTreeMap::new() };
        add_built_in(&mut plugins);
        plugins
    }
}

impl Catalog for Plugins {
    fn add<F: MessageContentReaderFactory + DeserializeOwned + 'static>(&mut self, name: &str) {
        self.register_reader::<F>(name);
        self.built_in.insert(name.to_owned());
    }
}

impl Plugins {
    pub fn register_reader<F: MessageContentReaderFactory + DeserializeOwned + 'static>(
        &mut self,
        name: &str,
    ) {
        self.built_in.remove(name);
        let build: BuildReader = |name, options| Ok(NamedReader::new(name, options.parse::<F>()?));
        self.readers.insert(name.to_owned(), build);
    }

    pub fn register_step<S: Step + DeserializeOwned>(&mut self, name: &str) {
        let add: AddStep = |options, stream| options.parse::<S>().map(|step| step.add_to(stream));
        self.steps.insert(name.to_owned(), add);
    }

    pub fn is_built_in(&self, reader: &str) -> bool {
        self.built_in.contains(reader)
    }

    pub fn reader_names(&self) -> Vec<&str> {
        self.readers.keys().map(String::as_str).collect()
    }

    pub(super) fn step_names(&self) -> Vec<&str> {
        self.steps.keys().map(String::as_str).collect()
    }

    /// Builds a reader from the YAML of one entry of `readers`.
    pub fn parse_reader(&self, entry: &str) -> Result<NamedReader, InvalidFile> {
        let reader = tree::parse(entry, Path::new("")).and_then(|entry| self.reader(&entry));
        reader.map_err(|error| error.in_file(Path::new("--reader")))
    }

    pub(super) fn reader(&self, entry: &Node) -> Result<NamedReader> {
        let (name, build, options) = look_up("reader", &self.readers, entry)?;
        build(name, &options)
    }

    pub(super) fn add_step(&self, entry: &Node, stream: &mut Stream) -> Result<()> {
        if self.steps.is_empty() {
            return Err(entry.error("this program has no steps; they are written in Rust, and registered with `App::step`"));
        }
        let (_, add, options) = look_up("step", &self.steps, entry)?;
        add(&options, stream)
    }
}

/// An entry is a name, or a mapping from one name to its options.
fn look_up<'e, T: Copy>(
    what: &str,
    registered: &BTreeMap<String, T>,
    entry: &'e Node,
) -> Result<(&'e str, T, Node)> {
    let (key, options) = match entry.entries() {
        [(key, options)] => (key, options.clone()),
        _ => (entry, Node { place: entry.place.clone(), ..Node::default() }),
    };
    let Some(name) = key.text() else {
        return Err(
            key.error(format_args!("expected a {what}'s name, or one name with its options"))
        );
    };
    let Some(found) = registered.get(name) else {
        let names: Vec<_> = registered.keys().map(String::as_str).collect();
        return Err(unknown(what, name, &names).at(&key.place));
    };
    Ok((name, *found, options))
}
