//! The one function that turns a source record into its outcome. Every command goes through it.

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use uuid::Uuid;

use super::normalize::{Normalizer, replace, respell_cloudevent, set};
use super::steps::Operation;
use super::target_ids::{NewIds, Stop, TargetIds, Value};
use super::{HeaderStyle, Message, MissingId, Route, TimestampStyle, ValueStyle};
use crate::avro::{Fixed, Subjects, with_prefix};
use crate::reader::{
    Content, MAX_EXTRAS, MessageContentReader, Prefix, Reading, Rules, SCHEMA_ID_HEADER, SchemaRef,
    Topic,
};
use crate::record::{
    DERIVED_HEADER, Defect, Header, OTHER_ID_HEADER, Provenance, REPAIR_HEADER, REPLAY_HEADER,
    Reason, Record, SOURCE_HEADER, TOPOLOGY_HEADER,
};
use crate::spare;

#[derive(Debug)]
pub(crate) enum Outcome<'a> {
    Mirror(Record<'a>, Facts),
    Filtered(Facts),
    DeadLetter(Defect),
}

impl Outcome<'_> {
    /// Whether the mirror gets a tombstone, which a reader can also make of a value.
    pub fn is_tombstone(&self) -> bool {
        matches!(self, Self::Mirror(mirrored, _) if mirrored.value.is_none())
    }

    /// Drops it, and keeps its lists for the next record.
    #[inline]
    pub fn recycle(self) {
        if let Self::Mirror(Record { headers, value, .. }, _) = self {
            spare::keep(&spare::HEADERS, headers);
            if let Some(Cow::Owned(bytes)) = value {
                spare::keep(&spare::BYTES, bytes);
            }
        }
    }
}

/// What the readers found out about a record.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    pub id_source: IdSource,
    pub received_at: Option<i64>,
    pub schema: Option<SchemaRef>,
    /// The payload was read with `schema`, which is more than a header naming it.
    pub is_avro: bool,
    /// Indexed by [`Field`].
    pub disagreements: [bool; 4],
    pub header_form: Option<&'static str>,
    pub body_form: Option<&'static str>,
    /// A schema id or version in the value's prefix has become the target's.
    pub has_new_prefix: bool,
    /// A reader has found that the value stands for a tombstone.
    pub makes_tombstone: bool,
}

/// Where a record's id was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum IdSource {
    Headers,
    Body,
    Both,
    #[default]
    #[strum(serialize = "none")]
    Neither,
}

impl IdSource {
    fn and(self, in_body: bool) -> Self {
        match (self, in_body) {
            (Self::Neither | Self::Body, true) => Self::Body,
            (Self::Neither | Self::Headers, false) => Self::Headers,
            _ => Self::Both,
        }
    }
}

/// Metadata on which readers can disagree.
#[derive(Clone, Copy, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Field {
    Id,
    Timestamp,
    Schema,
    Extras,
}

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is about to become a dead letter.
pub(crate) fn is_guarded() -> bool {
    GUARDED.get()
}

/// Runs users' code, and turns a panic in it into a defect.
fn guarded<T>(what: &str, code: impl FnOnce() -> T) -> Result<T, Defect> {
    GUARDED.set(true);
    let result = catch_unwind(AssertUnwindSafe(code));
    GUARDED.set(false);
    result.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Defect::new(Reason::ProcessingFailed, format_args!("{what} panicked: {text}"))
    })
}

/// Processes the records of one topic.
pub(crate) struct Processor {
    route: Route,
    topic: Topic,
    /// Empty before the first record and after a panic, which may leave a reader in any state.
    readers: Vec<Box<dyn MessageContentReader>>,
    normalizer: Normalizer,
    target_ids: Option<TargetIds>,
    provenance: Vec<u8>,
}

impl Processor {
    pub fn new(route: &Route, subjects: &dyn Subjects) -> Self {
        let goes_by_id = route.stream.sole_schema.is_some();
        let target_ids =
            subjects.counterparts(&route.subjects()).map(|found| TargetIds::new(found, goes_by_id));
        Self::for_topic(route, route.topic(subjects), target_ids)
    }

    /// As it would have been under these rules, while `newest_version` was the subject's last.
    pub fn as_of(&self, rules: Rules, newest_version: i32) -> Self {
        let schemas = Arc::new(Fixed(Arc::new(self.topic.schemas.known().up_to(newest_version))));
        let blank_metadata = self.route.blank_metadata(rules);
        let topic = Topic { rules, schemas, blank_metadata, ..self.topic.clone() };
        Self::for_topic(&self.route, topic, self.target_ids.clone())
    }

