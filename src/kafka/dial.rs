//! Opens a connection to a broker: TCP, TLS, API versions, SASL.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, BufReader, BufStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::Instant;
use tokio_openssl::SslStream;

use super::directory::Address;
use super::network::Network;
use super::sasl::{Login, Mechanism};
use super::scram::Scram;
use super::settings::ClusterSettings;
use super::tls;
use super::wire::{self, ApiVersions, SaslAuthenticate, SaslHandshake, Versions, Wire};
use crate::protocol::{ErrorKind, KafkaError};

/// A host name may have several addresses, and one that is silent must not use up all the time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE: Duration = Duration::from_secs(60);
/// OpenSSL reads and writes 16 KiB at a time, which would be a system call each.
const TLS_BUFFER_BYTES: usize = 128 << 10;
/// A broker refuses to authenticate a connection again within a second.
const MIN_SESSION: Duration = Duration::from_millis(1100);

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

pub(super) struct Session {
    pub socket: Box<dyn Socket>,
    pub versions: Versions,
    /// When the connection must authenticate again.
    pub renew_at: Option<Instant>,
}

impl Session {
    pub async fn open(network: &Network, address: &Address) -> Result<Self, KafkaError> {
        within_setup_timeout(network, address, async {
            let socket = secure(network, address).await?;
            let mut session = Self { socket, versions: Versions::default(), renew_at: None };
            session.versions =
                session.call(network, ApiVersions).await.map_err(|error| match network.tls {
                    Some(_) => error.about(tls::ADVICE),
                    None => error.about("no Kafka answers, check `security.protocol`"),
                })?;
            session.authenticate(network).await?;
            Ok(session)
        })
        .await
    }

    /// No request may be in flight.
    pub async fn renew(&mut self, network: &Network, address: &Address) -> Result<(), KafkaError> {
        within_setup_timeout(network, address, self.authenticate(network)).await
    }

    async fn authenticate(&mut self, network: &Network) -> Result<(), KafkaError> {
        let Some(mechanism) = &network.sasl else { return Ok(()) };
        let failed = |error: anyhow::Error| {
            KafkaError::lasting(format_args!("authentication failed: {error:#}"))
        };
        let began = Instant::now();
        self.call(network, SaslHandshake(mechanism.name())).await?;
        let lifetime = match mechanism {
            Mechanism::Plain => {
                let login = Login::current(&network.settings).map_err(failed)?;
                self.step(network, format!("\0{}\0{}", login.username, login.password)).await?.1
            }
            Mechanism::Scram(_, digest) => {
                let login = Login::current(&network.settings).map_err(failed)?;
                let nonce = uuid::Uuid::new_v4().simple().to_string();
                let scram = Scram::new(*digest, &login.username, nonce);
                let (challenge, _) = self.step(network, scram.first_message()).await?;
                let proof = scram.prove(&login.password, &challenge).map_err(failed)?;
                let (answer, lifetime) = self.step(network, proof.message.clone()).await?;
                proof.check(&answer).map_err(failed)?;
                lifetime
            }
            Mechanism::OAuthBearer(bearer) => {
                let token = bearer.tokens.token().await.map_err(|error| {
                    KafkaError::not_sent(format_args!("authentication failed: {error:#}"))
                })?;
                let mut message = format!("n,,\x01auth=Bearer {}\x01", token.value);
                for (name, value) in &bearer.extensions {
                    message += &format!("{name}={value}\x01");
                }
                let (objection, lifetime) = self.step(network, message + "\x01").await?;
                if !objection.is_empty() {
                    let why = crate::record::excerpt(&objection, 300);
                    return Err(failed(anyhow::anyhow!("the broker refuses the token: {why}")));
                }
                lifetime
            }
        };
        let earliest = Instant::now() + MIN_SESSION;
        self.renew_at = lifetime.and_then(|lifetime| began.checked_add(lifetime.mul_f64(0.8)));
        self.renew_at = self.renew_at.map(|at| at.max(earliest));
        Ok(())
    }

