//! Every static check.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tools::{self, GO_DIRECTORY, NODE_DIRECTORY, PYTHON_DIRECTORY, XMTP_DIRECTORY, cargo};
use crate::{layers, modules};

/// Carries on past a failure, so that one run shows everything there is to fix.
pub fn run() -> Result<()> {
    let outcomes = [
        tools::run(&mut cargo(&["fmt", "--all", "--check"])),
        tools::run(&mut cargo(&[
            "clippy",
            "--workspace",
            "--all-targets",
            "--keep-going",
            "--locked",
            "--",
            "-Dwarnings",
        ])),
        tools::run(&mut cargo(&["deny", "check", "--hide-inclusion-graph", "bans", "licenses", "sources"]))
            .context("cargo-deny, which `cargo install --locked cargo-deny` provides"),
        tools::run(Command::new("buf").args(["lint", "proto"])).context("buf, which conda-forge provides"),
        layers::check(),
        modules::check(),
        go(),
        java(),
        python(),
        javascript(NODE_DIRECTORY),
        javascript(XMTP_DIRECTORY),
        crate::console::lint(),
    ];
    let failures: Vec<String> =
        outcomes.iter().filter_map(|o| o.as_ref().err()).map(|e| format!("{e:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn go() -> Result<()> {
    tools::run(tools::go()?.args(["vet", "./..."]))?;
    let unformatted = tools::output(Command::new("gofmt").args(["-l", GO_DIRECTORY]))?;
    ensure!(unformatted.is_empty(), "run `gofmt -w {GO_DIRECTORY}`, which changes {}", unformatted.trim());
    Ok(())
}

/// The compiler's warnings are errors too.
fn java() -> Result<()> {
    tools::run(tools::maven()?.args(["--quiet", "test-compile", "checkstyle:check"]))
}

fn python() -> Result<()> {
    let ruff = tools::python()?.with_file_name("ruff");
    tools::run(Command::new(&ruff).args(["check", "--no-cache", PYTHON_DIRECTORY]))?;
    tools::run(Command::new(&ruff).args(["format", "--no-cache", "--check", PYTHON_DIRECTORY]))
}

fn javascript(directory: &str) -> Result<()> {
    tools::install_node_packages(directory)?;
    tools::run(Command::new("npm").args(["run", "--silent", "lint"]).current_dir(directory))
}
