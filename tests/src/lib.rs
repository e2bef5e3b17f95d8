//! Tests of the real `leat` binary through real clients. Run them with `cargo xtask test`.
//!
//! They know nothing of the server's code: only its command line and its protocols.
#![cfg(test)]

pub mod harness;

mod process;
