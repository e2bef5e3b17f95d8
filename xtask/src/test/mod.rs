//! Runs the Rust tests, and provides what every kind of test needs.

mod failures;
mod names;
pub mod newest_postgres;
mod selection;

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use leat_testkit::{Cluster, POSTGRES_URL_VARIABLE, Pooler, Programs};

use self::selection::{Filters, Package};
use crate::tools::{self, cargo};

const THREADS_VARIABLE: &str = "RUST_TEST_THREADS";

/// `arguments` go to the test harness. With filters among them, only what their tests need is built and started.
pub fn run(arguments: &[String]) -> Result<()> {
    let filters = Filters::among(arguments);
    let mut scope = vec!["--workspace".to_owned()];
    let mut needs_rig = true;
    if !filters.is_empty() {
        let packages = Package::all(&tools::metadata()?)?;
        let selected = filters.select(&packages)?;
        let names = Vec::from_iter(selected.iter().map(|package| package.name.as_str()));
        eprintln!("Only these packages can have a matching test: {}", names.join(", "));
        needs_rig = selected.iter().any(|package| package.needs_rig);
        // The rig builds the workspace anyway. A part of it has other features, and would be compiled again.
        if !needs_rig {
            scope = names.iter().map(|name| format!("--package={name}")).collect();
        }
        let mut list = cargo(&["test"]);
        list.args(&scope).args(["--", "--list"]).stderr(Stdio::inherit());
        filters.check_listing(&tools::output(&mut list)?)?;
    }
    let mut tests = cargo(&["test", "--no-fail-fast"]);
    tests.args(scope).arg("--").args(arguments);
    if !needs_rig {
        return failures::run_and_repeat(&mut tests);
    }
    // Some tests start servers of their own. Side by side, they could not each install the programs.
    Programs::find_or_install()?;
    Pooler::find_or_install()?;
    // These tests spend much of their time waiting for a server, such as for a lease to end.
    if env::var_os(THREADS_VARIABLE).is_none() {
        tests.env(THREADS_VARIABLE, (thread::available_parallelism()?.get() + 1).to_string());
    }
    failures::run_and_repeat(Rig::prepare()?.equip(&mut tests))
}

/// The same test that every run has, for longer.
pub fn chaos(seed: Option<u64>, duration: Duration) -> Result<()> {
    let mut test =
        cargo(&["test", "--workspace", "--lib", "--quiet", "--", "--nocapture", "chaos::the_promises_hold"]);
    test.env("LEAT_CHAOS_SECONDS", duration.as_secs().to_string());
    test.envs(seed.map(|seed| ("LEAT_CHAOS_SEED", seed.to_string())));
    Rig::prepare()?.run(&mut test)
}

/// Building the tests too gives the binary their features, so no dependency is compiled twice.
pub fn build() -> Result<PathBuf> {
    tools::run(&mut cargo(&["build", "--workspace", "--bins", "--examples", "--tests"]))?;
    Ok(tools::target_directory()?.join("debug/leat"))
}

/// A fresh build of the server, and a PostgreSQL to test it on.
pub struct Rig {
    binary: PathBuf,
    postgres_url: String,
    _cluster: Option<Cluster>,
}

impl Rig {
    pub fn prepare() -> Result<Self> {
        let binary = build()?;
        if let Ok(postgres_url) = env::var(POSTGRES_URL_VARIABLE) {
            return Ok(Self { binary, postgres_url, _cluster: None });
        }
        // Tests run side by side, and every server under test has a pool.
        let cluster = Cluster::create(&["max_connections = 1000"])?;
        eprintln!("Started a throwaway PostgreSQL at {}", cluster.url());
        Ok(Self { binary, postgres_url: cluster.url(), _cluster: Some(cluster) })
    }

    pub fn run(&self, tests: &mut Command) -> Result<()> {
        tools::run(self.equip(tests))
    }

    fn equip<'a>(&self, tests: &'a mut Command) -> &'a mut Command {
        tests.env("LEAT_TEST_BINARY", &self.binary).env(POSTGRES_URL_VARIABLE, &self.postgres_url)
    }
}
