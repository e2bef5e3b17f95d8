//! XMTP envelopes as events: their topics and cursors, what may be published or copied, and how history is found.

mod creations;
mod cursor;
mod draft;
mod follow;
mod identity;
mod log_order;
mod mls;
mod publish;
mod topic;
mod windows;

pub use creations::*;
pub use cursor::*;
pub use draft::*;
pub use follow::*;
pub use identity::*;
pub use log_order::*;
pub use mls::MlsError;
pub use publish::*;
pub use topic::*;
pub use windows::*;
