//! Feeds a file's streams to the public topology builder, which owns every rule about them.

use std::path::Path;

use serde_json::json;

use super::conditions::Condition;
use super::error::Result;
use super::file;
use super::fingerprint::stream_definition;
use super::plugins::Plugins;
use super::tree::Node;
use crate::reader::MessageContentReaderFactory;
use crate::text_file;
use crate::topology::{Mode, Stream, Topology, TopologyBuilder};

pub(super) struct Streams<'a> {
    /// Of the topology.
    pub name: &'a str,
    /// The program's own streams, which come before the file's.
    pub in_code: &'a [Topology],
    pub plugins: &'a Plugins,
    pub schemas: &'a file::Schemas,
    pub folder: &'a Path,
    pub across_clusters: bool,
}

impl Streams<'_> {
    /// `list` is the node that `streams` was read from.
    pub fn build(&self, streams: Vec<file::Stream>, list: &Node) -> Result<Topology> {
        let mut builder = Topology::builder_from(self.in_code, self.name, self.across_clusters);
        if let Some(template) = &self.schemas.subject {
            builder.default_subject(template);
        }
        if let Some(namespace) = &self.schemas.namespace {
            builder.namespace(namespace);
        }
        for (stream, node) in streams.into_iter().zip(list.items()) {
            self.add(&mut builder, stream, node)?;
        }
        let in_code = self.in_code.iter().map(Topology::stream_count).sum();
        builder.build().map_err(|error| match error.place {
            Some((index, key)) if index >= in_code => {
                list.items()[index - in_code].near(key).error(error)
            }
            Some(_) => list.error(format_args!("in a stream of this program's own: {error}")),
            None => list.error(error),
        })
    }

    fn add(
        &self,
        builder: &mut TopologyBuilder,
        mut file: file::Stream,
        node: &Node,
    ) -> Result<()> {
        let stream = match (file.from.take(), file.from_pattern.take()) {
            (Some(topics), None) => builder.stream(topics),
            (None, Some(pattern)) => builder.stream_pattern(&pattern),
            _ => return Err(node.error("a stream needs either `from` or `from_pattern`")),
        };
        let mut definition =
            vec![stream_definition(node), json!([self.schemas.subject, self.schemas.namespace])];
        if let Some(text) = self.read_schema(&file, node)? {
            stream.schema(&text, file.schema_id);
            definition.push(json!(text));
        }
        let has_own_reader =
            file.readers.is_some() && self.add_readers(stream, node.near("readers"))?;
        add_filters(stream, &mut file, node)?;
        let steps = if file.steps.is_some() { node.near("steps").items() } else { &[] };
        for entry in steps {
            self.plugins.add_step(entry, stream)?;
        }
        if let Some(extras) = file.extras.take() {
            node.near("extras").refuse_blanks()?;
            set_extras(stream, extras);
        }
        if let Some(output) = file.output.take() {
            set_output(stream, output);
        }
        set_plain_keys(stream, file);
        stream.define(json!(definition).to_string(), has_own_reader || !steps.is_empty());
        Ok(())
    }

    fn read_schema(&self, file: &file::Stream, node: &Node) -> Result<Option<String>> {
        match (&file.schema, file.schema_id) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(node.near("schema_id").error("`schema_id` goes with `schema`")),
            (Some(path), _) => text_file::locate(self.folder, path)
                .and_then(|path| text_file::read(&path))
                .map(Some)
                .map_err(|error| node.near("schema").error(error)),
        }
    }

    /// Returns whether one of them is the program's own.
    fn add_readers(&self, stream: &mut Stream, list: &Node) -> Result<bool> {
        if list.items().is_empty() {
            return Err(list.error("no reader is listed"));
        }
        let mut has_own = false;
        for entry in list.items() {
            let reader = self.plugins.reader(entry)?;
            has_own |= !self.plugins.is_built_in(reader.name());
            stream.read_with(reader);
        }
        Ok(has_own)
    }
}

fn add_filters(stream: &mut Stream, file: &mut file::Stream, node: &Node) -> Result<()> {
    if let Some(all) = validated(file.keep.take(), node.near("keep"))? {
        // Filters see a tombstone only when an audit asks whether 0.1.0 dropped it, which `keep` never did.
        stream.filter(move |message| {
            message.value().is_none() || all.iter().all(|condition| condition.holds(message))
        });
    }
    if let Some(any) = validated(file.drop.take(), node.near("drop"))? {
        stream.filter_not(move |message| any.iter().any(|condition| condition.holds(message)));
    }
    Ok(())
}

fn validated(conditions: Option<Vec<Condition>>, list: &Node) -> Result<Option<Vec<Condition>>> {
    for (condition, node) in conditions.iter().flatten().zip(list.items()) {
        node.refuse_blanks()?;
        condition.validate().map_err(|error| node.error(error))?;
    }
    Ok(conditions)
}

fn set_extras(stream: &mut Stream, extras: file::Extras) {
    if let Some(names) = extras.allow {
        stream.allow_extras(names);
    }
    stream.deny_extras(extras.deny.unwrap_or_default());
    for (old, new) in extras.rename.unwrap_or_default() {
        stream.rename_extra(old, new);
    }
    stream.unprefixed_extras(extras.unprefixed.unwrap_or_default());
}

fn set_output(stream: &mut Stream, output: file::Output) {
    let file::Output { value, headers, timestamp, compression, metadata, cloudevents } = output;
    if value.is_some() || headers.is_some() || timestamp.is_some() {
        stream.output(
            value.unwrap_or_default(),
            headers.unwrap_or_default(),
            timestamp.unwrap_or_default(),
        );
    }
    if let Some(compression) = compression {
        stream.compression(compression);
    }
    if let Some(blank) = metadata {
        stream.blank_metadata(blank);
    }
    if let Some(attributes) = cloudevents {
        stream.cloudevents(attributes);
    }
}

/// It calls `to`, after which a stream takes no more steps.
fn set_plain_keys(stream: &mut Stream, file: file::Stream) {
    for names in file.exclude.into_iter().flatten() {
        stream.exclude(names.0.text());
    }
    if file.mode == Some(Mode::Copy) {
        stream.copy();
    }
    if let Some(predecessor) = file.after {
        stream.after(predecessor);
    }
    if let Some(content_type) = file.content_type {
        stream.content_type(content_type);
    }
    if let Some(names) = file.header_names {
        stream.header_names(names);
    }
    if let Some(policy) = file.on_missing_id {
        stream.on_missing_id(policy);
    }
    if let Some(template) = file.subject {
        stream.subject(template);
    }
    if let Some(version) = file.version {
        stream.version(version);
    }
    if let Some(template) = file.dead_letters {
        stream.dead_letters(template);
    }
    if let Some(template) = file.to {
        stream.to(template);
    }
}
