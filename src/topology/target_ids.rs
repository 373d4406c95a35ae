//! Gives a record's schema ids and versions the numbers that they have in the target's registry.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::avro::{
    Answer, Counterpart, Counterparts, Need, RecordPart, SchemaName, split_prefix, with_prefix,
};
use crate::reader::{HeaderNames, Prefix, SCHEMA_ID_HEADER, SchemaRef};
use crate::record::{Defect, Header, Reason, Record};

const KEY_SCHEMA_ID_HEADER: &str = "__key_schema_id";

/// Why a record has no outcome on the mirror now.
pub(super) enum Stop {
    Wait,
    SetAside(Defect),
}

impl From<Defect> for Stop {
    fn from(defect: Defect) -> Self {
        Self::SetAside(defect)
    }
}

/// What the readers have made of a record's value.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// The mirror gets a payload in its place.
    Unwrapped,
    /// The mirror gets a tombstone in its place.
    Deleted,
    /// The mirror gets it as it is, and it was read as Avro, with this before the datum.
    Avro(Option<Prefix>),
    /// The mirror gets it as it is, and nothing is known of its layout.
    Opaque,
}

/// All that changes in one record.
#[derive(Default)]
pub(super) struct NewIds {
    pub schema: Option<SchemaRef>,
    prefix: Option<i32>,
    headers: Vec<Header<'static>>,
}

#[derive(Clone)]
pub(super) struct TargetIds {
    counterparts: Arc<dyn Counterparts>,
    /// The stream has one schema with an id, whatever version a record names.
    prefers_id_to_version: bool,
    /// This saves taking a lock for each record.
    found: BTreeMap<Need, Counterpart>,
    is_known_framed: [bool; 2],
}

impl TargetIds {
    pub fn new(counterparts: Arc<dyn Counterparts>, prefers_id_to_version: bool) -> Self {
        Self {
            counterparts,
            prefers_id_to_version,
            found: BTreeMap::new(),
            is_known_framed: [false; 2],
        }
    }

    /// `named` is the schema that the readers or Hermes' headers give.
    pub fn look_up(
        &mut self,
        record: &Record,
        named: Option<SchemaRef>,
        value: Value,
    ) -> Result<NewIds, Stop> {
        let mut new = NewIds::default();
        let key_header = self.confluent_header(record, RecordPart::Key)?;
        if let Some((id @ 1.., _)) = record.key.as_deref().and_then(split_prefix)
            && key_header.is_none()
            && self.is_framed(RecordPart::Key)?
        {
            self.require(Need::KeptId(id))?;
        }
        let value_header = self.confluent_header(record, RecordPart::Value)?;
        let has_header = value_header.is_some();
        new.headers.extend(key_header.into_iter().chain(value_header));

        let counterpart = match named.and_then(|named| self.name_of(named)) {
            None => None,
            // A tombstone needs no schema, so it is mirrored even if the source's registry lacks the one that it names.
            Some(name) if record.value.is_none() || matches!(value, Value::Deleted) => {
                self.find(Need::Counterpart(RecordPart::Value, name))?
            }
            Some(name) => Some(self.require(Need::Counterpart(RecordPart::Value, name))?),
        };
        new.schema = named.zip(counterpart).map(|(named, found)| SchemaRef {
            version: named.version.map(|_| found.version),
            id: named.id.map(|_| found.id),
            ..named
        });

        let Some((number, _)) =
            record.value.as_deref().and_then(split_prefix).filter(|_| !has_header)
        else {
            return Ok(new);
        };
        new.prefix = match (value, named.zip(counterpart)) {
            (Value::Unwrapped | Value::Deleted | Value::Avro(None), _) => None,
            (Value::Avro(Some(Prefix::Id)), Some((_, found))) => Some(found.id),
            (Value::Avro(Some(Prefix::Version)), Some((_, found))) => Some(found.version),
            (_, Some((_, found))) if found.source_id == Some(number) => Some(found.id),
            (_, Some((named, found))) if named.version == Some(number) => Some(found.version),
            _ if number > 0 && self.is_framed(RecordPart::Value)? => {
                Some(self.require(Need::Counterpart(RecordPart::Value, SchemaName::Id(number)))?.id)
            }
            _ => None,
        };
        new.prefix.take_if(|new| *new == number);
        Ok(new)
    }

