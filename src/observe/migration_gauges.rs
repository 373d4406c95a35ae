//! The series about the whole migration. Every replica has the same ones, so queries take their `max`.

use prometheus::{GaugeVec, Registry};
use strum::VariantArray;

use super::Watched;
use super::metrics::{add, opts};
use crate::migrate::groups::GroupPlace;
use crate::migrate::watch::SyncState;

impl Watched {
    /// What is not known has no series.
    pub(super) fn add_migration_gauges(&self, registry: &Registry) -> prometheus::Result<()> {
        let gauge =
            |name, help, labels: &[&str]| add(registry, GaugeVec::new(opts(name, help), labels)?);
        let stage =
            gauge("topic_stage", "1 for the stage that a topic is in.", &["topic", "stage"])?;
        let open = gauge(
            "open_dead_letters",
            "Dead letters that are neither replayed nor dismissed.",
            &["topic"],
        )?;
        let late = gauge(
            "late_source_records",
            "Offsets that a promoted source has gained since its promotion.",
            &["topic"],
        )?;
        let eta =
            gauge("eta_seconds", "How long a topic that is behind needs to catch up.", &["topic"])?;
        let audited_at = gauge(
            "audit_timestamp_seconds",
            "When the partition that was audited longest ago was audited.",
            &["topic"],
        )?;
        let unaudited = gauge(
            "unaudited_records",
            "Offsets of a source that no audit has found sound.",
            &["topic"],
        )?;
        let groups = gauge("groups", "Consumer groups, by where they read.", &["place"])?;
        let proofs = gauge(
            "proofs",
            "Topics, by whether each of their proofs holds, fails or is unknown.",
            &["proof", "state"],
        )?;
        let trouble = gauge(
            "topic_trouble",
            "1 for a proof that does not hold because something has gone wrong.",
            &["topic", "proof"],
        )?;
        if let Some(Ok(migration)) = self.watch.migration(&self.status) {
            for status in &migration.topics {
                let topic = &*status.topic;
                if let Some(known) = status.stage {
                    stage.with_label_values(&[topic, known.into_str()]).set(1.0);
                }
                for (name, proof) in &status.proofs {
                    proofs.with_label_values(&[name.into_str(), proof.state]).inc();
                }
                for (name, _) in status.assessment.troubles() {
                    trouble.with_label_values(&[topic, name.into_str()]).set(1.0);
                }
                let eta_seconds = status.eta_seconds.filter(|seconds| *seconds > 0);
                for (family, value) in [
                    (&open, status.open_dead_letters),
                    (&late, status.late_records),
                    (&eta, eta_seconds),
                    (
                        &audited_at,
                        status.audit.and_then(|audit| u64::try_from(audit.at_ms? / 1000).ok()),
                    ),
                    (&unaudited, status.audit.map(|audit| audit.unaudited)),
                ] {
                    if let Some(value) = value {
                        family.with_label_values(&[topic]).set(value as f64);
                    }
                }
            }
            if let Some(all) = migration.groups.as_ref().filter(|_| migration.has_all_groups) {
                for place in [GroupPlace::Source, GroupPlace::Both, GroupPlace::Mirror] {
                    let number = all.iter().filter(|group| group.place == place).count();
                    groups.with_label_values(&[place.into_str()]).set(number as f64);
                }
            }
        }

        let foreign = gauge(
            "foreign_writes",
            "1 once another producer has written to a mirror that is not promoted.",
            &["topic"],
        )?;
        for topic in self.watch.foreign_writes() {
            foreign.with_label_values(&[&*topic]).set(1.0);
        }
        let Some(report) = self.watch.sync() else { return Ok(()) };
        let synced = gauge(
            "synced_groups",
            "The groups of this replica's partitions, by what their last sync found.",
            &["state"],
        )?;
        for state in SyncState::VARIANTS.iter().copied().filter(|_| report.at_ms.is_some()) {
            synced
                .with_label_values(&[state.into_str()])
                .set(report.groups.get(&state).copied().unwrap_or(0) as f64);
        }
        gauge("group_sync_interval_seconds", "The topology's `groups.interval`.", &[])?
            .with_label_values::<&str>(&[])
            .set(self.job.settings.groups.interval.as_secs_f64());
        gauge(
            "group_sync_timestamp_seconds",
            "When the last round of syncing ended; 0 before the first.",
            &[],
        )?
        .with_label_values::<&str>(&[])
        .set(report.at_ms.unwrap_or(0) as f64 / 1000.0);
        Ok(())
    }
}
