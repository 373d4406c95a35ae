//! What to do next, and how every command prints it.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Remedy {
    Wait,
    Run,
    Check,
    Replay,
    Audit,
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

impl Remedy {
    /// A line to paste. It is about all the topics that the present command is.
    /// What a person must decide comes as a shell's comment.
    pub fn line(&self, Invocation { file, topic_flags }: &Invocation) -> String {
        match self {
            Self::Wait => "wait".into(),
            Self::Run => format!("metamirror run {file}"),
            Self::Check => format!("metamirror check {file}"),
            Self::Replay => format!("metamirror dead-letters replay {file}{topic_flags}"),
            Self::Audit => format!("metamirror verify {file}{topic_flags} --complete"),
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
