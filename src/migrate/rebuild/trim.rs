//! Removes a mirror's old stretch. Brokers allow that only under a policy that deletes, so a compacted
//! mirror gets one for the while, with no limit of age or size.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::clock::{Instant, sleep};
use crate::kafka::{Change, Cluster, Settings};
use crate::mirror::SourceTopic;
use crate::protocol::Code;
use crate::record::{Partition, Position};

const WHILE_TRIMMING: [(&str, &str); 3] =
    [("cleanup.policy", "compact,delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// A leader hears of new settings a moment after the controller.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(30);

/// What must be put back after the trimming; nothing if the mirror can be trimmed as it is.
pub(super) fn settings_to_restore(topic: &SourceTopic) -> BTreeMap<String, String> {
    let only_compacts = topic
        .mirror
        .as_ref()
        .map(|mirror| &mirror.config)
        .filter(|config| config.get("cleanup.policy") == Some("compact"));
    let own = |key: &str| Some((key.to_owned(), only_compacts?.get(key)?.to_owned()));
    WHILE_TRIMMING.iter().filter_map(|(key, _)| own(key)).collect()
}

/// Why the trimming would be refused. It changes nothing.
pub(super) fn why_not(
    target: &Cluster,
    topic: &SourceTopic,
    to_restore: &BTreeMap<String, String>,
) -> Option<String> {
    let mirror = &topic.route.mirror;
    if let Err(error) =
        target.delete_records(&Partition::new(mirror.clone(), 0), Position::default())
        && (error.code() != Some(Code::PolicyViolation) || to_restore.is_empty())
    {
        return Some(format!(
            "`{mirror}` cannot be trimmed, which takes the ACL Delete on it: {error}"
        ));
    }
    let refused = (!to_restore.is_empty())
        .then(|| alter(target, topic, while_trimming(), Change::ValidateOnly));
    refused?.err().map(|error| {
        format!("a compacted mirror can be trimmed only with the ACL AlterConfigs: {error:#}")
    })
}

pub(super) fn trim(
    target: &Cluster,
    topic: &SourceTopic,
    cuts: &[(Partition, Position)],
    to_restore: &BTreeMap<String, String>,
) -> Result<()> {
    if !to_restore.is_empty() {
        alter(target, topic, while_trimming(), Change::Apply)?;
    }
    for (partition, cut) in cuts {
        let began = Instant::now();
        while let Err(error) = target.delete_records(partition, *cut) {
            if error.code() != Some(Code::PolicyViolation) || began.elapsed() > SETTINGS_TIMEOUT {
                return Err(error).with_context(|| {
                    format!("cannot trim {partition}. It is safe to run this again")
                });
            }
            sleep(Duration::from_millis(200));
        }
    }
    let settings = Settings::from_iter(
        WHILE_TRIMMING.iter().filter_map(|(key, _)| Some((*key, to_restore.get(*key)?.clone()))),
    );
    if settings.is_empty() { Ok(()) } else { alter(target, topic, settings, Change::Apply) }
}

fn while_trimming() -> Settings {
    WHILE_TRIMMING.iter().map(|(key, value)| (*key, (*value).to_owned())).collect()
}

/// The keys change together, so the mirror never deletes under its old limits.
fn alter(target: &Cluster, topic: &SourceTopic, settings: Settings, change: Change) -> Result<()> {
    let mirror = &topic.route.mirror;
    if let Some(refusal) = target.alter(&[(mirror.clone(), settings)], change)?.remove(mirror) {
        bail!("cannot change the settings of `{mirror}`: {refusal}");
    }
    Ok(())
}
