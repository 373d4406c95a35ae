//! Which extras reach the mirror, and under what names.

/// Names have no prefix and ignore case, as HTTP's do. In a list, a final `*` matches any ending.
#[derive(Clone, Debug, Default)]
pub(super) struct ExtrasRules {
    /// If given, only these pass.
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    /// Pairs of an old and a new name.
    pub rename: Vec<(String, String)>,
    pub unprefixed: Vec<String>,
}

impl ExtrasRules {
    /// A rule that can match nothing would let credentials through unnoticed.
    pub fn validate(&self, prefix: &str) -> Result<(), String> {
        let is_odd = |rule: &&String| {
            rule.trim_end_matches('*').contains(|c: char| c.is_whitespace() || ",*".contains(c))
                || rule.starts_with(prefix)
        };
        let listed = self.allow.iter().flatten().chain(&self.deny).chain(&self.unprefixed);
        match listed.chain(self.rename.iter().map(|(old, _)| old)).find(is_odd) {
            Some(rule) => Err(format!(
                "`{rule}` is not an extra's name: leave out `{prefix}`, put `*` only at the end, and write several as `[a, b]`"
            )),
            None => Ok(()),
        }
    }

    /// The name under which an extra goes out after the prefix, if it goes out.
    pub fn outgoing<'n>(&'n self, name: &'n [u8]) -> Option<&'n [u8]> {
        let listed = |rules: &[String]| rules.iter().any(|rule| matches(rule, name));
        if listed(&self.deny) || !self.allow.as_deref().is_none_or(listed) {
            return None;
        }
        let renamed = self.rename.iter().find(|(old, _)| old.as_bytes().eq_ignore_ascii_case(name));
        Some(renamed.map_or(name, |(_, new)| new.as_bytes()))
    }

    /// The header's name for an extra that is listed to go without the prefix, by either of its names.
    pub fn without_prefix<'n>(&'n self, name: &[u8], outgoing: &'n [u8]) -> Option<&'n [u8]> {
        // Consumers look headers up by their exact names, so the list's spelling wins over the sender's.
        let exact =
            self.unprefixed.iter().find(|rule| rule.as_bytes().eq_ignore_ascii_case(outgoing));
        if let Some(rule) = exact {
            return Some(rule.as_bytes());
        }
        let is_listed = |rule: &String| matches(rule, name) || matches(rule, outgoing);
        self.unprefixed.iter().any(is_listed).then_some(outgoing)
    }
}

fn matches(rule: &str, name: &[u8]) -> bool {
    match rule.strip_suffix('*') {
        Some(start) => {
            name.get(..start.len()).is_some_and(|s| s.eq_ignore_ascii_case(start.as_bytes()))
        }
        None => name.eq_ignore_ascii_case(rule.as_bytes()),
    }
}
