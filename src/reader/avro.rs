//! Hermes' Avro: finds the writer's schema and lifts out the metadata map.

use std::borrow::Cow;

use super::confluent::SchemaIdentity;
use super::{
    AvroReader, Content, MessageContentReader, MessageContentReaderFactory, Reading, Rules,
    SchemaRef, TimeUnit, Topic, is_json,
};
use crate::avro::{Datum, KnownSchemas, Misfit, Schema, Search, Wanted, split_prefix};
use crate::record::{Defect, Header, Reason, Record};
use crate::spare;

const NAMED: &str = "Avro, schema in a header";
const NAMED_WITH_PREFIX: &str = "Avro, schema in a header and a prefix";
const CONFLUENT_HEADER: &str = "Avro, schema in Confluent's header";
const ID_PREFIX: &str = "Avro, schema id in a prefix";
const VERSION_PREFIX: &str = "Avro, schema version in a prefix";
const UNNAMED: &str = "Avro, schema not named";

/// What the number before a datum is.
#[derive(Clone, Copy)]
pub(crate) enum Prefix {
    Id,
    Version,
    /// Either one, of the schema that a header names.
    Named,
}

impl Prefix {
    pub fn of_form(form: &str) -> Option<Self> {
        match form {
            ID_PREFIX => Some(Self::Id),
            VERSION_PREFIX => Some(Self::Version),
            NAMED_WITH_PREFIX => Some(Self::Named),
            _ => None,
        }
    }
}

impl MessageContentReaderFactory for AvroReader {
    fn provide(&self, topic: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(Reader::new(self, topic))
    }
}

pub(super) struct Reader {
    options: AvroReader,
    topic: Topic,
}

struct Fit<'a> {
    datum: Datum<'a>,
    schema: SchemaRef,
    form: &'static str,
}

/// Why no schema fitted, and what to search for before believing that.
struct Miss {
    wanted: Option<Wanted>,
    defect: Defect,
}

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let named = self.topic.header_names.schema_of(record)?;
        let Some(value) = record.value.as_deref() else {
            let mut tombstone = Content::in_body("tombstone");
            tombstone.schema = named;
            return Ok(Reading::Content(tombstone));
        };
        let known = self.topic.schemas.known();
        let fit = match (SchemaIdentity::of(record)?, known.sole(), named) {
            (Some(identity), ..) => self.fit_identified(&known, identity, value),
            (None, Some(schema), _) => self.fit_sole(schema, named, value),
            (None, None, Some(named)) => self.fit_named(&known, named, value),
            (None, None, None) => self.fit_unnamed(&known, value),
        };
        match fit {
            Ok(fit) => self.content(fit).map(Reading::Content),
            Err(miss) => {
                match miss.wanted.map(|wanted| self.topic.schemas.search(wanted, &known)) {
                    Some(Search::Pending) => Ok(Reading::NotReady),
                    Some(Search::Exhausted) | None => Err(with_framing(miss.defect, value)),
                }
            }
        }
    }
}

impl Reader {
    pub fn new(options: &AvroReader, topic: &Topic) -> Self {
        Self { options: options.clone(), topic: topic.clone() }
    }

