//! One stream of a topology, and the methods that configure it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::normalize::Output;
use super::{BoxError, ExtrasRules, HeaderStyle, Message, TimestampStyle, ValueStyle};
use crate::avro::Schema;
use crate::pattern::NamePattern;
use crate::reader::{
    BodyReader, ContentType, HeaderNames, HeaderReader, MessageContentReaderFactory,
};
use crate::record::Header;

/// What becomes of a record in which no reader finds an id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MissingId {
    /// It gets the UUID v5 of `topic:partition:offset`, and the header `metamirror.derived: id`.
    #[default]
    Derive,
    /// It becomes a dead letter.
    DeadLetter,
}

/// What a stream does with its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mode {
    /// It moves their metadata into headers.
    #[default]
    Normalize,
    /// It leaves key, value and headers as they are, and adds only `metamirror.source`.
    Copy,
}

/// A stream goes on in mirrors that another topology has filled.
pub(crate) struct After {
    pub predecessor: String,
    /// The name of the stream's own topology, which its records carry.
    pub writer: Arc<str>,
}

pub(super) enum Sources {
    Listed(Vec<String>),
    Pattern(String, Result<NamePattern, String>),
}

impl Sources {
    pub fn pattern(text: &str) -> Self {
        Self::Pattern(text.to_owned(), NamePattern::new(text))
    }

    pub fn compiled(&self) -> Option<&NamePattern> {
        match self {
            Self::Listed(_) => None,
            Self::Pattern(_, pattern) => pattern.as_ref().ok(),
        }
    }

    pub fn listed(&self) -> &[String] {
        match self {
            Self::Listed(topics) => topics,
            Self::Pattern(..) => &[],
        }
    }
}

/// A user's own code in a stream.
pub(super) enum Code {
    None,
    Unversioned,
    Version(String),
}

/// Returns whether the message goes on.
type Apply = dyn Fn(&mut Message) -> Result<bool, BoxError> + Send + Sync;

pub(super) struct Step {
    pub name: &'static str,
    pub apply: Box<Apply>,
}

pub(super) type NamedFactory = (String, Arc<dyn MessageContentReaderFactory>);

/// A stream being built: source topics, readers, steps and where the output goes.
///
/// Steps run in the order they were added, after the readers. They may see a record more than
/// once, and must do the same each time. An error or a panic in one makes a dead letter.
pub struct Stream {
    pub(super) sources: Sources,
    /// What a pattern leaves out.
    pub(crate) exclude: Vec<NamePattern>,
    pub(crate) mode: Mode,
    pub(crate) after: Option<After>,
    readers: Vec<NamedFactory>,
    pub(super) steps: Vec<Step>,
    pub(super) to: String,
    pub(super) dead_letters: String,
    pub(super) content_type: ContentType,
    pub(super) header_names: HeaderNames,
    pub(super) on_missing_id: MissingId,
    pub(super) subject: String,
    /// The subject is the stream's own choice, and not a default.
    pub(crate) names_subject: bool,
    pub(crate) namespace: Option<String>,
    pub(crate) sole_schema: Option<Arc<Schema>>,
    pub(crate) extras: ExtrasRules,
    pub(crate) output: Output,
    /// What a topology file says about its records. It is empty for a stream in code.
    pub(super) definition: String,
    pub(super) code: Code,
}

impl Stream {
    pub(super) fn new(sources: Sources) -> Self {
        Self {
            sources,
            exclude: Vec::new(),
            mode: Mode::default(),
            after: None,
            readers: Vec::new(),
            steps: Vec::new(),
            to: "{topic}.mirror".into(),
            dead_letters: "{topic}.dlq".into(),
            content_type: ContentType::default(),
            header_names: HeaderNames::default(),
            on_missing_id: MissingId::default(),
            subject: "{name}".into(),
            names_subject: false,
            namespace: None,
            sole_schema: None,
            extras: ExtrasRules::default(),
            output: Output::default(),
            definition: String::new(),
            code: Code::Unversioned,
        }
    }

