//! The XMTP API: mutable streams, the calls around them, following other nodes, and the one log.

pub mod client;
mod following;
pub mod gateway;
mod memory;
mod one_log;
mod publishing;
mod queries;
mod streams;
mod web;
