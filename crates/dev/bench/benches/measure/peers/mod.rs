//! What Leat is compared with, and KurrentDB's client for it. Each measurement returns events a second.

pub mod bare;
pub mod kurrent;
pub mod message_db;
pub mod nats;
pub mod redis;

use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn run(command: &mut Command) -> Result<()> {
    let output =
        command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
