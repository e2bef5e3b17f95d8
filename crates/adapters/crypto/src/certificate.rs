//! The certificate and its key, read again whenever their files change.

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock, Weak};
use std::time::Duration;

use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

/// Polling compares contents, since a renewal may rewrite a file, rename another over it, or swap a symlink in its
/// path.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const UNPOISONED: &str = "nothing panics while it holds the certificate";

/// The message never quotes a file's contents, which may hold a key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {flag} {}: {cause}", path.display())]
pub struct CertificateError {
    flag: &'static str,
    path: PathBuf,
    cause: String,
}

pub struct Certificate {
    current: RwLock<Arc<CertifiedKey>>,
}

struct Files {
    chain: PathBuf,
    key: PathBuf,
}

type Contents = [Vec<u8>; 2];

impl Certificate {
    /// Reads both PEM files, and watches them until the certificate is dropped.
    pub fn watch(chain: &Path, key: &Path) -> Result<Arc<Self>, CertificateError> {
        let files = Files { chain: chain.into(), key: key.into() };
        let contents = files.read()?;
        let certificate = Arc::new(Self { current: RwLock::new(files.parse(&contents)?) });
        let watched = Arc::downgrade(&certificate);
        // Polling has its own thread, since reading a mounted file can block for a long time.
        std::thread::spawn(move || files.poll(&watched, contents));
        Ok(certificate)
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().expect(UNPOISONED).clone())
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificate").finish_non_exhaustive()
    }
}

impl Files {
    fn poll(&self, certificate: &Weak<Certificate>, first: Contents) {
        let mut seen = Ok(first);
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let Some(certificate) = certificate.upgrade() else { return };
            let contents = self.read();
            if contents == seen {
                continue;
            }
            match contents
                .as_ref()
                .map_err(ToString::to_string)
                .and_then(|new| self.parse(new).map_err(|e| e.to_string()))
            {
                Ok(renewed) => {
                    *certificate.current.write().expect(UNPOISONED) = renewed;
                    tracing::info!("new connections get the renewed certificate");
                }
                Err(error) => tracing::warn!(error, "the previous certificate stays in use"),
            }
            seen = contents;
        }
    }

    fn read(&self) -> Result<Contents, CertificateError> {
        Ok([
            std::fs::read(&self.chain).map_err(|error| self.bad_chain(error))?,
            std::fs::read(&self.key).map_err(|error| self.bad_key(error))?,
        ])
    }

    #[allow(deprecated, reason = "ring is Leat's one provider, although it has no post-quantum key exchange")]
    fn parse(&self, contents: &Contents) -> Result<Arc<CertifiedKey>, CertificateError> {
        let [chain, key] =
            contents.each_ref().map(|pem| pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem));
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain
            .ok_or_else(|| self.bad_chain("it must hold certificates in PEM form, the server's first"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| self.bad_key("it must hold a private key in PEM form, without a passphrase"))?;
        CertifiedKey::from_der(chain, key, &ring::default_provider()).map(Arc::new).map_err(|error| {
            match error {
                rustls::Error::InconsistentKeys(_) => {
                    self.bad_key("it is not the key of the first certificate in --tls-cert")
                }
                rustls::Error::InvalidCertificate(_) => self.bad_chain(error),
                _ => self.bad_key(error),
            }
        })
    }

    fn bad_chain(&self, cause: impl ToString) -> CertificateError {
        CertificateError { flag: "--tls-cert", path: self.chain.clone(), cause: cause.to_string() }
    }

    fn bad_key(&self, cause: impl ToString) -> CertificateError {
        CertificateError { flag: "--tls-key", path: self.key.clone(), cause: cause.to_string() }
    }
}
