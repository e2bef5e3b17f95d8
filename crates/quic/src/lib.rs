//! The QUIC transport. Internal: nothing here is a stable interface.
//!
//! One UDP endpoint serves several protocols, told apart by ALPN. It carries frames, and decides nothing.

mod admission;
mod calls;
mod certificate;
mod endpoint;
mod native;
#[cfg(test)]
mod tests;

pub use calls::serve_calls;
pub use certificate::{crypto_provider, self_signed, throwaway_certificate};
pub use endpoint::{Endpoint, Protocol};
pub use leat_framing as framing;
pub use native::native;
