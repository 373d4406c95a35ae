//! Full decoding with `apache-avro`: to show a record to a person, and as a second opinion that
//! shares no decoding code with the skip plan.

use std::collections::HashSet;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use serde_json::{Value as Json, json};

use super::{Schema, Type, TypeId};
use crate::record::excerpt;

const MAX_ALLOCATION_BYTES: usize = 32 << 20;
const MAX_RECURSION: usize = 200;

/// Decodes the datums of one schema.
pub(crate) struct Decoder {
    schema: Schema,
    fields: FieldReaders,
}

type Readers<'schema> = Vec<GenericDatumReader<'schema>>;

self_cell::self_cell!(
    /// A reader for each top-level field of the schema, or one for a schema that is no record.
    struct FieldReaders {
        owner: apache_avro::Schema,
        #[not_covariant]
        dependent: Readers,
    }
);

impl Decoder {
    pub fn new(schema: &Schema) -> Result<Self, String> {
        // Process-wide, and the first call wins. The defaults let five bytes allocate 500 MB.
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        apache_avro::util::max_decode_recursion_depth(MAX_RECURSION);
        let plain = plain_json(schema, schema.root, &mut HashSet::new());
        let library_schema = apache_avro::Schema::parse(plain).map_err(|e| e.to_string())?;
        let fields =
            FieldReaders::try_new(library_schema, field_readers).map_err(|e| e.to_string())?;
        Ok(Self { schema: schema.clone(), fields })
    }

    pub fn decode(&self, mut datum: &[u8]) -> Result<Json, String> {
        let reader = GenericDatumReader::builder(self.fields.borrow_owner()).build();
        let value = reader.and_then(|r| r.read_value(&mut datum)).map_err(|e| e.to_string())?;
        if !datum.is_empty() {
            return Err("bytes are left over".into());
        }
        Ok(self.to_json(self.schema.root, value))
    }

    /// Whether two datums have the same bytes, except in at most one top-level field: a map that has
    /// become null or empty, or a null that has become an empty map. `None` if `before` cannot be decoded.
    pub fn is_same_but_metadata(&self, mut before: &[u8], after: &[u8]) -> Option<bool> {
        let (mut after, mut may_differ) =
            (Some(after), matches!(self.schema.types[self.schema.root], Type::Record(_)));
        self.fields.with_dependent(|_, readers| {
            for reader in readers {
                let start = before;
                let old = reader.read_value(&mut before).ok()?;
                let Some(mut rest) = after else { continue };
                // No value's bytes are the start of another's, so the same bytes are the same value.
                after = rest.strip_prefix(&start[..start.len() - before.len()]).or_else(|| {
                    let new = reader.read_value(&mut rest).ok()?;
                    (std::mem::take(&mut may_differ) && is_blanked(&old, &new)).then_some(rest)
                });
            }
            before.is_empty().then_some(after.is_some_and(<[u8]>::is_empty))
        })
    }

    /// Converts a value, giving fields and symbols their real names back.
    fn to_json(&self, kind: TypeId, value: Value) -> Json {
        match (&self.schema.types[kind], value) {
            (Type::Union(branches), Value::Union(index, value)) => {
                self.to_json(branches[index as usize], *value)
            }
            (Type::Record(fields), Value::Record(values)) => (fields.iter().zip(values))
                .map(|(field, (_, value))| (field.name.clone(), self.to_json(field.kind, value)))
                .collect(),
            (Type::Enum(symbols), Value::Enum(index, _)) => json!(symbols[index as usize]),
            (Type::Array(items), Value::Array(values)) => {
                values.into_iter().map(|value| self.to_json(*items, value)).collect()
            }
            (Type::Map(values), Value::Map(entries)) => {
                let mut entries: Vec<_> = entries.into_iter().collect();
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                entries
                    .into_iter()
                    .map(|(key, value)| (key, self.to_json(*values, value)))
                    .collect()
            }
            (_, Value::Bytes(bytes) | Value::Fixed(_, bytes)) => json!(excerpt(&bytes, usize::MAX)),
            (_, Value::Double(number)) if !number.is_finite() => json!(number.to_string()),
            (_, Value::Float(number)) if !number.is_finite() => json!(number.to_string()),
            (_, other) => Json::try_from(other).unwrap_or_default(),
        }
    }
}

fn field_readers(schema: &apache_avro::Schema) -> apache_avro::AvroResult<Readers<'_>> {
    let fields = match schema {
        apache_avro::Schema::Record(record) => {
            record.fields.iter().map(|field| &field.schema).collect()
        }
        other => vec![other],
    };
    let reader = |field| {
        GenericDatumReader::builder(field)
            .resolved_writer_schemata(ResolvedSchema::try_from(schema)?)
            .build()
    };
    fields.into_iter().map(reader).collect()
}

fn is_blanked(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Union(_, old), Value::Union(_, new)) => is_blanked(old, new),
        (Value::Map(_) | Value::Null, Value::Map(entries)) => entries.is_empty(),
        (Value::Map(_), Value::Null) => true,
        _ => false,
    }
}

/// The schema with made-up names and no attributes, which `apache-avro` accepts whatever Java
/// Avro let into the original.
fn plain_json(schema: &Schema, kind: TypeId, defined: &mut HashSet<TypeId>) -> Json {
    let name = format!("t{kind}");
    let is_named = matches!(schema.types[kind], Type::Fixed(_) | Type::Enum(_) | Type::Record(_));
    if is_named && !defined.insert(kind) {
        return json!(name);
    }
    let mut nested = |kind: &TypeId| plain_json(schema, *kind, defined);
    match &schema.types[kind] {
        Type::Null => json!("null"),
        Type::Boolean => json!("boolean"),
        Type::Int => json!("int"),
        Type::Long => json!("long"),
        Type::Float => json!("float"),
        Type::Double => json!("double"),
        Type::Bytes => json!("bytes"),
        Type::String => json!("string"),
        Type::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        Type::Enum(symbols) => {
            let symbols: Vec<_> = (0..symbols.len()).map(|index| format!("s{index}")).collect();
            json!({"type": "enum", "name": name, "symbols": symbols})
        }
        Type::Array(items) => json!({"type": "array", "items": nested(items)}),
        Type::Map(values) => json!({"type": "map", "values": nested(values)}),
        Type::Union(branches) => branches.iter().map(nested).collect(),
        Type::Record(fields) => {
            let fields: Json = (fields.iter().enumerate())
                .map(|(index, field)| json!({"name": format!("f{index}"), "type": nested(&field.kind)}))
                .collect();
            json!({"type": "record", "name": name, "fields": fields})
        }
    }
}
