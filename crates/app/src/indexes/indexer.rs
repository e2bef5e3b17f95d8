//! The role that builds all indexes. On the other nodes, its task follows their progress.

use std::convert::Infallible;
use std::sync::Arc;

use leat_domain::index::{Pass, Schedule};
use tokio::sync::{mpsc, watch};

use super::mirror::keep_mirroring;
use super::pass::PassRunner;
use super::saver::Saver;
use crate::catalog::Catalog;
use crate::ports::{IndexStore, ScriptEngine};
use crate::runtime::{Candidate, Cluster, RoleError, RoleGuard, RoleTask};
use crate::{Error, Feed};

pub(super) struct Indexer {
    pub cluster: Cluster,
    pub feed: Feed,
    pub catalog: Catalog,
    pub store: Arc<dyn IndexStore>,
    pub engine: Arc<dyn ScriptEngine>,
}

impl RoleTask for Indexer {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        self.catalog.any_running().await;
        Some(candidate.wait(keep_mirroring(&self.cluster, self.feed.log(), &self.catalog)).await)
    }

    /// Any step can be cut short: entries and their watermark are stored together or not at all.
    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        tokio::select! {
            biased;
            _ = guard.ended() => Ok(()),
            Err(error) = self.build(guard) => Err(error.into()),
        }
    }
}

impl Indexer {
    async fn build(&self, guard: &RoleGuard) -> Result<Infallible, Error> {
        let schedule = watch::Sender::new(Schedule::default());
        // A pass evaluates its next page while the last one is being saved.
        let (evaluated, unsaved) = mpsc::channel(1);
        let run = |pass: Pass| PassRunner::new(pass, self, &schedule, evaluated.clone()).run();
        tokio::select! {
            error = Saver::new(self, guard, &schedule).run(unsaved) => error,
            error = run(Pass::Live) => error,
            error = run(Pass::Build) => error,
            error = run(Pass::Slow) => error,
        }
    }
}
