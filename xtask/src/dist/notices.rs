//! The licences of the crates in the binary, most of which ask to be passed on with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::tools::{self, cargo};

const FILE_PREFIXES: [&str; 4] = ["LICENSE", "LICENCE", "COPYING", "NOTICE"];
/// Crates keep the licences of the C code that they bundle this far down.
const DEPTH_MAX: u32 = 2;

/// Each text stands once, below the crates that have it.
pub fn text(platform: &str) -> Result<String> {
    let tree = ["tree", "--locked", "--package=leat", "--edges=normal,no-proc-macro", "--prefix=none"];
    let tree = tools::output(&mut cargo(&tree))?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata = ["metadata", "--locked", "--format-version=1", "--filter-platform", platform];
    let metadata: Value = serde_json::from_str(&tools::output(&mut cargo(&metadata))?)?;

    let mut holders = BTreeMap::<String, BTreeSet<String>>::new();
    for package in metadata["packages"].as_array().context("Cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if linked.contains(name.as_str()) {
            let mut texts = texts(&Path::new(field("manifest_path")).with_file_name(""), DEPTH_MAX)?;
            if texts.is_empty() {
                texts.push("These crates name their licence, and hold no text of it.".into());
            }
            for text in texts {
                holders.entry(text).or_default().insert(format!("{name} ({})\n", field("license")));
            }
        }
    }
    let rule = "=".repeat(80);
    let section = |(text, names)| format!("{rule}\n{}{rule}\n\n{text}\n\n", String::from_iter(names));
    Ok(holders.into_iter().map(section).collect())
}

fn texts(directory: &Path, depth: u32) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.path().is_dir() {
            found.extend(if depth > 0 { texts(&entry.path(), depth - 1)? } else { Vec::new() });
        } else if FILE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            found.push(String::from_utf8_lossy(&fs::read(entry.path())?).trim().to_owned());
        }
    }
    Ok(found)
}
