//! `leat import`, from a stand-in for KurrentDB, from real Message DB and from Leat.

mod check;
mod checkpoints;
mod cutover;
mod kurrent;
mod leat_source;
mod message_db;
mod projections;
mod stand_in;

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::harness::{Store, leat};

fn command(source: &str, target: &Store, flags: &[&str]) -> Command {
    let mut command = leat();
    command.args(["import", source, "--json", "--db", &target.url()]).args(flags);
    command
}

/// Returns the report.
pub async fn import(source: &str, target: &Store, flags: &[&str]) -> Value {
    let output = command(source, target, flags).output().await.unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}{report}", String::from_utf8_lossy(&output.stderr));
    report.parse().unwrap()
}

/// Expects a failure that says `phrase`.
async fn refused(source: &str, target: &Store, flags: &[&str], phrase: &str) {
    let output = command(source, target, flags).output().await.unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(1) && said.contains(phrase), "{phrase:?} is not in: {said}");
}

/// The names under the one entry of a report's section that says `phrase`.
#[track_caller]
fn named(report: &Value, section: &str, phrase: &str) -> Vec<String> {
    let entries = report[section].as_array().unwrap();
    let entry = entries.iter().find(|entry| entry["what"].as_str().unwrap().contains(phrase));
    serde_json::from_value(entry.unwrap_or_else(|| panic!("no {phrase:?} in {report}"))["names"].clone())
        .unwrap()
}

/// A run with `--follow`, which is killed when dropped.
struct Following {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Following {
    fn start(source: &str, target: &Store) -> Self {
        let mut process = command(source, target, &["--follow"]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// Returns the first line of progress that meets the condition.
    async fn until(&mut self, condition: impl Fn(&Value) -> bool) -> Value {
        loop {
            let line: Value = self.lines.next_line().await.unwrap().expect("it has ended").parse().unwrap();
            if condition(&line) {
                return line;
            }
        }
    }

    async fn reaches(&mut self, position: u64) {
        self.until(|line| line["position"].as_u64() >= Some(position)).await;
    }

    async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }
}
