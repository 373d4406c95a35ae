//! The checks that keep a topology unambiguous.

use std::collections::HashMap;
use std::sync::Arc;

use super::normalize::is_reserved;
use super::routing::{TOPIC, source_in};
use super::stream::{Mode, Sources};
use super::{Route, Shared, Stream, Topology, TopologyError, ValueStyle};
use crate::pattern::NamePattern;

const MAX_TOPIC_LENGTH: usize = 249;
/// A copy reads nothing in its records, and changes nothing in them.
const NOT_FOR_A_COPY: [&str; 7] =
    ["content_type", "readers", "on_missing_id", "schema", "extras", "version", "output"];

/// The topology file's key for the part at fault, and what is wrong with it.
type Fault = (&'static str, String);

impl Topology {
    pub(super) fn validate(&self) -> Result<(), TopologyError> {
        if self.streams.is_empty() {
            return Err(TopologyError::new("a topology needs at least one stream"));
        }
        let mut listed = HashMap::new();
        for (index, stream) in self.streams.iter().enumerate() {
            validate_stream(stream, &self.shared)
                .map_err(|(key, message)| TopologyError::at(index, key, message))?;
            for (key, template) in [("to", &stream.to), ("dead_letters", &stream.dead_letters)] {
                if template == TOPIC && !self.shared.across_clusters {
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
                let route = Route::new(topic, stream, &self.shared);
                for (key, output) in [("to", &route.mirror), ("dead_letters", &route.dead_letters)]
                {
                    if !self.shared.across_clusters && self.leads_to(output, topic, listed.len()) {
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
            clash.or((loops && !self.shared.across_clusters)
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

fn validate_stream(stream: &Stream, shared: &Shared) -> Result<(), Fault> {
    if let Some(refusal) = &stream.refusal {
        return Err(refusal.clone());
    }
    validate_topics(stream)?;
    if stream
        .predecessor
        .as_ref()
        .is_some_and(|other| other.is_empty() || Some(other) == shared.name.as_ref())
    {
        return Err(("after", "`after` is the name of another topology".into()));
    }
    if stream.mode == Mode::Copy {
        refuse_what_a_copy_ignores(stream)?;
    }
    validate_schemas(stream)?;
    validate_headers(stream)
}

fn refuse_what_a_copy_ignores(stream: &Stream) -> Result<(), Fault> {
    let (key, what) = match NOT_FOR_A_COPY.into_iter().find(|key| stream.is_set(key)) {
        Some(key) => (key, format!("`{key}`")),
        None if stream.operations.is_empty() => return Ok(()),
        None => ("mode", "a filter or another step".into()),
    };
    Err((key, format!("{what} does not go with `mode: copy`, which leaves records as they are")))
}

fn validate_topics(stream: &Stream) -> Result<(), Fault> {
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
    Ok(())
}

fn validate_schemas(stream: &Stream) -> Result<(), Fault> {
    let template = stream.subject_template();
    let subject = template.replace(TOPIC, "t").replace("{name}", "n");
    if subject.is_empty() || subject.contains(['{', '}']) {
        let why =
            format!("`{template}` is not a subject: only `{TOPIC}` and `{{name}}` are filled in");
        return Err(("subject", why));
    }
    let lacks_id = stream.sole_schema.as_ref().is_some_and(|sole| sole.parsed.id().is_none());
    if lacks_id && stream.output.value == ValueStyle::Confluent {
        let why = "`value: confluent` writes the schema's id, so `schema_id` is needed";
        return Err(("schema", why.into()));
    }
    Ok(())
}

fn validate_headers(stream: &Stream) -> Result<(), Fault> {
    let names = stream.header_names.fields();
    let repeats = (1..names.len()).any(|index| names[..index].contains(&names[index]));
    if repeats || names.contains(&"") || stream.header_names.extras_prefix.is_empty() {
        return Err(("header_names", "header names must differ and none may be empty".into()));
    }
    stream.extras.validate(&stream.header_names.extras_prefix).map_err(|why| ("extras", why))?;
    let mut unprefixed = stream.extras.unprefixed.iter();
    if let Some(name) = unprefixed.find(|name| is_reserved(stream, name.as_bytes())) {
        return Err((
            "extras",
            format!(
                "`{name}` cannot go without its prefix, since that header is metamirror's to write"
            ),
        ));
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
