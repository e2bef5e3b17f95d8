//! The connection in use, on either transport, and the choice of the next when it fails.

mod address;
mod grpc;
mod quic;
mod trust;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio::time::timeout;

pub(crate) use self::address::Address;
use self::address::Scheme;
pub(crate) use self::trust::Trust;
use crate::{Error, ErrorKind, Result, Results};

const RESPONSE_BYTES_MAX: usize = 64 << 20;
/// How far the server may send ahead on one stream.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;

pub(crate) struct Settings {
    pub trust: Trust,
    pub keepalive: Duration,
}

pub(crate) struct Head {
    pub method: &'static str,
    pub headers: Vec<(&'static str, Arc<str>)>,
    pub timeout: Option<Duration>,
}

pub(crate) struct Connector {
    addresses: Vec<Address>,
    settings: Settings,
    /// Held while connecting, so that callers share one connection.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    next_address: usize,
}

pub(crate) struct Connection {
    transport: Transport,
    /// Set after a failure. Calls under way go on, but new ones go to the next address.
    is_retired: AtomicBool,
}

enum Transport {
    Grpc(grpc::Connection),
    Quic(quic::Connection),
}

impl Connector {
    pub fn new(addresses: Vec<Address>, settings: Settings) -> Self {
        Self { addresses, settings, state: Mutex::default() }
    }

    pub fn addresses(&self) -> Vec<String> {
        self.addresses.iter().map(ToString::to_string).collect()
    }

    pub fn keepalive(&self) -> Duration {
        self.settings.keepalive
    }

    /// The connection in use, or a new one to the first address that answers.
    pub async fn get(&self) -> Result<Arc<Connection>> {
        let mut state = self.state.lock().await;
        if let Some(connection) = state.connection.as_ref().filter(|connection| connection.is_usable()) {
            return Ok(connection.clone());
        }
        state.connection = None;
        let mut failures = Vec::new();
        for _ in &self.addresses {
            let address = &self.addresses[state.next_address];
            state.next_address = (state.next_address + 1) % self.addresses.len();
            match self.dial(address).await {
                Ok(transport) => {
                    return Ok(state
                        .connection
                        .insert(Arc::new(Connection { transport, is_retired: false.into() }))
                        .clone());
                }
                Err(error) => failures.push((error.kind(), format!("cannot connect to {address}: {error}"))),
            }
        }
        let (kinds, causes): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        let is_tls_failure = kinds.iter().all(|&kind| kind == ErrorKind::Tls);
        Err(Error::new(
            if is_tls_failure { ErrorKind::Tls } else { ErrorKind::Unavailable },
            causes.join("; "),
        ))
    }

    async fn dial(&self, address: &Address) -> Result<Transport> {
        let dial = async {
            match address.scheme {
                Scheme::Quic => quic::Connection::dial(address, &self.settings).await.map(Transport::Quic),
                Scheme::Http | Scheme::Https => {
                    grpc::Connection::dial(address, &self.settings).await.map(Transport::Grpc)
                }
            }
        };
        let allowed = self.settings.keepalive;
        let late = |_| Error::new(ErrorKind::Unavailable, format!("no answer came in {allowed:?}"));
        timeout(allowed, dial).await.map_err(late)?
    }
}

impl Connection {
    fn is_usable(&self) -> bool {
        !self.is_retired.load(Relaxed)
            && !matches!(&self.transport, Transport::Quic(quic) if quic.is_closed())
    }

    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub fn rebind(&self) -> Result<()> {
        match &self.transport {
            Transport::Grpc(_) => Ok(()),
            Transport::Quic(quic) => quic.rebind(),
        }
    }

    /// The responses end without an error only if the server said that the call succeeded.
    pub fn call(self: Arc<Self>, head: Head, requests: BoxStream<'static, Bytes>) -> Results<Bytes> {
        let responses = match &self.transport {
            Transport::Grpc(grpc) => grpc.call(head, requests),
            Transport::Quic(quic) => quic.call(head, requests),
        };
        let retire_if_unavailable = move |error: &Error| {
            if error.kind() == ErrorKind::Unavailable {
                self.retire();
            }
        };
        responses.inspect_err(retire_if_unavailable).boxed()
    }
}

/// An error and the errors behind it, outermost first.
fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // An I/O error's `source` skips the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn unreachable(error: impl std::error::Error + 'static) -> Error {
    Error::new(ErrorKind::Unavailable, root_cause(&error))
}

fn lost(error: impl std::error::Error + 'static) -> Error {
    Error::unanswered(
        ErrorKind::Unavailable,
        format!("the connection to the server was lost: {}", root_cause(&error)),
    )
}
