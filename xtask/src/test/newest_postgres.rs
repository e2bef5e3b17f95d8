//! Runs the stores' suite on the newest PostgreSQL that conda-forge has. The other tests use the machine's own.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, iter};

use anyhow::{Context, Result};
use leat_testkit::{Cluster, POSTGRES_URL_VARIABLE, Programs};
use serde_json::Value;

use crate::tools::{self, cargo};

pub fn run() -> Result<()> {
    let suite = build_suite()?;
    // Not under target/, which the user that the server runs as may be unable to enter.
    let directory = tempfile::tempdir()?;
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755))?;
    let prefix = directory.path().join("postgresql");
    let programs =
        tools::conda(prefix.to_str().context("the temporary directory is not UTF-8")?, &["postgresql"])?;

    let cluster = Cluster::create_with(Programs::at(programs.clone()), &["max_connections = 1000"])?;
    eprintln!("Testing on PostgreSQL {}", cluster.psql("SHOW server_version")?);
    // Tests that start a server of their own take the newest on PATH.
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(iter::once(programs).chain(env::split_paths(&path)))?;
    let mut tests = Command::new(suite);
    tests.current_dir("crates/dev/conformance").args(["postgres", "--skip", "sparse_postgres"]);
    tools::run(tests.env("PATH", path).env(POSTGRES_URL_VARIABLE, cluster.url()))
}

/// It is built with the whole workspace. Alone it has other features, and would be compiled again.
fn build_suite() -> Result<PathBuf> {
    let mut build = cargo(&["test", "--workspace", "--lib", "--no-run", "--message-format=json"]);
    for line in tools::output(build.stderr(Stdio::inherit()))?.lines() {
        let artifact: Value = serde_json::from_str(line)?;
        if artifact["target"]["name"] == "leat_conformance"
            && let Some(executable) = artifact["executable"].as_str()
        {
            return Ok(executable.into());
        }
    }
    anyhow::bail!("Cargo built no test program for leat-conformance")
}
