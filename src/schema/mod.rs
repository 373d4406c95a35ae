//! Where Avro schemas come from: a Confluent-compatible registry, or a file.

mod cache;
mod client;
mod export;
pub(crate) mod file;
mod http;
mod missing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;

pub(crate) use self::cache::Registry;
pub(crate) use self::http::{Credentials, RegistrySettings};
use self::missing::MissingSubjects;
use crate::avro::{SchemaList, Subject, Subjects, context_of};
use crate::topology::WaitForSubjects;

/// How long a one-off command waits for a reader.
const READY_TIMEOUT: Duration = Duration::from_secs(20);
const READY_POLL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(crate) struct Schemas {
    source: Source,
    /// `None` for a command that has no time to wait for a subject.
    missing: Option<Arc<MissingSubjects>>,
}

#[derive(Clone)]
enum Source {
    Listed(Arc<SchemaList>),
    Registry(Arc<Registry>),
}

impl Subjects for Schemas {
    fn subject(&self, name: &str) -> Arc<dyn Subject> {
        let subject = match &self.source {
            Source::Listed(list) => list.subject(name),
            Source::Registry(registry) => registry.subject(name),
        };
        match &self.missing {
            Some(missing) => missing.guard(name, subject),
            None => subject,
        }
    }
}

impl From<SchemaList> for Schemas {
    fn from(list: SchemaList) -> Self {
        Self { source: Source::Listed(Arc::new(list)), missing: None }
    }
}

impl From<Registry> for Schemas {
    fn from(registry: Registry) -> Self {
        Self { source: Source::Registry(Arc::new(registry)), missing: None }
    }
}

impl Schemas {
    /// Makes records wait where their subject has no version, unless it is among `accepted`.
    pub fn waiting_for_subjects(self, accepted: Vec<String>) -> Self {
        Self { missing: Some(Arc::new(MissingSubjects::new(accepted))), ..self }
    }

    /// Says what to do, if records are waiting because this subject has no version.
    pub fn why_waiting(&self, subject: &str) -> Option<String> {
        let why = self.missing.as_ref()?.why_waiting(subject)?;
        self.subject(subject).known().versions().next().is_none().then_some(why)
    }

    pub fn registry(&self) -> Option<&Registry> {
        match &self.source {
            Source::Listed(_) => None,
            Source::Registry(registry) => Some(registry),
        }
    }

    /// Asks once, without retries.
    pub fn version_count(&self, subject: &str) -> anyhow::Result<usize> {
        match &self.source {
            Source::Listed(list) => Ok(list.subject(subject).known().versions().count()),
            Source::Registry(registry) => Ok(registry.probe(subject)?.len()),
        }
    }
}

impl WaitForSubjects for Schemas {
    fn wait(&self, topic: &str, round: u32) -> anyhow::Result<()> {
        if READY_POLL * round < READY_TIMEOUT {
            std::thread::sleep(READY_POLL);
            return Ok(());
        }
        match self.registry().and_then(Registry::last_error) {
            Some(error) => bail!("cannot get the schemas of `{topic}`: {error}"),
            None => bail!("a reader of `{topic}` was not ready within {READY_TIMEOUT:?}"),
        }
    }
}

/// A schema as the registry's API and `schemas.file` give it.
#[derive(Clone, serde::Deserialize, serde::Serialize)]
struct Registered {
    #[serde(default)]
    subject: String,
    version: Option<i32>,
    id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guid: Option<String>,
    schema: String,
    #[serde(rename = "schemaType", skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
struct Reference {
    subject: String,
    version: i32,
}

/// The most schemas that one schema may refer to, directly or not.
const MAX_REFERENCES: usize = 1000;

/// A listing of this many versions may have been cut short.
const FULL_LISTING: usize = 500;

impl Registered {
    /// A reference that names no context is to the context of the subject that holds it.
    fn beside(mut self, subject: &str) -> Self {
        for reference in self.references.iter_mut().flatten() {
            if let Some(context) =
                context_of(subject).filter(|_| !reference.subject.starts_with(":."))
            {
                reference.subject.insert_str(0, context);
            }
        }
        self
    }

    fn is(&self, reference: &Reference) -> bool {
        let in_default_context = reference.subject.strip_prefix(":.:");
        self.version == Some(reference.version)
            && self.subject == in_default_context.unwrap_or(&reference.subject)
    }

    fn is_avro(&self) -> bool {
        self.kind.as_deref().is_none_or(|kind| kind == "AVRO")
    }

    /// The first reference, direct or not, that is not among `fetched`.
    fn first_unfetched<'r>(&'r self, fetched: &'r [(Reference, Self)]) -> Option<&'r Reference> {
        let all = [self].into_iter().chain(fetched.iter().map(|(_, schema)| schema));
        all.flat_map(|schema| schema.references.iter().flatten())
            .find(|reference| !fetched.iter().any(|(known, _)| known == *reference))
    }

    /// `fetched` holds all that this schema refers to, in any order.
    fn compile(&self, mut fetched: Vec<(Reference, Self)>) -> Result<crate::avro::Schema, String> {
        if !self.is_avro() {
            return Err("it is not an Avro schema".into());
        }
        let mut ordered: Vec<(Reference, Self)> = Vec::new();
        while !fetched.is_empty() {
            let ready =
                fetched.iter().position(|(_, schema)| schema.first_unfetched(&ordered).is_none());
            ordered.push(fetched.remove(ready.ok_or("its references form a cycle")?));
        }
        let texts: Vec<_> = ordered.iter().map(|(_, schema)| schema.schema.as_str()).collect();
        let guid = self.guid.as_deref().and_then(|text| uuid::Uuid::parse_str(text).ok());
        let schema = crate::avro::Schema::parse(&self.schema, &texts)?;
        Ok(schema.registered(self.id, self.version).with_guid(guid.map(|guid| guid.as_u128())))
    }
}
