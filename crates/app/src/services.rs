//! Starts the services, hands each what it needs, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::ReservedStreams;
use tokio::time::timeout;

use crate::append::ReservedAppender;
use crate::browser::Browser;
use crate::catalog::Catalog;
use crate::envelopes::EnvelopeSettings;
use crate::eraser::{Eraser, HeldEvents};
use crate::gate::Gate;
use crate::ports::{Clock, EnvelopeSigner, EnvelopeStore, PasswordHasher, PeerStream, ScriptEngine, Store};
use crate::telemetry::refused_writes;
use crate::{
    Access, Appender, ClientLimits, Clients, Cluster, Envelopes, Error, Feed, Groups, Indexes, Log, Memory,
    Projections, Scavenger, SessionSettings, Sessions, Stage,
};

/// For the groups' last saves when the server stops.
const SAVE_WAIT_MAX: Duration = Duration::from_secs(4);
/// For the writes that are still queued after that.
const FLUSH_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Settings {
    /// The pause between one scavenge and the next. Without it, scavenges start only on request.
    pub scavenge_every: Option<Duration>,
    /// The memory budget in bytes, if it is not the default.
    pub memory: Option<usize>,
    pub sessions: SessionSettings,
    pub clients: ClientLimits,
    /// If set, callers must log in, and may do only what they are granted.
    pub logins: Option<Arc<dyn PasswordHasher>>,
    /// Without logins, whether to serve a database that has users.
    pub ignores_users: bool,
}

/// Everything that a transport can call.
#[derive(Clone)]
pub struct Services {
    pub cluster: Cluster,
    pub memory: Memory,
    pub log: Log,
    gate: Gate,
    pub appender: Appender,
    pub feed: Feed,
    pub access: Access,
    pub clients: Clients,
    pub groups: Groups,
    pub indexes: Indexes,
    pub projections: Projections,
    pub scavenger: Scavenger,
    pub browser: Browser,
    pub eraser: Eraser,
    pub sessions: Sessions,
    /// Only on a node that is an XMTP originator, which starts it once it has its key.
    pub envelopes: Option<Envelopes>,
}

impl Services {
    pub async fn start(
        store: Arc<impl Store>,
        cluster: Cluster,
        clock: Arc<dyn Clock>,
        scripts: Arc<dyn ScriptEngine>,
        settings: Settings,
    ) -> Result<Self, Error> {
        let memory = cluster.memory().clone();
        if let Some(budget) = settings.memory {
            memory.set_budget(budget);
        }
        refused_writes::start_counting();
        let log = Log::start(store.clone(), clock.clone(), &cluster).await?;
        let gate = Gate::new(log.clone(), settings.logins.is_some());
        let appender = Appender::start(store.clone(), clock, &cluster, log.clone(), gate.clone());
        let catalog = Catalog::new(log.clone(), store.clone());
        let feed = Feed::new(log.clone(), gate.clone(), catalog.clone());

        let users = ReservedAppender::new(&appender, ReservedStreams::Users);
        let access = match settings.logins {
            Some(hasher) => {
                Access::enforce(store.clone(), hasher, cluster.tasks(), feed.clone(), gate.clone(), users)
                    .await?
            }
            None if settings.ignores_users => Access::open(gate.clone(), users),
            None => Access::open_until_users(cluster.tasks(), log.clone(), gate.clone(), users).await?,
        };
        let groups = Groups::start(store.clone(), &cluster, feed.clone(), appender.clone(), gate.clone());
        let projections =
            Projections::start(scripts.clone(), &cluster, feed.clone(), gate.clone(), appender.clone());
        let indexes = Indexes::start(
            store.clone(),
            scripts,
            &cluster,
            feed.clone(),
            gate.clone(),
            catalog.clone(),
            Arc::new(groups.clone()),
        );
        Ok(Self {
            clients: Clients::new(settings.clients),
            browser: Browser::new(store.clone(), store.clone(), cluster.id(), log.clone(), gate.clone()),
            eraser: Eraser {
                store: store.clone(),
                names: store.clone(),
                indexes: store.clone(),
                log: log.clone(),
                gate: gate.clone(),
                appender: appender.clone(),
                groups: groups.clone(),
                projections: projections.clone(),
                held: HeldEvents::start(log.clone(), catalog),
            },
            scavenger: Scavenger::start(store, &cluster, log.clone(), gate.clone(), settings.scavenge_every),
            sessions: Sessions::new(feed.clone(), settings.sessions),
            envelopes: None,
            cluster,
            memory,
            log,
            gate,
            appender,
            feed,
            access,
            groups,
            indexes,
            projections,
        })
    }

    /// For a store in which applications can append with SQL.
    pub fn start_staging(&self, store: Arc<dyn crate::ports::StagingStore>) {
        crate::staging::start(store, &self.cluster, self.appender.clone());
    }

    pub fn start_envelopes(
        &self,
        settings: EnvelopeSettings,
        store: Arc<dyn EnvelopeStore>,
        signer: Arc<dyn EnvelopeSigner>,
    ) -> Envelopes {
        let appender = ReservedAppender::new(&self.appender, ReservedStreams::Envelopes);
        Envelopes::start(
            settings,
            store,
            signer,
            &self.cluster,
            self.gate.clone(),
            appender,
            self.sessions.clone(),
        )
    }

    /// Ends subscriptions and background work, saves what must be saved, and frees this node's roles. The writer's role
    /// is freed last, since the others may need it.
    pub async fn close(&self) {
        if !self.cluster.tasks().stop(Stage::Serving, SAVE_WAIT_MAX).await {
            tracing::warn!(
                "some work could not be saved in time; events that were acked last may come again"
            );
        }
        _ = timeout(FLUSH_WAIT_MAX, self.appender.flush()).await;
        self.cluster.leave().await;
    }

    /// Whether clients should be sent to this node.
    pub fn is_ready(&self) -> bool {
        self.log.check_ready().is_ok() && self.cluster.check_not_withdrawn().is_ok()
    }

    /// Serves one call of another node.
    pub async fn serve_peer(&self, stream: PeerStream) {
        // The caller can still reach the database, so it should look again: this node will soon lose its roles.
        let readiness =
            self.log.check_health().map_err(|_| Error::NoOwner("its node has lost the database".into()));
        self.cluster.answer_peer(stream, readiness).await;
    }
}
