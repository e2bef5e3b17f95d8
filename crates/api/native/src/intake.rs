//! The checks that every protobuf request passes before it is decoded, whatever its API and its transport.
//!
//! A transport calls [`Intake::announce`] when it learns a message's length, and [`Intake::check`] when it has the
//! message. Each step takes a lease before the memory is allocated: first for the message, then for its decoded form.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leat_app::{Client, Error, Holder, Lease, Memory, MemoryError, Reservation, Resource};
use leat_wire::cost::{Cost, CostError, Signature};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::Failure;
use crate::pb::ErrorCode;

/// A message's lists may take this many times its method's size limit, within these bounds. That leaves room for the
/// longest lists that any call accepts.
const STRUCTURE_FACTOR: usize = 4;
const STRUCTURE_LIMIT_MIN: usize = 16 << 20;
const STRUCTURE_LIMIT_MAX: usize = 256 << 20;
/// Bounds on the first guess at what a message's lists will take.
const STRUCTURE_GUESS_MIN: usize = 4 << 10;
const STRUCTURE_GUESS_MAX: usize = 4 << 20;
/// A message holds its lease while it arrives, so it gets this long, and a second more for every so many bytes.
const ARRIVAL_WAIT_MIN: Duration = Duration::from_secs(60);
const ARRIVAL_BYTES_PER_SECOND: usize = 256 << 10;

