//! Generates `crates/api/wire` from the files under `proto/`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const SOURCES: &str = "proto";
const GENERATED: &str = "crates/api/wire/src/generated";

/// Replaces the committed code.
pub fn write() -> Result<()> {
    let fresh = generate()?;
    if fs::exists(GENERATED)? {
        // Writing the same bytes again would rebuild most of the workspace.
        if contents(GENERATED.as_ref())? == fresh {
            return Ok(());
        }
        fs::remove_dir_all(GENERATED)?;
    }
    fs::create_dir_all(GENERATED)?;
    for (name, content) in fresh {
        fs::write(Path::new(GENERATED).join(name), content)?;
    }
    Ok(())
}

/// Fails if the committed code is not what `write` would leave.
pub fn check() -> Result<()> {
    ensure!(
        contents(GENERATED.as_ref())? == generate()?,
        "{GENERATED} does not match {SOURCES}/: run `cargo xtask codegen` and commit the result"
    );
    Ok(())
}

fn generate() -> Result<BTreeMap<OsString, Vec<u8>>> {
    let mut compiler = protox::Compiler::new([SOURCES])?;
    compiler.include_imports(true).include_source_info(true);
    // Only the debug form of a protox error has the line and the column.
    compiler.open_files(proto_files(SOURCES.as_ref())?).map_err(|error| anyhow::anyhow!("{error:?}"))?;

    let out = tempfile::tempdir()?;
    tonic_prost_build::configure()
        .bytes(".")
        .boxed(".leat.v1.Entry.link")
        .out_dir(out.path())
        .include_file("modules.rs")
        .compile_fds(compiler.file_descriptor_set())?;

    // Reflection has no use for comments and line numbers.
    compiler.include_source_info(false);
    fs::write(out.path().join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    contents(out.path())
}

/// Sorted, so that the output does not depend on the file system.
fn proto_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(proto_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn contents(directory: &Path) -> Result<BTreeMap<OsString, Vec<u8>>> {
    fs::read_dir(directory)
        .with_context(|| format!("cannot list {}", directory.display()))?
        .map(|entry| {
            let entry = entry?;
            Ok((entry.file_name(), fs::read(entry.path())?))
        })
        .collect()
}
