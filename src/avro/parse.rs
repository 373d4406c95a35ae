//! Reads schema text as leniently as Java Avro does.
//!
//! Only structure is looked at. Names may hold any character, defaults and documentation are never
//! parsed, and a logical type is kept as text. So nothing in them can make a usable schema fail.

use std::collections::HashMap;
use std::io::Read;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::plan::Plan;
use super::{Field, Schema, Type, TypeId};

const MAX_NESTING: usize = 200;

const PRIMITIVES: [(&str, Type, Option<usize>); 8] = [
    ("null", Type::Null, Some(0)),
    ("boolean", Type::Boolean, None),
    ("int", Type::Int, None),
    ("long", Type::Long, None),
    ("float", Type::Float, Some(4)),
    ("double", Type::Double, Some(8)),
    ("bytes", Type::Bytes, None),
    ("string", Type::String, None),
];

type Members<'a> = HashMap<String, &'a RawValue>;
type Result<T> = std::result::Result<T, String>;

impl Schema {
    /// Parses `text`. It may use the named types of `references`, each of which may use those of
    /// the ones before it.
    pub(crate) fn parse(text: &str, references: &[&str]) -> Result<Self> {
        let mut parser = Parser::default();
        for (_, primitive, size) in PRIMITIVES {
            parser.add(primitive, size);
        }
        for reference in references {
            parser
                .document(reference)
                .map_err(|error| format!("in a referenced schema: {error}"))?;
        }
        let root = parser.document(text)?;
        Ok(Self {
            plan: Plan::new(&parser.types, &parser.sizes).into(),
            types: parser.types.into(),
            sizes: parser.sizes.into(),
            logical_types: parser.logical_types.into(),
            root,
            id: None,
            guid: None,
            version: None,
        })
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    sizes: Vec<Option<usize>>,
    names: HashMap<String, TypeId>,
    logical_types: HashMap<TypeId, String>,
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<TypeId> {
        let mut json = String::new();
        json_comments::StripComments::new(text.trim_start_matches('\u{feff}').as_bytes())
            .read_to_string(&mut json)
            .map_err(|_| "a string or a comment is not closed")?;
        let root = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(&json));
        self.schema(root.map_err(|error| format!("not JSON: {error}"))?, "", 0)
    }

    fn schema(&mut self, json: &RawValue, namespace: &str, depth: usize) -> Result<TypeId> {
        if depth > MAX_NESTING {
            return Err(format!("types are nested more than {MAX_NESTING} deep"));
        }
        match json.get().as_bytes().first() {
            Some(b'[') => {
                let branches = read::<Vec<&RawValue>>(json, "a union")?.into_iter();
                let branches = branches.map(|branch| self.schema(branch, namespace, depth + 1));
                let union = Type::Union(branches.collect::<Result<_>>()?);
                Ok(self.add(union, None))
            }
            Some(b'{') => self.complex(&read(json, "a type")?, namespace, depth + 1),
            _ => self.resolve(&read::<String>(json, "a type's name")?, namespace),
        }
    }

    fn complex(&mut self, members: &Members, namespace: &str, depth: usize) -> Result<TypeId> {
        let kind: &RawValue = member(members, "type")?;
        match read::<String>(kind, "type").as_deref() {
            Ok("array") => {
                let items = self.schema(member(members, "items")?, namespace, depth)?;
                Ok(self.add(Type::Array(items), None))
            }
            Ok("map") => {
                let values = self.schema(member(members, "values")?, namespace, depth)?;
                Ok(self.add(Type::Map(values), None))
            }
            Ok("enum") => {
                let id = self.add(Type::Enum(member(members, "symbols")?), None);
                self.define(members, namespace, id).map(|_| id)
            }
            Ok("fixed") => {
                let size = member(members, "size")?;
                let id = self.add(Type::Fixed(size), Some(size));
                self.logical_types.extend(logical_type(members).map(|text| (id, text)));
                self.define(members, namespace, id).map(|_| id)
            }
            Ok("record" | "error") => self.record(members, namespace, depth),
            _ => {
                let mut id = self.schema(kind, namespace, depth)?;
                // All uses of a plain primitive share one id.
                if let Some(text) = logical_type(members).filter(|_| id < PRIMITIVES.len()) {
                    id = self.add(self.types[id].clone(), self.sizes[id]);
                    self.logical_types.insert(id, text);
                }
                Ok(id)
            }
        }
    }

    fn record(&mut self, members: &Members, namespace: &str, depth: usize) -> Result<TypeId> {
        // Named before its fields are read, so that they can refer to it.
        let id = self.add(Type::Record(Vec::new()), None);
        let namespace = self.define(members, namespace, id)?;
        let mut fields = Vec::new();
        for field in member::<Vec<Members>>(members, "fields")? {
            let kind = self.schema(member(&field, "type")?, &namespace, depth)?;
            fields.push(Field { name: member(&field, "name")?, kind });
        }
        self.sizes[id] =
            fields.iter().try_fold(0usize, |sum, field| sum.checked_add(self.sizes[field.kind]?));
        self.types[id] = Type::Record(fields);
        Ok(id)
    }

    /// Registers a named type and returns the namespace that it opens.
    fn define(&mut self, members: &Members, enclosing: &str, id: TypeId) -> Result<String> {
        let name: String = member(members, "name")?;
        let declared = member::<String>(members, "namespace").ok();
        let (namespace, short) =
            name.rsplit_once('.').unwrap_or((declared.as_deref().unwrap_or(enclosing), &name));
        self.names.insert(format!("{namespace}.{short}"), id);
        Ok(namespace.to_owned())
    }

    fn resolve(&self, name: &str, namespace: &str) -> Result<TypeId> {
        let named = |full: &str| self.names.get(full).copied();
        PRIMITIVES
            .iter()
            .position(|(primitive, ..)| *primitive == name)
            .or_else(|| named(name))
            .or_else(|| named(&format!("{namespace}.{name}")))
            .or_else(|| named(&format!(".{name}")))
            .ok_or_else(|| format!("the type `{name}` is not defined"))
    }

    fn add(&mut self, kind: Type, size: Option<usize>) -> TypeId {
        self.types.push(kind);
        self.sizes.push(size);
        self.types.len() - 1
    }
}

/// Its name and its scale, which together say what a stored number means.
fn logical_type(members: &Members) -> Option<String> {
    let scale = members.get("scale").map_or("0", |scale| scale.get());
    Some(format!("{} {scale}", members.get("logicalType")?.get()))
}

fn member<'a, T: Deserialize<'a>>(members: &Members<'a>, name: &str) -> Result<T> {
    read(members.get(name).ok_or_else(|| format!("`{name}` is missing"))?, name)
}

fn read<'a, T: Deserialize<'a>>(json: &'a RawValue, what: &str) -> Result<T> {
    serde_json::from_str(json.get()).map_err(|error| format!("cannot read {what}: {error}"))
}
