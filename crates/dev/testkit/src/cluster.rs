use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tempfile::TempDir;

use crate::free_port;
use crate::programs::{Programs, run, server_owner};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A PostgreSQL server of its own, on loopback, that goes away when dropped.
///
/// It keeps PostgreSQL's durable defaults, so a crash loses only what a real one would. Methods block.
pub struct Cluster {
    programs: Programs,
    directory: TempDir,
    owner: Option<(u32, u32)>,
    port: u16,
    server: Option<Child>,
}

impl Cluster {
    /// Makes a cluster and starts it. Each setting is a line of `postgresql.conf`.
    pub fn create(settings: &[&str]) -> Result<Self> {
        Self::create_with(Programs::find_or_install()?, settings)
    }

    pub fn create_with(programs: Programs, settings: &[&str]) -> Result<Self> {
        // `--no-sync` concerns only these programs' own files. The server syncs as usual.
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        Self::made_by(programs, "initdb", &options, settings)
    }

    /// A copy that follows this one, asynchronously unless this one's settings say otherwise.
    pub fn standby(&self) -> Result<Self> {
        let options = [
            "--dbname",
            &self.url(),
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ];
        Self::made_by(self.programs.clone(), "pg_basebackup", &options, &[])
    }

    fn made_by(programs: Programs, program: &str, options: &[&str], settings: &[&str]) -> Result<Self> {
        let mut cluster = Self {
            programs,
            directory: TempDir::with_prefix("leat-postgres-")?,
            owner: server_owner()?,
            port: free_port()?,
            server: None,
        };
        if let Some((user, group)) = cluster.owner {
            std::os::unix::fs::chown(cluster.directory.path(), Some(user), Some(group))?;
        }
        run(cluster.as_owner(program).args(options))?;

        let mut configuration = File::options().append(true).open(cluster.data().join("postgresql.conf"))?;
        writeln!(configuration, "listen_addresses = '127.0.0.1'\nport = {}", cluster.port)?;
        writeln!(configuration, "unix_socket_directories = ''\n{}", settings.join("\n"))?;
        cluster.start()?;
        Ok(cluster)
    }

    /// The URL of its `postgres` database, as the superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Of the postmaster, while it runs.
    pub fn process_id(&self) -> Option<u32> {
        self.server.as_ref().map(Child::id)
    }

    /// Starts it again after `stop` or `crash`, on the same port, and waits until it takes connections.
    pub fn start(&mut self) -> Result<()> {
        let log_path = self.directory.path().join("server.log");
        let log = File::options().create(true).append(true).open(&log_path)?;
        // A child of ours, not of pg_ctl, so that Ctrl-C reaches it too.
        let server = self.as_owner("postgres").stdout(log.try_clone()?).stderr(log).spawn()?;
        let mut probe = self.client("pg_isready");
        let server = self.server.insert(server);

        let deadline = Instant::now() + START_TIMEOUT;
        while run(&mut probe).is_err() {
            if server.try_wait()?.is_some() || Instant::now() > deadline {
                bail!("PostgreSQL did not start:\n{}", fs::read_to_string(log_path)?);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Shuts it down cleanly.
    pub fn stop(&mut self) -> Result<()> {
        self.end("fast")
    }

    /// Ends every process of it at once. What it had not yet written is lost.
    pub fn crash(&mut self) -> Result<()> {
        self.end("immediate")
    }

    pub fn restart(&mut self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// Runs SQL in its `postgres` database, and returns the rows, one to a line.
    pub fn psql(&self, sql: &str) -> Result<String> {
        run(self.client("psql").args(["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql]))
    }

    /// Writes the schema `leat` of its `postgres` database to `file` with `pg_dump`.
    pub fn dump(&self, file: &Path) -> Result<()> {
        run(self.client("pg_dump").args(["--format=custom", "--schema=leat", "--file"]).arg(file)).map(drop)
    }

    /// Loads what `dump` wrote.
    pub fn restore(&self, file: &Path) -> Result<()> {
        run(self.client("pg_restore").args(["--exit-on-error", "--no-owner"]).arg(file)).map(drop)
    }

    fn end(&mut self, mode: &str) -> Result<()> {
        if let Some(mut server) = self.server.take() {
            run(self.as_owner("pg_ctl").args(["stop", "--no-wait", "--mode", mode]))?;
            server.wait()?;
        }
        Ok(())
    }

    fn data(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    fn as_owner(&self, program: &str) -> Command {
        let mut command = self.programs.command(program);
        command.current_dir(self.directory.path()).env("PGDATA", self.data());
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    fn client(&self, program: &str) -> Command {
        let mut command = self.programs.command(program);
        command.arg("--dbname").arg(self.url());
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // The files are about to go, so a clean shutdown would only take longer.
        if let Err(error) = self.crash() {
            eprintln!("could not stop the PostgreSQL server on port {}: {error:#}", self.port);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The durability tests prove something only if a crash really loses unwritten commits.
    #[test]
    fn a_crash_keeps_synchronous_commits_and_loses_asynchronous_ones() -> Result<()> {
        let mut cluster = Cluster::create(&["wal_writer_delay = 10s", "bgwriter_delay = 10s"])?;
        assert_eq!(cluster.psql("SHOW fsync")?, "on");
        cluster.psql("CREATE TABLE t (n int); INSERT INTO t VALUES (0)")?;
        // The WAL writer may happen to wake between the insert and the crash.
        for n in 1..=5 {
            cluster.psql(&format!("SET synchronous_commit = off; INSERT INTO t VALUES ({n})"))?;
            cluster.crash()?;
            cluster.start()?;
            if cluster.psql(&format!("SELECT n FROM t WHERE n IN (0, {n})"))? == "0" {
                return Ok(());
            }
        }
        bail!("no crash lost anything")
    }
}
