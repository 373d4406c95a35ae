//! Where schemas come from, a Confluent-compatible registry or a file, and the registry that they go to.

mod cache;
mod catalog;
mod client;
mod export;
mod file;
mod http;
mod missing;
mod target;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;

pub(crate) use self::cache::Registry;
use self::catalog::Catalog;
pub(crate) use self::http::{Credentials, RegistrySettings};
use self::missing::MissingSubjects;
pub(crate) use self::target::{Comparison, SchemaPair, SubjectCopy, TargetRegistry};
use crate::avro::{
    Counterparts, SchemaList, SchemaName, Subject, Subjects, TopicSubjects, context_of,
};
use crate::topology::WaitForSubjects;

/// How long a one-off command waits for a reader.
const READY_TIMEOUT: Duration = Duration::from_secs(20);
const READY_POLL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(crate) struct Schemas {
    source: Source,
    /// `None` for a command that has no time to wait for a subject.
    missing: Option<Arc<MissingSubjects>>,
    catalog: Arc<Catalog>,
    target: Option<Arc<TargetRegistry>>,
}

/// A subject, and the type of one of its schemas as registries spell it.
pub(crate) struct TypedSubject {
    pub name: String,
    pub schema_type: String,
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

    fn counterparts(&self, subjects: &TopicSubjects) -> Option<Arc<dyn Counterparts>> {
        Some(self.target.as_ref()?.counterparts(subjects))
    }
}

impl From<SchemaList> for Schemas {
    fn from(list: SchemaList) -> Self {
        Self::new(Source::Listed(Arc::new(list)), Catalog::File(Vec::new()))
    }
}

impl From<Registry> for Schemas {
    fn from(registry: Registry) -> Self {
        let catalog = Catalog::of_registry(registry.http());
        Self::new(Source::Registry(Arc::new(registry)), catalog)
    }
}

impl Schemas {
    fn new(source: Source, catalog: Catalog) -> Self {
        Self { source, missing: None, catalog: Arc::new(catalog), target: None }
    }

    /// Reads the text of a `schemas.file`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (list, entries) = file::parse(text)?;
        Ok(Self::new(Source::Listed(Arc::new(list)), Catalog::File(entries)))
    }

    /// `registers` lets `run` add versions there, and `is_running` says that this is `run`.
    pub fn with_target(
        self,
        settings: RegistrySettings,
        registers: bool,
        is_running: bool,
    ) -> anyhow::Result<Self> {
        let target =
            TargetRegistry::new(Arc::clone(&self.catalog), settings, registers, is_running)?;
        Ok(Self { target: Some(Arc::new(target)), ..self })
    }

    pub fn target(&self) -> Option<&TargetRegistry> {
        self.target.as_deref()
    }

    /// Finds the schema with this name, in `subject` or for an id in any other.
    pub fn typed_subject(
        &self,
        name: SchemaName,
        subject: &str,
    ) -> anyhow::Result<Option<TypedSubject>> {
        let found = self.catalog.named(name, &[subject.to_owned()])?.into_iter().next();
        Ok(found.map(|found| TypedSubject {
            name: found.subject,
            schema_type: found.kind.unwrap_or("AVRO".into()),
        }))
    }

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
        if let Some(why) = self.target().and_then(|target| target.why_waiting(topic)) {
            bail!("`{topic}`: {why}");
        }
        if READY_POLL * round < READY_TIMEOUT {
            std::thread::sleep(READY_POLL);
            return Ok(());
        }
        match self
            .target()
            .and_then(|target| target.failure(topic))
            .or(self.registry().and_then(Registry::last_error))
        {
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
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    subject: String,
    version: i32,
}

impl Reference {
    /// Without the mark of the default context, which listings leave out.
    fn plain_subject(&self) -> &str {
        self.subject.strip_prefix(":.:").unwrap_or(&self.subject)
    }
}

impl std::fmt::Display for Registered {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "version {} of `{}`",
            self.version.unwrap_or_default(),
            self.subject.escape_debug()
        )
    }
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
        self.version == Some(reference.version) && self.subject == reference.plain_subject()
    }

    fn guid(&self) -> Option<u128> {
        Some(uuid::Uuid::parse_str(self.guid.as_deref()?).ok()?.as_u128())
    }

    fn is_avro(&self) -> bool {
        self.kind.as_deref().is_none_or(|kind| kind == "AVRO")
    }

    /// The first reference, direct or not, that is not among `fetched`.
    fn first_unfetched<'r>(&'r self, fetched: &'r [(Reference, Self)]) -> Option<&'r Reference> {
        let all = [self].into_iter().chain(fetched.iter().map(|(_, schema)| schema));
        all.flat_map(|schema| schema.references.iter().flatten()).find(|reference| {
            !fetched.iter().any(|(known, _)| {
                (&known.subject, known.version) == (&reference.subject, reference.version)
            })
        })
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
        let schema = crate::avro::Schema::parse(&self.schema, &texts)?;
        Ok(schema.registered(self.id, self.version).with_guid(self.guid()))
    }
}
