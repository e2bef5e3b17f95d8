//! XMTP envelopes in the log: publishing them, copying them from other nodes, and reading them.
//!
//! Every stream that this service names is made from a topic, and every read is of events that have an
//! origin, so its callers can reach nothing else in the log.

mod addresses;
mod fetching;
mod follower;
mod gateway;
mod history;
mod list;
mod publishing;
mod queries;
mod sequencer;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use leat_domain::envelope::{CHAIN_ORIGINATORS, EnvelopeTopic, Payer, Sealed};
use leat_domain::{EventId, StreamName, Write};

use self::fetching::Fetcher;
pub use self::gateway::{Gateway, GatewayAccess, GatewayToken};
pub use self::list::EnvelopeList;
pub use self::queries::EnvelopeQuery;
use self::sequencer::{Publish, Sequencer};
pub use self::subscriptions::{EnvelopeFrame, Notice, Notices};
use crate::append::ReservedAppender;
use crate::gate::Gate;
use crate::ports::{EnvelopeSigner, EnvelopeStore};
use crate::runtime::Cluster;
use crate::{Error, Log, Sessions};

/// Fewer signatures than this are not worth another thread.
const ENVELOPES_PER_THREAD_MIN: usize = 16;

#[derive(Clone)]
pub struct EnvelopeSettings {
    pub originator: u32,
    /// If any are listed, only they may publish payer envelopes. If none are, anyone may, unless the server has logins
    /// or its gateway has a token.
    pub payers: Vec<Payer>,
    /// Set on a gateway, which also numbers the envelopes of the chain's originators.
    pub gateway: Option<GatewayAccess>,
}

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
    sequencers: Arc<HashMap<u32, Sequencer>>,
    payers: Arc<[Payer]>,
    gateway: Option<GatewayAccess>,
}

impl Envelopes {
    pub(crate) fn start(
        settings: EnvelopeSettings,
        store: Arc<dyn EnvelopeStore>,
        signer: Arc<dyn EnvelopeSigner>,
        cluster: &Cluster,
        gate: Gate,
        appender: ReservedAppender,
        sessions: Sessions,
    ) -> Self {
        let log = sessions.log().clone();
        let EnvelopeSettings { originator, payers, gateway } = settings;
        let numbered = gateway.iter().flat_map(|_| CHAIN_ORIGINATORS).chain([originator]);
        let sequencer = |id: u32| {
            (id, sequencer::start(id, cluster, log.clone(), appender.clone(), store.clone(), signer.clone()))
        };
        let sequencers = Arc::new(numbered.map(sequencer).collect());
        let envelopes = Self {
            originator,
            cluster: cluster.clone(),
            log,
            gate,
            appender,
            store,
            signer,
            sessions,
            sequencers,
            payers: payers.into(),
            gateway,
        };
        cluster.serve::<Publish>(envelopes.clone());
        envelopes
    }

    /// The store, unless the database is known to be down.
    fn store(&self) -> Result<&dyn EnvelopeStore, Error> {
        self.log.store()?;
        Ok(self.store.as_ref())
    }

    fn fetcher(&self) -> Fetcher {
        Fetcher { log: self.log.clone(), store: self.store.clone(), signer: self.signer.clone() }
    }
}

fn stream_of(topic: &EnvelopeTopic) -> StreamName {
    topic.stream().expect("the topic was checked")
}

/// The write that appends all of the envelopes or none, in this order.
fn appending<'a>(envelopes: impl Iterator<Item = (&'a Sealed, EventId)>) -> Result<Write, Error> {
    let events = envelopes.map(|(sealed, id)| (stream_of(&sealed.topic), sealed.event(id)));
    Ok(Write::append_across(Vec::new(), events.collect())?)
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
