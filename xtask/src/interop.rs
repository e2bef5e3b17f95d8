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
    Go,
    Java,
}

pub fn run(only: Option<Client>, filter: &str) -> Result<()> {
    let uses = |client| only.is_none_or(|only| only == client);
    // A missing tool is reported before the long build.
    let go = uses(Client::Go).then(tools::go).transpose()?;
    let maven = uses(Client::Java).then(tools::maven).transpose()?;
    let rig = Rig::prepare()?;
    if uses(Client::Python) {
        let arguments = ["-m", "pytest", "-k", filter];
        rig.run(Command::new(tools::python()?).args(arguments).current_dir(PYTHON_DIRECTORY))?;
    }
    if uses(Client::Node) {
        tools::install_node_packages(NODE_DIRECTORY)?;
        let arguments = ["--test", "--test-reporter=spec", &format!("--test-name-pattern=.*{filter}")];
        rig.run(Command::new("node").args(arguments).current_dir(NODE_DIRECTORY))?;
    }
    if let Some(mut go) = go {
        // Go would otherwise replay an earlier result, since it cannot see that the server has changed.
        rig.run(go.args(["test", "-v", "-count=1", &format!("-run={filter}"), "./..."]))?;
    }
    if let Some(mut maven) = maven {
        // The filter may be meant for another client's tests.
        let filtered = [format!("-Dtest=*Test#*{filter}*"), "-Dsurefire.failIfNoSpecifiedTests=false".into()];
        rig.run(maven.arg("test").args(if filter.is_empty() { &[][..] } else { &filtered }))?;
    }
    Ok(())
}
