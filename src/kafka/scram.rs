//! The client's side of SCRAM (RFC 5802), as Kafka speaks it.
//!
//! Kafka hashes a password's bytes as they are. SCRAM libraries normalize it first (SASLprep), and
//! so fail with some passwords that work in every Kafka client.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;

/// Kafka allows 4,096 to 16,384. Fewer would make our proof cheap to guess the password from, and
/// far more would only keep us busy.
const ITERATIONS: std::ops::RangeInclusive<usize> = 4096..=1_000_000;

pub(super) struct Scram {
    digest: MessageDigest,
    nonce: String,
    first_bare: String,
}

/// The client's last message, and what a server that knows the password answers to it.
pub(super) struct Proof {
    pub message: String,
    expected_answer: String,
}

impl Scram {
    pub fn new(digest: MessageDigest, username: &str, nonce: String) -> Self {
        let username = username.replace('=', "=3D").replace(',', "=2C");
        Self { digest, first_bare: format!("n={username},r={nonce}"), nonce }
    }

    pub fn first_message(&self) -> String {
        format!("n,,{}", self.first_bare)
    }

    pub fn prove(&self, password: &str, challenge: &[u8]) -> Result<Proof> {
        let challenge = std::str::from_utf8(challenge)?;
        let field = |prefix: &str| {
            let found = challenge.split(',').find_map(|field| field.strip_prefix(prefix));
            found.with_context(|| format!("the broker's challenge lacks `{prefix}`"))
        };
        let nonce = field("r=")?;
        ensure!(nonce.starts_with(&self.nonce), "the broker's challenge is for another client");
        let salt = BASE64_STANDARD.decode(field("s=")?)?;
        let iterations = field("i=")?.parse()?;
        ensure!(
            ITERATIONS.contains(&iterations),
            "the broker asks for {iterations} iterations, outside {ITERATIONS:?}"
        );

        let mut salted = vec![0; self.digest.size()];
        openssl::pkcs5::pbkdf2_hmac(
            password.as_bytes(),
            &salt,
            iterations,
            self.digest,
            &mut salted,
        )?;
        let last_bare = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{last_bare}", self.first_bare);
        let mut proof = self.hmac(&salted, "Client Key")?;
        let signature = self.hmac(&hash(self.digest, &proof)?, &transcript)?;
        for (byte, mask) in proof.iter_mut().zip(signature) {
            *byte ^= mask;
        }
        let answer = self.hmac(&self.hmac(&salted, "Server Key")?, &transcript)?;
        Ok(Proof {
            message: format!("{last_bare},p={}", BASE64_STANDARD.encode(proof)),
            expected_answer: format!("v={}", BASE64_STANDARD.encode(answer)),
        })
    }

    fn hmac(&self, key: &[u8], text: &str) -> Result<Vec<u8>> {
        let key = PKey::hmac(key)?;
        Ok(Signer::new(self.digest, &key)?.sign_oneshot_to_vec(text.as_bytes())?)
    }
}

impl Proof {
    pub fn check(&self, answer: &[u8]) -> Result<()> {
        let signature = answer.split(|byte| *byte == b',').next();
        let is_right = signature == Some(self.expected_answer.as_bytes());
        ensure!(is_right, "the broker does not know the password");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const JOINT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

    #[test]
    fn the_example_of_rfc_7677() {
        let scram = Scram::new(MessageDigest::sha256(), "user", NONCE.into());
        assert_eq!(scram.first_message(), format!("n,,n=user,r={NONCE}"));
        let challenge = format!("r={JOINT_NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let proof = scram.prove("pencil", challenge.as_bytes()).unwrap();
        let expected = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        assert_eq!(proof.message, format!("c=biws,r={JOINT_NONCE},p={expected}"));
        proof.check(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        assert!(proof.check(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").is_err());
    }

    #[test]
    fn a_false_challenge_is_refused() {
        let scram = Scram::new(MessageDigest::sha256(), "user", NONCE.into());
        let [weak, slow] = [4095, 2_000_000_000].map(|count| format!("r={NONCE},s=AA==,i={count}"));
        for challenge in ["", "r=other,s=AA==,i=4096", &weak, &slow] {
            assert!(scram.prove("pencil", challenge.as_bytes()).is_err(), "{challenge}");
        }
    }
}