    fn for_topic(route: &Route, topic: Topic, target_ids: Option<TargetIds>) -> Self {
        Self {
            topic,
            target_ids,
            readers: Vec::new(),
            normalizer: Normalizer::new(route),
            provenance: Vec::new(),
            route: route.clone(),
        }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// The outcome depends on the record and the schemas alone, so a retry writes the same bytes.
    /// `None` if a reader is waiting for something, and the record must be offered again.
    pub fn process<'a>(&'a mut self, record: &'a Record<'a>) -> Option<Outcome<'a>> {
        let outcome = if self.route.is_copy() { self.copy(record) } else { self.normalize(record) };
        match outcome {
            Ok(outcome) => Some(outcome),
            Err(Stop::SetAside(defect)) => Some(Outcome::DeadLetter(defect)),
            Err(Stop::Wait) => None,
        }
    }

    fn copy<'a>(&'a mut self, record: &'a Record<'a>) -> Result<Outcome<'a>, Stop> {
        let mut facts = Facts { received_at: record.timestamp, ..Facts::default() };
        let (mut value, mut headers) =
            (record.value.as_deref().map(Cow::Borrowed), spare::take(&spare::HEADERS));
        headers.extend(record.headers.iter().map(Header::borrowed));
        if let Some(target_ids) = &mut self.target_ids {
            let names = &self.topic.header_names;
            // Other teams use `sid` and `sv` too, so they count only beside Hermes' message id.
            let named = record.header(&names.id).and_then(|_| names.schema_of(record).ok()?);
            let new = target_ids
                .look_up(record, named, Value::Opaque)?
                .with_hermes_headers(record, names);
            facts.has_new_prefix = new.apply(&mut value, &mut headers);
        }
        Provenance::of(record).overwrite(&mut self.provenance);
        let mirrored = mirror_record(&self.route, record, &self.provenance, value, headers);
        Ok(Outcome::Mirror(mirrored, facts))
    }

    fn normalize<'a>(&'a mut self, record: &'a Record<'a>) -> Result<Outcome<'a>, Stop> {
        let mut found = Found {
            kept: spare::take(&spare::HEADERS),
            // Hermes never writes two ids, so a header that differs from the body is someone else's.
            prefers_body_id: !self.route.stream.lists_readers()
                && self.topic.rules == Rules::Current,
            ..Found::default()
        };
        let read = guarded("a reader", || self.read(record, &mut found));
        if !read.inspect_err(|_| self.readers.clear()).flatten()? {
            return Err(Stop::Wait);
        }
        let Some(target_ids) = &mut self.target_ids else {
            return Ok(self.emit(record, found, None)?);
        };
        let unwraps = self.route.stream.output.value != ValueStyle::Original;
        let value = if unwraps && found.facts.makes_tombstone {
            Value::Deleted
        } else if unwraps && found.payload.is_some() {
            Value::Unwrapped
        } else if found.facts.is_avro {
            Value::Avro(found.facts.body_form.and_then(Prefix::of_form))
        } else {
            Value::Opaque
        };
        let new_ids = target_ids.look_up(record, found.facts.schema, value)?;
        Ok(self.emit(record, found, Some(new_ids))?)
    }

    /// Returns false if a reader is not ready.
    fn read<'a>(&mut self, record: &'a Record<'a>, found: &mut Found<'a>) -> Result<bool, Defect> {
        if self.readers.is_empty() {
            let factories = self.route.stream.readers();
            self.readers = factories.iter().map(|factory| factory.provide(&self.topic)).collect();
        }
        let names = &self.topic.header_names;
        let is_foreign =
            |header: &&Header| !names.is_field(&header.name) && names.extra(header).is_none();
        found.kept.extend(record.headers.iter().filter(is_foreign).map(Header::borrowed));
        for reader in &mut self.readers {
            match reader.read(record)? {
                Reading::Content(content) => {
                    found.kept.retain(|header| !reader.consumes_header(&header.name));
                    found.merge(content);
                }
                Reading::NotMine => {}
                Reading::NotReady => return Ok(false),
            }
        }
        // Prefixed headers are extras even without the header reader: they must not be lost, nor
        // slip past the stream's rules for extras.
        for extra in record.headers.iter().rev().filter_map(|header| names.extra(header)) {
            if !found.extras.iter().any(|known| known.name == extra.name) {
                found.extras.push(extra);
            }
            if found.extras.len() > MAX_EXTRAS {
                return Err(Defect::new(
                    Reason::BadMetadata,
                    format_args!("more than {MAX_EXTRAS} extras"),
                ));
            }
        }
        Ok(true)
    }

    fn emit<'a>(
        &'a mut self,
        record: &'a Record<'a>,
        found: Found<'a>,
        new_ids: Option<NewIds>,
    ) -> Result<Outcome<'a>, Defect> {
        let stream = &self.route.stream;
        let Found { id, other_ids, extras, payload, payload_headers, mut kept, mut facts, .. } =
            found;
        let is_current = self.topic.rules == Rules::Current;
        let timestamp = record.timestamp.filter(|millis| is_current || *millis >= 0);
        facts.received_at = facts.received_at.or(timestamp);
        if is_current {
            kept.extend(other_ids.iter().map(|id| Header::new(OTHER_ID_HEADER, id.as_bytes())));
            if stream.output.headers == HeaderStyle::CloudEvents {
                respell_cloudevent(&mut kept);
            }
        }
        Provenance::of(record).overwrite(&mut self.provenance);
        let provenance = &self.provenance[..];
        let is_tombstone = record.value.is_none() || facts.makes_tombstone;
        let id = match (id, stream.on_missing_id) {
            (Some(id), _) => id,
            // A tombstone has no body for an id, and its key would live on without it.
            (None, MissingId::DeadLetter) if !(is_tombstone && is_current) => {
                return Err(Defect::new(Reason::MissingId, "no reader found a message id"));
            }
            (None, _) => {
                set(&mut kept, DERIVED_HEADER, Some(&b"id"[..]));
                derived_id(self.route.writer(), provenance).into()
            }
        };
        let mut value = record.value.as_deref().map(Cow::Borrowed);
        let is_unwrapped = value.is_some() && (payload.is_some() || facts.makes_tombstone);
        if stream.output.value != ValueStyle::Original && is_unwrapped {
            value = payload;
            payload_headers.into_iter().for_each(|header| replace(&mut kept, header));
        } else if stream.output.headers == HeaderStyle::CloudEvents && is_current {
            // The event stays in the value, and the headers must not say otherwise.
            let attributes =
                payload_headers.into_iter().filter(|header| header.name.starts_with(b"ce_"));
            attributes.for_each(|header| replace(&mut kept, header));
        }
        let Facts { received_at, mut schema, .. } = facts;
        if let Some(new_ids) = new_ids {
            schema = new_ids.schema;
            facts.has_new_prefix = new_ids.apply(&mut value, &mut kept);
        }
        let mut message =
            Message { source: record, id, received_at, schema, extras, value, headers: kept };
        self.normalizer.write(&self.route, self.topic.rules, &mut message)?;
        for Operation { kind, apply } in &stream.operations {
            // A key whose tombstone was filtered out would live on in the mirror.
            if kind.is_filter() && message.value.is_none() && is_current {
                continue;
            }
            let name = kind.into_str();
            let failed =
                |error| Defect::new(Reason::ProcessingFailed, format_args!("{name}: {error}"));
            if !guarded(name, || apply(&mut message).map_err(failed))?? {
                return Ok(Outcome::Filtered(facts));
            }
        }
        let Message { mut value, mut headers, extras, .. } = message;
        spare::keep(&spare::HEADERS, extras);
        if stream.output.value == ValueStyle::Confluent && facts.is_avro {
            value = value.map(|datum| framed(datum, schema)).transpose()?;
            // A deserializer that finds the header takes the prefix for the start of the datum.
            headers.retain(|header| !header.is(SCHEMA_ID_HEADER));
        }
        let mut mirrored = mirror_record(&self.route, record, provenance, value, headers);
        mirrored.timestamp = match stream.output.timestamp {
            TimestampStyle::Source => timestamp.or(received_at),
            TimestampStyle::Received => received_at,
        };
        Ok(Outcome::Mirror(mirrored, facts))
    }
}

