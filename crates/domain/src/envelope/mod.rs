//! XMTP envelopes as events: their topics and cursors, what may be published or copied, and how history is found.

mod cursor;
mod follow;
mod mls;
mod publish;
mod topic;
mod windows;

pub use cursor::*;
pub use follow::*;
pub use mls::MlsError;
pub use publish::*;
pub use topic::*;
pub use windows::*;
