//! Holds each client to its share of connections and windows, from its first packet on.

use std::sync::Arc;

use leat_app::{Claim, Client, Clients, Error, Resource};
use quinn::{Connection, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Anyone can forge a first packet's address, so it is not held against the client there. Past this many
/// such handshakes, an address must first prove itself by a round trip.
pub(crate) const UNPROVEN_HANDSHAKES_MAX: usize = 128;
/// Many calls' worth, so that one call which is held back does not stall its neighbours.
const RECEIVE_WINDOW_BYTES: u32 = 16 << 20;
const SEND_WINDOW_BYTES: u32 = 16 << 20;

pub(crate) struct Admission {
    unproven: Arc<Semaphore>,
    /// Without them, only unproven handshakes are limited.
    pub clients: Option<Clients>,
}

/// What a handshake holds until it is over.
pub(crate) enum Ticket {
    Unproven { _permit: OwnedSemaphorePermit },
    Proven { _claims: Option<[Claim; 2]> },
}

impl Admission {
    pub fn new() -> Self {
        Self { unproven: Arc::new(Semaphore::new(UNPROVEN_HANDSHAKES_MAX)), clients: None }
    }

    /// `None` if the peer was refused, or told to try again.
    pub fn begin(&self, incoming: Incoming) -> Option<(Incoming, Ticket)> {
        if incoming.remote_address_validated() {
            let address = incoming.remote_address().ip();
            match self.clients.as_ref().map(|clients| clients.connect(address)).transpose() {
                Ok(admitted) => {
                    return Some((incoming, Ticket::Proven { _claims: admitted.map(|(_, claims)| claims) }));
                }
                Err(_) => incoming.refuse(),
            }
        } else if let Ok(permit) = self.unproven.clone().try_acquire_owned() {
            return Some((incoming, Ticket::Unproven { _permit: permit }));
        } else {
            _ = incoming.retry();
        }
        None
    }

    /// Counts a connection until the claims are dropped, and widens its windows if its client has room.
    pub fn finish(&self, connection: &Connection) -> Result<Vec<Claim>, Error> {
        let Some(clients) = &self.clients else {
            widen(connection);
            return Ok(Vec::new());
        };
        let (client, claims) = clients.connect(connection.remote_address().ip())?;
        Ok(claims.into_iter().chain(windows(&client).inspect(|_| widen(connection))).collect())
    }
}

fn windows(client: &Client) -> Option<Claim> {
    client.claim(Resource::Windows, (RECEIVE_WINDOW_BYTES + SEND_WINDOW_BYTES) as usize).ok()
}

fn widen(connection: &Connection) {
    connection.set_receive_window(RECEIVE_WINDOW_BYTES.into());
    connection.set_send_window(SEND_WINDOW_BYTES.into());
}
