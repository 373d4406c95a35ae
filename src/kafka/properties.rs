//! Which of librdkafka's property names are accepted, and which of those have an effect.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

/// Properties that users may not change, with the values that mean the same as ours.
const RESERVED: [(&str, &[&str], &str); 12] = [
    ("bootstrap.servers", &[], "use `brokers`"),
    ("metadata.broker.list", &[], "use `brokers`"),
    ("group.id", &[], "the group is the topology's `name`"),
    ("transactional.id", &[], "each worker has its own, which starts with the topology's `name`"),
    ("enable.auto.commit", &["false"], "only the offsets of settled records are committed"),
    ("auto.commit.enable", &["false"], "only the offsets of settled records are committed"),
    (
        "auto.offset.reset",
        &["earliest", "error"],
        "a reset would skip records silently; see `start_at` and `accept_gaps`",
    ),
    ("isolation.level", &["read_committed"], "aborted records must not be mirrored"),
    ("acks", &["all", "-1"], "a record counts as written once all in-sync replicas have it"),
    (
        "request.required.acks",
        &["all", "-1"],
        "a record counts as written once all in-sync replicas have it",
    ),
    ("enable.idempotence", &["true"], "a batch that is sent again must not be written twice"),
    (
        "allow.auto.create.topics",
        &["false"],
        "only `create_topics` says whether topics are created",
    ),
];

/// Client files hold these to tune librdkafka's consumer and producer. Here librdkafka only keeps
/// the group membership.
const WITHOUT_EFFECT: [&str; 29] = [
    "auto.commit.interval.ms",
    "batch.num.messages",
    "consume.callback.max.messages",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.auto.offset.store",
    "enable.gapless.guarantee",
    "enable.partition.eof",
    "fetch.error.backoff.ms",
    "fetch.queue.backoff.ms",
    "message.copy.max.bytes",
    "message.max.bytes",
    "message.send.max.retries",
    "message.timeout.ms",
    "metadata.propagation.max.ms",
    "offset.store.method",
    "offset.store.path",
    "offset.store.sync.interval.ms",
    "partitioner",
    "produce.offset.report",
    "queue.buffering.backpressure.threshold",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "queuing.strategy",
    "retries",
    "statistics.interval.ms",
    "sticky.partitioning.linger.ms",
];

/// Java's names for what needs no setting here.
const ONLY_IN_JAVA: [&str; 23] = [
    "buffer.memory",
    "default.api.timeout.ms",
    "exclude.internal.topics",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "max.poll.records",
    "max.request.size",
    "metadata.max.idle.ms",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.login.refresh.buffer.seconds",
    "sasl.login.refresh.min.period.seconds",
    "sasl.login.refresh.window.factor",
    "sasl.login.refresh.window.jitter",
    "sasl.login.retry.backoff.max.ms",
    "sasl.login.retry.backoff.ms",
    "ssl.keymanager.algorithm",
    "ssl.protocol",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "value.deserializer",
    "value.serializer",
];
/// Java's names that are honoured although librdkafka lacks them.
const UNKNOWN_TO_LIBRDKAFKA: [&str; 4] = [
    "socket.connection.setup.timeout.max.ms",
    "ssl.enabled.protocols",
    "ssl.truststore.location",
    "ssl.truststore.password",
];
/// How the security properties start that only a broker reads. They get into clients' files by copying,
/// and Java's client passes over them.
const OF_BROKERS: [&str; 14] = [
    "sasl.enabled.mechanisms",
    "sasl.kerberos.principal.to.local.rules",
    "sasl.mechanism.controller.protocol",
    "sasl.mechanism.inter.broker.protocol",
    "sasl.oauthbearer.clock.skew.seconds",
    "sasl.oauthbearer.expected.",
    "sasl.oauthbearer.jwks.",
    "sasl.oauthbearer.jwt.validator.class",
    "sasl.server.",
    "security.inter.broker.protocol",
    "ssl.allow.dn.changes",
    "ssl.allow.san.changes",
    "ssl.client.auth",
    "ssl.principal.mapping.rules",
];

