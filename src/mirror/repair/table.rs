//! In a table the last record of a key is its value, so a repair always writes the key's last.
//!
//! Kafka has no conditional write. So both logs are read to their ends before each write, and a newer
//! value that has slipped in before ours is written again after it.

use std::collections::{HashMap, VecDeque};

use anyhow::{Result, bail};

use super::{AWAITS_RUN, Append, Repairer, Step, Write, marked};
use crate::mirror::audit::Places;
use crate::mirror::identity::Fingerprint;
use crate::mirror::log::{Log, Lookups};
use crate::mirror::origin::{RepairCause, RepairMark};
use crate::record::{
    Header, Position, Provenance, Record, SOURCE_HEADER, TOPOLOGY_HEADER, excerpt,
};
use crate::topology::Outcome;

/// The keys that have a finding.
#[derive(Default)]
pub(super) struct Keys {
    histories: HashMap<Fingerprint, History>,
    /// Each with the source offset that the finding is about, unless it is about the key.
    findings: VecDeque<(Fingerprint, RepairCause, Option<i64>)>,
    /// How far each log has been read.
    source_read_to: Position,
    mirror_read_to: Position,
}

#[derive(Clone, Copy, Default)]
struct History {
    /// The offset of its last source record, and of the last that the topology mirrors.
    last_in_source: Option<i64>,
    last_value: Option<i64>,
    /// The highest source offset that the mirror names for it, with the mirror offset of that copy.
    newest_copy: Option<(i64, i64)>,
    /// The source offset that its last mirror record names.
    last_claim: Option<i64>,
    /// The source offset of its newest record that a person has edited.
    last_mended: Option<i64>,
    has_producer: bool,
    /// This command has written it.
    is_written: bool,
}

impl Keys {
    pub fn watch(&mut self, source: &Record, cause: RepairCause) {
        let key = Fingerprint::of_key(source).expect("it has a key");
        self.histories.entry(key).or_default();
        self.findings.push_back((key, cause, Some(source.offset)));
    }

    /// Adds a stale key unless it has a finding already, since that repair writes its last value too.
    fn watch_stale(&mut self, record: Option<Record>) {
        if let Some(key) = record.as_ref().and_then(Fingerprint::of_key)
            && self.histories.insert(key, History::default()).is_none()
        {
            self.findings.push_back((key, RepairCause::Stale, None));
        }
    }

    fn history_of(&mut self, record: &Record) -> Option<&mut History> {
        self.histories.get_mut(&Fingerprint::of_key(record)?)
    }
}

