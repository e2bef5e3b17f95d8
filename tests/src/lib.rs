//! Tests of the real `leat` binary through real clients. Run them with `cargo xtask test`.
//!
//! They know nothing of the server's code: only its command line and its protocols.
#![cfg(test)]

pub mod harness;

mod appends;
mod atomic_appends;
mod backups;
mod bad_input;
mod batch_appends;
mod cancellation;
mod chaos;
mod cli;
mod clocks;
mod cluster;
mod costly_requests;
mod deletion;
mod deployment;
mod discovery;
mod formats;
mod groups;
mod import;
mod indexes;
mod json;
mod links;
mod memory;
mod native;
mod postgres_connections;
mod postgres_faults;
mod process;
mod reads;
mod refused_writes;
mod restores;
mod retries;
mod round_trips;
mod scavenge;
mod security;
mod sql;
mod standby_waits;
mod subscriptions;
mod telemetry;
mod whole_requests;
mod xmtp;
