//! Checks a Postgres server's certificate as libpq does, which accepts older forms of them than browsers do.

use std::sync::Arc;

use rustls::CertificateError::{self, BadEncoding, BadSignature, NotValidForName, NotValidForNameContext};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::Verifier as Platform;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::{Certificate, der::Decode};

pub(super) type Fault = Box<dyn std::error::Error>;

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Check {
    Nothing,
    Chain,
    ChainAndName,
}

/// Whose signature on that certificate counts.
pub(super) enum Roots<'a> {
    System,
    /// The system's, and a built-in copy of the public ones, since slim container images have none.
    Public,
    Given(&'a str),
}

pub(super) fn connector(
    check: Check,
    roots: Roots<'_>,
    certificate: Option<&str>,
    key: Option<&str>,
) -> Result<MakeRustlsConnect, Fault> {
    let crypto = Arc::new(crate::net::crypto());
    let mut given = Vec::new();
    let chain: Option<Arc<dyn ServerCertVerifier>> = match roots {
        _ if check == Check::Nothing => None,
        Roots::System => Some(Arc::new(Platform::new(crypto.clone())?)),
        Roots::Public => {
            let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec();
            Some(Arc::new(Platform::new_with_extra_roots(public, crypto.clone())?))
        }
        Roots::Given(setting) => {
            given = certificates(setting)?;
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(given.clone());
            Some(WebPkiServerVerifier::builder_with_provider(Arc::new(store), crypto.clone()).build()?)
        }
    };
    let verifier = Arc::new(Verifier { chain, given, check, algorithms: crypto.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut tls = match (certificate, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            builder.with_client_auth_cert(certificates(certificate)?, PrivateKeyDer::from_pem_slice(&pem(key)?)?)?
        }
        _ => return Err("sslcert and sslkey go together; name the server's authority with sslrootcert".into()),
    };
    tls.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(tls))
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
    given: Vec<CertificateDer<'static>>,
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Checks a certificate that is itself given as a root, as a self-signed one is, and so needs no chain. One that was
/// made as Postgres's manual says has its host only as the subject's common name.
fn verify_given(leaf: &CertificateDer<'_>, name: &ServerName<'_>, now: UnixTime) -> Result<(), rustls::Error> {
    let fields = Certificate::from_der(leaf).map_err(|_| BadEncoding)?.tbs_certificate;
    let [from, until] = [fields.validity.not_before, fields.validity.not_after].map(|t| t.to_unix_duration().as_secs());
    if !(from..=until).contains(&now.as_secs()) {
        return Err(if now.as_secs() < from { CertificateError::NotValidYet } else { CertificateError::Expired }.into());
    }
    let common_name = format!("CN={}", name.to_str());
    let named = fields.subject.0.iter().any(|part| part.to_string().eq_ignore_ascii_case(&common_name))
        || leaf.try_into().and_then(|leaf| verify_server_name(&leaf, name)).is_ok();
    if named { Ok(()) } else { Err(NotValidForName.into()) }
}

/// The key with which the server must have signed the handshake, even where its certificate is not checked: channel
/// binding rests on that. rustls's own functions for this refuse X.509 version 1.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    Ok(webpki::spki_for_anchor(&webpki::anchor_from_trusted_cert(certificate).map_err(|_| BadEncoding)?))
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
        let verdict = match &self.chain {
            None => Ok(()),
            Some(_) if self.given.contains(leaf) => verify_given(leaf, name, now),
            Some(chain) => chain.verify_server_cert(leaf, intermediates, name, ocsp, now).map(drop),
        };
        match verdict {
            // The name is checked last, so the rest was good.
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
                if self.check == Check::Chain => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        if valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(BadSignature.into()) }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
