//! Runs the tests under `interop/`, which use the server through other languages' official clients.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::test::Rig;
use crate::tools::{self, NODE_DIRECTORY, PYTHON_DIRECTORY};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Client {
    Python,
    Node,
}

pub fn run(only: Option<Client>, filter: &str) -> Result<()> {
    let rig = Rig::prepare()?;
    if only != Some(Client::Node) {
        let arguments = ["-m", "pytest", "-k", filter];
        rig.run(Command::new(tools::python()?).args(arguments).current_dir(PYTHON_DIRECTORY))?;
    }
    if only != Some(Client::Python) {
        tools::install_node_packages()?;
        let arguments = ["--test", "--test-reporter=spec", &format!("--test-name-pattern=.*{filter}")];
        rig.run(Command::new("node").args(arguments).current_dir(NODE_DIRECTORY))?;
    }
    Ok(())
}
