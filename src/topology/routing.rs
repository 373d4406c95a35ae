//! Which stream reads a topic and where it writes, and the checks that keep that unambiguous.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::stream::{Code, Mode, Sources};
use super::{
    Compression, HeaderStyle, Stream, TimestampStyle, Topology, TopologyError, ValueStyle,
};
use crate::avro::{BlankMetadata, Fixed, KnownSchemas, Subjects, TopicSubjects};
use crate::batch::Codec;
use crate::pattern::{NamePattern, literal_prefixes, unfill};
use crate::reader::{ContentType, Rules, Topic};
use crate::record::Record;

const TOPIC: &str = "{topic}";
const MAX_TOPIC_LENGTH: usize = 249;

/// A source topic with its stream and its output topics.
#[derive(Clone)]
pub(crate) struct Route {
    pub source: Arc<str>,
    pub mirror: Arc<str>,
    pub dead_letters: Arc<str>,
    /// The mirror gets the ids of another registry.
    pub translates_ids: bool,
    pub(super) stream: Arc<Stream>,
}

impl Route {
    fn new(source: &str, stream: &Arc<Stream>) -> Self {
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
            translates_ids: false,
            stream: Arc::clone(stream),
        }
    }

    pub fn subject(&self) -> String {
        self.fill(&self.stream.subject)
    }

    pub fn subjects(&self) -> TopicSubjects {
        TopicSubjects {
            topic: self.source.to_string(),
            subject: self.subject(),
            is_named: self.stream.names_subject,
        }
    }

    pub fn is_copy(&self) -> bool {
        self.stream.mode == Mode::Copy
    }

    /// The topology that has filled the mirror before this one.
    pub fn predecessor(&self) -> Option<&str> {
        Some(&self.stream.after.as_ref()?.predecessor)
    }

    /// The name by which its records are told from a predecessor's.
    pub fn writer(&self) -> Option<&str> {
        Some(&self.stream.after.as_ref()?.writer)
    }

    pub fn definition(&self) -> String {
        self.stream_definition() + if self.translates_ids { " target.schemas" } else { "" }
    }

    fn stream_definition(&self) -> String {
        let Stream {
            definition, output, header_names, on_missing_id, content_type, subject, ..
        } = &*self.stream;
        if !definition.is_empty() {
            return definition.clone();
        }
        // A program's version stands for its readers and steps. What it has only set is seen here.
        let styles = (output.value, output.headers, output.timestamp);
        format!("{styles:?} {header_names:?} {on_missing_id:?} {content_type:?} {subject}")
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
        self.stream.readers().into_iter().map(|(name, _)| name).collect()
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
            schemas: match self.stream.sole_schema.clone() {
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
            let is_own = !self.across_clusters && self.writes(topic);
            (!topic.starts_with("__") && !is_own).then_some(stream)
        };
        self.streams.iter().find(lists).or_else(by_pattern).map(|stream| Route {
            translates_ids: self.translates_ids,
            ..Route::new(topic, stream)
        })
    }

    /// Those of these existing topics that a stream reads. A template with a pattern's groups does
    /// not tell which source gave a name, so its outputs are known only from the real sources.
    pub(crate) fn sources_among(&self, mut topics: Vec<String>) -> Vec<String> {
        let mut outputs = HashSet::new();
        topics.retain(|topic| {
            let Some(route) = self.route(topic) else { return false };
            let own = [route.mirror, route.dead_letters];
            outputs
                .extend(own.into_iter().filter(|name| !self.across_clusters && **name != **topic));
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

    pub(super) fn validate(&self) -> Result<(), TopologyError> {
        if self.streams.is_empty() {
            return Err(TopologyError::new("a topology needs at least one stream"));
        }
        let mut listed = HashMap::new();
        for (index, stream) in self.streams.iter().enumerate() {
            validate_stream(stream)
                .map_err(|(key, message)| TopologyError::at(index, key, message))?;
            for (key, template) in [("to", &stream.to), ("dead_letters", &stream.dead_letters)] {
                if template == TOPIC && !self.across_clusters {
                    return Err(TopologyError::at(
                        index,
                        key,
                        format_args!("a loop: `{TOPIC}` writes to the source itself"),
                    ));
                }
            }
            for topic in stream.sources.listed() {
                if listed.insert(topic, index).is_some() {
                    return Err(TopologyError::at(
                        index,
                        "from",
                        format_args!("`{topic}` is a source twice"),
                    ));
                }
            }
        }
        let mut outputs = Outputs::default();
        for (index, stream) in self.streams.iter().enumerate() {
            for topic in stream.sources.listed() {
                let route = Route::new(topic, stream);
                for (key, output) in [("to", &route.mirror), ("dead_letters", &route.dead_letters)]
                {
                    if !self.across_clusters && self.leads_to(output, topic, listed.len()) {
                        let message = format!(
                            "a loop: what is read from `{topic}` goes to `{output}` and is read from `{topic}` again"
                        );
                        return Err(TopologyError::at(index, key, message));
                    }
                }
                let rivals = self.streams.iter().filter_map(|s| source_in(&s.to, &route.mirror));
                let rivals = rivals.filter(|rival| !listed.keys().any(|topic| topic == rival));
                (rivals.filter_map(|rival| self.route(rival)).chain([route.clone()]))
                    .try_for_each(|route| outputs.claim(&route))
                    .map_err(|message| TopologyError::at(index, "to", message))?;
            }
        }
        Ok(())
    }

    /// Whether records on `from` end up on `topic` within `hops` streams.
    fn leads_to(&self, from: &str, topic: &str, hops: usize) -> bool {
        let mut reached = vec![Arc::<str>::from(from)];
        for _ in 0..hops {
            if reached.iter().any(|name| **name == *topic) {
                return true;
            }
            let routes = reached.iter().filter_map(|name| self.route(name));
            reached = routes.flat_map(|route| [route.mirror, route.dead_letters]).collect();
            reached.sort();
            reached.dedup();
        }
        false
    }

    /// Routes the topics that exist. Patterns can only be checked against real names, so a route
    /// may come with the reason why it cannot be used.
    pub(crate) fn routes<'t>(
        &self,
        topics: impl IntoIterator<Item = &'t str>,
    ) -> Vec<(Route, Option<String>)> {
        let routes: Vec<_> = topics.into_iter().filter_map(|topic| self.route(topic)).collect();
        // Claimed in both directions, so that both sides of a clash stop, whichever came first.
        let (mut forwards, mut backwards) = (Outputs::default(), Outputs::default());
        let mut later: Vec<_> =
            routes.iter().rev().map(|route| backwards.claim(route).err()).collect();
        let mut check = |route: &Route| {
            let clash = forwards.claim(route).err().or(later.pop().flatten());
            let loops = route.mirror == route.source || route.dead_letters == route.source;
            let source = &route.source;
            clash.or((loops && !self.across_clusters)
                .then(|| format!("a loop: `{source}` would be written to itself")))
        };
        routes.into_iter().map(|route| (route.clone(), check(&route))).collect()
    }
}

/// Who writes to each output topic, and whether as its mirror.
#[derive(Default)]
struct Outputs(HashMap<Arc<str>, (Arc<str>, bool)>);

impl Outputs {
    fn claim(&mut self, route: &Route) -> Result<(), String> {
        for (topic, as_mirror) in [(&route.mirror, true), (&route.dead_letters, false)] {
            check_topic_name(topic)?;
            let source = &route.source;
            match self.0.insert(Arc::clone(topic), (Arc::clone(source), as_mirror)) {
                Some((other, true)) if as_mirror && other != *source => {
                    return Err(format!(
                        "two sources for one mirror: `{other}` and `{source}` both go to `{topic}`"
                    ));
                }
                Some((_, was_mirror)) if was_mirror != as_mirror => {
                    return Err(format!("`{topic}` is both a mirror and a dead-letter topic"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn validate_stream(stream: &Stream) -> Result<(), (&'static str, String)> {
    let mut placeholders =
        stream.sources.compiled().map(NamePattern::placeholders).unwrap_or_default();
    placeholders.push(TOPIC.into());
    match &stream.sources {
        Sources::Listed(_) if !stream.exclude.is_empty() => {
            return Err(("exclude", "`exclude` goes with `from_pattern`".into()));
        }
        Sources::Listed(topics) if topics.is_empty() => {
            return Err(("from", "no topic is listed".into()));
        }
        Sources::Listed(topics) => {
            topics.iter().try_for_each(|t| check_topic_name(t)).map_err(|e| ("from", e))?
        }
        Sources::Pattern(_, Err(error)) => return Err(("from_pattern", error.to_string())),
        Sources::Pattern(..) if !placeholders.iter().any(|name| stream.to.contains(name)) => {
            let message = "two sources for one mirror: a pattern can match many topics, so `to` needs `{topic}` or a named group of the pattern";
            return Err(("to", message.into()));
        }
        Sources::Pattern(..) if stream.to == stream.dead_letters => {
            return Err((
                "to",
                format!("`{}` is both a mirror and a dead-letter topic", stream.to),
            ));
        }
        Sources::Pattern(..) => {}
    }
    for (key, template) in [("to", &stream.to), ("dead_letters", &stream.dead_letters)] {
        let mut example = template.clone();
        for placeholder in &placeholders {
            example = example.replacen(placeholder, "t", 1);
        }
        if check_topic_name(&example).is_err() {
            let allowed = placeholders.join("` and `");
            let message = format!(
                "`{template}` is not a topic name: {NAME_RULE}, and `{allowed}` at most once"
            );
            return Err((key, message));
        }
    }
    let subject = stream.subject.replace(TOPIC, "t").replace("{name}", "n");
    if subject.is_empty() || subject.contains(['{', '}']) {
        return Err((
            "subject",
            format!(
                "`{}` is not a subject: only `{TOPIC}` and `{{name}}` are filled in",
                stream.subject
            ),
        ));
    }
    let names = stream.header_names.fields();
    let repeats = (1..names.len()).any(|index| names[..index].contains(&names[index]));
    if repeats || names.contains(&"") || stream.header_names.extras_prefix.is_empty() {
        return Err(("header_names", "header names must differ and none may be empty".into()));
    }
    Ok(())
}

const NAME_RULE: &str = "use up to 249 ASCII letters, digits, `.`, `_` and `-`";

fn check_topic_name(name: &str) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name.len() > MAX_TOPIC_LENGTH
        || matches!(name, "" | "." | "..")
        || !name.bytes().all(is_legal)
    {
        return Err(format!("`{}` is not a topic name: {NAME_RULE}", name.escape_debug()));
    }
    Ok(())
}

/// The source for which `template` gives `topic`.
fn source_in<'t>(template: &str, topic: &'t str) -> Option<&'t str> {
    unfill(template, TOPIC, topic)
}
