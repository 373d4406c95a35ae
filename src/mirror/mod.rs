//! What the topics prove, with no socket, clock or thread. The engine and the commands both ask here.

mod audit;
mod continuity;
mod history;
mod identity;
mod inquiry;
mod lacking;
mod letters;
mod log;
mod old_stretch;
mod origin;
mod payload;
mod promise;
pub(crate) mod proofs;
mod recent_ids;
mod repair;
mod search;
mod table;
#[cfg(test)]
pub(crate) mod testing;
mod time_doubt;
mod topics;
mod translate;

pub(crate) use self::audit::{
    AuditOptions, AuditProgress, AuditReport, Audited, AuditedPartition, Boundary, Counts, Damage,
    Finding, Kind, MirrorDigest, Places, SoundPoint, audit, first_altered,
};
pub(crate) use self::continuity::{
    Bounds, Break, BreakKind, Continuity, accepted_breaks, cut_back_to, earlier_source_before,
};
pub(crate) use self::history::{HistoryQuestion, LastCopy, MirrorHistory};
pub(crate) use self::identity::{
    Fingerprint, Identity, Sameness, is_of_earlier_source, witness_of,
};
pub(crate) use self::inquiry::{About, Inquiry, InquiryAnswer};
pub(crate) use self::letters::{
    Endings, LetterId, LetterRun, LetterState, Letters, RunBuilder, fallback_form, first_form,
    overwritten,
};
pub(crate) use self::log::{Log, Logs, Lookups, count, only};
pub(crate) use self::old_stretch::{OldStretch, OldStretchQuestion};
pub(crate) use self::origin::{
    LetterPlace, Origin, RepairCause, is_of_predecessor, named_source, writer_of,
};
pub(crate) use self::payload::Decoders;
pub(crate) use self::promise::{Guarantee, StartAt, TopicOverrides};
pub(crate) use self::recent_ids::RecentIds;
pub(crate) use self::repair::{AWAITS_RUN, Append, Repairer, Unmended};
pub(crate) use self::table::{Overwritten, ProducersKeys, TableQuestion, TableSurvey};
pub(crate) use self::time_doubt::TimeDoubt;
pub(crate) use self::topics::{
    ClusterView, Described, Source, SourceTopic, Stretch, Unavailable, is_same_topic,
};
pub(crate) use self::translate::{Landing, Translated, Translator};
