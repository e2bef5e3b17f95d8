//! A Kubernetes API server with its etcd, on loopback. It validates and admits objects, and runs none.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;
use tempfile::TempDir;
use uuid::Uuid;

use crate::tools;

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// It goes away when dropped.
pub struct ApiServer {
    programs: PathBuf,
    directory: TempDir,
    processes: Vec<Child>,
}

impl ApiServer {
    pub fn start(programs: &Path) -> Result<Self> {
        let directory = TempDir::with_prefix("leat-kubernetes-")?;
        let mut server = Self { programs: programs.into(), directory, processes: Vec::new() };
        let [port, etcd_port, peer_port] = free_ports()?;
        let (etcd, token) = (format!("http://127.0.0.1:{etcd_port}"), Uuid::new_v4().to_string());
        fs::write(server.file("tokens.csv"), format!("{token},admin,1,system:masters\n"))?;
        let cluster = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": "apiserver.crt",
        });
        let configuration = json!({
            "clusters": [{ "name": "check", "cluster": cluster }],
            "users": [{ "name": "check", "user": { "token": token } }],
            "contexts": [{ "name": "check", "context": { "cluster": "check", "user": "check" } }],
            "current-context": "check",
        });
        fs::write(server.file("kubeconfig"), configuration.to_string())?;

        server.spawn(
            "etcd",
            &[
                &format!("--listen-client-urls={etcd}"),
                &format!("--advertise-client-urls={etcd}"),
                &format!("--listen-peer-urls=http://127.0.0.1:{peer_port}"),
            ],
        )?;
        server.spawn(
            "kube-apiserver",
            &[
                &format!("--etcd-servers={etcd}"),
                &format!("--secure-port={port}"),
                "--bind-address=127.0.0.1",
                // The reconciler would refuse to advertise loopback.
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                // It insists on a key for service accounts, and makes this one for its own certificate.
                "--cert-dir=.",
                "--service-account-key-file=apiserver.key",
                "--service-account-signing-key-file=apiserver.key",
                "--service-account-issuer=check",
            ],
        )?;
        server.await_readiness()?;
        Ok(server)
    }

    /// A warning, such as of a deprecated field, counts as a failure.
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        fs::write(self.file("input"), input)?;
        let own =
            ["--kubeconfig=kubeconfig", "--cache-dir=cache", "--request-timeout=60s", "--warnings-as-errors"];
        tools::output(
            self.command("kubectl").args(own).args(arguments).stdin(File::open(self.file("input"))?),
        )
    }

    fn spawn(&mut self, program: &str, arguments: &[&str]) -> Result<()> {
        let log = File::options().create(true).append(true).open(self.file("log"))?;
        self.processes
            .push(self.command(program).args(arguments).stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    fn await_readiness(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = self.kubectl(&["get", "--raw=/readyz"], "") {
            let has_ended = self.processes.iter_mut().any(|process| !matches!(process.try_wait(), Ok(None)));
            if has_ended || Instant::now() > deadline {
                bail!("the API server did not start ({error}):\n{}", fs::read_to_string(self.file("log"))?);
            }
            std::thread::sleep(Duration::from_millis(500));
        }
        Ok(())
    }

    /// Without the developer's variables, which could name a real cluster or a proxy.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().current_dir(&self.directory);
        command
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        for process in &mut self.processes {
            _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// All are held until the last is found, so they differ.
fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}
