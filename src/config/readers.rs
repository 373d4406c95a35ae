//! Reader factories by the names that a topology file uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::de::unknown;
use super::error::Result;
use super::tree::{Kind, Node};
use crate::reader::{Catalog, MessageContentReaderFactory, add_built_in};

type Factory = Arc<dyn MessageContentReaderFactory>;

pub(crate) struct Readers(BTreeMap<String, fn(&Node) -> Result<Factory>>);

impl Default for Readers {
    fn default() -> Self {
        let mut readers = Self(BTreeMap::new());
        add_built_in(&mut readers);
        readers
    }
}

impl Catalog for Readers {
    fn add<F: MessageContentReaderFactory + DeserializeOwned + 'static>(&mut self, name: &str) {
        self.register::<F>(name);
    }
}

impl Readers {
    pub fn register<F: MessageContentReaderFactory + DeserializeOwned + 'static>(
        &mut self,
        name: &str,
    ) {
        self.0.insert(name.to_owned(), |options| Ok(Arc::new(options.parse::<F>()?)));
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    /// An entry is a name, or a mapping from one name to its options.
    pub(super) fn build<'e>(&self, entry: &'e Node) -> Result<(&'e str, Factory)> {
        let no_options = Node { place: entry.place.clone(), kind: Kind::Null };
        let (key, options) = match entry.entries() {
            [(key, options)] => (key, options),
            _ => (entry, &no_options),
        };
        let name = key
            .text()
            .ok_or_else(|| key.error("expected a reader's name, or one name with its options"))?;
        let build = self
            .0
            .get(name)
            .ok_or_else(|| unknown("reader", name, &self.names()).at(&key.place))?;
        Ok((name, build(options)?))
    }
}
