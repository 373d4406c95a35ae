//! One stream of a topology, and the methods that configure it.

use std::fmt::Display;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::extras::ExtrasRules;
use super::normalize::Output;
use super::steps::Operation;
use super::{CloudEventsAttributes, Compression, HeaderStyle, TimestampStyle, ValueStyle};
use crate::avro::{BlankMetadata, Schema};
use crate::pattern::NamePattern;
use crate::reader::{ContentType, HeaderNames, MessageContentReaderFactory, NamedReader};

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

#[derive(Clone)]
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
#[derive(Clone)]
pub(super) enum Code {
    None,
    Unversioned,
    Version(String),
}

/// A stream being built: source topics, readers, steps and where the output goes.
///
/// It has a method for each key of a stream in a topology file, and a file is built with these
/// methods alone. What is wrong with a call is reported by [`build`](crate::TopologyBuilder::build).
///
/// ```
/// use metamirror::{Compression, Topology};
///
/// let mut builder = Topology::builder();
/// builder
///     .stream_pattern(r"shop\..*")
///     .exclude(r".*\.internal")
///     .deny_extras(["Authorization", "Cookie"])
///     .unprefixed_extras(["traceparent", "tracestate"])
///     .compression(Compression::Zstd)
///     .filter_not(|message| message.key().is_some_and(|key| key.starts_with(b"canary-")))
///     .to("{topic}.v2");
/// builder.build()?;
/// # Ok::<(), metamirror::TopologyError>(())
/// ```
// No field is visible outside `topology`, so a file can say nothing that code cannot.
#[derive(Clone)]
pub struct Stream {
    pub(super) sources: Sources,
    /// What a pattern leaves out.
    pub(super) exclude: Vec<NamePattern>,
    pub(super) mode: Mode,
    pub(super) predecessor: Option<String>,
    readers: Vec<Arc<dyn MessageContentReaderFactory>>,
    pub(super) operations: Vec<Operation>,
    pub(super) to: String,
    pub(super) dead_letters: String,
    pub(super) content_type: ContentType,
    pub(super) header_names: HeaderNames,
    pub(super) on_missing_id: MissingId,
    pub(super) subject: Option<String>,
    /// `build` copies these two in from the topology's builder.
    pub(super) default_subject: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) sole_schema: Option<SoleSchema>,
    pub(super) extras: ExtrasRules,
    pub(super) output: Output,
    /// What a topology file says about its records. It is empty for a stream in code.
    pub(super) definition: String,
    pub(super) code: Code,
    /// The file's keys for the settings that were set, for validation.
    set_keys: Vec<&'static str>,
    /// The first call that was wrong, with its key.
    pub(super) refusal: Option<(&'static str, String)>,
}

#[derive(Clone)]
pub(super) struct SoleSchema {
    pub text: String,
    pub parsed: Arc<Schema>,
}

/// # Topics
impl Stream {
    /// Leaves out the topics whose whole name matches, of those that the stream's pattern matches.
    /// It may be called several times.
    pub fn exclude(&mut self, pattern: &str) -> &mut Self {
        match NamePattern::new(pattern) {
            Ok(pattern) => self.exclude.push(pattern),
            Err(why) => self.refuse("exclude", why),
        }
        self
    }

    /// Names the mirror topic, and ends the stream's steps. `{topic}` stands for the source's name,
    /// and `{rest}` for what a pattern's `(?<rest>…)` matched. Default `{topic}.mirror`.
    ///
    /// A stream has one mirror, so a second call is refused.
    pub fn to(&mut self, template: impl Into<String>) -> &mut Self {
        let template = template.into();
        if self.is_set("to") {
            let first = self.to.clone();
            self.refuse("to", format_args!(
                "`to` is called twice, with `{first}` and `{template}`. A stream has one mirror; to write a source to several, run a topology for each"
            ));
        }
        self.to = template;
        self.mark_set("to")
    }

    /// Names the dead-letter topic, which streams may share. Default `{topic}.dlq`.
    pub fn dead_letters(&mut self, template: impl Into<String>) -> &mut Self {
        if self.is_set("dead_letters") {
            self.refuse(
                "dead_letters",
                "`dead_letters` is called twice, and a stream has one such topic",
            );
        }
        self.dead_letters = template.into();
        self.mark_set("dead_letters")
    }

    /// Leaves key, value and headers as they are, and adds only `metamirror.source`. `mode: copy` in a
    /// topology file. Such a stream has no readers and no steps.
    pub fn copy(&mut self) -> &mut Self {
        self.mode = Mode::Copy;
        self
    }

    /// Goes on in mirrors that the topology of this name has filled, once it has promoted them.
    pub fn after(&mut self, topology: impl Into<String>) -> &mut Self {
        self.predecessor = Some(topology.into());
        self
    }

    /// Names the version of this stream's code. Change it whenever the stream's output changes, so
    /// that earlier audits lapse. Without it, they lapse with every new build of the program.
    pub fn version(&mut self, version: impl Into<String>) -> &mut Self {
        self.code = Code::Version(version.into());
        self.mark_set("version")
    }
}

