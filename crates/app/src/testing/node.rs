//! One node's log, appender and feed, for the tests of the services that are built on them.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::{ReservedStreams, Source, Start, Write, Written};

use crate::append::ReservedAppender;
use crate::catalog::Catalog;
use crate::gate::Gate;
use crate::ports::{Clock, IndexStore, LogStore, MockIndexStore};
use crate::{Appender, Caller, Cluster, Error, Feed, Log, Read, Reading, Stage, Subscription};

#[derive(Clone)]
pub struct TestNode {
    pub cluster: Cluster,
    pub log: Log,
    pub gate: Gate,
    pub appender: Appender,
    pub feed: Feed,
    pub(crate) catalog: Catalog,
}

pub struct NodeOptions {
    pub has_logins: bool,
    pub indexes: Arc<dyn IndexStore>,
}

impl Default for NodeOptions {
    fn default() -> Self {
        let mut indexes = MockIndexStore::new();
        indexes.expect_index().returning(|_| Ok(None));
        Self { has_logins: false, indexes: Arc::new(indexes) }
    }
}

impl TestNode {
    pub(super) async fn start(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        cluster: Cluster,
        options: NodeOptions,
    ) -> Self {
        let log = Log::start(store.clone(), clock.clone(), &cluster).await.unwrap();
        let gate = Gate::new(log.clone(), options.has_logins);
        let appender = Appender::start(store, clock, &cluster, log.clone(), gate.clone());
        let catalog = Catalog::new(log.clone(), options.indexes);
        let feed = Feed::new(log.clone(), gate.clone(), catalog.clone());
        Self { cluster, log, gate, appender, feed, catalog }
    }

    pub fn reserved(&self, streams: ReservedStreams) -> ReservedAppender {
        ReservedAppender::new(&self.appender, streams)
    }

    pub async fn write(&self, caller: &Caller, write: Write) -> Result<Written, Error> {
        self.appender.write(caller, write).await
    }

    pub async fn read(&self, caller: &Caller, read: Read) -> Result<Reading, Error> {
        self.feed.read(caller, read).await
    }

    pub async fn subscribe(
        &self,
        caller: &Caller,
        source: Source,
        start: Start,
        resolve_links: bool,
    ) -> Result<Subscription, Error> {
        self.feed.subscribe(caller, source, start, resolve_links).await
    }

    /// The first step of a shutdown. False if some task had not ended after a minute.
    pub async fn stop_serving(&self) -> bool {
        self.cluster.tasks().stop(Stage::Serving, Duration::from_secs(60)).await
    }
}