/// Adds the headers that say where the record comes from, in place of any that another mirror has given it.
#[inline]
fn mirror_record<'a>(
    route: &'a Route,
    source: &'a Record<'a>,
    provenance: &'a [u8],
    value: Option<Cow<'a, [u8]>>,
    mut headers: Vec<Header<'a>>,
) -> Record<'a> {
    headers.retain(|header| {
        ![SOURCE_HEADER, REPLAY_HEADER, REPAIR_HEADER, TOPOLOGY_HEADER]
            .iter()
            .any(|own| header.is(own))
    });
    headers.extend(route.writer().map(|name| Header::named(TOPOLOGY_HEADER, name.as_bytes())));
    headers.push(Header::named(SOURCE_HEADER, provenance));
    Record {
        topic: Cow::Borrowed(&route.mirror),
        partition: source.partition,
        offset: 0,
        timestamp: source.timestamp,
        key: source.key.as_deref().map(Cow::Borrowed),
        value,
        headers,
    }
}

/// A successor's source can have its predecessor's name and offsets, so its own name goes in too.
fn derived_id(writer: Option<&str>, provenance: &[u8]) -> String {
    let id = match writer {
        None => Uuid::new_v5(&Uuid::NAMESPACE_URL, provenance),
        Some(name) => {
            Uuid::new_v5(&Uuid::NAMESPACE_URL, &[name.as_bytes(), b"/", provenance].concat())
        }
    };
    id.to_string()
}

