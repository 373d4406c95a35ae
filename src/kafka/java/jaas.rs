//! The value of `sasl.jaas.config`: `Module required name="value" …;`. No error quotes a value.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::{Properties, class_name, with_line_breaks};

/// An option of a login module, and the property for it. Those with `oauth.` are Strimzi's.
const OPTIONS: [(&str, &str); 9] = [
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
    ("oauth.client.id", "sasl.oauthbearer.client.id"),
    ("oauth.client.secret", "sasl.oauthbearer.client.secret"),
    ("oauth.scope", "sasl.oauthbearer.scope"),
    ("oauth.token.endpoint.uri", "sasl.oauthbearer.token.endpoint.url"),
];
/// These only tune Java's own login, or repeat what the token says.
const WITHOUT_EFFECT: [&str; 10] = [
    "oauth.access.token.is.jwt",
    "oauth.connect.timeout.seconds",
    "oauth.enable.metrics",
    "oauth.http.retries",
    "oauth.http.retry.pause.millis",
    "oauth.include.accept.header",
    "oauth.read.timeout.seconds",
    "oauth.ssl.secure.random.implementation",
    "oauth.username.claim",
    "serviceName",
];
const TRUSTSTORE: &str = "oauth.ssl.truststore.";
const SHAPE: &str = r#"expected `LoginModule required name="value";`, with straight quotes"#;

static MODULE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*([\w.$]+)\s+(?i:required|requisite|sufficient|optional)\b")
        .expect("it is constant")
});
static OPTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"^\s+([\w.$-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([[:word:].$-]+))"#,
    )
    .expect("it is constant")
});

pub(super) fn translate(line: &str) -> Result<Properties, String> {
    let module = MODULE.captures(line).ok_or(SHAPE)?;
    match class_name(&module[1]) {
        "PlainLoginModule" | "ScramLoginModule" | "OAuthBearerLoginModule" => {}
        "Krb5LoginModule" => return Err("Kerberos is not supported".into()),
        "IAMLoginModule" => return Err("MSK IAM is not supported".into()),
        other => return Err(format!("the login module {other} is not supported")),
    }
    let (mut properties, mut extensions) = (Properties::new(), Vec::new());
    let mut set = |key: &str, value: &str| properties.push((key.to_owned(), value.to_owned()));
    let mut truststore = BTreeMap::new();
    let mut rest = &line[module[0].len()..];
    while let Some(option) = OPTION.captures(rest) {
        rest = &rest[option[0].len()..];
        let written = option.iter().skip(2).flatten().next().map_or("", |found| found.as_str());
        let (name, value) = (&option[1], unescape(written));
        if let Some((_, key)) = OPTIONS.iter().find(|(known, _)| *known == name) {
            set(key, &value);
            if name == "oauth.token.endpoint.uri" {
                set("sasl.oauthbearer.method", "oidc");
            }
        } else if let Some(extension) = name.strip_prefix("extension_") {
            extensions.push(format!("{extension}={value}"));
        } else if name == "unsecuredLoginStringClaim_sub" {
            set("enable.sasl.oauthbearer.unsecure.jwt", "true");
            set("sasl.oauthbearer.config", &format!("principal={value}"));
        } else if let Some(part) = name.strip_prefix(TRUSTSTORE) {
            truststore.insert(part.to_owned(), value);
        } else if name == "oauth.access.token.location" {
            set("sasl.oauthbearer.token.endpoint.url", &format!("file:{value}"));
            set("sasl.oauthbearer.method", "oidc");
        } else if !WITHOUT_EFFECT.contains(&name) {
            return Err(format!("the option `{name}` is not supported"));
        }
    }
    if !extensions.is_empty() {
        set("sasl.oauthbearer.extensions", &extensions.join(","));
    }
    if !matches!(rest.trim(), ";" | "") {
        return Err(SHAPE.into());
    }
    properties.extend(provider_authorities(&truststore)?);
    Ok(properties)
}

/// `truststore` has Strimzi's options for it, by their last word.
fn provider_authorities(
    truststore: &BTreeMap<String, String>,
) -> Result<Option<(String, String)>, String> {
    let is_pem = truststore.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
    match (truststore.get("certificates"), truststore.get("location")) {
        (Some(pem), _) => Ok(Some(("https.ca.pem".into(), with_line_breaks(pem)))),
        (None, Some(path)) if is_pem => Ok(Some(("https.ca.location".into(), path.clone()))),
        (None, Some(_)) => Err(format!(
            "`{TRUSTSTORE}location` must be of the type PEM, as for `https.ca.location`, which does the same; `keytool -list -rfc -keystore FILE` prints a store's certificates in that form"
        )),
        (None, None) => Ok(None),
    }
}

/// As Java's `StreamTokenizer` does, apart from octal escapes.
fn unescape(written: &str) -> String {
    let (mut text, mut characters) = (String::new(), written.chars());
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        text.push(match escaped {
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            other => other.unwrap_or(character),
        });
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_quote_gives_the_value() {
        let cases = [
            (r#""a;b \"c\" \\""#, r#"a;b "c" \"#),
            ("'it=\"x\"'", "it=\"x\""),
            ("$Key-1", "$Key-1"),
        ];
        for (written, value) in cases {
            let line = format!("a.ScramLoginModule REQUIRED\n username = u password={written} ;");
            assert_eq!(translate(&line).unwrap()[1], ("sasl.password".into(), value.into()));
        }
    }

    #[test]
    fn strimzis_truststore_is_the_providers_authority() {
        let line = |kind| {
            format!(
                "a.OAuthBearerLoginModule required {TRUSTSTORE}location=ca {TRUSTSTORE}type={kind};"
            )
        };
        assert_eq!(translate(&line("pem")).unwrap(), [("https.ca.location".into(), "ca".into())]);
        assert!(translate(&line("PKCS12")).unwrap_err().contains("`https.ca.location`"));
    }

    #[test]
    fn what_is_not_understood_is_refused_without_its_secret() {
        let cases = [
            ("a.Krb5LoginModule required;", "Kerberos"),
            ("a.ScramLoginModule required tokenauth=true password=\"hunter2\";", "`tokenauth`"),
            ("a.PlainLoginModule required password=\u{201c}hunter2\u{201d};", "straight quotes"),
            ("a.PlainLoginModule required password=\"hunter2;", "expected"),
            ("a.PlainLoginModule required password=\"ab\"hunter2=x\";", "expected"),
        ];
        for (line, cause) in cases {
            let why = translate(line).unwrap_err();
            assert!(why.contains(cause) && !why.contains("hunter2"), "{why}");
        }
    }
}
