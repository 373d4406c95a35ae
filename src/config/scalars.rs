//! Durations, sizes, times and patterns, as a topology file spells them.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Deserialize, Deserializer, Visitor};

use crate::mirror::StartAt;
use crate::pattern::NamePattern;

/// Defines a type that is read from text, so that its errors get the text's place.
macro_rules! from_text {
    ($name:ident($inner:ty), $example:literal, $parse:expr) => {
        #[derive(Clone, Debug)]
        pub(super) struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Parse($parse)).map(Self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["string", "number"], "examples": [$example]})
            }
        }
    };
}

from_text!(Interval(Duration), "500ms", |text| {
    let interval =
        humantime::parse_duration(text).ok().filter(|interval| interval.as_secs() <= 86_400);
    interval
        .ok_or("expected a duration of up to a day with its unit, such as `500ms` or `2m`".into())
});
from_text!(Size(usize), "64MiB", |text| {
    let size =
        text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    size.ok_or("expected a size, such as `64MiB`".into())
});
from_text!(Time(i64), "2025-01-31T08:00:00Z", parse_time);
from_text!(Start(StartAt), "2025-01-31T08:00:00Z", |text| match &*text.to_lowercase() {
    "earliest" => Ok(StartAt::Earliest),
    "latest" => Ok(StartAt::Latest),
    _ => parse_time(text).map(StartAt::Time).map_err(|why| why + ", or `earliest` or `latest`"),
});
from_text!(Names(NamePattern), "shop-.*", NamePattern::new);
from_text!(Pattern(regex::bytes::Regex), "eu-.*", |text| {
    let anchored = regex::bytes::Regex::new(text)
        .and_then(|_| regex::bytes::Regex::new(&format!("^(?s:{text})$")));
    anchored.map_err(|error| error.to_string())
});

/// Epoch milliseconds from RFC 3339 text, a date in UTC, or a count of milliseconds.
pub(crate) fn parse_time(text: &str) -> Result<i64, String> {
    // Fewer digits are a year, a date or seconds: all would silently mean some time in 1970.
    let count = text.parse().ok().filter(|_| text.len() >= 12 || text == "0");
    let instant =
        |text: &str| text.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_millisecond);
    let date = || instant(&format!("{text}T00:00:00Z")).filter(|_| text.contains('-'));
    count.or_else(|| instant(text)).or_else(date).filter(|millis| *millis >= 0).ok_or_else(|| {
        format!("found `{}`, and expected a time with its zone, such as `2025-01-31T08:00:00Z`, a date in UTC, or epoch milliseconds", text.escape_debug())
    })
}

struct Parse<T>(fn(&str) -> Result<T, String>);

impl<T> Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}
