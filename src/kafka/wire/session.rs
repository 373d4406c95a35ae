//! The requests that set a connection up.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::frame::Frame;
use super::message::{Api, Body, Versions, Wire};
use crate::protocol::KafkaError;

pub(crate) struct ApiVersions;

impl Wire for ApiVersions {
    type Output = Versions;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::ApiVersions.into(), 0..=0)
    }

    /// Version 0 has no fields, and every broker knows it.
    fn encode(&self, _: &mut Frame) -> anyhow::Result<()> {
        Ok(())
    }

    fn decode(&self, mut body: Body) -> Result<Versions, KafkaError> {
        let response: ApiVersionsResponse = body.parse()?;
        body.check(response.error_code)?;
        let apis = response.api_keys.iter();
        Ok(Versions(apis.map(|api| (api.api_key, api.min_version..=api.max_version)).collect()))
    }
}

/// Names a mechanism.
pub(crate) struct SaslHandshake(pub &'static str);

impl Wire for SaslHandshake {
    type Output = ();

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::SaslHandshake.into(), 1..=1)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(&SaslHandshakeRequest::default().with_mechanism(self.0.into()))
    }

    fn decode(&self, mut body: Body) -> Result<(), KafkaError> {
        let response: SaslHandshakeResponse = body.parse()?;
        let offered: Vec<_> = response.mechanisms.iter().map(|name| name.as_str()).collect();
        body.check_with(response.error_code, Some(&format!("the listener offers {offered:?}")))
    }
}

/// Answers with the broker's message, and with how long the session lasts if it is limited.
pub(crate) struct SaslAuthenticate(pub Bytes);

impl Wire for SaslAuthenticate {
    type Output = (Bytes, Option<Duration>);

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::SaslAuthenticate.into(), 0..=2)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        frame.put(&SaslAuthenticateRequest::default().with_auth_bytes(self.0.clone()))
    }

    fn decode(&self, mut body: Body) -> Result<Self::Output, KafkaError> {
        let response: SaslAuthenticateResponse = body.parse()?;
        body.check_with(response.error_code, response.error_message.as_deref())?;
        let lifetime_ms = u64::try_from(response.session_lifetime_ms).ok().filter(|ms| *ms > 0);
        Ok((response.auth_bytes, lifetime_ms.map(Duration::from_millis)))
    }
}
