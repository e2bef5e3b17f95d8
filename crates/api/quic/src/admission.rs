//! Enforces each client's limits on connections and flow-control windows, from its first packet on.

use std::sync::Arc;

use leat_app::{Client, Clients, Error, Reservation, Resource};
use quinn::{Connection, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Anyone can forge a first packet's source address, so an unvalidated handshake does not count against that address.
/// With this many under way, a new client must first validate its address by a round trip (a QUIC Retry).
pub(crate) const UNVALIDATED_HANDSHAKES_MAX: usize = 128;
/// Enough for many calls, so that one which is not being read does not stall the others on its connection.
pub(crate) const RECEIVE_WINDOW_BYTES: u32 = 16 << 20;
const SEND_WINDOW_BYTES: u32 = 16 << 20;

pub(crate) struct Admission {
    unvalidated: Arc<Semaphore>,
    /// The per-client limits. If `None`, only unvalidated handshakes are limited.
    pub clients: Option<Clients>,
}

/// What a handshake holds until it is over.
pub(crate) enum HandshakePermit {
    Unvalidated { _permit: OwnedSemaphorePermit },
    Validated { _reservations: Option<[Reservation; 2]> },
}

impl Admission {
    pub fn new() -> Self {
        Self { unvalidated: Arc::new(Semaphore::new(UNVALIDATED_HANDSHAKES_MAX)), clients: None }
    }

    /// `None` if the peer was refused, or told to try again.
    pub fn begin(&self, incoming: Incoming) -> Option<(Incoming, HandshakePermit)> {
        if incoming.remote_address_validated() {
            let address = incoming.remote_address().ip();
            match self.clients.as_ref().map(|clients| clients.connect(address)).transpose() {
                Ok(admitted) => {
                    return Some((
                        incoming,
                        HandshakePermit::Validated {
                            _reservations: admitted.map(|(_, reservations)| reservations),
                        },
                    ));
                }
                Err(_) => incoming.refuse(),
            }
        } else if let Ok(permit) = self.unvalidated.clone().try_acquire_owned() {
            return Some((incoming, HandshakePermit::Unvalidated { _permit: permit }));
        } else {
            _ = incoming.retry();
        }
        None
    }

    /// Counts a connection until the reservations are dropped, and widens its windows if its client has room.
    pub fn finish(&self, connection: &Connection) -> Result<Vec<Reservation>, Error> {
        let Some(clients) = &self.clients else {
            widen(connection);
            return Ok(Vec::new());
        };
        let (client, reservations) = clients.connect(connection.remote_address().ip())?;
        Ok(reservations.into_iter().chain(windows(&client).inspect(|_| widen(connection))).collect())
    }
}

fn windows(client: &Client) -> Option<Reservation> {
    client.reserve(Resource::Windows, (RECEIVE_WINDOW_BYTES + SEND_WINDOW_BYTES) as usize).ok()
}

fn widen(connection: &Connection) {
    connection.set_receive_window(RECEIVE_WINDOW_BYTES.into());
    connection.set_send_window(SEND_WINDOW_BYTES.into());
}