    async fn step(
        &mut self,
        network: &Network,
        message: String,
    ) -> Result<(Bytes, Option<Duration>), KafkaError> {
        self.call(network, SaslAuthenticate(message.into())).await
    }

    async fn call<R: Wire>(
        &mut self,
        network: &Network,
        request: R,
    ) -> Result<R::Output, KafkaError> {
        let client_id = network.settings.client_id();
        let (frame, sent) = wire::encode(&request, &self.versions, 0, client_id)?;
        frame.write_to(&mut self.socket).await.map_err(KafkaError::not_sent)?;
        let answer = wire::read_frame(&mut self.socket).await.map_err(KafkaError::not_sent)?;
        wire::decode(&request, sent, answer, &network.directory).0
    }
}

async fn within_setup_timeout<T>(
    network: &Network,
    address: &Address,
    setup: impl Future<Output = Result<T, KafkaError>>,
) -> Result<T, KafkaError> {
    let (least, most) = network.settings.setup_timeouts();
    let timeout = network.directory.setup_timeout(address).unwrap_or(least);
    let began = Instant::now();
    let Ok(result) = tokio::time::timeout(timeout, setup).await else {
        network.directory.set_setup_timeout(address, most.min(timeout * 2));
        network.directory.note_silence(address);
        return Err(KafkaError::not_sent(format_args!("no connection within {timeout:?}")));
    };
    if result.is_ok() {
        network.directory.set_setup_timeout(address, (began.elapsed() * 2).clamp(least, most));
    }
    // The waiting requests get this error, and must not take its code for an answer to them.
    result.map_err(|error| {
        let kind = if error.is_retriable() { ErrorKind::NotSent } else { ErrorKind::Lasting };
        KafkaError::new(kind, error)
    })
}

async fn secure(network: &Network, address: &Address) -> Result<Box<dyn Socket>, KafkaError> {
    let socket = connect(&network.settings, address).await.map_err(KafkaError::not_sent)?;
    let Some(tls) = &network.tls else { return Ok(Box::new(BufReader::new(socket))) };
    let failed = |why: String| KafkaError::not_sent(why).about(tls::ADVICE);
    let session = tls.session(&network.settings, &address.host);
    let session = session.map_err(|error| failed(format!("{error:#}")))?;
    let buffered = BufStream::with_capacity(TLS_BUFFER_BYTES, TLS_BUFFER_BYTES, socket);
    let mut stream =
        SslStream::new(session, buffered).map_err(|error| failed(error.to_string()))?;
    if let Err(error) = Pin::new(&mut stream).connect().await {
        return Err(match stream.ssl().verify_result() {
            openssl::x509::X509VerifyResult::OK => {
                KafkaError::not_sent(error).about(tls::HANDSHAKE_ADVICE)
            }
            verdict => failed(verdict.to_string()),
        });
    }
    Ok(Box::new(stream))
}

async fn connect(settings: &ClusterSettings, address: &Address) -> io::Result<TcpStream> {
    let mut candidates: Vec<_> =
        tokio::net::lookup_host((&*address.host, address.port)).await?.collect();
    candidates.retain(|candidate| {
        !settings.is("broker.address.family", if candidate.is_ipv4() { "v6" } else { "v4" })
    });
    // Or the same silent address would come first at every attempt.
    fastrand::shuffle(&mut candidates);
    let last = candidates.pop().ok_or_else(|| io::Error::other("the host has no address"))?;
    for candidate in candidates {
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, connect_to(settings, candidate));
        if let Ok(Ok(socket)) = attempt.await {
            return Ok(socket);
        }
    }
    connect_to(settings, last).await
}

async fn connect_to(settings: &ClusterSettings, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    let size = |key| settings.number::<u32>(key).filter(|bytes| *bytes > 0);
    if let Some(bytes) = size("socket.send.buffer.bytes") {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = size("socket.receive.buffer.bytes") {
        socket.set_recv_buffer_size(bytes)?;
    }
    let stream = socket.connect(address).await?;
    stream.set_nodelay(settings.flag("socket.nagle.disable").unwrap_or(true))?;
    if settings.flag("socket.keepalive.enable").unwrap_or(true) {
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    }
    Ok(stream)
}
