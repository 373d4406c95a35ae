//! The JSON Schema of topology files, generated from their types.

use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use schemars::{Schema, json_schema};
use serde_json::{Value, json};

use super::file::File;
use super::plugins::Plugins;

/// The names of a program's own readers and steps are allowed too, with any options.
pub(crate) fn json_schema(plugins: &Plugins) -> Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>();
    let with_options =
        |name: &&str| json!({"type": "object", "required": [name], "maxProperties": 1});
    if let Some(Value::Array(entries)) = schema.pointer_mut("/definitions/ReaderEntry/oneOf") {
        let (names, built_in) = (plugins.reader_names(), Plugins::default());
        entries.push(json!({"enum": names}));
        entries.extend(names.iter().filter(|name| !built_in.is_built_in(name)).map(with_options));
    }
    let steps = plugins.step_names();
    if let Some(entry) = schema.pointer_mut("/definitions/StepEntry").filter(|_| !steps.is_empty())
    {
        entry["oneOf"] = steps.iter().map(with_options).chain([json!({"enum": steps})]).collect();
    }
    transform_subschemas(&mut loosen, &mut schema);
    schema.insert("patternProperties".into(), json!({"^x-": {}}));
    schema.to_value()
}

/// Allows what the file's reader allows: one value for a list, and a variable for any value.
fn loosen(schema: &mut Schema) {
    transform_subschemas(&mut loosen, schema);
    let has_type = |name: &str| {
        schema.get("type").is_some_and(|kind| {
            kind == name || kind.as_array().is_some_and(|all| all.contains(&json!(name)))
        })
    };
    let is_word = schema
        .get("oneOf")
        .and_then(Value::as_array)
        .is_some_and(|all| all.iter().all(|one| one.get("const").is_some()));
    let alternative = match schema.get("items") {
        Some(item) => item.clone(),
        None if is_word || has_type("integer") || has_type("boolean") => {
            json!({"type": "string", "pattern": r"\$\{"})
        }
        None => return,
    };
    let description = schema.remove("description");
    *schema = json_schema!({"anyOf": [schema.clone(), alternative]});
    description.and_then(|text| schema.insert("description".into(), text));
}
