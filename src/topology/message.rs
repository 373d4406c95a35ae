//! A record after its readers have run.

use std::borrow::Cow;

use crate::reader::SchemaRef;
use crate::record::{Header, Record, last_value};

/// What a step sees: the source record, its metadata, and the output so far.
#[derive(Debug)]
pub struct Message<'a> {
    pub(super) source: &'a Record<'a>,
    pub(super) id: Cow<'a, str>,
    pub(super) received_at: Option<i64>,
    pub(super) schema: Option<SchemaRef>,
    pub(super) extras: Vec<Header<'a>>,
    pub(super) value: Option<Cow<'a, [u8]>>,
    pub(super) headers: Vec<Header<'a>>,
}

impl<'a> Message<'a> {
    /// The record as it was consumed.
    pub fn source(&self) -> &Record<'a> {
        self.source
    }

    /// The record's key, which no step can change.
    pub fn key(&self) -> Option<&[u8]> {
        self.source.key.as_deref()
    }

    /// The message's id, found or derived.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The reception time in epoch milliseconds, or else the record's own timestamp.
    pub fn received_at(&self) -> Option<i64> {
        self.received_at
    }

    /// The Avro schema.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.schema
    }

    /// An extra as the readers found it, by its exact name without the prefix.
    pub fn extra(&self, name: &str) -> Option<&[u8]> {
        last_value(&self.extras, name)
    }

    /// The outgoing value; `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// The outgoing headers.
    pub fn headers(&self) -> &[Header<'a>] {
        &self.headers
    }

    /// All extras as the readers found them, by their names without the prefix.
    pub fn extras(&self) -> &[Header<'a>] {
        &self.extras
    }
}
