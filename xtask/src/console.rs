//! Builds, checks and tests the web console.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::{test, tools};

const DIRECTORY: &str = "console";
/// The licences of the libraries in the bundle.
pub const LICENCES: &str = "console/bundle/licenses.txt";

#[derive(Clone, Copy, ValueEnum)]
pub enum Step {
    /// Write console/bundle, which the server embeds
    Build,
    /// Fail if console/bundle is out of date, and run the tests in Chromium
    Test,
    /// Take a picture of every screen, in target/screenshots
    Screenshots,
}

pub fn run(step: Step) -> Result<()> {
    prepare()?;
    match step {
        Step::Build => tools::run(&mut npm("build")),
        Step::Test => {
            tools::run(npm("build").args(["--", "--check"]))?;
            with_browser(&mut npm("test"))
        }
        Step::Screenshots => {
            tools::run(&mut npm("build"))?;
            with_browser(npm("screenshots").arg(tools::target_directory()?.join("screenshots")))
        }
    }
}

/// Runs Biome and `tsc`.
pub fn lint() -> Result<()> {
    prepare()?;
    tools::run(&mut npm("lint"))
}

/// Installs the packages, and generates the client from `proto/`.
fn prepare() -> Result<()> {
    tools::install_node_packages(DIRECTORY)?;
    tools::run(&mut npm("generate"))
}

fn with_browser(command: &mut Command) -> Result<()> {
    let chromium = leat_testkit::find_or_install("chromium")?;
    tools::run(command.env("LEAT_TEST_CHROMIUM", chromium).env("LEAT_TEST_BINARY", test::build()?))
}

fn npm(script: &str) -> Command {
    let mut command = Command::new("npm");
    command.args(["run", "--silent", script]).current_dir(DIRECTORY);
    command
}