    /// Appends a reader. Without any, a stream has [`HeaderReader`] and then [`BodyReader`].
    pub fn read_with<F: MessageContentReaderFactory + 'static>(&mut self, factory: F) -> &mut Self {
        let name = std::any::type_name::<F>()
            .rsplit("::")
            .next()
            .filter(|name| name.chars().all(char::is_alphanumeric));
        self.read_with_named(name.unwrap_or("custom"), Arc::new(factory))
    }

    /// Names the version of this stream's code. Change it whenever the stream's output changes, so
    /// that earlier audits lapse. Without it, they lapse with every new build of the program.
    pub fn version(&mut self, version: impl Into<String>) -> &mut Self {
        self.code = Code::Version(version.into());
        self
    }

    /// For a stream from a topology file. `has_code` says whether it names a reader of the user's.
    pub(crate) fn define(&mut self, definition: String, has_code: bool) {
        self.definition = definition;
        self.code = if has_code { Code::Unversioned } else { Code::None };
    }

    /// Keeps only the messages for which `keep` is true. The rest count as filtered.
    pub fn filter(&mut self, keep: impl Fn(&Message) -> bool + Send + Sync + 'static) -> &mut Self {
        self.step("filter", move |message| Ok(keep(message)))
    }

    /// Replaces each value. Tombstones pass without a call.
    pub fn map_values(
        &mut self,
        map: impl Fn(&[u8], &Message) -> Result<Vec<u8>, BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.step(Self::MAP_VALUES, move |message| {
            if let Some(value) = message.value() {
                message.value = Some(map(value, message)?.into());
            }
            Ok(true)
        })
    }

    /// Edits the outgoing headers, metadata included. `metamirror.source` is added afterwards.
    pub fn map_headers(
        &mut self,
        map: impl Fn(&mut Vec<Header>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.step("map_headers", move |message| map(&mut message.headers).map(|()| true))
    }

    /// Looks at each message without changing it.
    pub fn peek(&mut self, look: impl Fn(&Message) + Send + Sync + 'static) -> &mut Self {
        self.step("peek", move |message| {
            look(message);
            Ok(true)
        })
    }

    /// Names the mirror topic. `{topic}` stands for the source's name, and `{rest}` for what a
    /// pattern's `(?<rest>…)` matched. Default `{topic}.mirror`.
    pub fn to(&mut self, template: impl Into<String>) -> &mut Self {
        self.to = template.into();
        self
    }

    /// Names the dead-letter topic, which streams may share. Default `{topic}.dlq`.
    pub fn dead_letters(&mut self, template: impl Into<String>) -> &mut Self {
        self.dead_letters = template.into();
        self
    }

    /// Says whether values are JSON or Avro.
    pub fn content_type(&mut self, content_type: ContentType) -> &mut Self {
        self.content_type = content_type;
        self
    }

    /// Renames Hermes' headers.
    pub fn header_names(&mut self, names: HeaderNames) -> &mut Self {
        self.header_names = names;
        self
    }

    /// Says what becomes of a record without an id.
    pub fn on_missing_id(&mut self, policy: MissingId) -> &mut Self {
        self.on_missing_id = policy;
        self
    }

    /// Names the Avro subject. `{topic}` stands for the source's name, and `{name}`, the default,
    /// for that name without `_avro`.
    pub fn subject(&mut self, template: impl Into<String>) -> &mut Self {
        (self.subject, self.names_subject) = (template.into(), true);
        self
    }

    /// Chooses what the mirror record's value, metadata headers and timestamp are.
    pub fn output(
        &mut self,
        value: ValueStyle,
        headers: HeaderStyle,
        timestamp: TimestampStyle,
    ) -> &mut Self {
        (self.output.value, self.output.headers, self.output.timestamp) =
            (value, headers, timestamp);
        self
    }

    const MAP_VALUES: &'static str = "map_values";

    pub(crate) fn read_with_named(
        &mut self,
        name: &str,
        factory: Arc<dyn MessageContentReaderFactory>,
    ) -> &mut Self {
        self.readers.push((name.to_owned(), factory));
        self
    }

    pub(super) fn reads(&self, topic: &str) -> bool {
        match self.sources.compiled() {
            Some(pattern) => {
                pattern.matches(topic) && !self.exclude.iter().any(|other| other.matches(topic))
            }
            None => self.sources.listed().iter().any(|listed| listed == topic),
        }
    }

    pub(super) fn lists_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    pub(super) fn readers(&self) -> Vec<NamedFactory> {
        if self.lists_readers() || self.mode == Mode::Copy {
            return self.readers.clone();
        }
        vec![
            ("headers".into(), Arc::new(HeaderReader::default())),
            ("body".into(), Arc::new(BodyReader::default())),
        ]
    }

    pub(super) fn maps_values(&self) -> bool {
        self.steps.iter().any(|step| step.name == Self::MAP_VALUES)
    }

    fn step(
        &mut self,
        name: &'static str,
        apply: impl Fn(&mut Message) -> Result<bool, BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.steps.push(Step { name, apply: Box::new(apply) });
        self
    }
}
