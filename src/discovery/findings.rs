//! Settings of output topics that would alter or lose what is mirrored.

use std::borrow::Cow;

use super::forecast::Forecast;
use super::raises::{lowerings, to_text};
use crate::kafka::NewTopic;
use crate::mirror::SourceTopic;
use crate::mirror::proofs::{shortfalls, span};
use crate::protocol::{Limits, TopicConfig};
use crate::record::dead_letter::MIN_LIFETIME_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Severity {
    Warning,
    Failure,
}

/// What is found about one output topic.
struct Findings<'a> {
    topic: &'a str,
    list: &'a mut Vec<(Severity, String)>,
}

impl Findings<'_> {
    fn add(&mut self, severity: Severity, what: impl std::fmt::Display) {
        self.list.push((severity, format!("`{}` {what}", self.topic)));
    }
}

/// Of the mirror as `forecast` would leave it.
fn mirror_config<'t>(topic: &'t SourceTopic, forecast: &Forecast) -> Option<Cow<'t, TopicConfig>> {
    match &topic.mirror {
        Some(mirror) => {
            let mut config = Cow::Borrowed(&*mirror.config);
            for (key, value) in
                forecast.accepted_settings(&topic.route.mirror).into_iter().flatten()
            {
                config.to_mut().set(key, value);
            }
            Some(config)
        }
        None => {
            let planned = forecast.new_topic(&topic.route.mirror)?;
            Some(Cow::Owned(expected_config(planned, topic.source.config())))
        }
    }
}

pub(crate) fn mirror_limits(topic: &SourceTopic, forecast: &Forecast) -> Limits {
    mirror_config(topic, forecast).map(|config| config.limits()).unwrap_or_default()
}

/// About the outputs that exist, and those that `forecast` would create.
pub(crate) fn findings(topic: &SourceTopic, forecast: &Forecast) -> Vec<(Severity, String)> {
    let mut list = Vec::new();

    let findings = &mut Findings { topic: &topic.route.dead_letters, list: &mut list };
    if let Some(dead_letters) = &topic.dead_letters {
        review_dead_letters(&dead_letters.config, topic, findings);
    }

    let findings = &mut Findings { topic: &topic.route.mirror, list: &mut list };
    if topic.route.has_filter() && topic.source.config().is_compacted() {
        let what = "keeps a key's old value when the stream filters out a newer one, so filter a compacted source only by what never changes for a key";
        findings.add(Severity::Warning, what);
    }
    if let Some(mirror) = &topic.mirror {
        let (ours, theirs) = (mirror.info.partition_count(), topic.source.partition_count());
        if ours > theirs {
            let what =
                format_args!("has {ours} partitions and its source {theirs}; the rest stay empty");
            findings.add(Severity::Warning, what);
        }
        let config = mirror_config(topic, forecast).expect("the mirror exists");
        review_mirror(&config, topic, findings);
        let name = &topic.route.mirror;
        if let Some((settings, why)) =
            forecast.new_settings.get(name).zip(forecast.refused_settings.get(name))
        {
            let what = format_args!(
                "needs {} to keep all that its source keeps, and `run` cannot set that: {why}",
                to_text(settings)
            );
            findings.add(Severity::Warning, what);
        }
        let lowerings = lowerings(topic, &config);
        if config.is_known() && !lowerings.is_empty() {
            let what = format_args!(
                "keeps more than its source, and `run` never lowers that; to match it, set {}",
                to_text(&lowerings)
            );
            findings.add(Severity::Warning, what);
        }
    } else if let Some(mirror) = forecast.new_topic(&topic.route.mirror) {
        review_new_mirror(mirror, topic, findings);
    }
    list
}

fn review_dead_letters(config: &TopicConfig, topic: &SourceTopic, findings: &mut Findings) {
    let source = topic.source.config();
    if config.is_compacted() {
        let what = "is compacted, so it would lose dead letters; set cleanup.policy=delete";
        findings.add(Severity::Failure, what);
    }
    if config.retention_bytes().is_some() {
        let what = "has a retention.bytes, so it may lose dead letters early; set it to -1";
        findings.add(Severity::Warning, what);
    }
    let Some(millis) = config.retention_ms() else { return };
    let kept = span(millis);
    if source.is_known() && millis < source.retention_ms().unwrap_or(i64::MAX) {
        let what = format_args!(
            "has a retention.ms of {kept}, so dead letters would go before their source records; set it to -1"
        );
        findings.add(Severity::Failure, what);
    } else if millis < MIN_LIFETIME_MS || topic.has_expiring_dead_letters() {
        let what = format_args!(
            "has a retention.ms of {kept}, so open dead letters can expire; set it to -1"
        );
        findings.add(Severity::Warning, what);
    }
}

/// The keys that matter here and are not set have the same default as on the source.
pub(super) fn expected_config(mirror: &NewTopic, source: &TopicConfig) -> TopicConfig {
    let mut expected = source.clone();
    expected.remove("remote.storage.enable");
    for (key, value) in mirror.config.overrides() {
        expected.set(key, value);
    }
    expected
}

fn review_new_mirror(mirror: &NewTopic, topic: &SourceTopic, findings: &mut Findings) {
    let source = topic.source.config();
    review_mirror(&expected_config(mirror, source), topic, findings);

    let dropped = source.overrides().filter(|(key, _)| !mirror.config.is_overridden(key));
    let dropped: Vec<_> = dropped.map(|(key, value)| format!("{key}={value}")).collect();
    if !dropped.is_empty() {
        let what = format_args!(
            "will not get these settings of its source: {}; see `topics.config`",
            dropped.join(", ")
        );
        findings.add(Severity::Warning, what);
    }
    if let (Some(ours), Some(theirs)) = (mirror.replication, topic.source.replication())
        && ours < theirs
    {
        findings.add(
            Severity::Warning,
            format_args!("will have {ours} replica(s), and its source has {theirs}"),
        );
    }
}

fn review_mirror(mirror: &TopicConfig, topic: &SourceTopic, findings: &mut Findings) {
    let source = topic.source.config();
    if !mirror.is_known() || !source.is_known() {
        return;
    }
    if mirror.overwrites_timestamps() {
        let what =
            "has message.timestamp.type=LogAppendTime, which overwrites timestamps; set CreateTime";
        findings.add(Severity::Failure, what);
    }
    for shortfall in shortfalls(topic, mirror) {
        findings.add(Severity::Failure, format_args!("{}; {}", shortfall.what, shortfall.mend));
    }
    let kept = source.retention_ms().unwrap_or(i64::MAX);
    if let Some((key, millis)) = mirror.oldest_accepted_ms().filter(|(_, millis)| *millis < kept) {
        let what = format_args!(
            "has a {key} of {}, so older records would become dead letters",
            span(millis)
        );
        findings.add(Severity::Failure, what);
    }
    if mirror.number("max.message.bytes") <= source.number("max.message.bytes") {
        let what = "has no room in max.message.bytes for the added headers, so the largest records would become dead letters";
        findings.add(Severity::Warning, what);
    }
    if source.is_tiered() && !mirror.is_tiered() {
        let what = "lacks its source's tiered storage, so all that it keeps lies on the brokers' disks; see `topics.config`";
        findings.add(Severity::Warning, what);
    }
}
