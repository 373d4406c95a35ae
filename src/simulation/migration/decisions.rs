//! What the operator makes of a step that asks a person to decide. It goes by the step's words.

use crate::mirror::Kind;

/// The decisions that let a migration go on.
#[derive(Debug)]
pub enum Decision {
    /// Pairs of a key and a value.
    ChangeSettings {
        topic: String,
        settings: Vec<(String, String)>,
    },
    AcceptGap(String),
    AcceptFinding(Kind),
    GrantAcl,
    MendOrDismissLetters,
    AcceptExistingOffsets,
    /// The group has been asked to read on in the source.
    MoveAgain,
}

impl Decision {
    /// `None` for a sentence at which the operator gives up, such as to accept a stale key.
    pub fn of(sentence: &str) -> Option<Self> {
        if let Some(topic) = between(sentence, "On `", "`") {
            let mut settings = Vec::new();
            for (key, value) in sentence.split(' ').filter_map(|word| word.split_once('=')) {
                settings.push((key.into(), value.trim_end_matches('.').into()));
            }
            Some(Self::ChangeSettings { topic: topic.into(), settings })
        } else if let Some(token) = between(sentence, "If so, add \"", "\"") {
            Some(Self::AcceptGap(token.into()))
        } else if let Some(kind) = between(sentence, "--accept ", " ") {
            let kind = kind.parse().unwrap();
            matches!(kind, Kind::Reordered | Kind::Duplicated | Kind::Foreign)
                .then_some(Self::AcceptFinding(kind))
        } else if sentence.contains("Grant that ACL") {
            Some(Self::GrantAcl)
        } else if sentence.contains("dead-letters dismiss") {
            Some(Self::MendOrDismissLetters)
        } else if sentence.contains("--accept-existing") {
            Some(Self::AcceptExistingOffsets)
        } else if sentence.contains("Let the group read the source") {
            Some(Self::MoveAgain)
        } else {
            None
        }
    }
}

pub fn between<'a>(text: &'a str, opening: &str, closing: &str) -> Option<&'a str> {
    Some(text.split_once(opening)?.1.split_once(closing)?.0)
}
