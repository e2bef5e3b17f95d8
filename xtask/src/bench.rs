//! Builds the server and the measurements with full optimisation, and runs the latter.

use anyhow::Result;

use crate::tools::{self, cargo};

/// With both named in each step, their dependencies have the same features, and are built once.
const PACKAGES: [&str; 3] = ["--package=leat", "--package=leat-bench", "--bench=measure"];

pub fn run(arguments: &[String]) -> Result<()> {
    tools::run(cargo(&["build", "--profile=dist", "--bin=leat"]).args(PACKAGES))?;
    let binary = tools::target_directory()?.join("dist/leat");
    tools::run(
        cargo(&["bench", "--profile=dist"])
            .args(PACKAGES)
            .arg("--")
            .args(arguments)
            .env("LEAT_BENCH_BINARY", binary),
    )
}
