//! Audits the mirrors while their groups still run, so that little is left to read once they have stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::clock::Instant;
use crate::log;
use crate::migrate::migration::Migration;
use crate::migrate::topic_choice::TopicChoice;
use crate::migrate::verify::{self, Depth, Recorder, VerifyOptions};
use crate::migrate::{OnProgress, look};
use crate::mirror::proofs::AuditedBy;
use crate::state::{Entry, StateTopic};

const MIN_INTERVAL: Duration = Duration::from_secs(10);
/// A group that stops during a reading waits for its end, so readings take at most this share of the time.
const PAUSE_PER_READING: u32 = 5;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// When the last reading ended, and how long to leave it at that.
    last: Option<(Instant, Duration)>,
}

impl ReadAhead {
    /// Returns whether it has read. What it finds counts for this command alone.
    pub fn read_if_due(
        &mut self,
        migration: &Migration,
        topics: BTreeSet<String>,
        state_topic: &mut StateTopic,
        progress: OnProgress,
    ) -> bool {
        if topics.is_empty() || self.last.is_some_and(|(at, pause)| at.elapsed() < pause) {
            return false;
        }
        let (began, is_first) = (Instant::now(), self.last.is_none());
        if is_first {
            log::info!("reading the mirrors first; let the consumers run meanwhile");
        }
        let read = read(migration, topics, state_topic, progress);
        let pause = if is_first && read.is_ok() {
            Duration::ZERO
        } else {
            began.elapsed() * PAUSE_PER_READING
        };
        self.last = Some((Instant::now(), pause.max(MIN_INTERVAL)));
        match read {
            Ok(()) if is_first => log::info!("the mirrors are read; stop the consumers now"),
            Ok(()) => {}
            Err(error) => {
                log::warn!("cannot read the mirrors ahead, so a move will take longer: {error:#}")
            }
        }
        true
    }
}

fn read(
    migration: &Migration,
    names: BTreeSet<String>,
    state_topic: &mut StateTopic,
    progress: OnProgress,
) -> Result<()> {
    let awaited = look::reopen(migration, &TopicChoice { names, patterns: Vec::new() })?
        .with_decisions(state_topic.decisions());
    // The records of other producers are no obstacle to a translation, so they must not stop the audit.
    let options =
        VerifyOptions { depth: Depth::Resumed, by: AuditedBy::Promote, ..VerifyOptions::default() };
    for mut audit in
        verify::audit_topics(&awaited, &options, &Recorder::none(&awaited), progress)?.audits
    {
        // The recorded verdict stays, so that reading ahead changes no gate's answer.
        audit.verdict = state_topic
            .decisions()
            .any_audit(&audit.topic, audit.partition)
            .filter(|known| {
                known.mirror_id == audit.mirror_id && known.source_id == audit.source_id
            })
            .and_then(|known| known.verdict.clone());
        state_topic.suppose(Entry::Audit(audit.into()));
    }
    Ok(())
}
