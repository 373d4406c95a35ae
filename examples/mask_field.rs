//! The whole command line, with a step that hides one field of JSON payloads.
//!
//! A topology file uses it as `steps: [{mask: {field: /customer/email}}]`. Dead letters keep the
//! source record whole, so their topic needs the source's ACLs.

use std::collections::HashMap;
use std::ops::Range;
use std::process::ExitCode;

use metamirror::{App, BoxError, Step, Stream};
use serde_json::value::RawValue;

/// Its options in the topology file.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Mask {
    /// The names on the way to the field, each after a `/`.
    field: String,
}

impl Step for Mask {
    fn add_to(self, stream: &mut Stream) {
        // A payload that is not JSON becomes a dead letter, so nothing gets through unmasked.
        stream.map_values(move |payload, _| {
            let mut masked = payload.to_vec();
            if let Some(place) = self.find(payload)? {
                masked.splice(place, *b"\"***\"");
            }
            Ok(masked)
        });
    }
}

impl Mask {
    /// Only these bytes change. Writing parsed JSON anew would also turn `1.10` into `1.1`.
    fn find(&self, payload: &[u8]) -> Result<Option<Range<usize>>, BoxError> {
        let mut value: &RawValue = serde_json::from_slice(payload)?;
        for name in self.field.trim_start_matches('/').split('/') {
            let members: Option<HashMap<String, &RawValue>> = serde_json::from_str(value.get())
                .map_err(|_| format!("`{name}` would lie in something that is no object"))?;
            match members.and_then(|mut members| members.remove(name)) {
                Some(member) => value = member,
                None => return Ok(None),
            }
        }
        let start = value.get().as_ptr().addr() - payload.as_ptr().addr();
        Ok(Some(start..start + value.get().len()))
    }
}

fn main() -> ExitCode {
    App::new().step::<Mask>("mask").run()
}

#[cfg(test)]
mod tests {
    use metamirror::{Record, Topology, TopologyTestDriver};

    use super::*;

    #[test]
    fn the_field_is_masked_and_no_other_byte_changes() {
        let mut builder = Topology::builder();
        Mask { field: "/customer/email".into() }.add_to(builder.stream(["orders"]));
        let mut driver = TopologyTestDriver::new(builder.build().unwrap());

        for payload in [r#"{"customer": {"email": "a@b.pl"}, "total": 1.10}"#, "{}", "a@b.pl"] {
            let envelope = format!(
                r#"{{"_w":true,"metadata":{{"timestamp":1,"id":"a"}},"message":{payload}}}"#
            );
            driver.pipe(Record::new("orders", envelope)).unwrap();
        }

        let values: Vec<_> =
            driver.read("orders.mirror").into_iter().map(|r| r.value.unwrap()).collect();
        assert_eq!(values, [&br#"{"customer": {"email": "***"}, "total": 1.10}"#[..], b"{}"]);
        assert_eq!(driver.read("orders.dlq").len(), 1);
    }
}
