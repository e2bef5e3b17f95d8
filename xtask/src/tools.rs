//! Runs other programs, and installs those that come from PyPI and npm.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub const PYTHON_DIRECTORY: &str = "interop/python";
pub const NODE_DIRECTORY: &str = "interop/node";

/// Shows a command, runs it, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot run `{line}`: is it installed?"))?;
    ensure!(status.success(), "`{line}` failed");
    Ok(())
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new("cargo");
    // `cargo run` set these to describe xtask. Build scripts watch them, so with them left in,
    // each change between `cargo xtask` and plain `cargo` would rebuild half of the dependencies.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.args(arguments);
    command
}

/// What Cargo knows of the workspace's own packages.
pub fn metadata() -> Result<Value> {
    let output = cargo(&["metadata", "--no-deps", "--format-version=1"]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`cargo metadata` failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn target_directory() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("Cargo names no target directory")?.into())
}

/// The interpreter of a virtual environment that holds the pinned Python packages.
pub fn python() -> Result<PathBuf> {
    let environment = target_directory()?.join("python");
    let python = environment.join("bin/python");
    if !fs::exists(&python)? {
        run(Command::new("python3").args(["-m", "venv"]).arg(environment))?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--requirement", "requirements.txt"];
    run(Command::new(&python).args(install).current_dir(PYTHON_DIRECTORY))?;
    Ok(python)
}

/// Installs the pinned npm packages.
pub fn install_node_packages() -> Result<()> {
    run(Command::new("npm")
        .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"])
        .current_dir(NODE_DIRECTORY))
}
