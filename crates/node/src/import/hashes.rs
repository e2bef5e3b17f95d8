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
        let hashes = Self { path: path.into(), file: BufWriter::new(file) };
        hashes.check_empty().map(|()| hashes)
    }

    /// It may exist, since a run that was killed leaves an empty one.
    fn check_empty(&self) -> Result<()> {
        let is_empty = self.file.get_ref().metadata()?.len() == 0;
        ensure!(is_empty, "{} is not empty; give --hashes a new file", self.path.display());
        Ok(())
    }

    pub async fn write(mut self, hashes: &mut Hashes) -> Result<()> {
        // It could be the target itself.
        self.check_empty()?;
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
