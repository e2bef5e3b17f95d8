//! A child process that cannot outlive its owner.

use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    /// Blocks until the program takes connections at this port of loopback.
    pub fn serve(command: &mut Command, port: u16) -> Result<Self> {
        let (mut process, deadline) = (Self::spawn(command)?, Instant::now() + START_TIMEOUT);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let may_yet = process.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(may_yet, "{} did not start", command.get_program().display());
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(process)
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