/// Why a request was not decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IntakeError {
    #[error("a message is {bytes} bytes long, and the limit is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error(transparent)]
    Cost(#[from] CostError),
    #[error("{0}")]
    Malformed(String),
    #[error("the request was cut off: {0}")]
    Broken(String),
    #[error("a message was not whole after {0:?}")]
    Late(Duration),
    /// There is no room for it, in the node's memory or within its client's limits.
    #[error(transparent)]
    NoRoom(#[from] Error),
}

impl From<IntakeError> for Failure {
    fn from(error: IntakeError) -> Self {
        let code = match &error {
            IntakeError::TooLarge { .. } | IntakeError::Cost(CostError::TooManyItems { .. }) => {
                ErrorCode::LimitExceeded
            }
            IntakeError::Malformed(_) | IntakeError::Cost(CostError::Malformed(_)) => ErrorCode::Malformed,
            IntakeError::Broken(_) => ErrorCode::Unavailable,
            IntakeError::Late(_) => ErrorCode::DeadlineExceeded,
            IntakeError::NoRoom(error) => return error.into(),
        };
        Self::new(code, error.to_string())
    }
}

/// What the calls of one connection share.
#[derive(Clone)]
pub struct ConnectionIntake {
    memory: Memory,
    client: Client,
    /// A message that waits for memory lies unread in the connection's flow-control window. If such messages filled it,
    /// those that have their memory could never finish. So they take a permit for each byte, or are refused.
    unread: Arc<Semaphore>,
    call_window: u32,
}

impl ConnectionIntake {
    /// The windows are those of the connection and of each call on it, in bytes.
    pub fn new(memory: Memory, client: Client, window: u32, call_window: u32) -> Self {
        Self { memory, client, unread: Arc::new(Semaphore::new(window as usize / 4 * 3)), call_window }
    }

    /// Without a `signature`, the messages must be of a kind that has no lists.
    pub fn call(&self, signature: Option<Signature>, bytes_max: usize) -> Intake {
        let held = Held {
            lease: self.memory.charge(Holder::Requests, 0),
            reservation: self.client.reserve_nothing(Resource::Bytes),
            earlier: Amounts::default(),
            all: Amounts::default(),
        };
        Intake(Arc::new(Call { connection: self.clone(), signature, bytes_max, held: Mutex::new(held) }))
    }
}

/// The requests of one call. They count until every clone of this is dropped, so a transport keeps one until the
/// answer begins. In a bidirectional call, a message counts only until the next one is asked for.
#[derive(Clone)]
pub struct Intake(Arc<Call>);

struct Call {
    connection: ConnectionIntake,
    signature: Option<Signature>,
    bytes_max: usize,
    held: Mutex<Held>,
}

struct Held {
    lease: Lease,
    reservation: Reservation,
    /// The messages before the current one.
    earlier: Amounts,
    /// The same with the current message, once that is checked.
    all: Amounts,
}

#[derive(Clone, Copy, Default)]
struct Amounts {
    /// This counts against the client.
    encoded: usize,
    /// This counts against the node's memory.
    decoded: usize,
}

impl Intake {
    /// Call this when the handler asks for a further message.
    pub async fn advance(&self) {
        let mut held = self.0.held.lock().await;
        if self.0.signature.is_none_or(|signature| signature.is_bidirectional) {
            held.lease.set(0);
            _ = held.reservation.set(0);
        } else {
            held.earlier = held.all;
        }
    }

    /// Makes room for a message of this length. For a compressed message, call it again with the full length.
    pub async fn announce(&self, bytes: usize) -> Result<(), IntakeError> {
        let Call { connection, bytes_max, held, .. } = &*self.0;
        if bytes > *bytes_max {
            return Err(IntakeError::TooLarge { bytes, limit: *bytes_max });
        }
        let mut held = held.lock().await;
        let Held { lease, reservation, earlier, .. } = &mut *held;
        reservation.set(earlier.encoded + bytes)?;
        // The message, and one copy of its contents. With a guess at its lists, few messages have to wait twice.
        let least = earlier.decoded + 2 * bytes;
        let guess = least + (2 * bytes).clamp(STRUCTURE_GUESS_MIN, STRUCTURE_GUESS_MAX);
        let wanted = guess.min(connection.memory.limit(Holder::Requests)).max(least);
        if let Some(granted) = lease.resize(wanted).now_or_never() {
            return Ok(granted.map_err(Error::from)?);
        }
        let unread = connection.call_window.min(bytes.try_into().unwrap_or(u32::MAX));
        let full = || Error::from(MemoryError::Full(Holder::Requests.name().into()));
        let _permits = connection.unread.try_acquire_many(unread).map_err(|_| full())?;
        let _window = connection.memory.try_lease(Holder::Windows, unread as usize).map_err(|_| full())?;
        Ok(lease.resize(wanted).await.map_err(Error::from)?)
    }

    /// Runs `read`, which receives a message of this length, under a time limit.
    pub async fn receive<T>(&self, bytes: usize, read: impl Future<Output = T>) -> Result<T, IntakeError> {
        self.announce(bytes).await?;
        let allowed = ARRIVAL_WAIT_MIN + Duration::from_secs((bytes / ARRIVAL_BYTES_PER_SECOND) as u64);
        timeout(allowed, read).await.map_err(|_| IntakeError::Late(allowed))
    }

    /// Makes room for the message's decoded form. It may be decoded once this has succeeded.
    pub async fn check(&self, message: &[u8]) -> Result<(), IntakeError> {
        let Call { signature, bytes_max, held, .. } = &*self.0;
        let structure_max = (STRUCTURE_FACTOR * bytes_max).clamp(STRUCTURE_LIMIT_MIN, STRUCTURE_LIMIT_MAX);
        let Cost { contents, structure } = match signature {
            Some(signature) => signature.request.cost(message, structure_max)?,
            None => Cost { contents: message.len(), structure: 0 },
        };
        let mut held = held.lock().await;
        let Held { lease, earlier, all, .. } = &mut *held;
        let (encoded, decoded) = (message.len(), contents + structure);
        // tonic copies the whole message before it decodes it.
        let wanted = earlier.decoded + encoded + decoded.max(encoded);
        if lease.try_resize(wanted).is_err() {
            // While it waits it keeps only what it uses, since others may be waiting for the rest.
            lease.set(earlier.decoded + encoded);
            lease.resize(wanted).await.map_err(Error::from)?;
        }
        *all = Amounts { encoded: earlier.encoded + encoded, decoded: earlier.decoded + decoded };
        Ok(())
    }

    /// For a body that is not protobuf: makes room for this many more bytes of it, and for a copy.
    pub async fn extend(&self, bytes: usize) -> Result<(), IntakeError> {
        let mut held = self.0.held.lock().await;
        let encoded = held.reservation.amount() + bytes;
        held.reservation.set(encoded)?;
        Ok(held.lease.resize(2 * encoded).await.map_err(Error::from)?)
    }

    /// Makes room for parsing such a body, which takes this many bytes more.
    pub async fn prepare_parsing(&self, bytes: usize) -> Result<(), IntakeError> {
        let mut held = self.0.held.lock().await;
        let wanted = held.lease.bytes() + bytes;
        Ok(held.lease.resize(wanted).await.map_err(Error::from)?)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;
    use leat_app::{ClientLimits, Clients};
    use prost::Message;

    use super::*;
    use crate::pb;

    const MIB: usize = 1 << 20;

    /// Requests may take 32 MiB, and there is room in the window for one of them to wait.
    fn connection() -> (Memory, ConnectionIntake) {
        let memory = Memory::new(64 * MIB);
        let client = Clients::new(ClientLimits::default()).at([127, 0, 0, 1].into());
        (memory.clone(), ConnectionIntake::new(memory, client, 2 << 20, 1 << 20))
    }

    fn call(connection: &ConnectionIntake, method: &str) -> Intake {
        connection.call(Signature::of(&format!("/leat.v1.LeatService/{method}")), 32 * MIB)
    }

    fn append(events: usize, bytes: usize) -> Vec<u8> {
        let events = vec![pb::NewEvent { data: vec![7; bytes].into(), ..Default::default() }; events];
        let batch = Some(pb::Batch { events, ..Default::default() });
        pb::AppendRequest { batch }.encode_to_vec()
    }

    async fn take(intake: &Intake, message: &[u8]) -> Result<(), IntakeError> {
        intake.announce(message.len()).await?;
        intake.check(message).await
    }

    #[tokio::test]
    async fn a_request_counts_as_decoded_until_its_answer() {
        let (memory, connection) = connection();
        let intake = call(&connection, "Append");
        take(&intake, &append(10_000, 0)).await.unwrap();
        intake.advance().await;
        assert!(memory.used(Holder::Requests) > 10_000 * size_of::<pb::NewEvent>());
        drop(intake);
        assert_eq!(memory.used(Holder::Requests), 0);
    }

    #[tokio::test]
    async fn an_idle_bidirectional_call_holds_nothing() {
        let (memory, connection) = connection();
        let intake = call(&connection, "AppendBatches");
        for _ in 0..5 {
            take(&intake, &append(1, 10 * MIB)).await.unwrap();
            assert!(memory.used(Holder::Requests) >= 20 * MIB);
            intake.advance().await;
            assert_eq!(memory.used(Holder::Requests), 0);
        }
    }

    #[tokio::test]
    async fn what_could_never_fit_is_refused_with_the_flags_name() {
        let (_, connection) = connection();
        for message in [append(1, 17 * MIB), append(200_000, 0)] {
            let refusal = take(&call(&connection, "Append"), &message).await.unwrap_err();
            let Failure(error) = refusal.into();
            assert!(error.message.contains("--memory") && !error.retryable, "{error:?}");
        }
    }

    #[tokio::test]
    async fn messages_wait_for_memory_until_they_would_block_their_connection() {
        let (_, connection) = connection();
        let [first, second, third] = [(); 3].map(|()| call(&connection, "Append"));
        first.announce(10 * MIB).await.unwrap();
        let mut waiting = pin!(second.announce(10 * MIB));
        assert!(poll!(&mut waiting).is_pending());
        let Failure(error) = third.announce(10 * MIB).await.unwrap_err().into();
        assert!(error.message.contains("--memory") && error.retryable, "{error:?}");
        drop(first);
        assert_eq!(waiting.await, Ok(()));
    }

    #[tokio::test]
    async fn waiting_messages_of_all_connections_take_at_most_a_quarter_of_the_budget() {
        let (memory, first) = connection();
        let another = || ConnectionIntake::new(memory.clone(), first.client.clone(), 2 << 20, 1 << 20);
        let calls = Vec::from_iter((0..17).map(|_| call(&another(), "Append")));
        let taken = memory.charge(Holder::Requests, 32 * MIB);
        let mut waiting = Vec::from_iter(calls[1..].iter().map(|call| Box::pin(call.announce(2 * MIB))));
        for call in &mut waiting {
            assert!(poll!(call).is_pending());
        }
        assert_eq!(memory.used(Holder::Windows), 16 * MIB);
        let Failure(error) = calls[0].announce(2 * MIB).await.unwrap_err().into();
        assert!(error.message.contains("--memory") && error.retryable, "{error:?}");
        drop(taken);
        assert_eq!(waiting.remove(0).await, Ok(()));
        drop(waiting);
        assert_eq!(memory.used(Holder::Windows), 0);
    }
}
