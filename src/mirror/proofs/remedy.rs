//! What to do next, and how every command prints it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::mirror::audit::Kind;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Remedy {
    Wait,
    Run,
    Check,
    Replay,
    Audit,
    CopySchemas,
    Repair,
    /// Of this source topic.
    Rebuild(Arc<str>),
    /// Nothing can mend these findings, so a person must decide whether to accept them.
    Accept(Kind),
    MoveGroups,
    Promote,
    /// No command mends it by itself. The sentence says what a person must do or decide.
    Decide(String),
    /// All proofs hold, for this topic or for all. The report cannot be made once a source has gone.
    Report(Option<Arc<str>>),
    Done,
}

/// How the present command was called, as words for a shell.
#[derive(Clone, Default)]
pub(crate) struct Invocation {
    pub file: String,
    /// The flags that choose topics, each after a space.
    pub topic_flags: String,
}

/// The command that made an audit. What it has just tried is not offered again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuditedBy {
    Promote,
    Repair,
    #[default]
    #[serde(other)]
    Verify,
}

/// What the remedy for a finding depends on, beside its kind.
#[derive(Clone, Copy)]
pub(crate) struct FindingContext<'a> {
    pub topic: &'a Arc<str>,
    pub by: AuditedBy,
    pub has_other_output: bool,
    /// A promotion would make the records of other producers native.
    pub may_be_promoted: bool,
}

impl Remedy {
    pub fn for_finding(kind: Kind, context: FindingContext) -> Self {
        match kind {
            Kind::Altered | Kind::Missing if context.has_other_output => {
                Self::Rebuild(Arc::clone(context.topic))
            }
            Kind::Missing | Kind::Lost | Kind::Stale | Kind::Altered
                if context.by != AuditedBy::Repair =>
            {
                Self::Repair
            }
            Kind::Foreign if context.may_be_promoted && context.by != AuditedBy::Promote => {
                Self::Promote
            }
            other => Self::Accept(other),
        }
    }

    /// It names only the token, since two pasted `accept_gaps:` lines would be a duplicate key.
    pub fn for_break(token: &str) -> Self {
        Self::Decide(format!(
            "Decide whether to go on. If so, add \"{token}\" to the list `accept_gaps`"
        ))
    }

    pub fn needs_a_person(&self) -> bool {
        matches!(self, Self::Accept(_) | Self::Decide(_))
    }

    /// A line to paste. It is about all the topics that the present command is.
    /// What a person must decide comes as a shell's comment.
    pub fn line(&self, Invocation { file, topic_flags }: &Invocation) -> String {
        match self {
            Self::Wait => "wait".into(),
            Self::Run => format!("metamirror run {file}"),
            Self::Check => format!("metamirror check {file}"),
            Self::Replay => format!("metamirror dead-letters replay {file}{topic_flags}"),
            Self::Audit => format!("metamirror verify {file}{topic_flags} --complete"),
            Self::CopySchemas => format!(
                "metamirror copy-schemas {file}{topic_flags} --apply && metamirror verify {file}{topic_flags} --resume"
            ),
            Self::Repair => format!("metamirror repair {file}{topic_flags} --apply"),
            Self::Rebuild(topic) => format!(
                "metamirror rebuild {file} --topic {topic} --apply  # with `run` and the mirror's consumers stopped"
            ),
            Self::Accept(kind) => {
                let first = match kind {
                    Kind::Wrapped => {
                        "Point that producer back at the source, or have it write bare payloads with an `id` header. Then"
                    }
                    Kind::Foreign => {
                        "Stop whoever writes to the mirror. If those records do no harm"
                    }
                    _ => "Appending cannot mend it, and `rebuild` can. If it does no harm",
                };
                format!(
                    "# {first}: metamirror repair {file}{topic_flags} --accept {} --note TEXT --apply",
                    kind.into_str()
                )
            }
            // A group moves with all its topics, chosen or not.
            Self::MoveGroups => format!("metamirror offsets {file} --all --wait 10m --apply"),
            Self::Promote => format!(
                "metamirror promote {file}{topic_flags} --apply  # only if the producers move too"
            ),
            Self::Report(None) => format!(
                "metamirror verify {file}{topic_flags} --complete --report audit.json  # then delete the sources"
            ),
            Self::Report(Some(topic)) => format!(
                "metamirror verify {file} --topic {topic} --complete --report audit-{topic}.json  # then delete the source"
            ),
            Self::Done => "done".into(),
            Self::Decide(sentence) => format!("# {}", sentence.replace(char::is_control, " ")),
        }
    }
}
