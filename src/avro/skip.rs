//! Walks a datum without building values, and splices the metadata field out of it.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;

use super::cursor::{Cursor, write_index};
use super::plan::MAX_DEPTH;
use super::{Schema, Type, TypeId};
use crate::spare;

const MAX_ENTRIES: usize = 2048;

/// Why a datum does not fit a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Misfit {
    /// The bytes end before the schema does.
    #[error("the value ends too early")]
    Cut,
    /// The schema ends before the bytes do.
    #[error("bytes are left over")]
    LeftOver,
    /// A length, number, boolean, symbol or union branch is out of range.
    #[error("a length, number or branch is out of range")]
    OutOfRange,
    /// Values are nested more than 1,000 deep.
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// The metadata map has more than 2,048 entries.
    #[error("the metadata map has more than {MAX_ENTRIES} entries")]
    TooManyEntries,
}

/// What takes the place of a datum's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlankMetadata {
    /// Null, unless a bare value would then start with 0x00, which readers take for a prefix.
    #[default]
    Auto,
    /// Null, or the empty map where the field cannot be null.
    Null,
    /// The empty map.
    EmptyMap,
}

/// A datum that fits its schema.
#[derive(Debug)]
#[non_exhaustive]
pub struct Datum<'a> {
    /// The datum with its metadata field null, or empty where it cannot be null.
    pub payload: Cow<'a, [u8]>,
    /// The metadata map's entries in order, without those whose value is null.
    pub metadata: Vec<(&'a [u8], &'a [u8])>,
}

impl Schema {
    /// Checks that `datum` fits to the last byte, and lifts out the top-level field named
    /// `metadata_field` if that is a map of text, or a union of one and null.
    pub fn read<'a>(&self, datum: &'a [u8], metadata_field: &str) -> Result<Datum<'a>, Misfit> {
        self.read_leaving(BlankMetadata::Null, datum, metadata_field)
    }

    pub(crate) fn read_leaving<'a>(
        &self,
        blank: BlankMetadata,
        datum: &'a [u8],
        metadata_field: &str,
    ) -> Result<Datum<'a>, Misfit> {
        let mut cursor = Cursor { rest: datum };
        let mut metadata = spare::take(&spare::MAP_ENTRIES);
        let mut lifted = None;
        if let Type::Record(fields) = &self.types[self.root] {
            for field in fields {
                if field.name == metadata_field && self.is_metadata(field.kind) {
                    let start = datum.len() - cursor.rest.len();
                    let held_map = self.read_metadata(field.kind, &mut cursor, &mut metadata)?;
                    let blank = self.blank_at(start, field.kind, blank);
                    if held_map || blank == BlankMetadata::EmptyMap {
                        lifted = Some((field.kind, blank, &datum[..start], cursor.rest));
                    }
                } else {
                    self.plan.skip(field.kind, &mut cursor, 1)?;
                }
            }
        } else {
            self.plan.skip(self.root, &mut cursor, 0)?;
        }
        if !cursor.rest.is_empty() {
            return Err(Misfit::LeftOver);
        }
        let payload = lifted.map_or(Cow::Borrowed(datum), |(kind, blank, before, after)| {
            let mut payload = spare::take(&spare::BYTES);
            payload.reserve(before.len() + 2 + after.len());
            payload.extend_from_slice(before);
            self.write_blank(blank, kind, &mut payload);
            payload.extend_from_slice(after);
            Cow::Owned(payload)
        });
        Ok(Datum { payload, metadata })
    }

    pub(crate) fn has_metadata(&self, metadata_field: &str) -> bool {
        let Type::Record(fields) = &self.types[self.root] else { return false };
        fields.iter().any(|field| field.name == metadata_field && self.is_metadata(field.kind))
    }

    /// What `Auto` comes to for a field that has `start` bytes before it.
    fn blank_at(&self, start: usize, kind: TypeId, blank: BlankMetadata) -> BlankMetadata {
        let is_null_zero = matches!(&self.types[kind], Type::Union(branches)
            if branches.first().is_some_and(|first| self.types[*first] == Type::Null));
        match blank {
            BlankMetadata::Auto if start == 0 && is_null_zero => BlankMetadata::EmptyMap,
            BlankMetadata::Auto => BlankMetadata::Null,
            chosen => chosen,
        }
    }

    fn is_metadata(&self, kind: TypeId) -> bool {
        let is_text = |kind: &Type| matches!(kind, Type::String | Type::Bytes);
        self.is_optional(kind, |kind| matches!(kind, Type::Map(v) if self.is_optional(*v, is_text)))
    }

    /// Whether the type is a `wanted` one, or a union of nothing but those and null.
    fn is_optional(&self, kind: TypeId, wanted: impl Fn(&Type) -> bool) -> bool {
        match &self.types[kind] {
            Type::Union(branches) => branches
                .iter()
                .all(|branch| self.types[*branch] == Type::Null || wanted(&self.types[*branch])),
            other => wanted(other),
        }
    }

    /// Returns whether the field held a map.
    fn read_metadata<'a>(
        &self,
        kind: TypeId,
        cursor: &mut Cursor<'a>,
        entries: &mut Vec<(&'a [u8], &'a [u8])>,
    ) -> Result<bool, Misfit> {
        let Type::Map(values) = self.types[self.branch(kind, cursor)?] else { return Ok(false) };
        while let Some(count) = cursor.block()? {
            for _ in 0..count {
                let key = cursor.bytes()?;
                if !matches!(self.types[self.branch(values, cursor)?], Type::Null) {
                    entries.push((key, cursor.bytes()?));
                }
                if entries.len() > MAX_ENTRIES {
                    return Err(Misfit::TooManyEntries);
                }
            }
        }
        Ok(true)
    }

    fn write_blank(&self, blank: BlankMetadata, kind: TypeId, out: &mut Vec<u8>) {
        if let Type::Union(branches) = &self.types[kind] {
            let null = branches.iter().position(|branch| self.types[*branch] == Type::Null);
            let map = branches.iter().position(|branch| self.types[*branch] != Type::Null);
            match (null, map) {
                (Some(null), _) if blank == BlankMetadata::Null || map.is_none() => {
                    return write_index(null, out);
                }
                _ => write_index(map.unwrap_or(0), out),
            }
        }
        out.push(0);
    }

    #[inline]
    pub(super) fn branch(&self, kind: TypeId, cursor: &mut Cursor) -> Result<TypeId, Misfit> {
        match &self.types[kind] {
            Type::Union(branches) => cursor.choice(branches).copied(),
            _ => Ok(kind),
        }
    }
}
