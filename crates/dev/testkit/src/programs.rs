use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const VERSION_MIN: u32 = 15;

/// Where packages put versions of PostgreSQL that they keep off `PATH`: a parent, and the prefix of its children.
const HOMES: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/libexec", "postgresql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// Each package manager: how it is told to install a package, and its package of PostgreSQL's server.
const INSTALLERS: [(&[&str], &str); 5] = [
    (&["apt-get", "install", "--yes"], "postgresql"),
    (&["dnf", "install", "--assumeyes"], "postgresql-server"),
    (&["pacman", "--sync", "--noconfirm"], "postgresql"),
    (&["apk", "add"], "postgresql"),
    (&["brew", "install"], "postgresql@17"),
];

/// The programs of one installation of PostgreSQL.
#[derive(Clone, Debug)]
pub struct Programs {
    directory: PathBuf,
}

impl Programs {
    /// The newest installation on this machine.
    pub fn find() -> Result<Self> {
        search_path()
            .into_iter()
            .chain(HOMES.into_iter().flat_map(|(parent, prefix)| installations(parent, prefix)))
            // The other programs lie beside the server itself, not beside a link to it.
            .filter_map(|directory| {
                Some(directory.join("postgres").canonicalize().ok()?.parent()?.to_owned())
            })
            .filter_map(|directory| Some((version(&directory)?, directory)))
            .filter(|(version, _)| *version >= VERSION_MIN)
            .max()
            .map(|(_, directory)| Self { directory })
            .with_context(|| format!("found no PostgreSQL {VERSION_MIN} or newer: put its programs on PATH"))
    }

    /// Like `find`, but if there is none, says so and has the machine's package manager install one.
    pub fn find_or_install() -> Result<Self> {
        if let Ok(programs) = Self::find() {
            return Ok(programs);
        }
        install(&format!("PostgreSQL {VERSION_MIN} or newer"), None)?;
        Self::find()
    }

    pub fn at(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        Command::new(self.directory.join(program))
    }
}

/// A program whose package has the same name.
pub fn find_or_install(program: &str) -> Result<PathBuf> {
    let directories = || search_path().into_iter().chain(["/usr/sbin".into()]);
    let find = || directories().map(|directory| directory.join(program)).find(|path| path.is_file());
    if find().is_none() {
        install(program, Some(program))?;
    }
    find().with_context(|| format!("found no {program}: put it on PATH"))
}

/// Installs `package` or, without one, PostgreSQL's server.
fn install(what: &str, package: Option<&str>) -> Result<()> {
    let (command, server) = INSTALLERS
        .into_iter()
        .find(|(command, _)| search_path().iter().any(|directory| directory.join(command[0]).is_file()))
        .with_context(|| format!("install {what}: the tests need it"))?;
    eprintln!("The tests need {what}. Installing it with {}.", command[0]);
    let sudo: &[&str] = if command[0] == "brew" || id(&["-u"])? == 0 { &[] } else { &["sudo"] };
    let update = (command[0] == "apt-get").then(|| [sudo, &["apt-get", "update"]].concat());
    for words in update.into_iter().chain([[sudo, command, &[package.unwrap_or(server)]].concat()]) {
        // Standard output is for results, such as a benchmark's tables.
        let status = Command::new(words[0]).args(&words[1..]).stdout(std::io::stderr()).status();
        ensure!(status.is_ok_and(|status| status.success()), "`{}` failed", words.join(" "));
    }
    Ok(())
}

/// The user and group that servers run as, unless that is this user. They refuse to run as root.
pub(crate) fn server_owner() -> Result<Option<(u32, u32)>> {
    Ok(if id(&["-u"])? == 0 { Some((id(&["-u", "nobody"])?, id(&["-g", "nobody"])?)) } else { None })
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

fn installations(parent: &str, prefix: &str) -> Vec<PathBuf> {
    let children = fs::read_dir(parent).into_iter().flatten().flatten();
    children
        .filter(|child| child.file_name().to_string_lossy().starts_with(prefix))
        .flat_map(|child| [child.path().join("bin"), child.path()])
        .collect()
}

/// The major version of the server in `directory`, if there is one.
fn version(directory: &Path) -> Option<u32> {
    let answer = run(Command::new(directory.join("postgres")).arg("--version")).ok()?;
    answer.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

/// A number from `id(1)`.
fn id(arguments: &[&str]) -> Result<u32> {
    Ok(run(Command::new("id").args(arguments))?.parse()?)
}

/// Runs a command to its end and returns what it printed.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}
