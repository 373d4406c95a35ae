//! A topic's settings, and what follows from them for its records.

use std::collections::{BTreeMap, BTreeSet};

use crate::batch::{Codec, why_unreadable};
use crate::record::{Defect, Reason, Record};

/// The least that the record batch format adds to one record's key, value and headers.
const BATCH_OVERHEAD: usize = 68;

/// Redpanda keeps tombstones for good with -1, which Kafka refuses. Kafka adds the value to a time, so
/// the largest number would overflow.
const CENTURY_MS: i64 = 100 * 365 * 86_400_000;

/// The limit on a timestamp's distance from the broker's clock, up to Kafka 3.9.
const TIMESTAMP_DIFFERENCE: &str = "message.timestamp.difference.max.ms";
/// The two limits that replace it, from Kafka 3.6 on.
const TIMESTAMP_BEFORE: &str = "message.timestamp.before.max.ms";
const TIMESTAMP_AFTER: &str = "message.timestamp.after.max.ms";
pub(crate) const TIMESTAMP_LIMITS: [&str; 3] =
    [TIMESTAMP_BEFORE, TIMESTAMP_AFTER, TIMESTAMP_DIFFERENCE];

/// The settings that are in effect for a topic, the broker's defaults included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TopicConfig {
    values: BTreeMap<String, String>,
    /// The keys that are set on the topic itself.
    overrides: BTreeSet<String>,
}

impl TopicConfig {
    /// Sets a key on the topic itself.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.overrides.insert(key.to_owned());
        self.set_default(key, value);
    }

    /// Records a value that comes from the broker.
    pub fn set_default(&mut self, key: &str, value: impl ToString) {
        let mut value = value.to_string();
        if key == "delete.retention.ms" && value == "-1" {
            value = CENTURY_MS.to_string();
        }
        self.values.insert(key.to_owned(), value);
    }

    pub fn remove(&mut self, key: &str) {
        self.overrides.remove(key);
        self.values.remove(key);
    }

    /// False where the settings could not be read, as without the ACL DescribeConfigs.
    pub fn is_known(&self) -> bool {
        !self.values.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<i64> {
        self.get(key)?.parse().ok()
    }

    pub fn is_overridden(&self, key: &str) -> bool {
        self.overrides.contains(key)
    }

    /// The settings of the topic itself, without the broker's defaults.
    pub fn overrides(&self) -> impl Iterator<Item = (&str, &str)> {
        self.overrides.iter().filter_map(|key| Some((key.as_str(), self.get(key)?)))
    }

    pub fn is_compacted(&self) -> bool {
        self.has_policy("compact")
    }

    pub fn is_tiered(&self) -> bool {
        self.get("remote.storage.enable") == Some("true")
    }

    pub fn overwrites_timestamps(&self) -> bool {
        self.get("message.timestamp.type") == Some("LogAppendTime")
    }

    /// How long records are kept; `None` if age never removes them, or if that is not known.
    pub fn retention_ms(&self) -> Option<i64> {
        self.retention("retention.ms")
    }

    /// How much of a partition is kept; `None` if size never removes records, or if that is not
    /// known.
    pub fn retention_bytes(&self) -> Option<i64> {
        self.retention("retention.bytes")
    }

    /// `None` unless the topic is compacted.
    pub fn tombstones_kept_ms(&self) -> Option<i64> {
        self.number("delete.retention.ms").filter(|_| self.is_compacted())
    }

    /// Whether a record with this timestamp is old enough for the broker to delete.
    pub fn is_past_retention(&self, timestamp: Option<i64>, now_ms: i64) -> bool {
        is_past(self.retention_ms(), timestamp, now_ms)
    }

    /// How old a record may be when it is written, with the key that says so.
    pub fn oldest_accepted_ms(&self) -> Option<(&'static str, i64)> {
        self.timestamp_limit(TIMESTAMP_BEFORE)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            max_bytes: self.number("max.message.bytes").and_then(|bytes| bytes.try_into().ok()),
            min_in_sync_replicas: self.get("min.insync.replicas").and_then(|n| n.parse().ok()),
            needs_key: self.is_compacted(),
            max_past_ms: self.oldest_accepted_ms().map(|(_, millis)| millis),
            max_future_ms: self.timestamp_limit(TIMESTAMP_AFTER).map(|(_, millis)| millis),
            retention_ms: self.retention_ms().filter(|_| !self.overwrites_timestamps()),
        }
    }

    fn has_policy(&self, policy: &str) -> bool {
        self.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    fn retention(&self, key: &str) -> Option<i64> {
        self.number(key).filter(|limit| *limit >= 0 && self.has_policy("delete"))
    }

    /// A broker that knows both names uses the older one unless the newer one sets a limit.
    fn timestamp_limit(&self, newer_key: &'static str) -> Option<(&'static str, i64)> {
        if self.overwrites_timestamps() {
            return None;
        }
        for key in [newer_key, TIMESTAMP_DIFFERENCE] {
            if let Some(millis) = self.number(key).filter(|millis| *millis < i64::MAX) {
                return Some((key, millis));
            }
        }
        None
    }
}

