//! Runs other programs, and installs those that come from PyPI, npm, conda-forge and Debian.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub const PYTHON_DIRECTORY: &str = "interop/python";
pub const NODE_DIRECTORY: &str = "interop/node";
pub const XMTP_DIRECTORY: &str = "interop/xmtp";
pub const GO_DIRECTORY: &str = "interop/go";
const JAVA_DIRECTORY: &str = "interop/java";

/// Shows a command, runs it, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let line = announce(command);
    let status = command.status().with_context(|| format!("cannot run `{line}`: is it installed?"))?;
    ensure!(status.success(), "`{line}` failed");
    Ok(())
}

/// Shows a command, and returns it as text.
pub fn announce(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    eprintln!("$ {line}");
    line
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new("cargo");
    // `cargo run` set these to describe xtask. Build scripts watch them, so with them left in,
    // each change between `cargo xtask` and plain `cargo` would rebuild half of the dependencies.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.args(arguments);
    command
}

/// What Cargo knows of the workspace's own packages.
pub fn metadata() -> Result<Value> {
    let output = cargo(&["metadata", "--no-deps", "--format-version=1"]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`cargo metadata` failed");
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn target_directory() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("Cargo names no target directory")?.into())
}

/// Runs a command and returns what it printed. If it fails, the error holds what it complained of.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}: is it installed?"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// The directory of the programs in these conda-forge packages, each written as `name=version`.
pub fn conda(environment: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = target_directory()?.join(environment);
    let (receipt, wanted) = (prefix.join("packages.txt"), packages.join("\n"));
    if fs::read_to_string(&receipt).ok().as_ref() != Some(&wanted) {
        let create = ["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba").args(create).arg(&prefix).args(packages))?;
        fs::write(receipt, wanted)?;
    }
    Ok(prefix.join("bin"))
}

/// The machine's promtool, or else Debian's, since conda-forge has none. The package is only unpacked:
/// installing it would need root, and start a server.
pub fn promtool() -> Result<PathBuf> {
    let directory = target_directory()?.join("promtool");
    let unpacked = directory.join("usr/bin/promtool");
    let works = |program: &&Path| output(Command::new(program).arg("--version")).is_ok();
    if let Some(program) = [Path::new("promtool"), &unpacked].into_iter().find(works) {
        return Ok(program.into());
    }
    let downloads = tempfile::tempdir()?;
    fs::create_dir(downloads.path().join("partial"))?;
    let apt = |arguments: &[&str]| {
        let private =
            ["State::Lists", "Cache"].map(|kind| format!("-oDir::{kind}={}", downloads.path().display()));
        output(Command::new("apt-get").args(private).args(arguments).current_dir(&downloads))
    };
    eprintln!("Fetching Debian's promtool into {}", directory.display());
    apt(&["update"]).context("put promtool on PATH")?;
    // Up to Debian 12 it is a part of the server's package.
    apt(&["download", "promtool"]).or_else(|_| apt(&["download", "prometheus"]))?;
    let mut files = fs::read_dir(&downloads)?.flatten().map(|file| file.path());
    let package = files.find(|file| file.extension() == Some("deb".as_ref())).context("no package came")?;
    run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(directory))?;
    Ok(unpacked)
}

/// The machine's `go`, in the folder of the Go tests.
pub fn go() -> Result<Command> {
    output(Command::new("go").arg("version"))
        .context("the Go client's tests need Go 1.25 or newer on PATH")?;
    let mut go = Command::new("go");
    go.current_dir(GO_DIRECTORY);
    Ok(go)
}

/// The machine's Maven, in the folder of the Java tests.
pub fn maven() -> Result<Command> {
    output(Command::new("mvn").arg("--version"))
        .context("the Java client's tests need Maven, and a JDK 17 or newer, on PATH")?;
    let mut maven = Command::new("mvn");
    maven.args(["--batch-mode", "--no-transfer-progress"]).current_dir(JAVA_DIRECTORY);
    Ok(maven)
}

/// The interpreter of a virtual environment that holds the pinned Python packages.
pub fn python() -> Result<PathBuf> {
    let environment = target_directory()?.join("python");
    let python = environment.join("bin/python");
    if !fs::exists(&python)? {
        run(Command::new("python3").args(["-m", "venv"]).arg(environment))?;
    }
    let install = ["-m", "pip", "install", "--quiet", "--requirement", "requirements.txt"];
    run(Command::new(&python).args(install).current_dir(PYTHON_DIRECTORY))?;
    Ok(python)
}

/// Installs the pinned npm packages, unless they are there already. `npm ci` would unpack them all again.
pub fn install_node_packages(directory: &str) -> Result<()> {
    let directory = Path::new(directory);
    let receipt = directory.join("node_modules/.installed");
    let wanted =
        [fs::read(directory.join("package.json"))?, fs::read(directory.join("package-lock.json"))?].concat();
    if fs::read(&receipt).ok().as_ref() != Some(&wanted) {
        let install = ["ci", "--ignore-scripts", "--no-audit", "--no-fund"];
        run(Command::new("npm").args(install).current_dir(directory))?;
        fs::write(receipt, wanted)?;
    }
    Ok(())
}