/// What follows `sasl.oauthbearer.`, with the values that each may have if they are few. Tokens
/// are fetched by our own code, so librdkafka is built without these.
const OAUTH: [(&str, &[&str]); 24] = [
    ("config", &[]),
    ("method", &["default", "oidc"]),
    ("client.id", &[]),
    ("client.secret", &[]),
    ("client.credentials.client.id", &[]),
    ("client.credentials.client.secret", &[]),
    ("scope", &[]),
    ("extensions", &[]),
    ("token.endpoint.url", &[]),
    ("sub.claim.name", &[]),
    ("grant.type", &["client_credentials", crate::oauth::JWT_BEARER]),
    ("assertion.algorithm", &["RS256", "ES256"]),
    ("assertion.private.key.file", &[]),
    ("assertion.private.key.passphrase", &[]),
    ("assertion.private.key.pem", &[]),
    ("assertion.file", &[]),
    ("assertion.claim.aud", &[]),
    ("assertion.claim.exp.seconds", &[]),
    ("assertion.claim.iss", &[]),
    ("assertion.claim.jti.include", &[]),
    ("assertion.claim.nbf.seconds", &[]),
    ("assertion.claim.sub", &[]),
    ("assertion.jwt.template.file", &[]),
    ("metadata.authentication.type", &[]),
];
const ALSO_ABOUT_TOKENS: [&str; 3] =
    ["enable.sasl.oauthbearer.unsecure.jwt", "https.ca.location", "https.ca.pem"];

/// Refuses a property that librdkafka does not know, or that would break a guarantee.
pub(crate) fn check_property(key: &str, value: &str) -> Result<(), String> {
    if let Some((_, same, why)) = RESERVED.iter().find(|(name, ..)| plain_name(key) == *name)
        && !same.iter().any(|word| word.eq_ignore_ascii_case(value))
    {
        return Err(format!("property `{key}` cannot be changed: {why}"));
    }
    if is_only_for_java(key) || UNKNOWN_TO_LIBRDKAFKA.contains(&key) {
        return Ok(());
    }
    if let Some(values) = token_property_values(key) {
        if values.is_empty() || values.iter().any(|known| known.eq_ignore_ascii_case(value)) {
            return Ok(());
        }
        return Err(format!("property `{key}`: expected one of {}", values.join(", ")));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(error) => Err(describe(&error)),
    }
}

/// The error's own text would quote the property's value.
pub(super) fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, why, key, _) => format!("property `{key}`: {why}"),
        other => other.to_string(),
    }
}

pub(crate) fn has_no_effect(key: &str) -> bool {
    WITHOUT_EFFECT.contains(&plain_name(key)) || is_only_for_java(key)
}

fn is_only_for_java(key: &str) -> bool {
    ONLY_IN_JAVA.contains(&key) || OF_BROKERS.iter().any(|start| key.starts_with(start))
}

/// Such a property is honoured or refused, and never passed over.
pub(crate) fn is_about_security(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|start| key.starts_with(start))
}

/// The path in a property that names a file, after what stands before it: `file:` or nothing.
pub(crate) fn path_in<'v>(key: &str, value: &'v str) -> Option<(&'static str, &'v str)> {
    if key == "sasl.oauthbearer.token.endpoint.url" {
        let rest = value.strip_prefix("file:")?;
        return Some(("file:", rest.strip_prefix("//").unwrap_or(rest)));
    }
    let names_a_file = key.ends_with(".location") || key.ends_with(".file");
    (names_a_file && value != "probe").then_some(("", value))
}

/// Whether librdkafka's member of the group is given the property.
pub(super) fn is_for_the_member(key: &str) -> bool {
    // It would refuse a `fetch.max.bytes` below its own `message.max.bytes`.
    !has_no_effect(key)
        && !UNKNOWN_TO_LIBRDKAFKA.contains(&key)
        && token_property_values(key).is_none()
        && key != "fetch.max.bytes"
        && key != "ssl.cipher.suites"
}

fn token_property_values(key: &str) -> Option<&'static [&'static str]> {
    if ALSO_ABOUT_TOKENS.contains(&key) {
        return Some(&[]);
    }
    let rest = key.strip_prefix("sasl.oauthbearer.")?;
    OAUTH.iter().find(|(name, _)| *name == rest).map(|(_, values)| *values)
}

/// librdkafka also takes a topic's properties with this prefix.
pub(super) fn plain_name(key: &str) -> &str {
    key.strip_prefix("topic.").unwrap_or(key)
}
