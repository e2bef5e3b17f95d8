//! `leat.v1`: turns its requests into service calls, and their results into responses. Internal: nothing
//! here is a stable interface.
//!
//! Messages come and go encoded, and this crate does not know which transport carries them.

mod call;
mod failure;
mod groups;
mod indexes;
mod login;
mod outgoing;
mod streams;
mod subscribe;
mod users;
mod wire;

pub use call::{Answer, Call, Messages, Method};
pub use failure::Failure;
pub use leat_wire::leat::v1 as pb;
pub use login::log_in;
pub use outgoing::Outgoing;
pub use subscribe::Wave;
