//! The whole command line, with a reader for an in-house header: `x-event: ID;EPOCH_SECONDS`.
//!
//! A topology file uses it as `readers: [acme, body]`, or with options as
//! `readers: [{acme: {header: x-origin}}, body]`.

use std::process::ExitCode;

use metamirror::reader::{
    Content, MessageContentReader, MessageContentReaderFactory, Reading, TimeUnit, Topic,
};
use metamirror::{App, Defect, Reason, Record};

/// The options in the topology file, the factory and the reader in one.
#[derive(Clone, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Acme {
    header: String,
}

impl Default for Acme {
    fn default() -> Self {
        Self { header: "x-event".into() }
    }
}

impl MessageContentReaderFactory for Acme {
    fn provide(&self, _: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(self.clone())
    }
}

impl MessageContentReader for Acme {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let Some(value) = record.header(&self.header) else { return Ok(Reading::NotMine) };
        let Some(at) = value.iter().position(|byte| *byte == b';') else {
            return Err(Defect::new(Reason::BadMetadata, "expected ID;EPOCH_SECONDS"));
        };
        let mut content = Content::in_headers("Acme header");
        content.set_id(&value[..at])?;
        content.received_at = Some(TimeUnit::Seconds.parse(&value[at + 1..])?);
        Ok(Reading::Content(content))
    }

    fn consumes_header(&self, name: &[u8]) -> bool {
        name == self.header.as_bytes()
    }
}

fn main() -> ExitCode {
    App::new().reader::<Acme>("acme").run()
}
