//! What the topics prove, with no socket, clock or thread. The engine and the commands both ask here.

mod continuity;
mod history;
mod identity;
mod origin;
mod promise;
#[cfg(test)]
pub(crate) mod testing;
mod time_doubt;
mod topics;

pub(crate) use self::continuity::{Bounds, Break, BreakKind, Continuity};
pub(crate) use self::history::{HistoryQuestion, MirrorHistory};
pub(crate) use self::identity::Fingerprint;
pub(crate) use self::origin::{Origin, named_source};
pub(crate) use self::promise::{Guarantee, StartAt};
pub(crate) use self::time_doubt::TimeDoubt;
pub(crate) use self::topics::{
    ClusterView, Described, Source, SourceTopic, Unavailable, is_same_topic,
};
