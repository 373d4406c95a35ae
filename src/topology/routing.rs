//! Which stream reads a topic, and where it writes.

use std::collections::HashSet;
use std::sync::Arc;

use super::stream::{Code, Mode, Sources};
use super::{Compression, HeaderStyle, Shared, Stream, TimestampStyle, Topology, ValueStyle};
use crate::avro::{BlankMetadata, Fixed, KnownSchemas, Subjects, TopicSubjects};
use crate::batch::Codec;
use crate::pattern::{literal_prefixes, unfill};
use crate::reader::{ContentType, Rules, Topic};
use crate::record::Record;

pub(super) const TOPIC: &str = "{topic}";

/// A source topic with its stream and its output topics.
#[derive(Clone)]
pub(crate) struct Route {
    pub source: Arc<str>,
    pub mirror: Arc<str>,
    pub dead_letters: Arc<str>,
    pub(super) stream: Arc<Stream>,
    shared: Arc<Shared>,
}

impl Route {
    pub(super) fn new(source: &str, stream: &Arc<Stream>, shared: &Arc<Shared>) -> Self {
        let output = |template: &str| {
            let template = template.replace(TOPIC, source);
            match stream.sources.compiled() {
                Some(pattern) if template.contains('{') => pattern.fill(&template, source).into(),
                _ => template.into(),
            }
        };
        Self {
            source: source.into(),
            mirror: output(&stream.to),
            dead_letters: output(&stream.dead_letters),
            stream: Arc::clone(stream),
            shared: Arc::clone(shared),
        }
    }

    pub fn subject(&self) -> String {
        self.fill(self.stream.subject_template())
    }

    /// Whether the mirror gets the ids of another registry.
    pub fn translates_ids(&self) -> bool {
        self.shared.translates_ids
    }

    pub fn subjects(&self) -> TopicSubjects {
        TopicSubjects {
            topic: self.source.to_string(),
            subject: self.subject(),
            is_named: self.stream.subject.is_some(),
        }
    }

    pub fn is_copy(&self) -> bool {
        self.stream.mode == Mode::Copy
    }

    /// The topology that has filled the mirror before this one.
    pub fn predecessor(&self) -> Option<&str> {
        self.stream.predecessor.as_deref()
    }

    /// The name by which its records are told from a predecessor's.
    pub fn writer(&self) -> Option<&str> {
        self.predecessor().map(|_| self.shared.name.as_deref().unwrap_or("unnamed"))
    }

    pub fn definition(&self) -> String {
        self.stream_definition() + if self.translates_ids() { " target.schemas" } else { "" }
    }

    fn stream_definition(&self) -> String {
        let stream = &*self.stream;
        if !stream.definition.is_empty() {
            return stream.definition.clone();
        }
        // A program's version stands for its readers and steps. What it has only set is seen here.
        let output = &stream.output;
        let styles = (output.value, output.headers, output.timestamp, output.metadata);
        let reading =
            (stream.mode, &stream.header_names, stream.on_missing_id, stream.content_type);
        let sole_schema = stream.sole_schema.as_ref().map(|sole| (&sole.text, sole.parsed.id()));
        let schemas = (self.stream.subject_template(), &self.stream.namespace, sole_schema);
        format!(
            "{:?}",
            (styles, &output.cloudevents, &stream.extras, reading, schemas, self.writer())
        )
    }

    /// A hash of the definition, and of the version that a program has given its code.
    pub fn fingerprint(&self) -> u64 {
        let version = self.code_version(String::new).unwrap_or_default();
        xxhash_rust::xxh3::xxh3_64(format!("{} {version}", self.definition()).as_bytes())
    }

    /// `None` for a stream without code of the user's. `unversioned` stands in for a missing version.
    pub fn code_version(&self, unversioned: impl FnOnce() -> String) -> Option<String> {
        match &self.stream.code {
            Code::None => None,
            Code::Unversioned => Some(unversioned()),
            Code::Version(version) => Some(version.clone()),
        }
    }

    pub fn reader_names(&self) -> Vec<String> {
        self.stream.reader_names()
    }

    pub fn lists_readers(&self) -> bool {
        self.stream.lists_readers()
    }

    pub fn has_filter(&self) -> bool {
        self.stream.operations.iter().any(|operation| operation.kind.is_filter())
    }

    /// Whether every record needs a schema from the subject.
    pub fn needs_subject(&self) -> bool {
        let by_name =
            self.stream.content_type == ContentType::Auto && self.source.ends_with("_avro");
        !self.is_copy()
            && self.stream.sole_schema.is_none()
            && (by_name || self.stream.content_type == ContentType::Avro)
    }

