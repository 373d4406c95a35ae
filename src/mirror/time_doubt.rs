//! Times that are mirrored as they were found, but that an operator should hear about.

use std::fmt;

use crate::protocol::Limits;
use crate::reader::TimeUnit;
use crate::record::Record;
use crate::topology::Facts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum TimeDoubt {
    /// The broker may delete the mirror record at any moment.
    Expired,
    /// The reception time makes sense only in another unit than milliseconds.
    WrongUnit(TimeUnit),
}

impl TimeDoubt {
    pub fn about(
        mirrored: &Record,
        facts: &Facts,
        mirror: &Limits,
        now_ms: i64,
    ) -> impl Iterator<Item = Self> + use<> {
        let expired = mirror.expires_by(mirrored.timestamp, now_ms).then_some(Self::Expired);
        let wrong_unit = facts.received_at.and_then(TimeUnit::mistaken_for_millis);
        expired.into_iter().chain(wrong_unit.map(Self::WrongUnit))
    }

    /// Its place among the variants.
    pub fn index(self) -> usize {
        match self {
            Self::Expired => 0,
            Self::WrongUnit(_) => 1,
        }
    }
}

impl fmt::Display for TimeDoubt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Expired => f.write_str(
                "the timestamp is already past the mirror's retention.ms, so Kafka may delete the record at once",
            ),
            Self::WrongUnit(unit) => write!(
                f,
                "the reception time is read as milliseconds, but looks like {}",
                unit.as_str()
            ),
        }
    }
}