    fn name_of(&self, named: SchemaRef) -> Option<SchemaName> {
        let (version, id) = (named.version.map(SchemaName::Version), named.id.map(SchemaName::Id));
        if self.prefers_id_to_version { id.or(version) } else { version.or(id) }
    }

    /// Protobuf's serializer appends message indexes to the id, and they stay.
    fn confluent_header(
        &mut self,
        record: &Record,
        part: RecordPart,
    ) -> Result<Option<Header<'static>>, Stop> {
        let name = if part == RecordPart::Key { KEY_SCHEMA_ID_HEADER } else { SCHEMA_ID_HEADER };
        let parsed = match record.header(name) {
            Some([0, rest @ ..]) => rest
                .split_first_chunk()
                .map(|(id, rest)| (SchemaName::Id(i32::from_be_bytes(*id)), rest)),
            Some([1, rest @ ..]) => rest
                .split_first_chunk()
                .map(|(guid, rest)| (SchemaName::Guid(u128::from_be_bytes(*guid)), rest)),
            _ => None,
        };
        let Some((schema, rest)) = parsed else { return Ok(None) };
        let found = self.require(Need::Counterpart(part, schema))?;
        let value = match (schema, found.guid) {
            (SchemaName::Guid(_), Some(guid)) => [&[1][..], &guid.to_be_bytes(), rest].concat(),
            _ => with_prefix(found.id, rest),
        };
        Ok(Some(Header::new(name, value)))
    }

    fn is_framed(&mut self, part: RecordPart) -> Result<bool, Stop> {
        let is_framed = &mut self.is_known_framed[part as usize];
        *is_framed = *is_framed || self.counterparts.is_framed(part).ok_or(Stop::Wait)?;
        Ok(*is_framed)
    }

    /// Sets the record aside if the source's registry lacks the schema, since that number could name another on the target.
    fn require(&mut self, need: Need) -> Result<Counterpart, Stop> {
        self.find(need)?.ok_or_else(|| {
            let (part, name) = need.part_and_name();
            let message = format_args!(
                "the {part} names the schema {name}, which the source's registry does not have"
            );
            Stop::SetAside(Defect::new(Reason::UnknownSchema, message))
        })
    }

    fn find(&mut self, need: Need) -> Result<Option<Counterpart>, Stop> {
        if let Some(found) = self.found.get(&need) {
            return Ok(Some(*found));
        }
        match self.counterparts.find(need) {
            Answer::Pending => Err(Stop::Wait),
            Answer::Unknown => Ok(None),
            Answer::Found(found) => Ok(Some(*self.found.entry(need).or_insert(found))),
        }
    }
}

impl NewIds {
    /// For a copy, whose headers no normalizer writes. Each keeps its encoding.
    pub fn with_hermes_headers(mut self, record: &Record, names: &HeaderNames) -> Self {
        let SchemaRef { version, id, .. } = self.schema.unwrap_or_default();
        for (name, number) in [(&names.schema_version, version), (&names.schema_id, id)] {
            if let Some((old, number)) = record.header(name).zip(number) {
                let is_decimal = old.iter().all(u8::is_ascii_digit);
                let value = if is_decimal {
                    number.to_string().into_bytes()
                } else {
                    number.to_be_bytes().into()
                };
                self.headers.push(Header::new(&**name, value));
            }
        }
        self
    }

    /// The last header of a name is the one that counts, and it keeps its place. Returns whether the value has changed.
    pub fn apply<'a>(self, value: &mut Option<Cow<'a, [u8]>>, headers: &mut [Header<'a>]) -> bool {
        if let Some((number, (_, rest))) = self.prefix.zip(value.as_deref().and_then(split_prefix))
        {
            *value = Some(with_prefix(number, rest).into());
        }
        for new in self.headers {
            if let Some(old) = headers.iter_mut().rfind(|old| old.name == new.name) {
                old.value = new.value;
            }
        }
        self.prefix.is_some()
    }
}
