//! Builds the server and the load generator for release, and runs the latter.

use std::process::Command;

use anyhow::Result;
use leat_testkit::Programs;

use crate::tools;

pub fn run(arguments: &[String]) -> Result<()> {
    Programs::find_or_install()?;
    tools::run(&mut tools::cargo(&["build", "--release", "--package", "leat", "--package", "leat-bench"]))?;
    tools::run(Command::new(tools::target_directory()?.join("release/leat-bench")).args(arguments))
}
