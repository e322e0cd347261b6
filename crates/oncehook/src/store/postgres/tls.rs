//! Reads a Postgres URL, giving `sslmode` and its files the meaning that they have in libpq.

use std::collections::HashMap;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result, describe};

const TLS_KEYS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslaccept"];
/// Settings of Prisma, sqlx, node-postgres and Supabase, so that the app's own URL serves as it is.
const OTHERS_KEYS: [&str; 9] = [
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "schema",
    "socket_timeout",
    "statement-cache-capacity",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
];

type Fault = Box<dyn std::error::Error>;

pub(super) struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Server {
    pub fn parse(address: &str) -> Result<Self> {
        // No fault quotes the URL, which holds the password.
        Self::read(address).map_err(|fault| Error::Setup(format!("the Postgres URL is wrong: {}", describe(&*fault))))
    }

    fn read(address: &str) -> Result<Self, Fault> {
        let (base, query) = address.split_once('?').unwrap_or((address, ""));
        let (mut settings, mut passed) = (HashMap::new(), Vec::new());
        for pair in query.split('&') {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((key, value)) if TLS_KEYS.contains(&&*key) => drop(settings.insert(key, value)),
                Some((key, _)) if !OTHERS_KEYS.contains(&&*key) => passed.push(pair),
                _ => {}
            }
        }
        let setting = |key: &str| settings.get(key).map(|value| &**value);
        let mut config: Config = format!("postgres:{base}?{}", passed.join("&")).parse()?;
        if config.get_application_name().is_none() {
            config.application_name("oncehook");
        }

        let roots = setting("sslrootcert");
        let strict = roots == Some("system") || setting("sslaccept") == Some("strict");
        let (mode, check_chain, check_name) = match setting("sslmode").unwrap_or("prefer") {
            "disable" => (SslMode::Disable, false, false),
            "allow" | "prefer" | "require" | "verify-ca" if strict => (SslMode::Require, true, true),
            "allow" | "prefer" => (SslMode::Prefer, roots.is_some(), false),
            "require" => (SslMode::Require, roots.is_some(), false),
            "no-verify" => (SslMode::Require, false, false),
            "verify-ca" if roots.is_some() => (SslMode::Require, true, false),
            // Anyone can get a public root's signature, so there only the name proves anything.
            "verify-ca" | "verify-full" => (SslMode::Require, true, true),
            _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        config.ssl_mode(mode);

        let crypto = Arc::new(crate::net::crypto());
        let chain = check_chain.then(|| chain_verifier(roots, crypto.clone())).transpose()?;
        let builder = ClientConfig::builder_with_provider(crypto.clone()).with_safe_default_protocol_versions()?;
        let builder =
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { chain, check_name, crypto }));
        let mut tls = match (setting("sslcert"), setting("sslkey")) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                builder.with_client_auth_cert(certificates(certificate)?, PrivateKeyDer::from_pem_slice(&pem(key)?)?)?
            }
            _ => return Err("sslcert and sslkey go together; name the server's authority with sslrootcert".into()),
        };
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

fn chain_verifier(roots: Option<&str>, crypto: Arc<CryptoProvider>) -> Result<Arc<dyn ServerCertVerifier>, Fault> {
    let Some(roots) = roots.filter(|roots| *roots != "system") else {
        return Ok(Arc::new(rustls_platform_verifier::Verifier::new(crypto)?));
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates(roots)?);
    Ok(WebPkiServerVerifier::builder_with_provider(Arc::new(store), crypto).build()?)
}

fn certificates(setting: &str) -> Result<Vec<CertificateDer<'static>>, Fault> {
    Ok(CertificateDer::pem_slice_iter(&pem(setting)?).collect::<Result<_, _>>()?)
}

/// A path; or, as sqlx writes its options, `file: path` or the PEM text itself.
fn pem(setting: &str) -> Result<Vec<u8>, Fault> {
    if setting.contains("-----BEGIN") {
        return Ok(setting.into());
    }
    let path = setting.trim_start_matches("file: ");
    std::fs::read(path).map_err(|error| format!("cannot read {path}: {error}").into())
}

#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<dyn ServerCertVerifier>>,
    check_name: bool,
    crypto: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // The name is checked last, so the chain was good.
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if !self.check_name =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.crypto.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.crypto.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto.signature_verification_algorithms.supported_schemes()
    }
}
