//! The cipher suites and versions of TLS that a cluster's properties allow, for OpenSSL.

use super::settings::ClusterSettings;

/// OpenSSL offers these only with a pre-shared key, so the list leaves no suite for TLS 1.2. That is
/// the one way to turn that version off in librdkafka.
const NO_SUITES: &str = "PSK";

/// The suites for TLS 1.2, in OpenSSL's syntax. `None` leaves its default.
pub(super) fn cipher_list(settings: &ClusterSettings) -> Option<String> {
    if settings.get("ssl.enabled.protocols").is_some_and(|versions| !versions.contains("TLSv1.2")) {
        return Some(NO_SUITES.into());
    }
    let mut suites = Vec::new();
    for name in names(settings).filter(|name| !is_of_tls_1_3(name)) {
        // Java knows suites by their standard names, some of which it starts with SSL.
        let standard = name.strip_prefix("SSL_").map_or(name.into(), |rest| format!("TLS_{rest}"));
        let known = (!name.contains('\0')).then(|| openssl::ssl::cipher_name(&standard));
        suites.push(known.filter(|known| *known != "(NONE)").unwrap_or(name));
    }
    match (suites.is_empty(), names(settings).any(is_of_tls_1_3)) {
        (true, false) => None,
        (true, true) => Some(NO_SUITES.into()),
        (false, _) => Some(suites.join(":")),
    }
}

fn names(settings: &ClusterSettings) -> impl Iterator<Item = &str> {
    let list = settings.get("ssl.cipher.suites").unwrap_or_default();
    list.split([',', ':', ' ']).filter(|name| !name.is_empty())
}

fn is_of_tls_1_3(name: &str) -> bool {
    name.starts_with("TLS_AES_") || name.starts_with("TLS_CHACHA20_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn javas_names_become_openssls() {
        let (suites, versions) = ("ssl.cipher.suites", "ssl.enabled.protocols");
        let mixed =
            "TLS_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_NO_SUCH_SUITE";
        for (key, value, expected) in [
            (suites, mixed, Some("ECDHE-RSA-AES256-GCM-SHA384:TLS_NO_SUCH_SUITE")),
            (suites, "HIGH:!aNULL", Some("HIGH:!aNULL")),
            (suites, "TLS_AES_128_GCM_SHA256", Some(NO_SUITES)),
            (suites, "", None),
            (versions, "TLSv1.3", Some(NO_SUITES)),
            (versions, "TLSv1.2,TLSv1.3", None),
        ] {
            let properties = [(key.to_owned(), value.to_owned())].into();
            let settings = ClusterSettings { properties, ..ClusterSettings::default() };
            assert_eq!(cipher_list(&settings).as_deref(), expected, "{value}");
        }
    }
}
