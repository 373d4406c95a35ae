//! Reception times, as numbers or text.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{QUOTED_BYTES, bad_metadata};
use crate::TopologyError;
use crate::record::{Defect, excerpt};

/// From 1973 to the year 5138. A present-day time that is off by a factor of 1,000 lies outside.
const POSSIBLE_MILLIS: Range<i64> = 100_000_000_000..100_000_000_000_000;
/// From 2001 to 2096.
const LIKELY_MILLIS: Range<i64> = 1_000_000_000_000..4_000_000_000_000;

/// What a numeric timestamp counts since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds, possibly with a fraction.
    Seconds,
    /// Milliseconds.
    #[default]
    Millis,
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

impl TimeUnit {
    /// Reads a decimal number in this unit, or RFC 3339 text, as epoch milliseconds. Anything
    /// finer than a millisecond is cut off.
    ///
    /// ```
    /// use metamirror::reader::TimeUnit;
    /// assert_eq!(TimeUnit::Seconds.parse(b"1439129947.25"), Ok(1_439_129_947_250));
    /// assert_eq!(TimeUnit::Millis.parse(b"2015-08-09T16:19:07+02:00"), Ok(1_439_129_947_000));
    /// ```
    pub fn parse(self, text: &[u8]) -> Result<i64, Defect> {
        self.parse_field("the timestamp", text)
    }

    /// As [`TimeUnit::parse`], with a defect that names `field`, such as ``header `x-sent` ``.
    pub fn parse_field(self, field: impl Display, text: &[u8]) -> Result<i64, Defect> {
        self.millis(text).ok_or_else(|| bad_time(field, text, why_not_a_time(text)))
    }

    fn millis(self, text: &[u8]) -> Option<i64> {
        let shift = match self {
            Self::Seconds => 3,
            Self::Millis => 0,
            Self::Micros => -3,
            Self::Nanos => -6,
        };
        let text = std::str::from_utf8(text).ok()?;
        let plain = if shift == 0 { text.parse().ok() } else { None };
        plain
            .or_else(|| scaled(text, shift))
            .or_else(|| Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()))
            .filter(|millis| *millis >= 0)
    }

    /// For a reader with the options `timestamp_unit` and `timestamp_zone`. It refuses a number that
    /// makes sense only in another unit.
    pub(super) fn parse_in_zone(
        self,
        zone: Option<&Zone>,
        field: impl Display,
        text: &[u8],
    ) -> Result<i64, Defect> {
        let mut zoned = Cow::Borrowed(text);
        if std::str::from_utf8(text).is_ok_and(lacks_zone) {
            let Some(Zone(suffix)) = zone else {
                return Err(bad_time(field, text, format_args!("{NO_ZONE}; set `timestamp_zone`")));
            };
            zoned.to_mut().extend(suffix.bytes());
        }
        let millis =
            self.millis(&zoned).ok_or_else(|| bad_time(&field, text, why_not_a_time(&zoned)))?;
        if !POSSIBLE_MILLIS.contains(&millis)
            && let Some(likely) = Self::likely_for(text)
        {
            let (own, likely) = (self.as_str(), likely.as_str());
            let why =
                format_args!("is read as {own}, but looks like {likely}; set `timestamp_unit`");
            return Err(bad_time(field, text, why));
        }
        Ok(millis)
    }

    /// The unit that a count of milliseconds seems to have been written in, if it is another.
    pub(crate) fn mistaken_for_millis(millis: i64) -> Option<Self> {
        if POSSIBLE_MILLIS.contains(&millis) {
            return None;
        }
        Self::likely_for(itoa::Buffer::new().format(millis).as_bytes())
    }

    /// As a topology file spells it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Millis => "millis",
            Self::Micros => "micros",
            Self::Nanos => "nanos",
        }
    }

    fn likely_for(text: &[u8]) -> Option<Self> {
        let is_likely =
            |unit: &Self| unit.millis(text).is_some_and(|millis| LIKELY_MILLIS.contains(&millis));
        [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos].into_iter().find(is_likely)
    }
}

/// `UTC`, or an offset such as `+02:00`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(super) struct Zone(String);

impl TryFrom<String> for Zone {
    type Error = TopologyError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let suffix = if text.eq_ignore_ascii_case("UTC") { "Z".into() } else { text };
        let is_offset = suffix.starts_with(['Z', 'z', '+', '-'])
            && format!("2000-01-01T00:00:00{suffix}").parse::<jiff::Timestamp>().is_ok();
        if !is_offset {
            return Err(TopologyError::new(format_args!(
                "`{suffix}` is not a zone; expected `UTC`, or an offset such as `+02:00`"
            )));
        }
        Ok(Self(suffix))
    }
}

/// Every defect of a time has this form: the field, what it holds, and what is wrong with that.
pub(super) fn bad_time(field: impl Display, text: &[u8], why: impl Display) -> Defect {
    bad_metadata(format_args!("{field} holds `{}`, which {why}", excerpt(text, QUOTED_BYTES)))
}

const NO_ZONE: &str = "has no zone or offset, such as `Z` or `+02:00`";

fn why_not_a_time(text: &[u8]) -> String {
    let Ok(text) = std::str::from_utf8(text) else { return "is not text".into() };
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let before_letters = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    if text.is_empty() {
        "is empty".into()
    } else if text.trim() != text {
        "has white space around it".into()
    } else if text.parse::<jiff::Timestamp>().is_ok() || (is_number && text.starts_with('-')) {
        "is before 1970".into()
    } else if is_number {
        "is too large, or not written as plain digits".into()
    } else if lacks_zone(text) {
        NO_ZONE.into()
    } else if lacks_zone(before_letters.trim_end()) {
        let name = excerpt(&text.as_bytes()[before_letters.len()..], QUOTED_BYTES);
        format!("ends in `{name}` where RFC 3339 needs `Z` or an offset such as `+02:00`")
    } else {
        let error = text.parse::<jiff::Timestamp>().expect_err("it was tried above").to_string();
        // The library's sentence helps only with what is nearly such a time, and may quote all of the text.
        let is_near = text.len() <= QUOTED_BYTES && text.starts_with(|c: char| c.is_ascii_digit());
        let detail = if is_near { format!(": {error}") } else { String::new() };
        format!("is neither a number nor an RFC 3339 time such as `2025-01-31T08:00:00Z`{detail}")
    }
}

/// Whether it is a date and a time of day, and nothing more.
fn lacks_zone(text: &str) -> bool {
    text.contains(':')
        && text.parse::<jiff::civil::DateTime>().is_ok()
        && text.parse::<jiff::Timestamp>().is_err()
}

/// The whole part of a decimal number times ten to the `shift`. Moves digits, so it is exact
/// where a float would round.
fn scaled(text: &str, shift: i64) -> Option<i64> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let point = i64::try_from(whole.len()).ok()? + i64::from(exponent.parse::<i8>().ok()?) + shift;
    digits
        .chain(std::iter::repeat(b'0'))
        .take(usize::try_from(point).unwrap_or(0))
        .try_fold(0i64, |sum, digit| sum.checked_mul(10)?.checked_add(i64::from(digit - b'0')))
}
