//! How much of the server one client may hold, over all its connections and both transports.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use leat_domain::access::AccessError;
use tokio::sync::Mutex;

use crate::Error;
use crate::runtime::Registry;

#[derive(Clone, Copy, Debug)]
pub struct ClientLimits {
    /// The limit for all clients together. The other limits apply to each client.
    pub connections_in_all: usize,
    pub connections: usize,
    pub calls: usize,
    pub bytes: usize,
}

impl Default for ClientLimits {
    fn default() -> Self {
        Self { connections_in_all: 65_536, connections: 4_096, calls: 32_768, bytes: 2 << 30 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resource {
    Connections,
    Calls,
    /// The bytes of requests that are incomplete or unanswered.
    Bytes,
    /// The flow-control windows of its connections, in bytes. A transport buffers that much of what no call
    /// has read yet, so a connection that finds no room here gets [`NARROW_WINDOW_BYTES`].
    Windows,
}

/// Small enough that all the connections of one client may have it.
pub const NARROW_WINDOW_BYTES: u32 = 128 << 10;

#[derive(Clone)]
pub struct Clients {
    limits: ClientLimits,
    by_address: Arc<Registry<IpAddr, Usage>>,
    /// Counts the connections of all clients together.
    everyone: Client,
}

/// One client, which means all traffic from one IPv4 address or one IPv6 /64.
#[derive(Clone)]
pub struct Client(Arc<Usage>);

struct Usage {
    address: Option<IpAddr>,
    /// Both arrays are indexed by [`Resource`].
    held: [AtomicUsize; 4],
    limits: [usize; 4],
    /// Held while one of the client's passwords waits to be hashed, so that it hashes one at a time.
    login_turn: Mutex<()>,
}

/// An amount that counts against a client until this is dropped.
pub struct Reservation {
    client: Client,
    resource: Resource,
    amount: usize,
}

impl Clients {
    pub fn new(limits: ClientLimits) -> Self {
        let everyone = Client(Arc::new(Usage::new(None, [limits.connections_in_all, 0, 0, 0])));
        Self { limits, by_address: Arc::default(), everyone }
    }

    pub fn at(&self, address: IpAddr) -> Client {
        let address = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let ClientLimits { connections, calls, bytes, .. } = self.limits;
        let limits = [connections, calls, bytes, bytes / 2];
        Client(self.by_address.get(address, || Usage::new(Some(address), limits)))
    }

    /// Admits a connection, which counts until the reservations are dropped.
    pub fn connect(&self, address: IpAddr) -> Result<(Client, [Reservation; 2]), Error> {
        let client = self.at(address);
        let reservations =
            [client.reserve(Resource::Connections, 1)?, self.everyone.reserve(Resource::Connections, 1)?];
        Ok((client, reservations))
    }
}

impl Usage {
    fn new(address: Option<IpAddr>, limits: [usize; 4]) -> Self {
        Self { address, held: Default::default(), limits, login_turn: Mutex::default() }
    }
}

impl Client {
    pub fn reserve(&self, resource: Resource, amount: usize) -> Result<Reservation, Error> {
        let mut reservation = self.reserve_nothing(resource);
        reservation.set(amount).map(|()| reservation)
    }

    /// A reservation that can be raised later.
    pub fn reserve_nothing(&self, resource: Resource) -> Reservation {
        Reservation { client: self.clone(), resource, amount: 0 }
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        self.0.address
    }

    pub(super) fn login_turn(&self) -> &Mutex<()> {
        &self.0.login_turn
    }
}

impl Reservation {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Only an increase can fail, and it then leaves the amount unchanged.
    pub fn set(&mut self, amount: usize) -> Result<(), Error> {
        let usage = &self.client.0;
        let (held, limit) = (&usage.held[self.resource as usize], usage.limits[self.resource as usize]);
        let replace =
            |all: usize| (all - self.amount).checked_add(amount).filter(|&new| new <= limit.max(all));
        if amount != self.amount && held.fetch_update(Relaxed, Relaxed, replace).is_err() {
            let (what, flag) = match (self.resource, usage.address) {
                (_, None) => ("connections", "the server's limit on open files"),
                (Resource::Connections, _) => ("connections", "--max-client-connections"),
                (Resource::Calls, _) => ("open calls", "--max-client-calls"),
                (Resource::Bytes | Resource::Windows, _) => ("bytes in flight", "--max-client-mib"),
            };
            let who =
                usage.address.map_or_else(|| "all clients".to_owned(), |address| format!("client {address}"));
            let cause = format!("{who} may have {limit} {what}: finish some, or raise {flag}");
            return Err(AccessError::OverLimit(cause).into());
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        _ = self.set(0);
    }
}
