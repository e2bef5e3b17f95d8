//! Self-signed certificates.

use std::io;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ResolvesServerCert;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// Passed explicitly at every use, since rustls has no default provider in a build that contains two.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// A new key, and a certificate for `name` that is signed with it.
pub fn self_signed(name: &str) -> io::Result<CertifiedKey> {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).map_err(io::Error::other)?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    CertifiedKey::from_der(vec![made.cert.into()], key.into(), &crypto_provider()).map_err(io::Error::other)
}

/// QUIC cannot run without a certificate. Clients accept this one on loopback only.
pub fn throwaway_certificate() -> io::Result<Arc<dyn ResolvesServerCert>> {
    Ok(Arc::new(SingleCertAndKey::from(self_signed("localhost")?)))
}
