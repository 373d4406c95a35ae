//! Avro for readers: find a record's schema, then lift a metadata map out of the datum without
//! decoding the rest.

mod compare;
mod counterparts;
mod cursor;
pub(crate) mod decode;
mod lookup;
mod parse;
mod plan;
mod skip;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use counterparts::{
    Answer, Counterpart, Counterparts, Need, RecordPart, SchemaName, TopicSubjects,
};
pub(crate) use lookup::{Fixed, SchemaList, Subjects, context_of};
pub use lookup::{KnownSchemas, Search, Subject, Wanted};
pub use skip::{BlankMetadata, Datum, Misfit};

/// Index into [`Schema::types`].
type TypeId = usize;

#[derive(Clone, Debug, PartialEq)]
enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
}

#[derive(Clone, Debug, PartialEq)]
struct Field {
    name: String,
    kind: TypeId,
}

/// A writer's schema, reduced to what decides the layout of its datums.
#[derive(Clone, Debug)]
pub struct Schema {
    types: Arc<[Type]>,
    /// For each type, the size shared by all its values, if any bytes of that size are valid.
    sizes: Arc<[Option<usize>]>,
    plan: Arc<plan::Plan>,
    logical_types: Arc<HashMap<TypeId, String>>,
    root: TypeId,
    id: Option<i32>,
    version: Option<i32>,
    guid: Option<u128>,
}

impl Schema {
    /// The schema's id in the registry.
    pub fn id(&self) -> Option<i32> {
        self.id
    }

    /// The schema's version in the topic's subject.
    pub fn version(&self) -> Option<i32> {
        self.version
    }

    pub(crate) fn registered(&self, id: Option<i32>, version: Option<i32>) -> Self {
        Self { id, version, ..self.clone() }
    }

    pub(crate) fn with_guid(self, guid: Option<u128>) -> Self {
        Self { guid, ..self }
    }
}

/// Splits a value that starts like a prefix, `0x00` and four bytes, into that number and the rest.
pub fn split_prefix(value: &[u8]) -> Option<(i32, &[u8])> {
    let (number, rest) = value.strip_prefix(&[0])?.split_first_chunk()?;
    Some((i32::from_be_bytes(*number), rest))
}

/// The datum in Confluent's framing.
pub(crate) fn with_prefix(number: i32, datum: &[u8]) -> Vec<u8> {
    [&[0][..], &number.to_be_bytes(), datum].concat()
}
