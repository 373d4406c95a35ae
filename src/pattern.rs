//! Regular expressions for the whole names of topics and groups, and templates that they fill.

use regex::Regex;
use regex_syntax::hir::literal::{Extractor, Seq};

#[derive(Clone, Debug)]
pub(crate) struct NamePattern(Regex);

impl NamePattern {
    pub fn new(text: &str) -> Result<Self, String> {
        if has_bare_comma(text) {
            return Err("a comma does not separate patterns here; write a list, or `a|b`. For a comma in a name, write `[,]`".into());
        }
        // Compiled alone first, so that an error quotes what the user wrote.
        let anchored = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
        anchored.map(Self).map_err(|error| {
            let looks_around = ["(?!", "(?<!"].iter().any(|start| text.contains(start));
            let hint = if looks_around { "\nto leave names out, use `exclude`" } else { "" };
            format!("{error}{hint}")
        })
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        let anchored = self.0.as_str();
        &anchored["^(?:".len()..anchored.len() - ")$".len()]
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    /// `{rest}` for each group that is written as `(?<rest>…)`.
    pub fn placeholders(&self) -> Vec<String> {
        self.0.capture_names().flatten().map(|group| format!("{{{group}}}")).collect()
    }

    /// Replaces the placeholders with their parts of `name`.
    pub fn fill(&self, template: &str, name: &str) -> String {
        let mut filled = template.to_owned();
        if self.0.captures_len() > 1
            && let Some(captures) = self.0.captures(name)
        {
            for group in self.0.capture_names().flatten() {
                let part = captures.name(group).map_or("", |part| part.as_str());
                filled = filled.replace(&format!("{{{group}}}"), part);
            }
        }
        filled
    }
}

/// MirrorMaker takes several patterns in one text. Here that would match nothing, without a word.
fn has_bare_comma(text: &str) -> bool {
    let enclosed = Regex::new(r"\\.|\[[^\]]*\]|\{[^}]*\}").expect("it is valid");
    enclosed.replace_all(text, "").contains(',')
}

/// What stood for `placeholder`, if `template` gave `name`.
pub(crate) fn unfill<'n>(template: &str, placeholder: &str, name: &'n str) -> Option<&'n str> {
    let (before, after) = template.split_once(placeholder)?;
    name.strip_prefix(before)?.strip_suffix(after).filter(|part| !part.is_empty())
}

/// Every name that a pattern matches starts with one of these, which may be the empty one.
pub(crate) fn literal_prefixes(pattern: &str) -> Vec<String> {
    let found =
        regex_syntax::parse(pattern).map(|parsed| Extractor::new().limit_class(1).extract(&parsed));
    let Some(literals) = found.as_ref().ok().and_then(Seq::literals) else {
        return vec![String::new()];
    };
    literals
        .iter()
        .map(|literal| String::from_utf8_lossy(literal.as_bytes()).into_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_in_one_text_is_refused() {
        assert!(
            NamePattern::new(r".*\.private, .*\.scratch").unwrap_err().contains("write a list")
        );
        assert!(NamePattern::new(r"a{1,2}[,]\,").unwrap().matches("aa,,"));
    }

    #[test]
    fn a_prefix_holds_nothing_that_a_match_may_lack() {
        assert_eq!(literal_prefixes(r"shop\.[a-z]+"), ["shop."]);
        assert_eq!(literal_prefixes(r"shops?\..*"), ["shops.", "shop."]);
        assert_eq!(literal_prefixes(r"(?<team>a|bc)\..*|x.y"), ["a.", "bc.", "x"]);
        assert_eq!(literal_prefixes(r".*\.orders"), [""]);
    }
}
