//! Leat's rules, as pure code. Internal: nothing here is a stable interface.
//!
//! This crate knows no runtime, SQL, protobuf or clock. Time and randomness come in as arguments.

pub mod envelope;
mod event;
mod filter;
pub mod group;
pub mod index;
mod index_name;
mod names;
mod numbers;
pub mod session;
mod source;

pub use event::*;
pub use filter::*;
pub use index_name::*;
pub use names::*;
pub use numbers::*;
pub use source::*;
