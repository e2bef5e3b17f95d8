use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::{Instrument, Span};

use crate::cluster::respond;
use crate::ports::{Clock, Link, PasswordHasher, ScriptEngine, Store};
use crate::{
    Access, Answer, ClientLimits, Clients, Cluster, Envelopes, Error, Groups, Indexes, Log, Request,
    Scavenger, SessionSettings, Sessions,
};

/// For the writes that are queued when the server stops.
const FLUSH_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Settings {
    /// The pause between one scavenge and the next. Without it, scavenges start only on request.
    pub scavenge_every: Option<Duration>,
    pub sessions: SessionSettings,
    pub clients: ClientLimits,
    /// With it, callers must log in, and may do only what they are granted.
    pub logins: Option<Arc<dyn PasswordHasher>>,
}

/// Everything that a transport can call.
#[derive(Clone)]
pub struct Services {
    pub log: Log,
    pub access: Access,
    pub clients: Clients,
    pub groups: Groups,
    pub indexes: Indexes,
    pub scavenger: Scavenger,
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
        let log = Log::start(store.clone(), clock, cluster).await?;
        let access = match settings.logins {
            Some(hasher) => Access::enforce(log.clone(), store.clone(), hasher).await?,
            None => Access::open(log.clone()),
        };
        let clients = Clients::new(settings.clients);
        let groups = Groups::start(log.clone(), store.clone());
        let indexes = Indexes::start(store.clone(), scripts, log.clone(), Arc::new(groups.clone()));
        let scavenger = Scavenger::start(store, log.clone(), settings.scavenge_every);
        let sessions = Sessions::new(log.clone(), settings.sessions);
        Ok(Self { log, access, clients, groups, indexes, scavenger, sessions, envelopes: None })
    }

    /// Ends subscriptions and background work, saves what must be saved, and frees this node's roles. The
    /// writer's goes last, since the others may need it.
    pub async fn close(&self) {
        self.log.close();
        self.groups.close().await;
        _ = timeout(FLUSH_WAIT_MAX, self.log.flush()).await;
        self.log.cluster().leave().await;
    }

    /// Serves one call of another node. Nothing is passed on from here, so no call can go round in a loop.
    pub async fn serve_peer(&self, mut link: Link<Answer, Request>) {
        let (request, span) = match link.incoming.recv().await {
            Some(Request::Traced(trace, request)) => (*request, trace.forwarded()),
            Some(request) => (request, Span::none()),
            None => return,
        };
        match request {
            Request::Join(application) if self.log.store().is_ok() => {
                self.groups.host(application, link).instrument(span).await
            }
            request => respond(link, self.answer(request)).instrument(span).await,
        }
    }

    async fn answer(&self, request: Request) -> Answer {
        // The asker has a database, so it will soon have this node's roles.
        self.log.store().map_err(|_| Error::NoOwner("its node has lost the database".into()))?;
        match (request, &self.envelopes) {
            (Request::Write(orders), _) => self.log.commit_for_peer(orders).await,
            (Request::Commits { after }, _) => self.log.await_commit(after).await,
            (Request::Entries { index, after }, _) => {
                self.log.indexes().await_entries(&self.log, index, after).await
            }
            (Request::Group(id, call), _) => self.groups.call_here(&id, *call).await,
            (Request::Scavenge(command), _) => self.scavenger.ask_here(command).await,
            (Request::Publish { originator, envelopes }, Some(service)) => {
                service.publish_here(originator, envelopes).await
            }
            (Request::Publish { .. } | Request::Join(_) | Request::Signals(_) | Request::Traced(..), _) => {
                Err(Error::moved())
            }
        }
    }
}
