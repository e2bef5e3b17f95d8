use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::programs::{run, server_owner};
use crate::{Cluster, Process, find_or_install, free_port};

/// From this version on, prepared statements work in transaction mode.
const TRANSACTION_MODE_SINCE: [u32; 2] = [1, 21];

/// A PgBouncer on loopback that goes away when dropped, in the strictest mode that its version allows.
pub struct Pooler {
    _process: Process,
    port: u16,
    _directory: TempDir,
}

impl Pooler {
    pub fn find_or_install() -> Result<PathBuf> {
        find_or_install("pgbouncer")
    }

    /// Lets `user` into the cluster's `postgres` database.
    pub fn before(cluster: &Cluster, user: &str) -> Result<Self> {
        let mode = match Self::keeps_prepared_statements()? {
            true => "transaction\nmax_prepared_statements = 200\ndefault_pool_size = 10",
            false => "session\ndefault_pool_size = 100",
        };
        Self::start(cluster, user, mode)
    }

    /// As `before`, in transaction mode, and passing prepared statements on to whichever session is free.
    pub fn without_prepared_statements(cluster: &Cluster, user: &str) -> Result<Self> {
        let mode = match Self::keeps_prepared_statements()? {
            true => "transaction\nmax_prepared_statements = 0",
            false => "transaction",
        };
        Self::start(cluster, user, mode)
    }

    fn keeps_prepared_statements() -> Result<bool> {
        let version = run(Command::new(Self::find_or_install()?).arg("--version"))?;
        let numbers =
            version.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
        Ok(numbers.take(2).ge(TRANSACTION_MODE_SINCE))
    }

    fn start(cluster: &Cluster, user: &str, mode: &str) -> Result<Self> {
        let (program, directory) = (Self::find_or_install()?, TempDir::with_prefix("leat-pooler-")?);
        let port = free_port()?;
        let configuration = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user={user}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}\n",
            cluster.port(),
        );
        fs::write(directory.path().join("pgbouncer.ini"), configuration)?;
        let mut command = Command::new(program);
        if let Some((user, group)) = server_owner()? {
            std::os::unix::fs::chown(directory.path(), Some(user), Some(group))?;
            command.uid(user).gid(group);
        }
        let _process =
            Process::serve(command.current_dir(&directory).args(["--quiet", "pgbouncer.ini"]), port)?;
        Ok(Self { _process, port, _directory: directory })
    }

    pub fn url(&self) -> String {
        format!("postgres://anyone@127.0.0.1:{}/postgres", self.port)
    }
}