fn framed(datum: Cow<[u8]>, schema: Option<SchemaRef>) -> Result<Cow<[u8]>, Defect> {
    match schema.map(|schema| schema.id) {
        None => Ok(datum),
        Some(Some(id)) => Ok(with_prefix(id, &datum).into()),
        Some(None) => Err(Defect::new(
            Reason::UnknownSchema,
            "`value: confluent` needs the schema's id, which is not known",
        )),
    }
}

/// The readers' contents, merged.
#[derive(Default)]
struct Found<'a> {
    id: Option<Cow<'a, str>>,
    /// Those that differ from `id`.
    other_ids: Vec<Cow<'a, str>>,
    prefers_body_id: bool,
    extras: Vec<Header<'a>>,
    payload: Option<Cow<'a, [u8]>>,
    payload_headers: Vec<Header<'a>>,
    /// The source's headers that are not metadata.
    kept: Vec<Header<'a>>,
    facts: Facts,
}

impl<'a> Found<'a> {
    fn merge(&mut self, mut content: Content<'a>) {
        let facts = &mut self.facts;
        let form = if content.in_body { &mut facts.body_form } else { &mut facts.header_form };
        form.get_or_insert(content.form);
        if content.id.is_some() {
            facts.id_source = facts.id_source.and(content.in_body);
        }
        let disagreements = &mut facts.disagreements;
        match (&mut self.id, content.id) {
            (None, id) => self.id = id,
            (Some(first), Some(mut other))
                if *first != other && !self.other_ids.contains(&other) =>
            {
                if self.prefers_body_id && content.in_body {
                    std::mem::swap(first, &mut other);
                }
                self.other_ids.push(other);
                disagreements[Field::Id as usize] = true;
            }
            _ => {}
        }
        disagreements[Field::Timestamp as usize] |=
            first_wins(&mut facts.received_at, content.received_at);

        let gives_payload = self.payload.is_none()
            && !facts.makes_tombstone
            && (content.payload.is_some() || content.makes_tombstone);
        if let Some(theirs) = content.schema {
            // The schema that the payload was read with outranks one that was only named.
            let ours = facts.schema.unwrap_or_default();
            let (mut first, second) = if gives_payload { (theirs, ours) } else { (ours, theirs) };
            disagreements[Field::Schema as usize] |= first_wins(&mut first.version, second.version)
                | first_wins(&mut first.id, second.id);
            facts.schema = Some(first);
            facts.is_avro |= gives_payload;
        }
        if gives_payload {
            facts.makes_tombstone = content.payload.is_none();
            (self.payload, self.payload_headers) = (content.payload, content.headers);
        } else if !content.in_body && content.payload.is_none() {
            content.headers.into_iter().for_each(|header| replace(&mut self.kept, header));
        }

        let earlier = self.extras.len();
        if earlier == 0 && content.extras.len() == 1 {
            self.extras = content.extras;
            return;
        }
        if self.extras.capacity() == 0 && !content.extras.is_empty() {
            self.extras = spare::take(&spare::HEADERS);
        }
        for extra in content.extras.drain(..) {
            match self.extras.iter().position(|known| known.name == extra.name) {
                Some(index) if index < earlier => {
                    disagreements[Field::Extras as usize] |=
                        first_wins(&mut self.extras[index].value, extra.value);
                }
                Some(repeated) => self.extras[repeated] = extra,
                None => self.extras.push(extra),
            }
        }
        spare::keep(&spare::HEADERS, content.extras);
    }
}

/// Fills an empty `first` from `second`. Returns whether both are there and differ.
fn first_wins<T: PartialEq>(first: &mut Option<T>, second: Option<T>) -> bool {
    if first.is_none() {
        *first = second;
        return false;
    }
    second.is_some() && *first != second
}
