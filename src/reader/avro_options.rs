//! The options of the Avro reader, in code and in a topology file.

use schemars::JsonSchema;
use serde::Deserialize;

/// Reads the metadata map of an Avro datum. `avro` in a topology file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "AvroOptions")]
#[non_exhaustive]
pub struct AvroReader {
    /// The top-level field that holds the metadata map. Default `__metadata`.
    pub metadata_field: String,
    /// The map's key for the message id. Default `messageId`.
    pub id_key: String,
    /// The map's key for the reception time. Default `timestamp`.
    pub timestamp_key: String,
    /// Whether to try each version on a record that names no schema. Default true.
    pub guess_schema: bool,
    /// Whether the newest version that fits is taken even where an older one reads the record
    /// differently. `guess_schema: newest` in a topology file. Default false.
    pub newest_wins: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct AvroOptions {
    /// The top-level field that holds the metadata map. Default `__metadata`.
    metadata_field: Option<String>,
    /// The map's key for the message id. Default `messageId`.
    id_key: Option<String>,
    /// The map's key for the reception time. Default `timestamp`.
    timestamp_key: Option<String>,
    /// Whether to try each version on a record that names no schema. Default true. With `newest`, the
    /// newest version that fits is taken even where an older one reads the record differently.
    #[schemars(extend("enum" = [true, false, "newest"], "type" = ["boolean", "string"]), with = "serde_json::Value")]
    guess_schema: Guess,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
enum Guess {
    Off,
    #[default]
    Unambiguous,
    Newest,
}

impl TryFrom<serde_json::Value> for Guess {
    type Error = &'static str;

    /// A variable gives its value as text.
    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        match &*value.to_string().trim_matches('"').to_lowercase() {
            "false" | "no" | "off" => Ok(Self::Off),
            "true" | "yes" | "on" => Ok(Self::Unambiguous),
            "newest" => Ok(Self::Newest),
            _ => Err("expected true, false or `newest`"),
        }
    }
}

impl From<AvroOptions> for AvroReader {
    fn from(options: AvroOptions) -> Self {
        Self {
            metadata_field: options.metadata_field.unwrap_or("__metadata".into()),
            id_key: options.id_key.unwrap_or("messageId".into()),
            timestamp_key: options.timestamp_key.unwrap_or("timestamp".into()),
            guess_schema: options.guess_schema != Guess::Off,
            newest_wins: options.guess_schema == Guess::Newest,
        }
    }
}

impl Default for AvroReader {
    fn default() -> Self {
        AvroOptions::default().into()
    }
}
