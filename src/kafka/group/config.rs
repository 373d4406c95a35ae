//! The member's properties: our defaults, then the user's, then those that we depend on.

use std::io::{PipeReader, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use crate::kafka::ciphers::cipher_list;
use crate::kafka::java::with_line_breaks;
use crate::kafka::properties::is_for_the_member;
use crate::kafka::settings::ClusterSettings;
use crate::kafka::tls::Material;
use crate::protocol::KafkaError;

const MIN_TIMEOUT: Duration = Duration::from_secs(2);
/// librdkafka takes no longer one.
const MAX_TIMEOUT: Duration = Duration::from_secs(300);
/// What `openssl x509 -addtrust serverAuth` appends to a certificate.
const TRUSTED_FOR_SERVERS: [u8; 14] = [0x30, 12, 0x30, 10, 6, 8, 0x2b, 6, 1, 5, 5, 7, 3, 1];

/// `worker` counts the members within this process. The pipe must stay open until the client is built.
pub(super) fn member_config(
    settings: &ClusterSettings,
    group: &str,
    worker: usize,
) -> Result<(ClientConfig, Option<PipeReader>), KafkaError> {
    let mut config = ClientConfig::new();
    let member_timeout = (settings.request_timeout() / 2).clamp(MIN_TIMEOUT, MAX_TIMEOUT);
    config
        .set("client.id", settings.client_id())
        .set("socket.keepalive.enable", "true")
        // Its own 60 s would keep a member that has been cut off out of the group long after the rest is back.
        .set("socket.timeout.ms", member_timeout.as_millis().to_string())
        .set("reconnect.backoff.max.ms", "2000")
        .set("enable.metrics.push", "false")
        // Only a fallback, since the member is told of new partitions. Its cost is quadratic in the topics.
        .set("topic.metadata.refresh.interval.ms", "30000");
    if !settings.uses_consumer_protocol() {
        config
            .set("partition.assignment.strategy", "cooperative-sticky")
            .set("session.timeout.ms", settings.session_timeout().as_millis().to_string())
            .set("heartbeat.interval.ms", "1000");
    }
    for key in settings.properties.keys().filter(|key| is_for_the_member(key)) {
        config.set(key, settings.current(key)?.unwrap_or_default());
    }
    if let Some(ciphers) = cipher_list(settings) {
        config.set("ssl.cipher.suites", ciphers);
    }
    let mut anchors = None;
    if settings.uses_tls() {
        anchors = trust(&mut config, settings)
            .map_err(|error| KafkaError::lasting(format_args!("{error:#}")))?;
    }
    if let Some(instance) = settings.get("group.instance.id") {
        config.set("group.instance.id", format!("{instance}-{worker}"));
    }
    let is_debugged = settings.get("debug").is_some();
    config
        .set("bootstrap.servers", &settings.brokers)
        .set("group.id", group)
        .set("enable.auto.commit", "false")
        .set("allow.auto.create.topics", "false")
        .set_log_level(if is_debugged { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning });
    Ok((config, anchors))
}

/// librdkafka reads no truststore, and wants a chain up to a root unless an authority is marked as
/// trusted. It takes that mark only from a file, and there may be nowhere to write one, so it gets a pipe.
fn trust(
    config: &mut ClientConfig,
    settings: &ClusterSettings,
) -> anyhow::Result<Option<PipeReader>> {
    let (material, mut pem) = (Material::read(settings)?, String::new());
    if !material.has_intermediate_authorities() {
        for authority in material.authorities()? {
            pem += std::str::from_utf8(&authority.to_pem()?)?;
        }
        if !pem.is_empty() {
            config.set("ssl.ca.pem", pem);
        }
        return Ok(None);
    }
    for authority in material.named_authorities() {
        let marked =
            BASE64_STANDARD.encode([&authority.to_der()?[..], &TRUSTED_FOR_SERVERS].concat());
        pem += &with_line_breaks(&format!(
            "-----BEGIN TRUSTED CERTIFICATE-----{marked}-----END TRUSTED CERTIFICATE-----"
        ));
    }
    let (reader, mut writer) = std::io::pipe()?;
    std::thread::Builder::new().spawn(move || writer.write_all(pem.as_bytes()))?;
    config.remove("ssl.ca.pem").set("ssl.ca.location", format!("/dev/fd/{}", reader.as_raw_fd()));
    Ok(Some(reader))
}
