use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::programs::{install, run, search_path, server_owner};
use crate::{Cluster, free_port};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// From this version on, prepared statements work in transaction mode.
const TRANSACTION_MODE_SINCE: [u32; 2] = [1, 21];

/// A PgBouncer on loopback that goes away when dropped, in the strictest mode that its version allows.
pub struct Pooler {
    process: Child,
    port: u16,
    _directory: TempDir,
}

impl Pooler {
    pub fn find_or_install() -> Result<PathBuf> {
        let find = || {
            search_path()
                .into_iter()
                .chain(["/usr/sbin".into()])
                .map(|directory| directory.join("pgbouncer"))
                .find(|path| path.is_file())
        };
        if find().is_none() {
            install("PgBouncer", Some("pgbouncer"))?;
        }
        find().context("found no pgbouncer: put it on PATH")
    }

    /// Lets `user` into the cluster's `postgres` database.
    pub fn before(cluster: &Cluster, user: &str) -> Result<Self> {
        let (program, directory) = (Self::find_or_install()?, TempDir::with_prefix("leat-pooler-")?);
        let version = run(Command::new(&program).arg("--version"))?;
        let numbers =
            version.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<u32>().ok());
        let mode = match numbers.take(2).ge(TRANSACTION_MODE_SINCE) {
            true => "transaction\nmax_prepared_statements = 200\ndefault_pool_size = 10",
            false => "session\ndefault_pool_size = 100",
        };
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
        let process = command.current_dir(&directory).args(["--quiet", "pgbouncer.ini"]).spawn()?;
        let mut pooler = Self { process, port, _directory: directory };

        let deadline = Instant::now() + START_TIMEOUT;
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            ensure!(
                pooler.process.try_wait()?.is_none() && Instant::now() < deadline,
                "PgBouncer did not start"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(pooler)
    }

    pub fn url(&self) -> String {
        format!("postgres://anyone@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
