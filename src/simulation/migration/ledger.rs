//! Every message that was ever written. Each is known by its serial number, wherever it is found.

use std::collections::BTreeMap;

use crate::record::Record;

const SERIAL_HEADER: &str = "serial";
const KIND_HEADER: &str = "kind";

pub type Serial = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Kind {
    Plain,
    Tombstone,
    /// The stream's filter leaves it out.
    Internal,
    /// A strict mirror refuses it, so its dead letter can be replayed later.
    Awkward,
    /// Its envelope is cut short, so its dead letter can only be dismissed.
    Broken,
    /// Its producer wrote it straight to the mirror.
    Native,
}

impl Kind {
    pub fn marks(self, record: &Record) -> bool {
        record.header(KIND_HEADER) == Some(<&str>::from(self).as_bytes())
    }
}

#[derive(Default)]
pub struct Ledger {
    kinds: Vec<Kind>,
    by_key: BTreeMap<Vec<u8>, Vec<Serial>>,
}

impl Ledger {
    pub fn next_serial(&self) -> Serial {
        self.kinds.len()
    }

    pub fn kind(&self, serial: Serial) -> Kind {
        if serial == DELETION { Kind::Tombstone } else { self.kinds[serial] }
    }

    /// Oldest first.
    pub fn with_key(&self, key: &[u8]) -> &[Serial] {
        &self.by_key[key]
    }

    pub fn new_message(&mut self, kind: Kind, key: String, timestamp: i64) -> Record<'static> {
        let serial = self.next_serial();
        self.kinds.push(kind);
        self.by_key.entry(key.clone().into()).or_default().push(serial);
        let opening = format!(
            r#"{{"_w":true,"metadata":{{"timestamp":{timestamp},"id":"m{serial}","externalMetadata":{{}}}},"message":"#
        );
        let mut record = match kind {
            Kind::Broken => Record::new("", opening + "1"),
            Kind::Native => Record::new("", "{}").with_header("id", format!("m{serial}")),
            _ => Record::new("", format!(r#"{opening}{{"n":{serial}}}}}"#)),
        };
        if kind == Kind::Tombstone {
            record.value = None;
        }
        record
            .with_key(key)
            .with_timestamp(timestamp)
            .with_header(SERIAL_HEADER, serial.to_string())
            .with_header(KIND_HEADER, <&str>::from(kind))
    }
}

/// Stands for a deletion that `repair` has written, which is newer than every message before it.
pub const DELETION: Serial = Serial::MAX - 1;

pub fn serial_of(record: &Record) -> Serial {
    if record.header("metamirror.repair") == Some(b"deleted") {
        return DELETION;
    }
    let text = record.header(SERIAL_HEADER).expect("every output keeps a message's headers");
    str::from_utf8(text).unwrap().parse().unwrap()
}
