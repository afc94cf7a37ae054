//! The TLS of the data ports: self-signed certificates, trusted by their digest.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use troc_model::Digest;

pub(crate) const SERVER_NAME: &str = "troc";

/// The server's side of TLS.
#[derive(Clone)]
pub(crate) struct Certified {
    pub(crate) acceptor: TlsAcceptor,
    /// The digest of the certificate.
    pub(crate) certificate: Digest,
}

/// Makes a certificate that lasts as long as the process.
pub(crate) fn certify() -> io::Result<Certified> {
    // A handshake with rcgen's usual curve, P-384, takes several times as long, and a swarm starts with many.
    let key_pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
    let made = rcgen::CertificateParams::new([SERVER_NAME.to_string()])
        .and_then(|names| names.self_signed(&key_pair));
    let made = made.map_err(io::Error::other)?;
    let key = PrivatePkcs8KeyDer::from(key_pair.serialize_der());
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_single_cert(vec![made.der().clone()], key.into());
    let acceptor = Arc::new(config.map_err(io::Error::other)?).into();
    Ok(Certified { acceptor, certificate: Digest::of(made.der()) })
}

pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    certificate: Digest,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(SERVER_NAME).expect("it is a valid name");
    TlsConnector::from(client_config(certificate)).connect(name, stream).await
}

pub(crate) fn client_config(certificate: Digest) -> Arc<ClientConfig> {
    let mut provider = aws_lc_rs::default_provider();
    // As safe as the default, AES-256, for a key that lives for one transfer, and a third faster.
    provider.cipher_suites.insert(0, aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256);
    let pinned = Pinned { certificate, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let builder = builder.expect("the provider has TLS 1.3").dangerous();
    Arc::new(builder.with_custom_certificate_verifier(Arc::new(pinned)).with_no_client_auth())
}

#[derive(Debug)]
struct Pinned {
    certificate: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match Digest::of(certificate) == self.certificate {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
