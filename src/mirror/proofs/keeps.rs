//! Whether a mirror's settings keep all that its source's do.

use std::time::Duration;

use crate::mirror::topics::SourceTopic;
use crate::protocol::TopicConfig;

/// More replicas than this are a cluster's own affair.
const ENOUGH_REPLICAS: i32 = 3;

/// A way in which a mirror keeps less than its source, although the topology has not asked for that.
pub(crate) struct Shortfall {
    /// It follows the mirror's name.
    pub what: String,
    pub mend: String,
}

/// `mirror` has the settings of the topic's mirror, or of the one that is planned.
pub(crate) fn shortfalls(topic: &SourceTopic, mirror: &TopicConfig) -> Vec<Shortfall> {
    let (source, promised) = (topic.source.config(), topic.promised_config());
    let mut found = Vec::new();
    if !mirror.is_known() || !source.is_known() {
        return found;
    }
    if topic.is_compacted_by_mistake(mirror) {
        found.push(Shortfall {
            what: "is compacted and its source is not, so it would lose records".into(),
            mend: "set cleanup.policy=delete".into(),
        });
    }
    let mut compare =
        |key: &str, limit: fn(&TopicConfig) -> Option<i64>, what: &dyn Fn(i64) -> String| {
            let needed = [limit(source), limit(&promised)].into_iter().flatten().min();
            if let Some(own) = limit(mirror).filter(|own| *own < needed.unwrap_or(i64::MAX)) {
                let mend = format!("set {key}={}", needed.unwrap_or(-1));
                found.push(Shortfall { what: what(own), mend });
            }
        };
    compare("retention.ms", TopicConfig::retention_ms, &|millis| {
        format!(
            "has a retention.ms of {}, less than its source, so it would lose older records",
            span(millis)
        )
    });
    compare("retention.bytes", TopicConfig::retention_bytes, &|_| {
        "has a smaller retention.bytes than its source".into()
    });
    if mirror.is_compacted() && source.is_compacted() {
        compare("delete.retention.ms", |config| config.number("delete.retention.ms"), &|millis| {
            format!("keeps tombstones for {}, less than its source", span(millis))
        });
    }
    found
}

pub(crate) fn replica_shortfall(topic: &SourceTopic, target_brokers: usize) -> Option<Shortfall> {
    let (own, of_source) = (topic.mirror.as_ref()?.info.replication, topic.source.replication()?);
    let possible = ENOUGH_REPLICAS.min(target_brokers.try_into().unwrap_or(i32::MAX));
    let needed = of_source.min(possible).min(topic.asked.replication.unwrap_or(i32::MAX));
    (own < needed).then(|| Shortfall {
        what: format!("has {own} replica(s), and its source {of_source}"),
        mend: format!("reassign its partitions to {needed} replicas"),
    })
}

pub(crate) fn span(millis: i64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(millis.unsigned_abs()))
}