    /// The message id of a record that this route wrote.
    pub fn id_of<'r>(&self, mirrored: &'r Record) -> Option<&'r [u8]> {
        if self.is_copy() {
            return None;
        }
        mirrored.header(match self.stream.output.headers {
            HeaderStyle::Hermes => &self.stream.header_names.id,
            HeaderStyle::Text => "messageId",
            HeaderStyle::CloudEvents => "ce_id",
        })
    }

    pub fn keeps_timestamps(&self) -> bool {
        self.stream.output.timestamp == TimestampStyle::Source
    }

    /// What output is compressed with; `None` keeps each source batch's codec. `default` is for a
    /// stream that does not say.
    pub fn codec(&self, default: Option<Codec>) -> Option<Codec> {
        match self.stream.output.compression {
            None => default,
            Some(Compression::Source) => None,
            Some(Compression::None) => Some(Codec::None),
            Some(Compression::Gzip) => Some(Codec::Gzip),
            Some(Compression::Snappy) => Some(Codec::Snappy),
            Some(Compression::Lz4) => Some(Codec::Lz4),
            Some(Compression::Zstd) => Some(Codec::Zstd),
        }
    }

    /// How values are written; `None` if a user's step decides.
    pub fn value_style(&self) -> Option<ValueStyle> {
        if self.is_copy() {
            return Some(ValueStyle::Original);
        }
        (!self.stream.maps_values()).then_some(self.stream.output.value)
    }

    /// Fills in `{topic}` and `{name}`.
    pub(super) fn fill(&self, template: &str) -> String {
        let name = self.source.strip_suffix("_avro").unwrap_or(&self.source);
        let without = |namespace: &str| {
            let rest = name.strip_prefix(namespace)?;
            let ends_in_separator = namespace.ends_with(['.', '_', '-']);
            rest.strip_prefix('_').or(ends_in_separator.then_some(rest))
        };
        let name = self.stream.namespace.as_deref().and_then(without).unwrap_or(name);
        template.replace(TOPIC, &self.source).replace("{name}", name)
    }

    /// Only a bare value can be taken for a prefixed one.
    pub(super) fn blank_metadata(&self, rules: Rules) -> BlankMetadata {
        let output = &self.stream.output;
        match output.metadata {
            BlankMetadata::Auto if output.value != ValueStyle::Bare || rules == Rules::Earlier => {
                BlankMetadata::Null
            }
            chosen => chosen,
        }
    }

    pub(super) fn topic(&self, subjects: &dyn Subjects) -> Topic {
        Topic {
            name: self.source.to_string(),
            content_type: match (self.stream.content_type, &self.stream.sole_schema) {
                (ContentType::Auto, Some(_)) => ContentType::Avro,
                (content_type, _) => content_type,
            },
            header_names: self.stream.header_names.clone(),
            blank_metadata: self.blank_metadata(Rules::Current),
            rules: Rules::Current,
            schemas: match self.stream.sole_schema.as_ref().map(|sole| Arc::clone(&sole.parsed)) {
                None => subjects.subject(&self.subject()),
                sole => Arc::new(Fixed(Arc::new(KnownSchemas { sole, ..KnownSchemas::default() }))),
            },
        }
    }
}

impl Topology {
    /// A stream that lists the topic comes first, then the first pattern that matches.
    pub(crate) fn route(&self, topic: &str) -> Option<Route> {
        let lists =
            |stream: &&Arc<Stream>| stream.sources.listed().iter().any(|listed| listed == topic);
        let by_pattern = || {
            let stream = self.streams.iter().find(|stream| stream.reads(topic))?;
            let is_own = !self.shared.across_clusters && self.writes(topic);
            (!topic.starts_with("__") && !is_own).then_some(stream)
        };
        let stream = self.streams.iter().find(lists).or_else(by_pattern)?;
        Some(Route::new(topic, stream, &self.shared))
    }

    /// Those of these existing topics that a stream reads. A template with a pattern's groups does
    /// not tell which source gave a name, so its outputs are known only from the real sources.
    pub(crate) fn sources_among(&self, mut topics: Vec<String>) -> Vec<String> {
        let mut outputs = HashSet::new();
        topics.retain(|topic| {
            let Some(route) = self.route(topic) else { return false };
            let own = [route.mirror, route.dead_letters];
            outputs.extend(
                own.into_iter().filter(|name| !self.shared.across_clusters && **name != **topic),
            );
            true
        });
        topics.retain(|topic| !outputs.contains(&**topic));
        topics
    }

    /// Each pattern as it was written, with what every name that it matches starts with.
    pub(crate) fn pattern_prefixes(&self) -> Vec<(&str, String)> {
        let mut prefixes = Vec::new();
        for stream in self.streams.iter() {
            if let Sources::Pattern(text, _) = &stream.sources {
                prefixes.extend(literal_prefixes(text).into_iter().map(|prefix| (&**text, prefix)));
            }
        }
        prefixes
    }

    /// The source that would have this mirror, where the name alone tells.
    pub(crate) fn source_of(&self, mirror: &str) -> Option<Route> {
        let sources = self.streams.iter().filter_map(|stream| source_in(&stream.to, mirror));
        sources.filter_map(|source| self.route(source)).find(|route| *route.mirror == *mirror)
    }

    /// Whether this may be the mirror of a source that only its records name.
    pub(crate) fn may_hide_source(&self, mirror: &str) -> bool {
        self.streams.iter().any(|stream| {
            let ends = stream.to.split_once('{').zip(stream.to.rsplit_once('}'));
            !stream.to.contains(TOPIC)
                && ends.is_some_and(|((start, _), (_, end))| {
                    mirror.starts_with(start) && mirror.ends_with(end)
                })
        })
    }

    fn writes(&self, topic: &str) -> bool {
        self.streams.iter().any(|stream| {
            [&stream.to, &stream.dead_letters].into_iter().any(|template| {
                template == topic || source_in(template, topic).is_some_and(|s| stream.reads(s))
            })
        })
    }
}

/// The source for which `template` gives `topic`.
pub(super) fn source_in<'t>(template: &str, topic: &'t str) -> Option<&'t str> {
    unfill(template, TOPIC, topic)
}
