//! Which certificates a server may show.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Error, Result};

pub(crate) struct Trust {
    /// The user's root certificates, or else the system's, which are loaded when first needed.
    roots: OnceLock<Arc<RootCertStore>>,
    /// A server without a certificate generates a self-signed one for QUIC. That is accepted on loopback, unless the
    /// user has named the certificates to trust or would send a password.
    accepts_throwaway: bool,
}

impl Trust {
    pub fn new(pem: Option<&[u8]>, has_password: bool) -> Result<Self> {
        let roots = pem.map(parse).transpose()?.map_or_else(OnceLock::new, |roots| Arc::new(roots).into());
        Ok(Self { roots, accepts_throwaway: pem.is_none() && !has_password })
    }

    pub(super) fn roots(&self) -> &Arc<RootCertStore> {
        self.roots.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        })
    }

    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build"
    )]
    pub(super) fn for_quic(&self, is_loopback: bool) -> ClientConfig {
        let provider = Arc::new(ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has ciphers for TLS 1.3");
        let config = match is_loopback && self.accepts_throwaway {
            true => config.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(provider))),
            false => config.with_root_certificates(self.roots().clone()),
        };
        config.with_no_client_auth()
    }
}

fn parse(pem: &[u8]) -> Result<RootCertStore> {
    let refused =
        |cause: &dyn std::fmt::Display| Error::invalid(format!("the root certificates are refused: {cause}"));
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem))
    {
        roots.add(certificate.map_err(|error| refused(&error))?).map_err(|error| refused(&error))?;
    }
    if roots.is_empty() { Err(refused(&"there is none in PEM form")) } else { Ok(roots) }
}

#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
