//! Runs the tests under `interop/`, which use the server through other languages' official clients.

use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::test::Rig;
use crate::tools::{self, NODE_DIRECTORY, PYTHON_DIRECTORY, XMTP_DIRECTORY};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Client {
    Python,
    Node,
    Go,
    Java,
    Xmtp,
}

pub fn run(only: Option<Client>, filter: &str) -> Result<()> {
    let uses = |client| only.is_none_or(|only| only == client);
    // A missing tool is reported before the long build.
    let go = uses(Client::Go).then(tools::go).transpose()?;
    let maven = uses(Client::Java).then(tools::maven).transpose()?;
    if uses(Client::Node) || uses(Client::Xmtp) {
        tools::output(Command::new("npm").arg("--version"))
            .context("these tests need Node.js 20 or newer on PATH")?;
    }
    let rig = Rig::prepare()?;
    if uses(Client::Python) {
        let arguments = ["-m", "pytest", "-k", filter];
        rig.run(Command::new(tools::python()?).args(arguments).current_dir(PYTHON_DIRECTORY))?;
    }
    // XMTP's tests start their servers with the harness of the Node.js tests.
    if uses(Client::Node) || uses(Client::Xmtp) {
        tools::install_node_packages(NODE_DIRECTORY)?;
    }
    if uses(Client::Node) {
        rig.run(&mut node_tests(NODE_DIRECTORY, filter))?;
    }
    if uses(Client::Xmtp) {
        tools::install_node_packages(XMTP_DIRECTORY)?;
        rig.run(&mut node_tests(XMTP_DIRECTORY, filter))?;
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

fn node_tests(directory: &str, filter: &str) -> Command {
    let mut node = Command::new("node");
    node.args(["--test", "--test-reporter=spec", &format!("--test-name-pattern=.*{filter}")]);
    node.current_dir(directory);
    node
}
