//! Reader factories by the names that a topology file uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::de::unknown;
use super::error::Result;
use super::tree::Node;
use crate::reader::{Catalog, MessageContentReaderFactory, add_built_in};

type Factory = Arc<dyn MessageContentReaderFactory>;

pub(crate) struct Readers {
    factories: BTreeMap<String, fn(&Node) -> Result<Factory>>,
    built_in: BTreeSet<String>,
}

impl Default for Readers {
    fn default() -> Self {
        let mut readers = Self { factories: BTreeMap::new(), built_in: BTreeSet::new() };
        add_built_in(&mut readers);
        readers
    }
}

impl Catalog for Readers {
    fn add<F: MessageContentReaderFactory + DeserializeOwned + 'static>(&mut self, name: &str) {
        self.register::<F>(name);
        self.built_in.insert(name.to_owned());
    }
}

impl Readers {
    pub fn register<F: MessageContentReaderFactory + DeserializeOwned + 'static>(
        &mut self,
        name: &str,
    ) {
        self.built_in.remove(name);
        self.factories.insert(name.to_owned(), |options| Ok(Arc::new(options.parse::<F>()?)));
    }

    pub(super) fn is_built_in(&self, name: &str) -> bool {
        self.built_in.contains(name)
    }

    pub fn names(&self) -> Vec<&str> {
        self.factories.keys().map(String::as_str).collect()
    }

    /// An entry is a name, or a mapping from one name to its options.
    pub(super) fn build<'e>(&self, entry: &'e Node) -> Result<(&'e str, Factory)> {
        let no_options = Node { place: entry.place.clone(), ..Node::default() };
        let (key, options) = match entry.entries() {
            [(key, options)] => (key, options),
            _ => (entry, &no_options),
        };
        let name = key
            .text()
            .ok_or_else(|| key.error("expected a reader's name, or one name with its options"))?;
        let build = self
            .factories
            .get(name)
            .ok_or_else(|| unknown("reader", name, &self.names()).at(&key.place))?;
        Ok((name, build(options)?))
    }
}
