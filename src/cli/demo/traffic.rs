//! Made-up messages in every form that Hermes has written, and a few broken ones.

use std::sync::Arc;

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;

use crate::avro::{Schema, SchemaList, with_prefix};
use crate::record::Record;

pub(super) const TOPICS: [&str; 3] = ["shop.orders", "shop.payments_avro", "shop.reviews"];
pub(super) const PARTITIONS: i32 = 3;

const SUBJECT: &str = "shop.payments";
const SCHEMA_VERSION: i32 = 1;
const SCHEMA_ID: i32 = 181;
const SCHEMA: &str = r#"{"type": "record", "name": "Payment", "fields": [
    {"name": "paymentId", "type": "string"},
    {"name": "amount", "type": "long"},
    {"name": "__metadata", "type": ["null", {"type": "map", "values": "string"}], "default": null}]}"#;

pub(super) fn schemas() -> anyhow::Result<SchemaList> {
    let schema = Schema::parse(SCHEMA, &[]).map_err(anyhow::Error::msg)?;
    Ok(SchemaList(vec![(
        SUBJECT.into(),
        Arc::new(schema.registered(Some(SCHEMA_ID), Some(SCHEMA_VERSION))),
    )]))
}

pub(super) struct Traffic {
    random: fastrand::Rng,
    schema: apache_avro::Schema,
    sent: u64,
}

/// What Hermes adds to a message.
struct Stamp {
    id: String,
    at: i64,
    trace: String,
}

impl Stamp {
    /// The headers of Hermes 1.4.0 to 2.5.0.
    fn in_old_headers(&self, record: Record<'static>) -> Record<'static> {
        record.with_header("id", &*self.id).with_header("ts", self.at.to_be_bytes())
    }

    /// The headers of Hermes 2.5.1 and later.
    fn in_new_headers(&self, record: Record<'static>) -> Record<'static> {
        record.with_header("id", &*self.id).with_header("h-Trace-Id", &*self.trace)
    }
}

impl Traffic {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            random: fastrand::Rng::with_seed(1),
            schema: apache_avro::Schema::parse_str(SCHEMA)?,
            sent: 0,
        })
    }

    /// The first record is a JSON envelope with no headers.
    pub fn next(&mut self, now_ms: i64) -> anyhow::Result<Record<'static>> {
        let id = uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes())
            .into_uuid()
            .to_string();
        let stamp = Stamp { id, at: now_ms, trace: format!("{:08x}", self.random.u32(..)) };
        let form = if self.sent == 0 { 0 } else { self.random.u32(..1000) };
        let mut record = match self.sent % 5 {
            0 | 2 => self.order(&stamp, form),
            1 | 3 => self.payment(&stamp, form)?,
            // This topic's producers have moved to headers already.
            _ => stamp.in_new_headers(Record::new(
                TOPICS[2],
                format!(r#"{{"stars":{}}}"#, self.random.u8(1..=5)),
            )),
        };
        self.sent += 1;
        let customer = self.random.i32(1..1000);
        record.partition = customer % PARTITIONS;
        Ok(record.with_key(format!("customer-{customer}")).with_timestamp(now_ms))
    }

    fn order(&mut self, stamp: &Stamp, form: u32) -> Record<'static> {
        let Stamp { id, at, trace } = stamp;
        let payload =
            format!(r#"{{"orderId":{},"total":{}.90}}"#, 1000 + self.sent, self.random.u8(5..100));
        let written = format!(
            r#"{{"_w":true,"metadata":{{"timestamp":{at},"id":"{id}","externalMetadata":{{"Trace-Id":"{trace}"}}}},"message":{payload}}}"#
        );
        let record = |value: &str| Record::new(TOPICS[0], value);
        match form {
            0..300 => record(&written),
            300..400 => record(&format!(
                r#"{{"metadata":{{"messageId":"{id}","timestamp":{at}}},"message":{payload}}}"#
            )),
            400..600 => stamp.in_old_headers(record(&written)),
            600..850 => stamp.in_new_headers(record(&written)),
            850..950 => stamp.in_new_headers(record(&payload)),
            950..997 => record(&payload),
            997..999 => record(&written[..written.len() - 9]),
            _ => record(&written).with_header("ts", "now"),
        }
    }

    fn payment(&mut self, stamp: &Stamp, form: u32) -> anyhow::Result<Record<'static>> {
        let metadata = [
            ("messageId", stamp.id.clone()),
            ("timestamp", stamp.at.to_string()),
            ("Trace-Id", stamp.trace.clone()),
        ];
        let metadata =
            Value::Map(metadata.map(|(key, text)| (key.to_owned(), Value::String(text))).into());
        let datum = GenericDatumWriter::builder(&self.schema).build()?.write_value_to_vec(
            Value::Record(vec![
                ("paymentId".into(), Value::String(format!("p-{}", self.sent))),
                ("amount".into(), Value::Long(self.random.i64(100..50_000))),
                ("__metadata".into(), Value::Union(1, Box::new(metadata))),
            ]),
        )?;
        let record = |value: &[u8]| Record::new(TOPICS[1], value);
        let versioned =
            |value: &[u8], version: i32| record(value).with_header("sv", version.to_be_bytes());
        Ok(match form {
            0..100 => record(&datum),
            100..200 => record(&with_prefix(SCHEMA_VERSION, &datum)),
            200..350 => stamp.in_old_headers(versioned(&datum, SCHEMA_VERSION)),
            350..550 => stamp
                .in_old_headers(versioned(&with_prefix(SCHEMA_ID, &datum), SCHEMA_VERSION))
                .with_header("sid", SCHEMA_ID.to_be_bytes()),
            550..997 => stamp.in_new_headers(versioned(&datum, SCHEMA_VERSION)),
            997..999 => versioned(&datum[..datum.len() / 2], SCHEMA_VERSION),
            _ => versioned(&datum, 9),
        })
    }
}
