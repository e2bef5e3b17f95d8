//! Makes a release archive, and tries it as a user would.

mod notices;
mod trial;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::test;
use crate::tools::{self, cargo};

/// Each shell, and the name under which it looks for the completions.
const COMPLETIONS: [(&str, &str); 3] = [("bash", "leat.bash"), ("fish", "leat.fish"), ("zsh", "_leat")];

pub fn run(debug: bool) -> Result<()> {
    let target = tools::target_directory()?;
    let binary = if debug {
        test::build()?
    } else {
        tools::run(&mut cargo(&["build", "--profile=dist", "--locked", "--package", "leat"]))?;
        target.join("dist/leat")
    };
    let platform = tools::output(Command::new("rustc").args(["--print", "host-tuple"]))?.trim().to_owned();
    let name = format!("leat-{}-{platform}{}", env!("CARGO_PKG_VERSION"), if debug { "-debug" } else { "" });

    let staging = tempfile::tempdir()?;
    stage(&binary, &platform, &staging.path().join(&name))?;
    let packed = staging.path().join("archive.tar.gz");
    tools::run(Command::new("tar").arg("-czf").arg(&packed).arg("-C").arg(staging.path()).arg(&name))?;

    let elsewhere = tempfile::tempdir()?;
    tools::run(Command::new("tar").arg("-xzf").arg(&packed).current_dir(&elsewhere))?;
    trial::run(&elsewhere.path().join(&name)).context("the unpacked binary does not do its job")?;

    // Only now, so that no archive which failed is left to be published.
    let archive = target.join(format!("dist/{name}.tar.gz"));
    fs::create_dir_all(target.join("dist"))?;
    fs::copy(packed, &archive)?;
    println!("{}", archive.display());
    Ok(())
}

fn stage(binary: &Path, platform: &str, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory.join("completions"))?;
    fs::copy(binary, directory.join("leat"))?;
    for (shell, file) in COMPLETIONS {
        let script = tools::output(Command::new(binary).args(["completions", shell]))?;
        fs::write(directory.join("completions").join(file), script)?;
    }
    fs::write(
        directory.join("THIRD-PARTY-LICENSES"),
        notices::text(platform)? + &fs::read_to_string(crate::console::LICENCES)?,
    )?;
    tools::run(Command::new("cp").args(["-R", "LICENSE", "README.md", "CHANGELOG.md", "docs"]).arg(directory))
}
