use std::sync::Arc;
use std::time::Duration;

use crate::ports::{Clock, Store};
use crate::{Error, Groups, Log, Scavenger};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The pause between one scavenge and the next. Without it, scavenges start only on request.
    pub scavenge_every: Option<Duration>,
}

/// Everything that a transport can call.
#[derive(Clone)]
pub struct Services {
    pub log: Log,
    pub groups: Groups,
    pub scavenger: Scavenger,
}

impl Services {
    pub async fn start(
        store: Arc<impl Store>,
        clock: Arc<dyn Clock>,
        settings: Settings,
    ) -> Result<Self, Error> {
        let log = Log::start(store.clone(), clock).await?;
        let groups = Groups::start(log.clone(), store.clone()).await?;
        let scavenger = Scavenger::start(store, log.clone(), settings.scavenge_every).await?;
        Ok(Self { log, groups, scavenger })
    }

    /// Ends subscriptions and background work, and saves what must be saved. Calls under way may finish.
    pub async fn close(&self) {
        self.log.close();
        self.groups.close().await;
    }
}
