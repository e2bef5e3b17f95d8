//! The QUIC transport. Internal: nothing here is a stable interface.
//!
//! One UDP endpoint serves several protocols, told apart by ALPN. It carries frames, and decides nothing.

mod admission;
mod calls;
mod certificate;
mod endpoint;
mod native;
pub mod peer;
mod spans;
#[cfg(test)]
mod tests;

pub use certificate::throwaway_certificate;
pub use endpoint::{Endpoint, Protocol};
pub use native::native;
