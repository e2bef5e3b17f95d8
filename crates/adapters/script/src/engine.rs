//! The server's side: starts a worker for each index, and sends it events.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::{IndexScript, ScriptEngine, ScriptError};
use leat_domain::Event;
use leat_domain::index::{Evaluation, IndexDefinition};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::protocol::{Reply, Setup, decode, encode};
use crate::{LIMITS, Limits, engine_error};

#[derive(Clone, Copy, Debug)]
pub struct QuickJs {
    pub(crate) worker_arguments: &'static [&'static str],
    pub(crate) limits: Limits,
}

impl QuickJs {
    /// Started with `worker_arguments`, the running program must call [`run_worker`](crate::run_worker).
    pub fn new(worker_arguments: &'static [&'static str]) -> Self {
        Self { worker_arguments, limits: LIMITS }
    }

    fn start_worker(&self) -> io::Result<Worker> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let process = Command::new(own_program()?)
            .arg0("leat")
            .args(self.worker_arguments)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C signals the terminal's whole process group, and the server would log the worker's death as a
            // fault.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Worker { process, socket: UnixStream::from_std(ours)? })
    }
}

fn own_program() -> io::Result<PathBuf> {
    // This link leads to the running program even after an upgrade has replaced its file.
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() { Ok(link) } else { std::env::current_exe() }
}

#[async_trait]
impl ScriptEngine for QuickJs {
    async fn compile(&self, definition: Arc<IndexDefinition>) -> Result<Box<dyn IndexScript>, ScriptError> {
        let started = self.start_worker();
        let mut worker = started.map_err(|error| engine_error(format!("cannot start a process: {error}")))?;
        let setup =
            Setup { server_pid: std::process::id(), limits: self.limits, definition: definition.to_json() };
        worker.call(&setup).await?;
        Ok(Box::new(worker))
    }
}

/// Dropping it kills the process.
struct Worker {
    process: Child,
    socket: UnixStream,
}

impl Worker {
    async fn call(&mut self, request: &(impl Serialize + Sync)) -> Reply {
        match self.exchange(&encode(request)?).await {
            Ok(body) => decode::<Reply>(&body)?,
            Err(error) => {
                // The process has most likely exited already, in which case the kill does not change its exit status.
                _ = self.process.start_kill();
                let status = self.process.wait().await.map_err(engine_error)?;
                Err(engine_error(format!("its process ended with {status} ({error})")))
            }
        }
    }

    async fn exchange(&mut self, frame: &[u8]) -> io::Result<Vec<u8>> {
        self.socket.write_all(frame).await?;
        let mut body = vec![0; self.socket.read_u32().await? as usize];
        self.socket.read_exact(&mut body).await?;
        Ok(body)
    }
}

#[async_trait]
impl IndexScript for Worker {
    async fn evaluate(&mut self, events: Vec<Arc<Event>>) -> Result<Vec<Evaluation>, ScriptError> {
        self.call(&events).await
    }
}
