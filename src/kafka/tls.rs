//! TLS from librdkafka's `ssl.*` properties.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::pkey::PKey;
use openssl::provider::Provider;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode,
};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use parking_lot::Mutex;

use super::ciphers::cipher_list;
use super::settings::ClusterSettings;

pub(super) const ADVICE: &str = "TLS failed, check `ssl.ca.location` and the client certificate";
/// For a handshake that ended without any doubt about the broker's certificate.
pub(super) const HANDSHAKE_ADVICE: &str =
    "TLS failed, check that this port speaks TLS, and the client certificate";

const FILES: [&str; 6] = [
    "ssl.ca.location",
    "ssl.truststore.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.crl.location",
];
const TEXTS: [&str; 6] = [
    "ssl.ca.pem",
    "ssl.truststore.password",
    "ssl.certificate.pem",
    "ssl.key.pem",
    "ssl.key.password",
    "ssl.keystore.password",
];
/// As a value of `ssl.ca.location`, it stands for the system's authorities.
const PROBE: &str = "probe";
/// How a JKS and a JCEKS file start.
const JAVA_STORES: [&[u8]; 2] = [b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce"];

/// The certificates, keys and passwords as they are at one moment, by property.
#[derive(PartialEq, Eq)]
pub(super) struct Material(BTreeMap<&'static str, Vec<u8>>);

impl Material {
    pub fn read(settings: &ClusterSettings) -> Result<Self> {
        let mut material = BTreeMap::new();
        for key in FILES {
            if let Some(path) = settings.get(key)
                && path != PROBE
                && !Path::new(path).is_dir()
            {
                let bytes =
                    std::fs::read(path).with_context(|| format!("`{key}`: cannot read {path}"))?;
                if JAVA_STORES.iter().any(|start| bytes.starts_with(start)) {
                    let store = if key.contains("key") || key.contains("certificate") {
                        "keystore"
                    } else {
                        "truststore"
                    };
                    bail!(
                        "`{key}`: {path} is a JKS store, and PEM or PKCS #12 is needed. Run `keytool -importkeystore -srckeystore {path} -destkeystore {store}.p12 -deststoretype PKCS12`, and give that file as `ssl.{store}.location`, with `ssl.{store}.password`"
                    );
                }
                material.insert(key, bytes);
            }
        }
        for key in TEXTS {
            if let Some(text) = settings.current(key)? {
                material.insert(key, text.into());
            }
        }
        Ok(Self(material))
    }

    /// The authorities of `ssl.ca.pem` and of a truststore.
    pub fn authorities(&self) -> Result<Vec<X509>> {
        let mut authorities = self.certificates("ssl.ca.pem")?;
        if let Some(store) = self.store("truststore")? {
            let found: Vec<_> =
                store.cert.into_iter().chain(store.ca.into_iter().flatten()).collect();
            if found.is_empty() {
                bail!("`ssl.truststore.location` holds no certificate");
            }
            authorities.extend(found);
        }
        Ok(authorities)
    }

    /// Those of `ssl.ca.location` too, if that is a file. A fault shows when the context is built.
    pub fn named_authorities(&self) -> Vec<X509> {
        let in_file = self.certificates("ssl.ca.location");
        [in_file, self.authorities()].into_iter().flatten().flatten().collect()
    }

    pub fn has_intermediate_authorities(&self) -> bool {
        self.named_authorities().iter().any(|it| it.issued(it) != X509VerifyResult::OK)
    }

    /// `kind` is `keystore` or `truststore`.
    fn store(&self, kind: &str) -> Result<Option<ParsedPkcs12_2>> {
        let (location, password) = (format!("ssl.{kind}.location"), format!("ssl.{kind}.password"));
        let Some(der) = self.get(&location) else { return Ok(None) };
        let store = Pkcs12::from_der(der).ok().with_context(|| {
            format!("`{location}` is not PKCS #12; for a PEM file, set `ssl.{kind}.type` to PEM")
        })?;
        let opened =
            store.parse2(&String::from_utf8_lossy(self.get(&password).unwrap_or_default()));
        opened.map(Some).with_context(|| {
            format!("`{password}` does not open `{location}`, or its cipher is too old, which a current `keytool -importkeystore` mends")
        })
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    fn certificates(&self, key: &str) -> Result<Vec<X509>> {
        let Some(pem) = self.get(key) else { return Ok(Vec::new()) };
        let found = X509::stack_from_pem(pem).ok().filter(|found| !found.is_empty());
        found.with_context(|| format!("`{key}` holds no PEM certificate"))
    }
}

pub(super) struct Tls {
    /// Built again when a file has changed, so that rotation needs no restart.
    latest: Mutex<(Material, SslContext)>,
    _providers: Vec<Provider>,
}

impl Tls {
    pub fn new(settings: &ClusterSettings) -> Result<Self> {
        if settings.get("ssl.engine.location").is_some() {
            bail!("`ssl.engine.location`: OpenSSL engines are not supported; use `ssl.providers`");
        }
        let mut providers = Vec::new();
        for name in settings.get("ssl.providers").into_iter().flat_map(|list| list.split(',')) {
            providers.push(Provider::load(None, name.trim()).context("`ssl.providers`")?);
        }
        let material = Material::read(settings)?;
        let context = build(settings, &material)?;
        Ok(Self { latest: Mutex::new((material, context)), _providers: providers })
    }

    /// For one connection to `host`.
    pub fn session(&self, settings: &ClusterSettings, host: &str) -> Result<Ssl> {
        let material = Material::read(settings)?;
        let mut latest = self.latest.lock();
        if latest.0 != material {
            let context = build(settings, &material)?;
            *latest = (material, context);
        }
        let mut session = Ssl::new(&latest.1)?;
        // A final dot only keeps a resolver from trying its search domains. TLS forbids it.
        let host = host.trim_end_matches('.');
        let ip = host.parse::<IpAddr>().ok();
        if ip.is_none() {
            session.set_hostname(host)?;
        }
        if !settings.is("ssl.endpoint.identification.algorithm", "none") {
            match ip {
                Some(ip) => session.param_mut().set_ip(ip)?,
                None => session.param_mut().set_host(host)?,
            }
        }
        Ok(session)
    }
}

fn build(settings: &ClusterSettings, material: &Material) -> Result<SslContext> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    builder.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    let verifies = settings.flag("enable.ssl.certificate.verification").unwrap_or(true);
    builder.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
    if let Some(ciphers) = cipher_list(settings) {
        let unknown = "`ssl.cipher.suites` names no suite that OpenSSL has; `openssl ciphers -stdname` lists them";
        builder.set_cipher_list(&ciphers).ok().context(unknown)?;
    }
    if let Some(curves) = settings.get("ssl.curves.list") {
        builder.set_groups_list(curves).context("`ssl.curves.list`")?;
    }
    if let Some(algorithms) = settings.get("ssl.sigalgs.list") {
        builder.set_sigalgs_list(algorithms).context("`ssl.sigalgs.list`")?;
    }
    trust(&mut builder, settings, material)?;
    identify(&mut builder, material)?;
    Ok(builder.build())
}

fn trust(
    builder: &mut SslContextBuilder,
    settings: &ClusterSettings,
    material: &Material,
) -> Result<()> {
    let authorities = material.authorities()?;
    for authority in &authorities {
        builder.cert_store_mut().add_cert(authority.clone())?;
    }
    // As in Java, an authority that is named is trusted whoever has signed it.
    if material.has_intermediate_authorities() {
        builder.cert_store_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    }
    match settings.get("ssl.ca.location").filter(|path| *path != PROBE).map(Path::new) {
        Some(folder) if folder.is_dir() => builder.load_verify_locations(None, Some(folder))?,
        Some(file) => builder.set_ca_file(file).with_context(|| format!("`ssl.ca.location`: {} is no PEM file; a PKCS #12 store goes under `ssl.truststore.location`", file.display()))?,
        None if !authorities.is_empty() => {}
        None => {
            // An OpenSSL that is built in does not know where this system keeps its authorities.
            let found = openssl_probe::probe();
            if let Some(file) = found.cert_file {
                builder.set_ca_file(file).context("the system's certificate authorities")?;
            }
            for folder in found.cert_dir {
                builder.load_verify_locations(None, Some(&folder))?;
            }
        }
    }
    if let Some(path) = settings.get("ssl.crl.location") {
        let store = builder.cert_store_mut();
        let lookup = store.add_lookup(X509Lookup::file())?;
        lookup.load_crl_file(path, SslFiletype::PEM).context("`ssl.crl.location`")?;
        store.set_flags(X509VerifyFlags::CRL_CHECK)?;
    }
    Ok(())
}

/// Where several sources are given, the last wins, in librdkafka's order.
fn identify(builder: &mut SslContextBuilder, material: &Material) -> Result<()> {
    let mut chain = material.certificates("ssl.certificate.pem")?;
    if chain.is_empty() {
        chain = material.certificates("ssl.certificate.location")?;
    }
    let mut key = None;
    for name in ["ssl.key.location", "ssl.key.pem"] {
        if let Some(pem) = material.get(name) {
            let password = material.get("ssl.key.password").unwrap_or_default();
            let read = PKey::private_key_from_pem_passphrase(pem, password);
            key = Some(read.with_context(|| {
                format!("`{name}` holds no PEM key that `ssl.key.password` opens")
            })?);
        }
    }
    if let Some(store) = material.store("keystore")? {
        chain = store.cert.into_iter().chain(store.ca.into_iter().flatten()).collect();
        key = store.pkey;
    }

    let mut chain = chain.into_iter();
    if let Some(own) = chain.next() {
        builder.set_certificate(&own)?;
    }
    for issuer in chain {
        builder.add_extra_chain_cert(issuer)?;
    }
    if let Some(key) = key {
        let matched = builder.set_private_key(&key).and_then(|()| builder.check_private_key());
        matched.context("the client's key does not belong to its certificate")?;
    }
    Ok(())
}
