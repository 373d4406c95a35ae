//! The whole command line, with a step that hides one field of JSON payloads.
//!
//! A topology file uses it as `steps: [{mask: {field: /customer/email}}]`. Dead letters keep the
//! source record whole, so their topic needs the source's ACLs.

use std::ops::Range;
use std::process::ExitCode;

use metamirror::{App, BoxError, Step, Stream};
use serde::de::{Deserializer, MapAccess, Visitor};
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
            let names: Vec<_> = self.field.trim_start_matches('/').split('/').collect();
            for place in find(payload, serde_json::from_slice(payload)?, &names)?.into_iter().rev()
            {
                masked.splice(place, *b"\"***\"");
            }
            Ok(masked)
        });
    }
}

/// Where the field lies in `payload`. Only those bytes change, since writing
/// parsed JSON anew would also turn `1.10` into `1.1`.
fn find(payload: &[u8], value: &RawValue, names: &[&str]) -> Result<Vec<Range<usize>>, BoxError> {
    let Some((wanted, further)) = names.split_first() else {
        let start = value.get().as_ptr().addr() - payload.as_ptr().addr();
        let place = start..start + value.get().len();
        return Ok(vec![place]);
    };
    let mut places = Vec::new();
    if value.get() != "null" {
        let members = serde_json::Deserializer::from_str(value.get()).deserialize_map(Members);
        for (name, member) in
            members.map_err(|_| format!("`{wanted}` would lie in something that is no object"))?
        {
            if name == *wanted {
                places.extend(find(payload, member, further)?);
            }
        }
    }
    Ok(places)
}

/// Lists an object's members. A map would hide the first of a repeated name, and so leave it unmasked.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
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

        for payload in
            [r#"{"customer": {"email": "a@b.pl", "email": 7}, "total": 1.10}"#, "{}", "a@b.pl"]
        {
            let envelope = format!(
                r#"{{"_w":true,"metadata":{{"timestamp":1,"id":"a"}},"message":{payload}}}"#
            );
            driver.pipe(Record::new("orders", envelope)).unwrap();
        }

        let values: Vec<_> =
            driver.read("orders.mirror").into_iter().map(|r| r.value.unwrap()).collect();
        assert_eq!(
            values,
            [&br#"{"customer": {"email": "***", "email": "***"}, "total": 1.10}"#[..], b"{}"]
        );
        assert_eq!(driver.read("orders.dlq").len(), 1);
    }
}
