//! XMTP envelopes in the log: publishing them, copying them from other nodes, and reading them.
//!
//! Every stream that this service names is made from a topic, and every read is of events that have an
//! origin, so its callers can reach nothing else in the log.

mod follower;
mod history;
mod queries;
mod sequencer;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use leat_domain::access::AccessError;
use leat_domain::envelope::{EnvelopeTopic, Payer, Sealed};
use leat_domain::{EventId, StreamName, Write};
use uuid::Uuid;

pub use self::queries::EnvelopeQuery;
use self::sequencer::{Publish, Sequencer};
pub use self::subscriptions::{Notice, Notices};
use crate::append::ReservedAppender;
use crate::gate::Gate;
use crate::ports::{EnvelopeSigner, EnvelopeStore};
use crate::runtime::{Cluster, RoleGuard};
use crate::{Error, Log, Sessions};

/// Fewer signatures than this are not worth another thread.
const ENVELOPES_PER_THREAD_MIN: usize = 16;

#[derive(Clone)]
pub struct Envelopes {
    originator: u32,
    cluster: Cluster,
    log: Log,
    gate: Gate,
    appender: ReservedAppender,
    store: Arc<dyn EnvelopeStore>,
    signer: Arc<dyn EnvelopeSigner>,
    sessions: Sessions,
    sequencer: Sequencer,
    payers: Arc<[Payer]>,
}

impl Envelopes {
    pub(crate) fn start(
        originator: u32,
        store: Arc<dyn EnvelopeStore>,
        signer: Arc<dyn EnvelopeSigner>,
        cluster: &Cluster,
        gate: Gate,
        appender: ReservedAppender,
        sessions: Sessions,
    ) -> Self {
        let log = sessions.log().clone();
        let sequencer = sequencer::start(originator, cluster, log.clone(), appender.clone(), signer.clone());
        let envelopes = Self {
            originator,
            cluster: cluster.clone(),
            log,
            gate,
            appender,
            store,
            signer,
            sessions,
            sequencer,
            payers: Arc::default(),
        };
        cluster.serve::<Publish>(envelopes.clone());
        envelopes
    }

    /// Restricts publishing to these payers. If the list is empty, anyone may publish on a server without logins, and
    /// nobody on a server with logins.
    pub fn with_payers(self, payers: &[Payer]) -> Self {
        Self { payers: payers.into(), ..self }
    }

    /// A payer's signature stands in for a login, which XMTP's gateways cannot send. A batch has one payer,
    /// so a stranger is refused for the cost of its first envelope.
    async fn check_payer(&self, first: &Bytes) -> Result<(), Error> {
        if self.payers.is_empty() && !self.gate.is_enforced() {
            return Ok(());
        }
        let signer = self.signer.clone();
        let opened = in_parallel(vec![first.clone()], move |envelope| signer.open(envelope)).await?.remove(0);
        let payer = opened.map_err(|cause| Error::Envelope { index: 0, cause })?.payer;
        if self.payers.contains(&payer) {
            Ok(())
        } else {
            Err(AccessError::UnknownPayer(payer.to_string()).into())
        }
    }

    /// The store, unless the database is known to be down.
    fn store(&self) -> Result<&dyn EnvelopeStore, Error> {
        self.log.store()?;
        Ok(self.store.as_ref())
    }
}

fn stream_of(topic: &EnvelopeTopic) -> StreamName {
    topic.stream().expect("the topic was checked")
}

/// Appends all of the envelopes or none, in this order.
async fn append(appender: &ReservedAppender, guard: &RoleGuard, envelopes: &[Sealed]) -> Result<(), Error> {
    let event = |sealed: &Sealed| (stream_of(&sealed.topic), sealed.event(EventId(Uuid::new_v4())));
    let write = Write::append_across(Vec::new(), envelopes.iter().map(event).collect())?;
    appender.write(Some(guard), write).await.map(drop)
}

/// Maps in order, on all cores and off the async threads.
async fn in_parallel<T, R>(
    items: Vec<T>,
    work: impl Fn(&T) -> R + Send + Sync + 'static,
) -> Result<Vec<R>, Error>
where
    T: Send + Sync + 'static,
    R: Send + 'static,
{
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
    let count = items.len();
    let shared = Arc::new((items, work));
    let share = count.div_ceil(*CORES).max(ENVELOPES_PER_THREAD_MIN);
    let parts = (0..count).step_by(share).map(|first| {
        let shared = shared.clone();
        tokio::task::spawn_blocking(move || {
            Vec::from_iter(shared.0[first..].iter().take(share).map(&shared.1))
        })
    });
    let parts = futures_util::future::try_join_all(parts).await.map_err(|_| Error::ShuttingDown)?;
    Ok(parts.into_iter().flatten().collect())
}
