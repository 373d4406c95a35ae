//! A hash of what a topology file says. Its layout, its comments and its secrets do not count.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::tree::{Kind, Node};
use crate::digest::Digest;
use crate::secret::is_secret_key;

pub(super) fn fingerprint(root: &Node) -> String {
    let mut digest = Digest::default();
    digest.update(without_secrets(root, "").to_string().as_bytes());
    digest.finish()
}

/// What a stream's keys say about its records. Which topics it reads and writes does not count.
pub(super) fn stream_definition(stream: &Node) -> Value {
    let mut keys = without_secrets(stream, "");
    if let Some(keys) = keys.as_object_mut() {
        keys.retain(|key, _| {
            !["from", "from_pattern", "exclude", "to", "dead_letters"].contains(&&**key)
        });
    }
    keys
}

fn without_secrets(node: &Node, key: &str) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Scalar { .. } if is_secret_key(key) => Value::Null,
        // A registry's URL may hold a password.
        Kind::Scalar { text, .. } if key == "registry" => {
            text.split(',').map(|url| url.rsplit('@').next()).collect()
        }
        Kind::Scalar { text, .. } => json!(text),
        Kind::List(items) => items.iter().map(|item| without_secrets(item, key)).collect(),
        Kind::Map(entries) => {
            let mut sorted = BTreeMap::new();
            for (key, value) in entries {
                let key = key.text().unwrap_or_default();
                sorted.insert(key, without_secrets(value, key));
            }
            json!(sorted)
        }
    }
}
