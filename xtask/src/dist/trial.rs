//! The main job, with nothing but the unpacked archive.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use leat_testkit::Process;

use crate::tools;

pub fn run(directory: &Path) -> Result<()> {
    let leat = |line: &str| {
        let mut leat = Command::new(directory.join("leat"));
        leat.args(line.split(' ')).current_dir(directory).env_clear();
        leat
    };
    // Each session ends with SIGKILL.
    let session = |lines: &[&str]| -> Result<String> {
        let mut server = Process::spawn(leat("serve --listen 127.0.0.1:0").stdout(Stdio::piped()))?;
        let mut greeting = BufReader::new(server.stdout.take().context("it has no stdout")?).lines();
        let first = greeting.next().context("the server did not start")??;
        let url = format!("quic://{}", first.rsplit(' ').next().unwrap_or_default());
        lines.iter().map(|line| tools::output(leat(line).env("LEAT_URL", &url))).collect()
    };
    session(&[
        "append --stream order-1 --type Placed --data 1",
        "append --stream cart-1 --type Filled --data 2",
        "group create $idx-ce-order billing",
        "append --stream order-2 --type Placed --data 3",
    ])?;
    let consumed = session(&["group consume $idx-ce-order billing --count 2"])?;
    let streams: Vec<_> = consumed.lines().filter_map(|line| line.split('"').nth(3)).collect();
    ensure!(streams == ["order-1", "order-2"], "the group delivered {consumed}");
    Ok(())
}
