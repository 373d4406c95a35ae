//! What `check` has found, in the order in which it looked.

use crate::discovery::Severity;

/// A line without a severity is a check that has passed.
#[derive(Default)]
pub(crate) struct Checklist(Vec<(Option<Severity>, String)>);

impl Checklist {
    pub fn lines(&self) -> &[(Option<Severity>, String)] {
        &self.0
    }

    pub fn has_failures(&self) -> bool {
        self.0.iter().any(|(severity, _)| *severity == Some(Severity::Failure))
    }

    pub(super) fn pass(&mut self, text: impl ToString) {
        self.0.push((None, text.to_string()));
    }

    pub(super) fn warn(&mut self, text: impl ToString) {
        self.add(Severity::Warning, text);
    }

    pub(super) fn fail(&mut self, text: impl ToString) {
        self.add(Severity::Failure, text);
    }

    pub(super) fn add(&mut self, severity: Severity, text: impl ToString) {
        self.0.push((Some(severity), text.to_string()));
    }
}
