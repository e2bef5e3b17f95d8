//! Password hashes, and the server's certificate. Internal: nothing here is a stable interface.
//!
//! It knows nothing of users or transports.

mod certificate;
mod passwords;

pub use certificate::{Certificate, CertificateError};
pub use passwords::Argon2Hasher;
