//! Takes the place of the crate of this name, through `[patch]` in the workspace's manifest.
//!
//! sqlx adds `sslrootcert` to a built-in list of authorities, either this crate's or the system's, and has no
//! setting to leave that list out. With an empty list, it trusts only what `leat-postgres` hands it. Leat's other
//! TLS clients use the system's authorities, and are not affected.

pub const TLS_SERVER_ROOTS: &[rustls_pki_types::TrustAnchor<'static>] = &[];
