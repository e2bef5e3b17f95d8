//! The file that `--hashes` names: a line of JSON for each stream.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;

use anyhow::{Result, anyhow, ensure};
use futures_util::TryStreamExt;
use leat_app::Hashes;
use leat_domain::import::StreamHash;
use serde_json::json;

pub struct HashFile {
    path: PathBuf,
    file: BufWriter<File>,
}

impl HashFile {
    /// Call this before the import, so that a mistake in the path costs no run.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        let file = file.map_err(|error| cannot_write(path, &error))?;
        // A run that was killed leaves an empty one.
        ensure!(file.metadata()?.len() == 0, "{} is not empty; give --hashes a new file", path.display());
        Ok(Self { path: path.into(), file: BufWriter::new(file) })
    }

    pub async fn write(mut self, hashes: &mut Hashes) -> Result<()> {
        let mut streams = pin!(hashes.streams());
        while let Some(StreamHash { stream, events, hash }) = streams.try_next().await? {
            let line = json!({ "stream": stream, "events": events, "sha256": hex::encode(hash) });
            writeln!(self.file, "{line}").map_err(|error| cannot_write(&self.path, &error))?;
        }
        self.file.flush().map_err(|error| cannot_write(&self.path, &error))
    }
}

fn cannot_write(path: &Path, error: &std::io::Error) -> anyhow::Error {
    anyhow!("cannot write the hashes to {} ({error})", path.display())
}
