//! The server under measurement.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use leat_testkit::Cluster;
use tonic::transport::{Channel, Endpoint};

use crate::wire;

const START_TIME_MAX: Duration = Duration::from_secs(30);

/// Killed when dropped.
pub struct Server {
    process: Child,
    address: SocketAddr,
}

impl Server {
    /// Starts `binary` on an empty log, in place of any earlier one in `cluster`.
    pub async fn start(binary: &Path, cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        cluster.psql("DROP SCHEMA IF EXISTS leat CASCADE")?;
        // Or this run would pay for writing out the last one's pages.
        cluster.psql("CHECKPOINT")?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let process = Command::new(binary)
            .args(["serve", "--db", &cluster.url(), "--listen", &address.to_string()])
            .args(flags)
            .stdout(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {}", binary.display()))?;
        let mut server = Self { process, address };

        let began = Instant::now();
        while let Err(error) = async { wire::count(server.connect().await?, "$idx-all").await }.await {
            if server.process.try_wait()?.is_some() || began.elapsed() > START_TIME_MAX {
                bail!("the server did not start: {error:#}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(server)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A connection of its own.
    pub async fn connect(&self) -> Result<Channel> {
        Ok(Endpoint::from_shared(format!("http://{}", self.address))?.connect().await?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
