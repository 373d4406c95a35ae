//! The settings that make a mirror keep all that its source keeps.
//!
//! None of them lets a broker remove a record, since owners purge a source by changing its policy for
//! a while. What the topology sets under `topics.config` is never changed.

use super::new_topics::with_header_room;
use crate::kafka::Settings;
use crate::mirror::SourceTopic;
use crate::protocol::TopicConfig;

pub(super) const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
const UNLIMITED: i64 = -1;
/// A size limit below 1.2 times what the mirror needs is raised to 1.5 times that.
const LEAST_ROOM: f64 = 1.2;
const NEW_ROOM: f64 = 1.5;

/// `mirror` has the settings of the topic's mirror, or of the one that is planned. `growth` is the
/// room that a record takes there, over what it takes on the source.
pub(super) fn raises(topic: &SourceTopic, mirror: &TopicConfig, growth: Option<f64>) -> Settings {
    let source = topic.source.config();
    let mut settings = Settings::new();
    if !source.is_known() || !mirror.is_known() {
        return settings;
    }
    let mut set = |key: &'static str, value: String| {
        if !topic.asked.decides(key) {
            settings.push((key, value));
        }
    };
    if topic.is_compacted_by_mistake(mirror) {
        // Limits that had no effect under compaction would begin to delete.
        set("cleanup.policy", "delete".into());
        set("retention.ms", UNLIMITED.to_string());
        set("retention.bytes", UNLIMITED.to_string());
        if ["retention.ms", "retention.bytes"].iter().any(|key| topic.asked.left_out.contains(*key))
        {
            settings.clear();
        }
        return settings;
    }
    if mirror.retention_ms().is_some_and(|own| own < source.retention_ms().unwrap_or(i64::MAX)) {
        set("retention.ms", source.retention_ms().unwrap_or(UNLIMITED).to_string());
    }
    let with_room =
        |bytes: i64, room: f64| (bytes as f64 * growth.unwrap_or(1.0).max(1.0) * room) as i64;
    match (mirror.retention_bytes(), source.retention_bytes()) {
        (Some(_), None) => set("retention.bytes", UNLIMITED.to_string()),
        (Some(own), Some(bytes)) if own < with_room(bytes, LEAST_ROOM) => {
            set("retention.bytes", with_room(bytes, NEW_ROOM).to_string())
        }
        _ => {}
    }
    for key in ["delete.retention.ms", "min.compaction.lag.ms"] {
        if let Some(millis) = source.number(key)
            && mirror.is_compacted()
            && source.is_compacted()
            && mirror.number(key) < Some(millis)
        {
            set(key, millis.to_string());
        }
    }
    if let Some(bytes) = source.number(MAX_MESSAGE_BYTES)
        && mirror.number(MAX_MESSAGE_BYTES).is_some_and(|own| own < bytes)
    {
        set(MAX_MESSAGE_BYTES, with_header_room(bytes).to_string());
    }
    settings
}

/// What an owner may set on the mirror, so that it removes what its source does.
pub(super) fn lowerings(topic: &SourceTopic, mirror: &TopicConfig) -> Settings {
    let (source, mut settings) = (topic.source.config(), Settings::new());
    if let Some(millis) =
        source.retention_ms().filter(|millis| *millis < mirror.retention_ms().unwrap_or(i64::MAX))
    {
        settings.push(("retention.ms", millis.to_string()));
    }
    if let Some(policy) =
        source.get("cleanup.policy").filter(|_| source.is_compacted() && !mirror.is_compacted())
    {
        settings.push(("cleanup.policy", policy.into()));
    }
    settings.retain(|(key, _)| !topic.asked.decides(key));
    settings
}

pub(crate) fn to_text(settings: &Settings) -> String {
    let pairs: Vec<_> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
    pairs.join(" and ")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::mirror::TopicOverrides;
    use crate::mirror::testing::{COMPACTED, topic};

    fn raised(topic: &SourceTopic, growth: Option<f64>) -> String {
        to_text(&raises(topic, &topic.mirror.as_ref().unwrap().config, growth))
    }

    #[test]
    fn a_mirror_follows_upwards_and_is_only_told_how_to_follow_downwards() {
        let [short, long, endless] = ["5", "9", "-1"].map(|millis| [("retention.ms", millis)]);
        let [small, large] = ["5", "9"].map(|bytes| [(MAX_MESSAGE_BYTES, bytes)]);
        let tombstones = |millis| [("cleanup.policy", "compact"), ("delete.retention.ms", millis)];
        for (source, mirror, up, down) in [
            (&long[..], &short[..], "retention.ms=9", ""),
            (&endless, &short, "retention.ms=-1", ""),
            (&short, &long, "", "retention.ms=5"),
            (COMPACTED, &short, "retention.ms=-1", "cleanup.policy=compact"),
            (
                &endless,
                COMPACTED,
                "cleanup.policy=delete and retention.ms=-1 and retention.bytes=-1",
                "",
            ),
            (&tombstones("9"), &tombstones("5"), "delete.retention.ms=9", ""),
            (&tombstones("5"), &tombstones("9"), "", ""),
            (&large, &small, "max.message.bytes=65545", ""),
            (&small, &large, "", ""),
        ] {
            let topic = topic(source, mirror);
            assert_eq!(raised(&topic, None), up);
            assert_eq!(to_text(&lowerings(&topic, &topic.mirror.as_ref().unwrap().config)), down);
        }
    }

    #[test]
    fn a_size_limit_has_room_for_the_measured_growth_and_is_not_raised_for_a_trifle() {
        let with_limit =
            |bytes| topic(&[("retention.bytes", "1000")], &[("retention.bytes", bytes)]);
        assert_eq!(raised(&with_limit("1000"), None), "retention.bytes=1500");
        assert_eq!(raised(&with_limit("1500"), Some(3.0)), "retention.bytes=4500");
        assert_eq!(raised(&with_limit("4500"), Some(3.2)), "");
    }

    #[test]
    fn what_the_topology_sets_stays() {
        let mut topic = topic(
            &[("retention.ms", "9")],
            &[("retention.ms", "5"), ("cleanup.policy", "compact,delete")],
        );
        let config = [("retention.ms", "5"), ("cleanup.policy", "compact,delete")]
            .map(|(key, value)| (key.into(), value.into()));
        topic.asked =
            Arc::new(TopicOverrides { config: config.into(), ..TopicOverrides::default() });
        assert_eq!(raised(&topic, None), "");
    }
}
