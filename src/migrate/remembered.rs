//! Whether what the state topic remembers of an audit still holds.

use std::collections::HashMap;

use crate::job::{Clusters, Job};
use crate::kafka::Cluster;
use crate::mirror::{Described, SoundPoint, SourceTopic, cut_back_to};
use crate::protocol::{Checkpoint, KafkaError, Lookup, TopicConfig};
use crate::record::{Bookmark, Partition};
use crate::state::{Audit, Decisions, Entry};

/// A hash of the settings that an audit's result depends on. If it changes, the sound point no longer holds.
pub(super) fn terms(job: &Job, topic: &SourceTopic, checkpoint: Option<&Checkpoint>) -> String {
    let keeping = |config: &TopicConfig| {
        (config.is_known(), config.is_compacted(), config.overwrites_timestamps())
    };
    let (source, mirror) = (topic.source.config(), &*topic.route.mirror);
    let terms = serde_json::json!({
        "guarantee": job.guarantee().into_str(),
        "source": keeping(source),
        "retention": (source.retention_ms(), source.retention_bytes()),
        "mirror": topic.mirror.as_ref().map(|mirror| keeping(&mirror.config)),
        "dead_letters": topic.route.dead_letters,
        // Without topic ids, only these show that the mirror was created again.
        "accept_gaps": Vec::from_iter(job.accept_gaps().iter().filter(|entry| entry.starts_with(mirror))),
        "began": checkpoint.and_then(|found| found.topics.began_at),
        "doubt": checkpoint.and_then(|found| found.tombstones.doubt_before),
    });
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(terms.to_string().as_bytes()))
}

/// How far a partition is known to be sound. `decisions` must have taken in [`lapses`].
pub(super) fn sound_point<'d>(
    job: &Job,
    decisions: &'d Decisions,
    topic: &SourceTopic,
    number: i32,
    checkpoint: Option<&Checkpoint>,
) -> Option<&'d SoundPoint> {
    let audit = decisions.audit(topic, number, job)?;
    audit.sound.as_ref().filter(|_| audit.terms == terms(job, topic, checkpoint))
}

/// Compaction leaves no trace once it is switched off again, so an audit must not outlast it.
pub(super) fn is_compacted_by_mistake(topic: &SourceTopic) -> bool {
    topic.is_table() && !topic.may_drop_old_values()
}

/// Returns entries that cancel the audits whose logs have since lost records. The evidence disappears as a
/// log grows again, so every command that sees it records it.
pub(super) fn lapses<'t>(
    clusters: &Clusters,
    topics: impl IntoIterator<Item = &'t SourceTopic>,
    decisions: &Decisions,
) -> Result<Vec<Entry>, KafkaError> {
    let (mut lapsed, mut in_sources, mut in_mirrors) = (Vec::new(), Vec::new(), Vec::new());
    for topic in topics {
        for number in 0..topic.max_partition_count() {
            let Some(audit) = decisions.audit_of_todays_topics(topic, number) else { continue };
            let Some([source, mirror]) = audit.vouches_for() else { continue };
            if is_compacted_by_mistake(topic) {
                lapsed.push(audit);
                continue;
            }
            in_sources.extend(Vouched::new(
                audit,
                topic.partition(number),
                topic.source.described(),
                source,
            ));
            let partition = Partition::new(topic.route.mirror.clone(), number);
            in_mirrors.extend(Vouched::new(audit, partition, topic.mirror.as_ref(), mirror));
        }
    }
    lapsed.extend(cut_back(&clusters.source, in_sources)?);
    lapsed.extend(cut_back(&clusters.target, in_mirrors)?);
    Ok(lapsed.into_iter().map(|audit| Entry::Audit(audit.lapsed().into())).collect())
}

/// The part of one log that an audit vouches for.
struct Vouched<'a> {
    audit: &'a Audit,
    partition: Partition,
    up_to: Bookmark,
    may_have_holes: bool,
}

impl<'a> Vouched<'a> {
    /// `None` where there is no leader to ask.
    fn new(
        audit: &'a Audit,
        partition: Partition,
        topic: Option<&Described>,
        mut up_to: Bookmark,
    ) -> Option<Self> {
        let leader = topic?.info.leader(partition.number)?;
        up_to.leader_epoch = leader.epoch.and(up_to.leader_epoch);
        Some(Self { audit, partition, up_to, may_have_holes: topic?.config.is_compacted() })
    }
}

fn cut_back<'a>(
    cluster: &Cluster,
    mut logs: Vec<Vouched<'a>>,
) -> Result<Vec<&'a Audit>, KafkaError> {
    let partitions = Vec::from_iter(logs.iter().map(|log| log.partition.clone()));
    let epochs = HashMap::from_iter(
        logs.iter().filter_map(|log| Some((log.partition.clone(), log.up_to.leader_epoch?))),
    );
    let (ends, epoch_ends) =
        (cluster.positions(&partitions, Lookup::HighWatermark)?, cluster.epoch_ends(&epochs)?);
    logs.retain(|log| {
        cut_back_to(
            log.up_to,
            ends[&log.partition],
            epoch_ends.get(&log.partition).copied(),
            log.may_have_holes,
        )
        .is_some()
    });
    Ok(logs.into_iter().map(|log| log.audit).collect())
}
