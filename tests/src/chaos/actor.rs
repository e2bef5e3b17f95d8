//! What every simulated client has: its own randomness, the nodes' addresses and the shared history.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::history::History;

/// After this much silence, a client tries another node.
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Actor {
    pub random: fastrand::Rng,
    addresses: Vec<SocketAddr>,
    history: Arc<Mutex<History>>,
    /// Tells writers to finish.
    pub calm: CancellationToken,
}

impl Actor {
    pub fn new(random: fastrand::Rng, addresses: Vec<SocketAddr>) -> Self {
        Self { random, addresses, history: Arc::default(), calm: CancellationToken::new() }
    }

    pub fn another(&mut self) -> Self {
        let (history, calm) = (self.history.clone(), self.calm.clone());
        Self { random: self.random.fork(), addresses: self.addresses.clone(), history, calm }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// A new connection to any node.
    pub fn dial(&mut self) -> Channel {
        let address = self.random.choice(&self.addresses).unwrap();
        Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy()
    }

    pub async fn pause(&mut self, milliseconds_max: u64) {
        sleep(Duration::from_millis(self.random.u64(..=milliseconds_max))).await;
    }
}

/// `None` if the call failed as it may during a fault. Any other status of Leat's fails the run.
pub async fn patiently<T>(call: impl Future<Output = Result<T, Status>>) -> Option<T> {
    match timeout(PATIENCE, call).await.ok()? {
        Ok(answer) => Some(answer),
        // Only a status that the client made of a broken connection has a source.
        Err(status) if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() => {
            None
        }
        Err(status)
            if status.message().starts_with("Unexpected EOF")
                || status.message().contains("h2 protocol error") =>
        {
            None
        }
        Err(status) => panic!("a call failed with {status:?}"),
    }
}
