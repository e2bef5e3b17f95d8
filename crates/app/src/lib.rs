//! Internal to Leat.

pub mod ports;
