//! Types that stand in the JSON Schema for values which are read by hand.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::reader::{Catalog, MessageContentReaderFactory, add_built_in};

/// Text, a number or a boolean.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) enum Scalar {
    Text(String),
    Number(f64),
    Boolean(bool),
}

/// An entry of a stream's `steps`.
pub(super) enum StepEntry {}

impl JsonSchema for StepEntry {
    fn schema_name() -> Cow<'static, str> {
        "StepEntry".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "object"],
            "description": "A step's name, or its name with options.",
        })
    }
}

/// An entry of a stream's `readers`.
pub(super) enum ReaderEntry {}

impl JsonSchema for ReaderEntry {
    fn schema_name() -> Cow<'static, str> {
        "ReaderEntry".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut shapes = ReaderShapes { generator, shapes: Vec::new() };
        add_built_in(&mut shapes);
        json_schema!({
            "oneOf": shapes.shapes,
            "description": "A reader's name, or its name with options.",
        })
    }
}

/// For each reader, a mapping from its name to its options.
struct ReaderShapes<'g> {
    generator: &'g mut SchemaGenerator,
    shapes: Vec<Schema>,
}

impl Catalog for ReaderShapes<'_> {
    fn add<F>(&mut self, name: &str)
    where
        F: MessageContentReaderFactory + DeserializeOwned + JsonSchema + 'static,
    {
        let needs_no_options = serde_json::from_value::<F>(json!({})).is_ok();
        let options = if needs_no_options {
            self.generator.subschema_for::<Option<F>>()
        } else {
            self.generator.subschema_for::<F>()
        };
        self.shapes.push(json_schema!({
            "type": "object",
            "properties": {name: options},
            "required": [name],
            "additionalProperties": false,
        }));
    }
}
