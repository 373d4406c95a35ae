//! Gives the properties of Kafka's Java client the names that librdkafka has for them.

mod jaas;
mod providers;

pub(crate) use self::providers::resolve_providers;
use super::properties::is_about_security;

/// Java's name, and ours.
const RENAMED: [(&str, &str); 6] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];
const ASSIGNORS: [(&str, &str); 3] = [
    ("CooperativeStickyAssignor", "cooperative-sticky"),
    ("RangeAssignor", "range"),
    ("RoundRobinAssignor", "roundrobin"),
];
/// These only tell Java to fetch its tokens as we do.
const OAUTH_HANDLERS: [&str; 2] =
    ["OAuthBearerLoginCallbackHandler", "JaasClientOauthLoginCallbackHandler"];

pub(crate) type Properties = Vec<(String, String)>;

/// What one property stands for: itself, unless its name or its value is Java's alone. `other` looks
/// up the rest of the cluster's properties.
pub(crate) fn translate<'a>(
    key: &str,
    value: &str,
    other: impl Fn(&str) -> Option<&'a str>,
) -> Result<Properties, String> {
    let one = |key: &str, value: &str| vec![(key.to_owned(), value.to_owned())];
    let is_pem = |key| other(key).is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
    let renamed = RENAMED.iter().find(|(java, _)| *java == key).map(|(_, ours)| *ours);
    Ok(match (key, renamed) {
        (_, Some(ours)) if is_about_security(key) => one(ours, &with_line_breaks(value)),
        // For Java, -1 leaves a buffer's size to the system.
        (_, Some(ours)) => one(ours, if value == "-1" { "0" } else { value }),
        ("sasl.jaas.config", _) => {
            jaas::translate(value).map_err(|why| format!("property `{key}`: {why}"))?
        }
        ("sasl.oauthbearer.token.endpoint.url", _)
            if other("sasl.jaas.config").is_some() || value.starts_with("file:") =>
        {
            [one(key, value), one("sasl.oauthbearer.method", "oidc")].concat()
        }
        ("sasl.login.callback.handler.class", _) if OAUTH_HANDLERS.contains(&class_name(value)) => {
            Vec::new()
        }
        (
            "sasl.login.callback.handler.class"
            | "sasl.client.callback.handler.class"
            | "sasl.login.class",
            _,
        ) => {
            let hint = if value.contains(".msk.") { ", and MSK IAM is not supported" } else { "" };
            return Err(format!("property `{key}`: the Java class {value} cannot be run{hint}"));
        }
        ("ssl.truststore.location", _) if is_pem("ssl.truststore.type") => {
            one("ssl.ca.location", value)
        }
        ("ssl.keystore.location", _) if is_pem("ssl.keystore.type") => {
            [one("ssl.certificate.location", value), one("ssl.key.location", value)].concat()
        }
        // A store's first bytes tell JKS from PKCS #12, as they do for Java.
        ("ssl.truststore.type" | "ssl.keystore.type", _) => {
            if !["PEM", "PKCS12", "JKS"].contains(&&*value.to_uppercase()) {
                return Err(format!("property `{key}`: expected PEM, PKCS12 or JKS"));
            }
            Vec::new()
        }
        ("ssl.endpoint.identification.algorithm", _) if value.is_empty() => one(key, "none"),
        ("ssl.enabled.protocols", _)
            if !value.contains("TLSv1.2") && !value.contains("TLSv1.3") =>
        {
            return Err(format!("property `{key}`: expected TLSv1.2, TLSv1.3 or both"));
        }
        ("partition.assignment.strategy", _) => {
            let ours = |name| {
                ASSIGNORS
                    .iter()
                    .find(|(java, _)| *java == class_name(name))
                    .map_or(name, |(_, ours)| ours)
            };
            let names: Vec<_> = value.split(',').map(ours).collect();
            // Java may list it beside others, as it does by default. librdkafka takes it only alone.
            let cooperative = ASSIGNORS[0].1;
            if names.iter().any(|name| name.trim() == cooperative) {
                one(key, cooperative)
            } else {
                one(key, &names.join(","))
            }
        }
        _ => one(key, value),
    })
}

fn class_name(qualified: &str) -> &str {
    qualified.trim().rsplit('.').next().unwrap_or_default()
}

/// A properties file joins the lines of a PEM text, and OpenSSL needs them apart.
pub(super) fn with_line_breaks(pem: &str) -> String {
    let mut lines = Vec::new();
    for part in pem.split("-----").map(str::trim) {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            lines.push(format!("-----{part}-----"));
        } else {
            let base64: Vec<_> = part.chars().filter(|c| !c.is_whitespace()).collect();
            lines.extend(base64.chunks(64).map(String::from_iter));
        }
    }
    lines.join("\n") + "\n"
}