/// # Reading
impl Stream {
    /// Appends a reader. Without any, a stream has [`HeaderReader`](crate::reader::HeaderReader) and
    /// then [`BodyReader`](crate::reader::BodyReader).
    pub fn read_with<F: MessageContentReaderFactory + 'static>(&mut self, factory: F) -> &mut Self {
        self.readers.push(Arc::new(factory));
        self.mark_set("readers")
    }

    /// Says whether values are JSON or Avro.
    pub fn content_type(&mut self, content_type: ContentType) -> &mut Self {
        self.content_type = content_type;
        self.mark_set("content_type")
    }

    /// Renames Hermes' headers.
    pub fn header_names(&mut self, names: HeaderNames) -> &mut Self {
        self.header_names = names;
        self
    }

    /// Says what becomes of a record without an id.
    pub fn on_missing_id(&mut self, policy: MissingId) -> &mut Self {
        self.on_missing_id = policy;
        self.mark_set("on_missing_id")
    }

    /// Names the Avro subject. `{topic}` stands for the source's name, and `{name}`, the default,
    /// for that name without `_avro`.
    pub fn subject(&mut self, template: impl Into<String>) -> &mut Self {
        self.subject = Some(template.into());
        self
    }

    /// Gives the one Avro schema of all records, as the text of an `.avsc` file, with its id in the
    /// registry. [`ValueStyle::Confluent`] needs the id.
    pub fn schema(&mut self, text: &str, id: Option<i32>) -> &mut Self {
        match Schema::parse(text, &[]) {
            Ok(schema) => {
                let parsed = Arc::new(schema.registered(id, None));
                self.sole_schema = Some(SoleSchema { text: text.to_owned(), parsed });
            }
            Err(why) => self.refuse("schema", why),
        }
        self.mark_set("schema")
    }
}

/// # Extras
///
/// Names have no prefix and ignore case. In a list, a final `*` matches any ending.
impl Stream {
    /// Lets only these extras reach the mirror.
    pub fn allow_extras(
        &mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> &mut Self {
        self.extras.allow.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self.mark_set("extras")
    }

    /// Keeps these extras from the mirror, even if they are allowed.
    pub fn deny_extras(&mut self, names: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.extras.deny.extend(names.into_iter().map(Into::into));
        self.mark_set("extras")
    }

    /// Gives an extra another name on the mirror.
    pub fn rename_extra(&mut self, old: impl Into<String>, new: impl Into<String>) -> &mut Self {
        self.extras.rename.push((old.into(), new.into()));
        self.mark_set("extras")
    }

    /// Writes these extras without the prefix, spelled as they are here, as `traceparent` needs. An
    /// extra keeps its prefix where the record has another value under that name already.
    pub fn unprefixed_extras(
        &mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> &mut Self {
        self.extras.unprefixed.extend(names.into_iter().map(Into::into));
        self.mark_set("extras")
    }
}

/// # Output
impl Stream {
    /// Chooses what the mirror record's value, metadata headers and timestamp are.
    pub fn output(
        &mut self,
        value: ValueStyle,
        headers: HeaderStyle,
        timestamp: TimestampStyle,
    ) -> &mut Self {
        (self.output.value, self.output.headers, self.output.timestamp) =
            (value, headers, timestamp);
        self.mark_set("output")
    }

    /// Chooses how batches are compressed, in place of the property `compression.type`.
    pub fn compression(&mut self, compression: Compression) -> &mut Self {
        self.output.compression = Some(compression);
        self
    }

    /// Chooses what an Avro `__metadata` field becomes. `output.metadata` in a topology file.
    pub fn blank_metadata(&mut self, blank: BlankMetadata) -> &mut Self {
        self.output.metadata = blank;
        self.mark_set("output")
    }

    /// Sets the attributes that [`HeaderStyle::CloudEvents`] gives to a message that lacks them.
    pub fn cloudevents(&mut self, attributes: CloudEventsAttributes) -> &mut Self {
        self.output.cloudevents = attributes;
        self.mark_set("output")
    }
}

impl Stream {
    pub(super) fn new(sources: Sources) -> Self {
        Self {
            sources,
            exclude: Vec::new(),
            mode: Mode::default(),
            predecessor: None,
            readers: Vec::new(),
            operations: Vec::new(),
            to: "{topic}.mirror".into(),
            dead_letters: "{topic}.dlq".into(),
            content_type: ContentType::default(),
            header_names: HeaderNames::default(),
            on_missing_id: MissingId::default(),
            subject: None,
            default_subject: None,
            namespace: None,
            sole_schema: None,
            extras: ExtrasRules::default(),
            output: Output::default(),
            definition: String::new(),
            code: Code::Unversioned,
            set_keys: Vec::new(),
            refusal: None,
        }
    }

    /// Ties audits to a file's text instead of the executable, unless the file names code of the user's.
    /// It has no effect on records.
    pub(crate) fn define(&mut self, definition: String, has_code: bool) {
        self.definition = definition;
        if !has_code && !self.is_set("version") {
            self.code = Code::None;
        }
    }

    /// Whether the setting with this key has been made.
    pub(super) fn is_set(&self, key: &str) -> bool {
        self.set_keys.contains(&key)
    }

    pub(super) fn refuse(&mut self, key: &'static str, why: impl Display) {
        self.refusal.get_or_insert((key, why.to_string()));
    }

    pub(super) fn reads(&self, topic: &str) -> bool {
        match self.sources.compiled() {
            Some(pattern) => {
                pattern.matches(topic) && !self.exclude.iter().any(|other| other.matches(topic))
            }
            None => self.sources.listed().iter().any(|listed| listed == topic),
        }
    }

    pub(super) fn subject_template(&self) -> &str {
        self.subject.as_deref().or(self.default_subject.as_deref()).unwrap_or("{name}")
    }

    pub(super) fn lists_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    pub(super) fn readers(&self) -> Vec<Arc<dyn MessageContentReaderFactory>> {
        if self.lists_readers() || self.mode == Mode::Copy {
            return self.readers.clone();
        }
        vec![Arc::new(NamedReader::headers()), Arc::new(NamedReader::body())]
    }

    pub(super) fn reader_names(&self) -> Vec<String> {
        self.readers().iter().map(|factory| factory.name().to_owned()).collect()
    }

    fn mark_set(&mut self, key: &'static str) -> &mut Self {
        self.set_keys.push(key);
        self
    }
}
