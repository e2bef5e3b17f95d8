//! `leat.v1`: turns its requests into service calls, and their results into responses. Internal: nothing
//! here is a stable interface.
//!
//! Messages come and go encoded, and this crate does not know which transport carries them. The [`Intake`], which
//! both transports use, also checks the requests of the other APIs.

mod browse;
mod call;
mod envelope_fields;
mod failure;
mod groups;
mod indexes;
mod intake;
mod login;
mod operations;
mod outgoing;
mod projections;
mod streams;
mod subscribe;
mod users;
mod wire;

pub use call::{Answer, Call, Messages, Method};
pub use envelope_fields::Layout;
pub use failure::Failure;
pub use intake::{ConnectionIntake, Intake, IntakeError};
pub use leat_wire::leat::v1 as pb;
pub use login::log_in;
pub use outgoing::{Marked, Outgoing};
pub use subscribe::Wave;
