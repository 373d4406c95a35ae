//! What `check` has found.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::discovery::Severity;

/// Up to this many lines that are alike are all shown.
const MAX_ALIKE: usize = 5;

/// A line without a severity is a check that has passed.
#[derive(Default)]
pub(crate) struct Checklist(Vec<(Option<Severity>, String)>);

impl Checklist {
    /// Failures come first, then warnings. Where many lines differ only in their names and numbers,
    /// the first few stand for all.
    pub fn lines(&self) -> Vec<(Option<Severity>, String)> {
        let mut alike = Vec::<(Option<Severity>, Vec<&str>)>::new();
        let mut places = HashMap::new();
        for (severity, text) in &self.0 {
            let place = *places.entry((*severity, outline(text))).or_insert(alike.len());
            if place == alike.len() {
                alike.push((*severity, Vec::new()));
            }
            alike[place].1.push(text);
        }
        alike.sort_by_key(|(severity, _)| Reverse(*severity));
        let mut lines = Vec::new();
        for (severity, texts) in alike {
            let (shown, rest) =
                texts.split_at(if texts.len() > MAX_ALIKE { 1 } else { texts.len() });
            lines.extend(shown.iter().map(|text| (severity, (*text).to_owned())));
            if !rest.is_empty() {
                // A finding must be mended for each of them, so they are all named.
                let names: Vec<_> = rest
                    .iter()
                    .filter(|_| severity.is_some())
                    .filter_map(|text| text.split('`').nth(1))
                    .collect();
                let names = if names.is_empty() {
                    String::new()
                } else {
                    format!(": {}", names.join(", "))
                };
                lines.push((severity, format!("... and {} more like it{names}", rest.len())));
            }
        }
        lines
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

/// A line without what it quotes, and without its digits.
fn outline(text: &str) -> String {
    text.split('`').step_by(2).flat_map(str::chars).filter(|c| !c.is_ascii_digit()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_lead_and_many_that_are_alike_take_two_lines() {
        let mut checklist = Checklist::default();
        for number in 0..7 {
            checklist.pass(format_args!("`t{number}` has {number} partition(s)"));
            checklist.warn(format_args!("`m{number}` is compacted"));
        }
        checklist.fail("`a` does not exist");
        checklist.fail("`b` does not exist");
        let texts: Vec<_> = checklist.lines().into_iter().map(|(_, text)| text).collect();
        let expected = [
            "`a` does not exist",
            "`b` does not exist",
            "`m0` is compacted",
            "... and 6 more like it: m1, m2, m3, m4, m5, m6",
            "`t0` has 0 partition(s)",
            "... and 6 more like it",
        ];
        assert_eq!(texts, expected);
    }
}
