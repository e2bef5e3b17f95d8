//! The server under measurement.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use leat_client::Client;
use leat_testkit::{Process, free_port};
use rustix::process::{Pid, Signal, kill_process};
use tonic::transport::{Channel, Endpoint};

use crate::lab::Lab;

#[derive(Clone, Copy)]
pub enum Transport {
    Quic,
    Grpc,
}

/// Each with Leat's name in a report.
pub const TRANSPORTS: [(Transport, &str); 2] = [(Transport::Quic, QUIC), (Transport::Grpc, GRPC)];
pub const QUIC: &str = "Leat on QUIC";
pub const GRPC: &str = "Leat on gRPC";

/// Killed when dropped.
pub struct Server {
    process: Process,
    pub address: String,
}

impl Server {
    pub fn start(lab: &Lab, flags: &[&str]) -> Result<Self> {
        Self::start_on(lab, &lab.postgres.url(), flags)
    }

    pub fn start_on(lab: &Lab, database: &str, flags: &[&str]) -> Result<Self> {
        let port = free_port()?;
        let (address, mut serve) = (format!("127.0.0.1:{port}"), Command::new(&lab.binary));
        serve.args(["serve", "--db", database, "--listen", &address]).args(flags);
        Ok(Self {
            process: Process::serve(serve.stdout(Stdio::null()).stderr(Stdio::null()), port)?,
            address,
        })
    }

    pub fn url(&self, transport: Transport) -> String {
        match transport {
            Transport::Quic => format!("quic://{}", self.address),
            Transport::Grpc => format!("http://{}", self.address),
        }
    }

    pub async fn client(&self, transport: Transport) -> Result<Client> {
        Ok(Client::connect(&self.url(transport)).await?)
    }

    /// Each has a connection of its own.
    pub async fn clients(&self, transport: Transport, count: usize) -> Result<Vec<Client>> {
        try_join_all((0..count).map(|_| self.client(transport))).await
    }

    pub async fn channel(&self) -> Result<Channel> {
        Ok(Endpoint::from_shared(self.url(Transport::Grpc))?.connect().await?)
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), signal)?)
    }

    /// As on SIGTERM, which frees its roles at once.
    pub fn stop(mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        Ok(self.process.wait().map(drop)?)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        memory_mib(self.process.id(), "VmRSS")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        memory_mib(self.process.id(), "VmHWM")
    }
}

pub fn memory_mib(process: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).context("this needs Linux")?;
    let kib =
        status.lines().find(|line| line.starts_with(field)).and_then(|line| line.split_whitespace().nth(1));
    Ok(kib.with_context(|| format!("the kernel reports no {field}"))?.parse::<f64>()? / 1024.0)
}
