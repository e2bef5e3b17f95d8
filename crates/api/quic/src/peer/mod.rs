//! Calls between nodes.
//!
//! They share the QUIC port with clients, under an ALPN name of their own. Each node generates a certificate and a
//! secret when it starts, and lists both in the database. A caller accepts only that certificate, and is admitted only
//! with that secret, so whoever cannot read the database can impersonate neither side. The caller must also be listed
//! in the callee's database: a restored copy holds the secrets of nodes that serve the original.

mod dialler;
mod identity;
mod pump;
#[cfg(test)]
mod tests;

pub use dialler::Dialler;
pub use identity::Identity;

/// The number goes up when a message changes so that an older node would misread it.
const ALPN: &[u8] = b"leat-peer/3";
/// The name in every node's certificate. Nodes are told apart by their keys, not by name.
const SERVER_NAME: &str = "peer.leat.invalid";
const SECRET_BYTES: usize = 32;
