//! Password hashes, the server's certificate, and the signatures of XMTP envelopes. Internal: nothing here is a
//! stable interface.
//!
//! It knows nothing of users, transports or the log.

mod certificate;
mod envelopes;
mod passwords;

pub use certificate::{Certificate, CertificateError};
pub use envelopes::{KeyError, Secp256k1Signer, SigningKey};
pub use passwords::{Argon2Hasher, matches_imported_hash};
