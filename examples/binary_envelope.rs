//! The whole command line, with a reader for an in-house binary envelope.
//!
//! A value is `ACME`, a 16-byte UUID, the time in 8 bytes of epoch milliseconds, a tenant's name
//! after its length in one byte, and the payload. A topology file uses it as `readers: [acme]`.

use std::process::ExitCode;

use metamirror::reader::{
    Content, MessageContentReader, MessageContentReaderFactory, Reading, Topic,
};
use metamirror::{App, Defect, Header, Reason, Record};
use uuid::Uuid;

/// Its options in the topology file, of which it has none, its factory and the reader in one.
#[derive(Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Acme {}

impl MessageContentReaderFactory for Acme {
    fn provide(&self, _: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(self.clone())
    }
}

impl MessageContentReader for Acme {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let envelope = record.value.as_deref().and_then(|value| value.strip_prefix(b"ACME"));
        let Some(envelope) = envelope else { return Ok(Reading::NotMine) };
        let cut_short = || Defect::new(Reason::MalformedEnvelope, "the Acme envelope is cut short");
        let (id, rest) = envelope.split_first_chunk().ok_or_else(cut_short)?;
        let (time, rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let (length, rest) = rest.split_first().ok_or_else(cut_short)?;
        let (tenant, payload) = rest.split_at_checked((*length).into()).ok_or_else(cut_short)?;

        let mut content = Content::in_body("Acme envelope");
        content.id = Some(Uuid::from_bytes(*id).to_string().into());
        content.received_at = Some(i64::from_be_bytes(*time));
        content.add_extra(Header::new("Tenant", tenant))?;
        content.payload = Some(payload.into());
        Ok(Reading::Content(content))
    }
}

fn main() -> ExitCode {
    App::new().reader::<Acme>("acme").run()
}

#[cfg(test)]
mod tests {
    use metamirror::{Topology, TopologyTestDriver};

    use super::*;

    #[test]
    fn an_envelope_is_unwrapped_and_a_cut_one_is_set_aside() {
        let mut builder = Topology::builder();
        builder.stream(["orders"]).read_with(Acme {});
        let mut driver = TopologyTestDriver::new(builder.build().unwrap());
        let time = 1_700_000_000_000_i64.to_be_bytes();
        let value = [&b"ACME"[..], &[0xab; 16], &time, b"\x02pl", b"payload"].concat();

        driver.pipe(Record::new("orders", &value[..])).unwrap();
        driver.pipe(Record::new("orders", &value[..30])).unwrap();

        let expected = Record::new("orders.mirror", "payload")
            .with_timestamp(1_700_000_000_000)
            .with_header("id", "abababab-abab-abab-abab-abababababab")
            .with_header("ts", time)
            .with_header("h-Tenant", "pl")
            .with_header("metamirror.source", "orders:0:0");
        assert_eq!(driver.read("orders.mirror"), [expected]);
        assert_eq!(driver.read("orders.dlq").len(), 1);
    }
}
