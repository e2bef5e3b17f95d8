//! Checks that each module of `leat-app` uses only the modules below it. Tests are free.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/app/src");

/// From the bottom up.
const ORDER: &[&str] = &[
    "caller",
    "ports",
    "error",
    "telemetry",
    "runtime",
    "log",
    "gate",
    "append",
    "catalog",
    "feed",
    "access",
    "groups",
    "indexes",
    "projections",
    "scavenger",
    "browser",
    "eraser",
    "staging",
    "session",
    "envelopes",
    "import",
    "services",
    "metrics",
];

pub fn check() -> Result<()> {
    let violations = violations(&sources()?);
    ensure!(violations.is_empty(), "against the order in {}: {}", file!(), violations.join("; "));
    Ok(())
}

/// The text of each file that is not a test, by its path below `src`.
fn sources() -> Result<HashMap<PathBuf, String>> {
    let mut sources = HashMap::new();
    let mut folders = vec![PathBuf::from(SOURCES)];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if name.ends_with("tests") || name == "testing" || name == "rig" {
                continue;
            }
            if path.is_dir() {
                folders.push(path);
            } else {
                sources.insert(path.strip_prefix(SOURCES)?.to_owned(), fs::read_to_string(&path)?);
            }
        }
    }
    Ok(sources)
}

fn violations(sources: &HashMap<PathBuf, String>) -> Vec<String> {
    let root = Path::new("lib.rs");
    // A name that the crate's root exports stands for the module that it comes from.
    let mut levels: HashMap<&str, usize> = HashMap::new();
    for (level, &module) in ORDER.iter().enumerate() {
        levels.insert(module, level);
        for name in names_after(&sources[root], &format!("pub use {module}::")) {
            levels.insert(name, level);
        }
    }

    let mut violations = Vec::new();
    for (path, text) in sources.iter().filter(|(path, _)| *path != root) {
        let module = path.with_extension("").iter().next().unwrap_or_default().to_string_lossy().into_owned();
        let Some(&level) = levels.get(module.as_str()) else {
            violations.push(format!("the module {module} has no place"));
            continue;
        };
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
        for name in names_after(code, "crate::") {
            if levels.get(name).is_none_or(|&used| used > level) {
                violations.push(format!("{} uses crate::{name}", path.display()));
            }
        }
        // From a module's own file, `super` is the crate's root.
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        if code.contains(&"super::".repeat(depth)) {
            violations.push(format!("{} reaches the root by `super`; write `crate`", path.display()));
        }
    }
    violations.sort();
    violations.dedup();
    violations
}

/// The first name of each path that follows `prefix`: `a` and `d` in `prefix{a::{b, c}, d}`.
fn names_after<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    fn first_name(path: &str) -> &str {
        let path = path.trim_start();
        &path[..path.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '*').unwrap_or(path.len())]
    }
    text.split(prefix)
        .skip(1)
        .flat_map(|rest| {
            let mut names = vec![first_name(rest)];
            let mut depth = 0;
            for (at, character) in rest.char_indices() {
                match character {
                    '{' => depth += 1,
                    '}' if depth > 0 => depth -= 1,
                    _ => {}
                }
                match (depth, character) {
                    (0, _) => break,
                    (1, '{' | ',') => names.push(first_name(&rest[at + 1..])),
                    _ => {}
                }
            }
            names.retain(|name| !name.is_empty());
            names
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the check finds once a file of the real crate begins with `line`.
    fn violations_with(file: &str, line: &str) -> Vec<String> {
        let mut sources = sources().unwrap();
        sources.entry(file.into()).or_default().insert_str(0, line);
        violations(&sources)
    }

    #[test]
    fn a_use_of_a_higher_module_is_found_however_it_is_written() {
        for (line, found) in [
            ("use crate::groups::Groups;", "log/mod.rs uses crate::groups"),
            ("use crate::{ports::{Row, Scan}, Error,\n    Feed,\n};", "log/mod.rs uses crate::Feed"),
            ("fn f(_: crate::Services) {}", "log/mod.rs uses crate::Services"),
            ("use crate::*;", "log/mod.rs uses crate::*"),
            ("use super::Feed;", "log/mod.rs reaches the root by `super`; write `crate`"),
        ] {
            assert_eq!(violations_with("log/mod.rs", line), [found]);
        }
        assert_eq!(violations_with("groups/mod.rs", "use crate::{Feed, log::Tail};"), [""; 0]);
    }

    #[test]
    fn a_new_module_must_be_given_a_place() {
        assert_eq!(violations_with("new.rs", ""), ["the module new has no place"]);
    }
}