impl<L: Log> Repairer<'_, L> {
    pub(super) fn repair_keys(
        &mut self,
        mut keys: Keys,
        stale: Option<&Places>,
        step: &mut Step,
        write: Write<L>,
    ) -> Result<()> {
        if let Some(places) = stale {
            let mut in_mirror = Lookups::default();
            for offset in places.source.iter().cloned().flatten() {
                keys.watch_stale(step.lookups.record_at(self.source_lookup, offset)?);
            }
            for offset in places.mirror.iter().cloned().flatten() {
                keys.watch_stale(in_mirror.record_at(&mut self.logs.mirror, offset)?);
            }
        }
        while !keys.findings.is_empty() {
            self.catch_up(&mut keys)?;
            let mut written = Vec::new();
            while !step.is_full()
                && let Some((key, cause, offset)) = keys.findings.pop_front()
            {
                match self.last_value(keys.histories[&key], cause, offset, step)? {
                    Ok(append) => {
                        step.push(append);
                        written.push(key);
                    }
                    Err(why) => step.leave(cause.finding(), why),
                }
            }
            for key in &written {
                keys.histories.entry(*key).and_modify(|history| history.is_written = true);
            }
            while !step.appends.is_empty() {
                write(self.logs, self.source_lookup, step.take())?;
                self.restore_newer(&mut keys, &written, step)?;
            }
        }
        Ok(())
    }

    /// What to write for a finding, or why nothing may be.
    fn last_value(
        &mut self,
        history: History,
        cause: RepairCause,
        about: Option<i64>,
        step: &mut Step,
    ) -> Result<Result<Append, &'static str>> {
        if history.has_producer {
            return Ok(Err(
                "a producer writes its key straight to the mirror, and only that producer can give it its value",
            ));
        }
        // The cleaner removes a producer's tombstone in time, and nothing then shows that there was one.
        if self.promoted.is_some()
            && self.topic.has_compacted_mirror()
            && history.newest_copy.is_none()
        {
            return Ok(Err("a producer may have deleted its key on the mirror"));
        }
        if let Some((claim, mirror_offset)) =
            history.newest_copy.filter(|(claim, _)| Some(*claim) > history.last_value)
        {
            return self.deletion(history, cause, claim, mirror_offset, step);
        }
        let Some(offset) = history.last_value else {
            return Ok(Err("the source has no value of its key"));
        };
        if !self.committed.has_passed(offset) {
            return Ok(Err(AWAITS_RUN));
        }
        let mark = RepairMark { cause, in_place_of: about.filter(|about| *about != offset) };
        if history.last_mended == Some(offset) {
            return Ok(Err(
                "the last value of its key is a person's edit, which the source does not have",
            ));
        }
        let source = step.lookups.record_at(self.source_lookup, offset)?;
        let append = source.map(|source| self.make(source, mark)).transpose()?.flatten();
        Ok(append.ok_or("its source record has gone since the audit"))
    }

    /// For a key whose newest copy is of a record that the source does not have as a value.
    fn deletion(
        &mut self,
        history: History,
        cause: RepairCause,
        claim: i64,
        mirror_offset: i64,
        step: &mut Step,
    ) -> Result<Result<Append, &'static str>> {
        let is_hole = step.lookups.record_at(self.source_lookup, claim)?.is_none();
        if cause != RepairCause::Stale || !is_hole || history.last_in_source.is_some() {
            return Ok(Err("the mirror has a newer value of its key than the source can give"));
        }
        if self.earlier_source_before.has_passed(claim) || !self.committed.has_passed(claim) {
            return Ok(Err(
                "its value may come from before the source was created again or cut back",
            ));
        }
        if self.source_lookup.has_expired(claim)? {
            return Ok(Err(
                "its value lay before the source's start, so nothing shows that it was deleted",
            ));
        }
        let Some(copy) = self.logs.mirror.record_at(mirror_offset)? else {
            return Ok(Err("its value has left the mirror since the audit"));
        };
        // A derived id would be that of the value which it deletes.
        let id =
            Header::new(&*self.processor.topic().header_names.id, uuid::Uuid::new_v4().to_string());
        let source = Record {
            topic: self.topic.route.source.to_string().into(),
            partition: self.logs.partition().number,
            offset: claim,
            timestamp: Some(self.now_ms),
            key: copy.key,
            value: None,
            headers: Vec::from_iter((!self.topic.route.is_copy()).then_some(id)),
        };
        let mark = RepairMark::of(RepairCause::Deleted);
        if let Some(append @ Append::Copy { .. }) = self.make(source.clone(), mark)? {
            return Ok(Ok(append));
        }
        let mut headers = Vec::from_iter(
            self.topic.route.writer().map(|name| Header::new(TOPOLOGY_HEADER, name)),
        );
        headers.push(Header::new(SOURCE_HEADER, Provenance::of(&source).to_bytes()));
        let copy = Record { topic: copy.topic, headers, ..source.clone() };
        Ok(Ok(Append::Copy { source, copy: marked(copy, mark), mark }))
    }

    /// Adds the values to `step` that have arrived between the last look and our write.
    fn restore_newer(
        &mut self,
        keys: &mut Keys,
        written: &[Fingerprint],
        step: &mut Step,
    ) -> Result<()> {
        let before = Vec::from_iter(written.iter().map(|key| keys.histories[key].newest_copy));
        self.catch_up(keys)?;
        for (key, before) in written.iter().zip(before) {
            let History { newest_copy, last_claim, .. } = keys.histories[key];
            if let Some((claim, mirror_offset)) = newest_copy.filter(|_| newest_copy != before)
                && last_claim.is_some_and(|last| last < claim)
                && let Some(copy) = self.logs.mirror.record_at(mirror_offset)?
            {
                // `source` serves only a dead letter. The mirror has taken this copy before, so a stand-in will do.
                let source = Record {
                    topic: self.topic.route.source.to_string().into(),
                    offset: claim,
                    ..copy.clone()
                };
                let mark = RepairMark::of(RepairCause::Stale);
                step.push(Append::Copy { source, copy: marked(copy, mark), mark });
            }
        }
        Ok(())
    }

    /// The mirror comes first, so that the source has all that it names.
    fn catch_up(&mut self, keys: &mut Keys) -> Result<()> {
        self.logs.mirror.follow()?;
        let unread = keys.mirror_read_to..self.logs.mirror.bounds().end;
        keys.mirror_read_to = unread.end;
        self.logs.mirror.seek(unread)?;
        while let Some(mirrored) = self.logs.mirror.read()? {
            let Some(history) = keys.history_of(&mirrored) else { continue };
            let origin = self.logs.origin(&mirrored).filter(|claim| {
                claim.is_out_of_turn()
                    || self
                        .promoted
                        .is_none_or(|at| !at.rules_out_copy(mirrored.offset, claim.offset()))
            });
            history.has_producer |= origin.is_none();
            let mended = origin.filter(|origin| origin.is_mended());
            history.last_mended = history.last_mended.max(mended.map(|origin| origin.offset()));
            history.last_claim = origin.map(|origin| origin.offset());
            history.newest_copy =
                history.newest_copy.max(origin.map(|origin| (origin.offset(), mirrored.offset)));
            if history.is_written
                && history.has_producer
                && origin.is_some_and(|origin| origin.repair().is_some())
            {
                bail!(
                    "a producer wrote the key `{}` to `{}` just before its repair at offset {}. Have it write that key again",
                    excerpt(mirrored.key.as_deref().unwrap_or_default(), 100),
                    mirrored.topic,
                    mirrored.offset
                );
            }
        }

        self.logs.source.follow()?;
        let unread = keys.source_read_to..self.logs.source.bounds().end;
        keys.source_read_to = unread.end;
        self.logs.source.seek(unread)?;
        while let Some(source) = self.logs.source.read()? {
            if let Some(history) = keys.history_of(&source) {
                history.last_in_source = Some(source.offset);
                // A dead letter is for a replay to deliver.
                let is_set_aside = self.dead_letters.contains(&source.offset)
                    && history.newest_copy.is_none_or(|(claim, _)| claim < source.offset);
                if !is_set_aside
                    && self
                        .processor
                        .process(&source, |outcome| matches!(outcome, Outcome::Mirror(..)))?
                {
                    history.last_value = Some(source.offset);
                }
            }
        }
        Ok(())
    }
}
