//! Repeats why tests failed once all have run. The harness says so after each package, which is soon far up the log.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::tools;

/// For each test: enough for an assertion and the start of a server's log.
const LINES_MAX: usize = 20;

/// Runs a test command, and shows its output as it comes.
pub fn run_and_repeat(tests: &mut Command) -> Result<()> {
    let line = tools::announce(tests);
    let mut process = tests.stdout(Stdio::piped()).spawn().with_context(|| format!("cannot run `{line}`"))?;
    let mut failures = Failures::default();
    for bytes in BufReader::new(process.stdout.take().context("the output is not piped")?).split(b'\n') {
        let text = String::from_utf8_lossy(&bytes?).into_owned();
        println!("{text}");
        failures.read(text);
    }
    ensure!(process.wait()?.success(), "`{line}` failed\n{}", failures.lines.join("\n"));
    Ok(())
}

#[derive(Default)]
struct Failures {
    lines: Vec<String>,
    /// How many more lines to keep of the failed test whose output is being read.
    room: usize,
    is_in_backtrace: bool,
}

impl Failures {
    fn read(&mut self, line: String) {
        if line.starts_with("---- ") && line.ends_with(" stdout ----") {
            self.room = LINES_MAX;
        } else if line == "failures:" {
            self.room = 0;
        }
        self.is_in_backtrace = line == "stack backtrace:" || (self.is_in_backtrace && line.starts_with(' '));
        if self.room > 0 && !self.is_in_backtrace && !line.is_empty() {
            self.room -= 1;
            self.lines.push(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_has_each_failures_message_without_its_backtrace() {
        let output = "test one ... FAILED\n\nfailures:\n\n---- one stdout ----\n\nassertion failed\n  left: 1\n\
                      stack backtrace:\n   0: unwind\n      at lib.rs:1\nthe log\n\nfailures:\n    one\n\ntest two ... ok\n";
        let mut tests = Command::new("sh");
        tests.args(["-c", "printf %s \"$OUTPUT\"; false"]).env("OUTPUT", output);
        let error = run_and_repeat(&mut tests).unwrap_err().to_string();
        let repeated = Vec::from_iter(error.lines().skip(1));
        assert_eq!(repeated, ["---- one stdout ----", "assertion failed", "  left: 1", "the log"]);
    }
}
