//! Leat's rules, as pure code. Internal: nothing here is a stable interface.
//!
//! This crate knows no runtime, SQL, protobuf or clock. Time and randomness come in as arguments.

pub mod access;
pub mod cluster;
pub mod envelope;
mod erasure;
mod event;
mod filter;
mod given;
pub mod group;
pub mod import;
pub mod index;
mod index_name;
pub mod json;
mod jumps;
mod ledger;
mod link_stream;
mod names;
mod numbers;
pub mod projection;
pub mod reach;
mod retention;
mod role_state;
mod search;
pub mod session;
mod source;
mod staged;
mod time;
mod visibility;
mod write;

pub use erasure::*;
pub use event::*;
pub use filter::*;
pub use given::*;
pub use index_name::*;
pub use jumps::*;
pub use ledger::*;
pub use link_stream::*;
pub use names::*;
pub use numbers::*;
pub use retention::*;
pub use role_state::*;
pub use search::*;
pub use source::*;
pub use staged::*;
pub use time::*;
pub use visibility::*;
pub use write::*;
