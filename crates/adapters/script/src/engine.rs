//! The server's side: starts workers, and sends them events.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::{ScriptBatch, ScriptEngine, ScriptError, ScriptRunner};
use leat_app::{Holder, Lease, Memory, MemoryError};
use leat_domain::index::{Assignment, Evaluated, IndexDefinition};
use leat_domain::projection::{Job, Outcome};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::engine_error;
use crate::limits::{LIMITS, Limits};
use crate::protocol::{GREETING, Index, Message, ProjectionRequest, Reply, Request, decode, encode};

/// A worker that could have had a larger heap is replaced, since only its exit is sure to give its memory back.
const KEPT_HEAP_BYTES_MAX: usize = 48 << 20;

#[derive(Clone)]
pub struct QuickJs {
    pub(crate) memory: Memory,
    pub(crate) worker_arguments: &'static [&'static str],
    pub(crate) limits: Limits,
}

impl QuickJs {
    /// Started with `worker_arguments`, the running program must call [`run_worker`](crate::run_worker).
    pub fn new(worker_arguments: &'static [&'static str], memory: Memory) -> Self {
        Self { memory, worker_arguments, limits: LIMITS }
    }
}

impl ScriptEngine for QuickJs {
    fn runner(&self) -> Box<dyn ScriptRunner> {
        Box::new(Runner { engine: self.clone(), worker: None })
    }
}

struct Runner {
    engine: QuickJs,
    /// Taken out during a call, so that cancelling the call kills it.
    worker: Option<(Worker, Lease)>,
}

#[async_trait]
impl ScriptRunner for Runner {
    /// The largest heap is leased only once a smaller one has proved too small.
    async fn evaluate(&mut self, batch: &ScriptBatch) -> Result<Vec<Evaluated>, ScriptError> {
        let full = self.full_limits();
        let share = full.share(batch);
        if !batch.is_alone {
            return self.run(batch, share).await?.outcome;
        }
        let reply = self.run(batch, Limits { memory_bytes: share.memory_bytes, ..full }).await?;
        if reply.lacked_memory && share.memory_bytes < full.memory_bytes {
            return self.run(batch, full).await?.outcome;
        }
        reply.outcome
    }

    async fn project(&mut self, job: &Job) -> Result<Outcome, ScriptError> {
        let full = self.full_limits().of_projections();
        let first = full.first_try(job);
        let mut reply = self.run_job(job, first).await?;
        if reply.lacked_memory && first.memory_bytes < full.memory_bytes {
            reply = self.run_job(job, full).await?;
        }
        reply.outcome.map(|_| reply.projected)
    }
}

impl Runner {
    /// One heap leaves a quarter of what scripts may lease to a worker that is kept between batches.
    fn full_limits(&self) -> Limits {
        let QuickJs { limits, memory, .. } = &self.engine;
        Limits { memory_bytes: limits.memory_bytes.min(memory.limit(Holder::Scripts) / 4 * 3), ..*limits }
    }

    async fn run(&mut self, batch: &ScriptBatch, limits: Limits) -> Result<Reply, ScriptError> {
        let (mut worker, lease) = self.worker_with_heap(limits.memory_bytes).await?;
        let request = Request {
            indexes: worker.load(&batch.indexes),
            events: batch.events.clone(),
            is_alone: batch.is_alone,
            limits,
            full_memory_bytes: self.full_limits().memory_bytes,
        };
        self.exchange(worker, lease, Message::Index(request)).await
    }

    async fn run_job(&mut self, job: &Job, limits: Limits) -> Result<Reply, ScriptError> {
        let (worker, lease) = self.worker_with_heap(limits.memory_bytes).await?;
        let full_memory_bytes = self.full_limits().memory_bytes;
        let request = ProjectionRequest { job: Cow::Borrowed(job), limits, full_memory_bytes };
        self.exchange(worker, lease, Message::Projection(request)).await
    }

