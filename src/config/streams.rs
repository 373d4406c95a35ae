//! Feeds a file's streams to the topology builder.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::conditions::Condition;
use super::error::Result;
use super::file;
use super::fingerprint::stream_definition;
use super::readers::Readers;
use super::tree::Node;
use crate::avro::Schema;
use crate::topology::{After, Mode, Topology, TopologyBuilder, ValueStyle};

/// A copy reads nothing in its records, and changes nothing in them.
const NOT_FOR_A_COPY: [&str; 10] = [
    "content_type",
    "readers",
    "on_missing_id",
    "schema",
    "schema_id",
    "keep",
    "drop",
    "extras",
    "version",
    "output",
];

pub(super) struct Streams<'a> {
    /// Of the topology.
    pub name: &'a str,
    pub readers: &'a Readers,
    pub schemas: &'a file::Schemas,
    pub folder: &'a Path,
    pub across_clusters: bool,
}

impl Streams<'_> {
    /// `list` is the node that `streams` was read from.
    pub fn build(&self, streams: Vec<file::Stream>, list: &Node) -> Result<Topology> {
        let mut builder = Topology::builder();
        if self.across_clusters {
            builder.across_clusters();
        }
        for (stream, node) in streams.into_iter().zip(list.items()) {
            self.add(&mut builder, stream, node)?;
        }
        builder.build().map_err(|error| {
            error.place.map_or(list, |(index, key)| list.items()[index].near(key)).error(error)
        })
    }

    fn add(&self, builder: &mut TopologyBuilder, file: file::Stream, node: &Node) -> Result<()> {
        let stream = match (file.from, file.from_pattern) {
            (Some(topics), None) => builder.stream(topics),
            (None, Some(pattern)) => builder.stream_pattern(&pattern),
            _ => return Err(node.error("a stream needs either `from` or `from_pattern`")),
        };
        stream.exclude = file.exclude.into_iter().flatten().map(|names| names.0).collect();
        if let Some(template) = file.to {
            stream.to(template);
        }
        if let Some(template) = file.dead_letters {
            stream.dead_letters(template);
        }
        if let Some(template) = file.subject.as_ref().or(self.schemas.subject.as_ref()) {
            stream.subject(template);
        }
        stream.names_subject = file.subject.is_some();
        stream.mode = file.mode.unwrap_or_default();
        if stream.mode == Mode::Copy {
            refuse_what_a_copy_ignores(node)?;
        }
        if let Some(predecessor) = file.after {
            if predecessor.is_empty() || predecessor == self.name {
                return Err(node.near("after").error("`after` is the name of another topology"));
            }
            stream.after = Some(After { predecessor, writer: self.name.into() });
        }
        stream.namespace.clone_from(&self.schemas.namespace);
        let header_names = file.header_names.unwrap_or_default();
        stream.extras = file.extras.unwrap_or_default();
        node.get("extras").map_or(Ok(()), Node::refuse_blanks)?;
        stream
            .extras
            .validate(&header_names.extras_prefix)
            .map_err(|why| node.near("extras").error(why))?;
        let file::Output { value, headers, timestamp, cloudevents, compression, metadata } =
            file.output.unwrap_or_default();
        stream.output.compression = compression;
        stream.output.metadata = metadata.unwrap_or_default();
        stream.output.cloudevents = cloudevents.unwrap_or_default();
        stream
            .content_type(file.content_type.unwrap_or_default())
            .header_names(header_names)
            .on_missing_id(file.on_missing_id.unwrap_or_default())
            .output(
                value.unwrap_or_default(),
                headers.unwrap_or_default(),
                timestamp.unwrap_or_default(),
            );

        let mut definition =
            vec![stream_definition(node), json!([self.schemas.subject, self.schemas.namespace])];
        let mut has_code = false;
        if file.readers.is_some() {
            let list = node.near("readers");
            if list.items().is_empty() {
                return Err(list.error("no reader is listed"));
            }
            for entry in list.items() {
                let (name, factory) = self.readers.build(entry)?;
                has_code |= !self.readers.is_built_in(name);
                stream.read_with_named(name, factory);
            }
        }

        match (file.schema, file.schema_id) {
            (None, Some(_)) => {
                return Err(node.near("schema_id").error("`schema_id` goes with `schema`"));
            }
            (Some(_), None) if value == Some(ValueStyle::Confluent) => {
                return Err(node
                    .near("schema")
                    .error("`value: confluent` writes the schema's id, so `schema_id` is needed"));
            }
            (Some(path), id) => {
                let node = node.near("schema");
                let text = crate::text_file::locate(self.folder, &path)
                    .and_then(|path| crate::text_file::read(&path))
                    .map_err(|error| node.error(error))?;
                let schema = Schema::parse(&text, &[])
                    .map_err(|error| node.error(format_args!("{}: {error}", path.display())))?;
                definition.push(json!(text));
                stream.sole_schema = Some(Arc::new(schema.registered(id, None)));
            }
            (None, None) => {}
        }

        stream.define(json!(definition).to_string(), has_code);
        if let Some(version) = file.version {
            stream.version(version);
        }

        if let Some(all) = validated(file.keep, node.near("keep"))? {
            // A tombstone has no body to meet a condition with, and without it a key would live on.
            stream.filter(move |message| {
                message.value().is_none() || all.iter().all(|condition| condition.holds(message))
            });
        }
        if let Some(any) = validated(file.drop, node.near("drop"))? {
            stream.filter(move |message| !any.iter().any(|condition| condition.holds(message)));
        }
        Ok(())
    }
}

fn refuse_what_a_copy_ignores(stream: &Node) -> Result<()> {
    let only_compresses =
        |output: &Node| output.entries().iter().all(|(key, _)| key.text() == Some("compression"));
    for key in NOT_FOR_A_COPY {
        if let Some(node) = stream.get(key).filter(|node| key != "output" || !only_compresses(node))
        {
            return Err(node.error(format_args!(
                "`{key}` does not go with `mode: copy`, which leaves records as they are"
            )));
        }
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
