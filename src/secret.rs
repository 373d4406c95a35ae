//! Keeps credentials out of everything that the process prints.
//!
//! The topology's own are remembered, and taken out of whatever text is about to be shown. Those in
//! records are known only by the names that they stand under.

use std::sync::LazyLock;

use parking_lot::RwLock;
use regex::Regex;

/// Anything shorter would blank out parts of ordinary words.
const MIN_LENGTH: usize = 4;
pub(crate) const REDACTED: &str = "[redacted]";
/// What the names of HTTP headers with credentials end in.
const CREDENTIAL_NAMES: &str = "authorization|cookie|api[-_]?key|token|secret|password";

static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Whether a librdkafka property or a key of `schemas` holds a secret.
pub(crate) fn is_secret_key(key: &str) -> bool {
    let words = [
        "password",
        "passphrase",
        "secret",
        "key.pem",
        "private.key",
        "keystore.key",
        "user.info",
        "oauthbearer.config",
        "jaas",
    ];
    key == "token" || words.iter().any(|word| key.contains(word))
}

pub(crate) fn remember(secret: &str) {
    let json = serde_json::Value::from(secret).to_string();
    let spellings = [secret.trim(), &json[1..json.len() - 1]];
    let mut secrets = SECRETS.write();
    for spelling in spellings {
        if spelling.len() >= MIN_LENGTH && !secrets.iter().any(|known| known == spelling) {
            secrets.push(spelling.to_owned());
        }
    }
    // Longest first, so that a secret that holds another is hidden whole.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
}

/// The password and the query of each URL in a text, as they are written.
pub(crate) fn secrets_in_urls(text: &str) -> Vec<&str> {
    static URL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)https?://(?:[^/?#:\s]*:([^/?#\s]+)@)?[^?,\s]*(?:\?([^#,\s]+))?";
        Regex::new(pattern).expect("it is valid")
    });
    let mut secrets = Vec::new();
    for url in URL.captures_iter(text) {
        secrets.extend([url.get(1), url.get(2)].into_iter().flatten().map(|part| part.as_str()));
    }
    secrets
}

/// Errors quote a URL in its normal form, which may be spelled otherwise than the topology's.
pub(crate) fn remember_url(url: &reqwest::Url) {
    url.password().into_iter().chain(url.query()).for_each(remember);
}

/// Whether a record's header is named like one that holds a credential.
pub(crate) fn is_credential(name: &str) -> bool {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("(?i)(?:{CREDENTIAL_NAMES})$")).expect("it is valid"));
    NAME.is_match(name)
}

/// Hides what follows such a name in the text of a value: a JSON string, or else all the rest.
pub(crate) fn mask_credentials(text: &str) -> String {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        let in_json = format!(r#"((?:{CREDENTIAL_NAMES})"\s*:\s*")(?:[^"\\]|\\.?)*"#);
        Regex::new(&format!(r#"(?is){in_json}|(authorization|cookie)[^"].*"#)).expect("it is valid")
    });
    ENTRY.replace_all(text, format!("${{1}}${{2}}{REDACTED}")).into_owned()
}

pub(crate) fn scrub(text: &str) -> String {
    SECRETS.read().iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_its_secrets_in_its_password_and_its_query() {
        assert_eq!(
            secrets_in_urls("http://me:p@s,s@a/x?key=1, https://b?k=2"),
            ["p@s,s", "key=1", "k=2"]
        );
        assert!(secrets_in_urls("https://registry:8081/path,http://me@other:8081").is_empty());
    }

    #[test]
    fn credentials_in_a_value_are_masked_and_the_rest_stays() {
        for (text, masked) in [
            (r#"{"Authorization":"Bearer \"a","n":1}"#, r#"{"Authorization":"[redacted]","n":1}"#),
            (r#"{"X-Api-Key": "cut sh"#, r#"{"X-Api-Key": "[redacted]"#),
            (r"\x02\x0cCookie\x10session", r"\x02\x0cCookie[redacted]"),
            (r#"{"tokens":3,"name":"cookie"}"#, r#"{"tokens":3,"name":"cookie"}"#),
        ] {
            assert_eq!(mask_credentials(text), masked);
        }
        assert!(is_credential("h-Set-Cookie") && !is_credential("h-Trace-Id"));
    }
}