/// What a topic is sure to reject, and how long it keeps the rest. Knowing a rejection beforehand
/// saves the search for a batch's culprit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub max_bytes: Option<usize>,
    pub min_in_sync_replicas: Option<usize>,
    needs_key: bool,
    max_past_ms: Option<i64>,
    max_future_ms: Option<i64>,
    retention_ms: Option<i64>,
}

impl Limits {
    pub fn is_compacted(&self) -> bool {
        self.needs_key
    }

    /// `size` is the record's, and `codec` that of its batch. A timestamp is left for the broker to
    /// judge, since its clock is not ours.
    #[inline]
    pub fn sure_rejection(&self, record: &Record, size: usize, codec: Codec) -> Option<Defect> {
        if let Some(why) = why_unreadable(record, size) {
            return Some(Defect::new(Reason::RecordTooLarge, why));
        }
        if let Some(max) = self.max_bytes
            && codec == Codec::None
            && size + BATCH_OVERHEAD > max
        {
            let message = format_args!(
                "{size} bytes do not fit the max.message.bytes of `{}`, {max}",
                record.topic
            );
            return Some(Defect::new(Reason::RecordTooLarge, message));
        }
        if self.needs_key && record.key.is_none() {
            let message =
                format_args!("the record has no key, and `{}` is compacted", record.topic);
            return Some(Defect::new(Reason::InvalidRecord, message));
        }
        None
    }

    /// For a forecast, which cannot ask the broker and takes `now_ms` for its time.
    pub fn likely_rejection(&self, record: &Record, codec: Codec, now_ms: i64) -> Option<Defect> {
        if let Some(defect) = self.sure_rejection(record, record.size(), codec) {
            return Some(defect);
        }
        let timestamp = record.timestamp?;
        let ahead = timestamp.saturating_sub(now_ms);
        let max = if ahead > 0 { self.max_future_ms } else { self.max_past_ms }?;
        (ahead.saturating_abs() > max).then(|| {
            let (side, topic) = (if ahead > 0 { "ahead" } else { "in the past" }, &record.topic);
            let message = format_args!(
                "the record's timestamp {timestamp} lies further {side} than the {max} ms that `{topic}` allows"
            );
            Defect::new(Reason::InvalidTimestamp, message)
        })
    }

    /// Whether the broker may delete a record that is written with this timestamp by `time_ms`.
    pub fn expires_by(&self, timestamp: Option<i64>, time_ms: i64) -> bool {
        is_past(self.retention_ms, timestamp, time_ms)
    }
}

fn is_past(retention_ms: Option<i64>, timestamp: Option<i64>, time_ms: i64) -> bool {
    match (retention_ms, timestamp) {
        (Some(retention_ms), Some(timestamp)) => timestamp.saturating_add(retention_ms) < time_ms,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(entries: &[(&str, &str)]) -> TopicConfig {
        let mut config = TopicConfig::default();
        for (key, value) in entries {
            config.set(key, value);
        }
        config
    }

    #[test]
    fn the_timestamp_limit_is_found_under_either_name() {
        let unlimited = i64::MAX.to_string();
        let older = config(&[(TIMESTAMP_BEFORE, &unlimited), (TIMESTAMP_DIFFERENCE, "5")]);
        assert_eq!(older.oldest_accepted_ms(), Some((TIMESTAMP_DIFFERENCE, 5)));
        let newer = config(&[(TIMESTAMP_BEFORE, "9"), (TIMESTAMP_DIFFERENCE, "5")]);
        assert_eq!(newer.oldest_accepted_ms(), Some((TIMESTAMP_BEFORE, 9)));
        assert_eq!(config(&[(TIMESTAMP_BEFORE, &unlimited)]).oldest_accepted_ms(), None);
    }

    #[test]
    fn retention_counts_only_where_the_policy_deletes() {
        let expires = |policy| {
            config(&[("cleanup.policy", policy), ("retention.ms", "10")])
                .is_past_retention(Some(100), 111)
        };
        assert_eq!(["delete", "compact,delete", "compact"].map(expires), [true, true, false]);
    }
}