    async fn exchange(
        &mut self,
        mut worker: Worker,
        lease: Lease,
        request: Message<'_>,
    ) -> Result<Reply, ScriptError> {
        let reply = worker.call(&request).await?;
        if !reply.is_last
            && lease.bytes() <= KEPT_HEAP_BYTES_MAX.min(self.engine.memory.limit(Holder::Scripts) / 4)
        {
            self.worker = Some((worker, lease));
        }
        Ok(reply)
    }

    /// It holds nothing while it waits, so runners cannot wait for each other.
    async fn worker_with_heap(&mut self, bytes: usize) -> Result<(Worker, Lease), ScriptError> {
        if let Some((worker, mut lease)) = self.worker.take()
            && lease.try_resize(bytes.max(lease.bytes())).is_ok()
        {
            return Ok((worker, lease));
        }
        let lease = loop {
            match self.engine.memory.lease(Holder::Scripts, bytes).await {
                Err(MemoryError::Full(_)) => tracing::warn!(bytes, "scripts wait for memory: raise --memory"),
                leased => break leased.map_err(engine_error)?,
            }
        };
        let started = Worker::start(self.engine.worker_arguments).await;
        Ok((started.map_err(|error| engine_error(format!("cannot start a process: {error}")))?, lease))
    }
}

/// Dropping it kills the process.
struct Worker {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// The definitions that it has, by their addresses. Holding them keeps those addresses from being used again.
    loaded: HashMap<usize, Arc<IndexDefinition>>,
}

impl Worker {
    async fn start(arguments: &[&str]) -> io::Result<Self> {
        let mut command = Command::new(own_program()?);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Ctrl-C signals the terminal's whole process group, and the server would log the worker's death as a fault.
        #[cfg(unix)]
        command.arg0("leat").process_group(0);
        #[cfg(windows)]
        {
            const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
            command.creation_flags(CREATE_NEW_PROCESS_GROUP);
        }
        let mut process = command.kill_on_drop(true).spawn()?;
        let input = process.stdin.take().expect("it is piped");
        let mut output = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut line = String::new();
        while !line.ends_with(GREETING) {
            if output.read_line(&mut line).await? == 0 {
                return Err(io::Error::other(format!("it ended with {}", process.wait().await?)));
            }
        }
        Ok(Self { process, input, output, loaded: HashMap::new() })
    }

    /// Describes the indexes for the next request, with only those definitions that the worker lacks.
    fn load(&mut self, indexes: &[Assignment]) -> Vec<Index> {
        let before = std::mem::take(&mut self.loaded);
        let describe = |Assignment { definition, after }: &Assignment| {
            let key = Arc::as_ptr(definition).addr();
            self.loaded.insert(key, definition.clone());
            Index {
                key,
                definition: (!before.contains_key(&key)).then(|| definition.to_json()),
                after: *after,
            }
        };
        indexes.iter().map(describe).collect()
    }

    async fn call(&mut self, request: &Message<'_>) -> Result<Reply, ScriptError> {
        match self.exchange(encode(request)?).await {
            Ok(body) => decode(&body),
            Err(error) => {
                // The process has most likely exited already, in which case the kill does not change its exit status.
                _ = self.process.start_kill();
                let status = self.process.wait().await.map_err(engine_error)?;
                Err(engine_error(format!("its process ended with {status} ({error})")))
            }
        }
    }

    async fn exchange(&mut self, frame: Vec<u8>) -> io::Result<Vec<u8>> {
        self.input.write_all(&frame).await?;
        self.input.flush().await?;
        drop(frame);
        let mut body = vec![0; self.output.read_u32().await? as usize];
        self.output.read_exact(&mut body).await?;
        Ok(body)
    }
}

fn own_program() -> io::Result<PathBuf> {
    // This link leads to the running program even after an upgrade has replaced its file.
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() { Ok(link) } else { std::env::current_exe() }
}
