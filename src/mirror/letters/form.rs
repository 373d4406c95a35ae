//! How much of its record a dead letter can carry into its topic.

use crate::protocol::Limits;
use crate::record::dead_letter::{Form, MIN_LIFETIME_MS};
use crate::record::{Defect, Reason, Record};

/// A dead letter keeps its source's timestamp, unless its topic would refuse that or delete it soon.
pub(crate) fn first_form(source: &Record, defect: &Defect, topic: &Limits, now_ms: i64) -> Form {
    let expires_soon = topic.expires_by(source.timestamp, now_ms + MIN_LIFETIME_MS);
    if expires_soon || defect.reason() == Reason::InvalidTimestamp {
        Form::Restamped(now_ms)
    } else {
        Form::Whole
    }
}

/// The form of a dead letter to try after `form` was rejected for `reason`.
pub(crate) fn fallback_form(form: Form, reason: Reason, now_ms: i64) -> Option<Form> {
    match (form, reason) {
        (Form::Whole, Reason::InvalidTimestamp) => Some(Form::Restamped(now_ms)),
        (Form::Whole | Form::Restamped(_), Reason::RecordTooLarge) => Some(Form::Pointer(now_ms)),
        _ => None,
    }
}
