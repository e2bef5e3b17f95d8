use std::sync::Arc;
use std::time::Duration;

use crate::ports::{Clock, PasswordHasher, ScriptEngine, Store};
use crate::{
    Access, ClientLimits, Clients, Envelopes, Error, Groups, Indexers, Indexes, Log, Scavenger,
    SessionSettings, Sessions,
};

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
        clock: Arc<dyn Clock>,
        scripts: Arc<dyn ScriptEngine>,
        settings: Settings,
    ) -> Result<Self, Error> {
        let log = Log::start(store.clone(), clock).await?;
        let access = match settings.logins {
            Some(hasher) => Access::enforce(log.clone(), store.clone(), hasher).await?,
            None => Access::open(log.clone()),
        };
        let clients = Clients::new(settings.clients);
        let indexers = Indexers::start(store.clone(), scripts, log.clone()).await?;
        let groups = Groups::start(log.clone(), store.clone()).await?;
        let indexes = Indexes::start(indexers, Arc::new(groups.clone()));
        let scavenger = Scavenger::start(store, log.clone(), settings.scavenge_every).await?;
        let sessions = Sessions::new(log.clone(), settings.sessions);
        Ok(Self { log, access, clients, groups, indexes, scavenger, sessions, envelopes: None })
    }

    /// Ends subscriptions and background work, and saves what must be saved. Calls under way may finish.
    pub async fn close(&self) {
        self.log.close();
        self.groups.close().await;
    }
}