    /// Reads a record that nothing marks as Avro, if it is not JSON and fits the topic's subject, or
    /// a schema of Hermes' that its prefix names.
    pub fn read_if_it_fits<'a>(&self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let value = record.value.as_deref().unwrap_or_default();
        let known = self.topic.schemas.known();
        let prefix =
            split_prefix(value).filter(|(id, _)| *id > 0 && self.topic.rules == Rules::Current);
        let has_no_schema = known.is_final && known.versions().next().is_none() && prefix.is_none();
        if value.is_empty() || has_no_schema || is_json(value) {
            return Ok(Reading::NotMine);
        }
        if let Some(fit) = self.fit_in_subject(&known, value)? {
            return self.content(fit).map(Reading::Content);
        }
        let mut search = self.topic.schemas.search(Wanted::Candidate, &known);
        if let Some((id, datum)) = prefix.filter(|_| search == Search::Exhausted) {
            match known.by_id(id) {
                None => search = self.topic.schemas.search(Wanted::CandidateId(id), &known),
                Some(schema) if schema.has_metadata(&self.options.metadata_field) => {
                    if let Ok(fit) = self.fit(schema, datum, ID_PREFIX) {
                        return self.content(fit).map(Reading::Content);
                    }
                }
                Some(_) => {}
            }
        }
        Ok(if search == Search::Pending { Reading::NotReady } else { Reading::NotMine })
    }

    fn fit<'a>(
        &self,
        schema: &Schema,
        datum: &'a [u8],
        form: &'static str,
    ) -> Result<Fit<'a>, Misfit> {
        let datum =
            schema.read_leaving(self.topic.blank_metadata, datum, &self.options.metadata_field)?;
        let schema = SchemaRef { version: schema.version(), id: schema.id(), guessed: false };
        Ok(Fit { datum, schema, form })
    }

    fn fit_identified<'a>(
        &self,
        known: &KnownSchemas,
        identity: SchemaIdentity,
        value: &'a [u8],
    ) -> Result<Fit<'a>, Miss> {
        let (schema, wanted, named_id) = match identity {
            SchemaIdentity::Id(id) => (known.by_id(id), Wanted::Id(id), Some(id)),
            SchemaIdentity::Guid(guid) => (known.by_guid(guid), Wanted::Guid(guid), None),
        };
        let schema = known.sole().or(schema).ok_or_else(|| Miss {
            wanted: Some(wanted),
            defect: Defect::new(
                Reason::UnknownSchema,
                format_args!("no schema {identity} is known"),
            ),
        })?;
        let mut fit = self
            .fit(schema, value, CONFLUENT_HEADER)
            .map_err(|misfit| misfit_of(format_args!("schema {identity}"), misfit))?;
        fit.schema.id = fit.schema.id.or(named_id);
        Ok(fit)
    }

    /// With one schema for the stream, a prefix cannot be checked, so it is the second choice.
    fn fit_sole<'a>(
        &self,
        schema: &Schema,
        named: Option<SchemaRef>,
        value: &'a [u8],
    ) -> Result<Fit<'a>, Miss> {
        let mut named = named.unwrap_or_default();
        let fit = self.fit(schema, value, UNNAMED).or_else(|misfit| {
            let (number, datum) = split_prefix(value).ok_or(misfit)?;
            named.id = named.id.or((named.version != Some(number)).then_some(number));
            let is_version = named.version == Some(number) && named.id != Some(number);
            self.fit(schema, datum, if is_version { VERSION_PREFIX } else { ID_PREFIX })
        });
        let fit = fit.map_err(|misfit| misfit_of(format_args!("the stream's schema"), misfit))?;
        Ok(Fit { schema: SchemaRef { id: schema.id().or(named.id), ..named }, ..fit })
    }

    fn fit_named<'a>(
        &self,
        known: &KnownSchemas,
        named: SchemaRef,
        value: &'a [u8],
    ) -> Result<Fit<'a>, Miss> {
        let subject = known.subject();
        let (schema, wanted, kind, number) = match (named.version, named.id.unwrap_or_default()) {
            (Some(version), _) => {
                (known.by_version(version), Wanted::Version(version), "version", version)
            }
            (None, id) => (known.by_id(id), Wanted::Id(id), "id", id),
        };
        let schema = schema.ok_or_else(|| Miss {
            wanted: Some(wanted),
            defect: Defect::new(
                Reason::UnknownSchema,
                format_args!("no schema {kind} {number} is known for subject `{subject}`"),
            ),
        })?;
        split_prefix(value)
            .filter(|(number, _)| [schema.id(), schema.version()].contains(&Some(*number)))
            .and_then(|(_, datum)| self.fit(schema, datum, NAMED_WITH_PREFIX).ok())
            .map_or_else(|| self.fit(schema, value, NAMED), Ok)
            .map_err(|misfit| {
                misfit_of(format_args!("schema {kind} {number} of `{subject}`"), misfit)
            })
    }

    /// Tries the subject's own versions on a value whose record names none.
    fn fit_in_subject<'a>(
        &self,
        known: &KnownSchemas,
        value: &'a [u8],
    ) -> Result<Option<Fit<'a>>, Defect> {
        if let Some((number, datum)) = split_prefix(value) {
            let by_id = known.by_id(number).filter(|schema| schema.version().is_some());
            for (schema, form) in [(by_id, ID_PREFIX), (known.by_version(number), VERSION_PREFIX)] {
                if let Some(Ok(fit)) = schema.map(|schema| self.fit(schema, datum, form)) {
                    return Ok(Some(fit));
                }
            }
        }
        let versions = known.versions().filter(|_| self.options.guess_schema);
        let mut fitting =
            versions.filter_map(|schema| Some((schema, self.fit(schema, value, UNNAMED).ok()?)));
        let Some((newest, fit)) = fitting.next() else { return Ok(None) };
        if !self.options.newest_wins
            && self.topic.rules == Rules::Current
            && let Some((older, _)) = fitting.find(|(older, _)| !newest.reads_same(older, value))
        {
            let [older, newest] =
                [older, newest].map(|schema| schema.version().unwrap_or_default());
            let message = format_args!(
                "the record names no schema, and versions {older} and {newest} of `{}` both fit it and read it differently; see `schema` and `guess_schema`",
                known.subject()
            );
            return Err(Defect::new(Reason::AmbiguousSchema, message));
        }
        Ok(Some(Fit { schema: SchemaRef { guessed: true, ..fit.schema }, ..fit }))
    }

    fn fit_unnamed<'a>(&self, known: &KnownSchemas, value: &'a [u8]) -> Result<Fit<'a>, Miss> {
        let prefix = split_prefix(value);
        let by_id = prefix.and_then(|(number, _)| known.by_id(number));
        let by_version = prefix.and_then(|(number, _)| known.by_version(number));
        let in_other_subject = || {
            let schema = by_id.filter(|schema| schema.version().is_none())?;
            self.fit(schema, prefix?.1, ID_PREFIX).ok()
        };
        let fit =
            self.fit_in_subject(known, value).map_err(|defect| Miss { wanted: None, defect })?;
        fit.or_else(in_other_subject).ok_or_else(|| {
            let subject = known.subject();
            let (reason, message) = match prefix {
                _ if by_id.or(by_version).is_some() => {
                    (Reason::MalformedAvro, "the value does not fit the schema that its prefix names".into())
                }
                Some((number @ 1.., _)) => {
                    (Reason::UnknownSchema, format!("the prefix holds {number}, which is no known schema id and no version of `{subject}`"))
                }
                _ if known.versions().next().is_none() => {
                    (Reason::UnknownSchema, format!("no schema is known for subject `{subject}`"))
                }
                _ if !self.options.guess_schema => {
                    (Reason::UnknownSchema, "the record names no schema, and `guess_schema` is off".into())
                }
                _ => (Reason::MalformedAvro, format!("the value fits no version of `{subject}`")),
            };
            let wanted = match prefix {
                Some((number @ 1.., _)) if by_id.is_none() => Wanted::Prefix(number),
                _ => Wanted::Newer,
            };
            Miss { wanted: Some(wanted), defect: Defect::new(reason, message) }
        })
    }

    fn content<'a>(&self, fit: Fit<'a>) -> Result<Content<'a>, Defect> {
        let mut content = Content::in_body(fit.form);
        content.schema = Some(fit.schema);
        content.payload = Some(fit.datum.payload);
        for &(key, value) in &fit.datum.metadata {
            if key == self.options.id_key.as_bytes() {
                content.set_id(value)?;
            } else if key == self.options.timestamp_key.as_bytes() {
                content.received_at = Some(TimeUnit::Millis.parse_field(
                    format_args!(
                        "`{}.{}`",
                        self.options.metadata_field, self.options.timestamp_key
                    ),
                    value,
                )?);
            } else {
                content.add_extra(Header {
                    name: Cow::Borrowed(key),
                    value: Some(Cow::Borrowed(value)),
                })?;
            }
        }
        spare::keep(&spare::MAP_ENTRIES, fit.datum.metadata);
        Ok(content)
    }
}

fn misfit_of(schema: std::fmt::Arguments, misfit: Misfit) -> Miss {
    let message = format_args!("the value does not fit {schema}: {misfit}");
    Miss { wanted: None, defect: Defect::new(Reason::MalformedAvro, message) }
}

/// Names a framing that is not read, since the schemas are then not at fault.
fn with_framing(defect: Defect, value: &[u8]) -> Defect {
    let framing = match value {
        [0xc3, 0x01, ..] => "Avro's single-object encoding, with a fingerprint",
        [b'O', b'b', b'j', 0x01, ..] => "an Avro container file",
        [0x03, 0x00 | 0x05, rest @ ..] if rest.len() >= 16 => "the framing of AWS Glue's registry",
        [0, 0, 0, 0, 0, a, b, c, d, ..] if [a, b] == [&0, &0] && [c, d] != [&0, &0] => {
            "Apicurio's framing, with an id of 8 bytes"
        }
        [b'{', ..] if is_json(value) => "JSON",
        _ => return defect,
    };
    let message =
        format_args!("{}; it looks like {framing}, which is not read as Avro", defect.message());
    Defect::new(defect.reason(), message)
}
