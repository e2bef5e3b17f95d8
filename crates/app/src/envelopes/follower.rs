//! Copies other originators' envelopes into the log. It resumes from the last sequences stored there.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use leat_domain::EventId;
use leat_domain::cluster::Role;
use leat_domain::envelope::FollowedOriginators;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Envelopes, appending, in_parallel};
use crate::Error;
use crate::ports::{Upstream, UpstreamError};
use crate::runtime::{Backoff, RoleError, RoleGuard, RoleTask, Stage};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(30);
/// An upstream node that has sent nothing for this many keepalive intervals is presumed dead.
const SILENT_INTERVALS_MAX: u32 = 3;
const ENVELOPES_PER_APPEND_MAX: usize = 1_000;

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("the other node was silent for {0:?}")]
    Silence(Duration),
    #[error(transparent)]
    Log(#[from] Error),
}

impl Envelopes {
    /// Copies the originators' envelopes from `upstream`. One node of the cluster does so at a time.
    pub fn follow(&self, originators: Vec<u32>, upstream: Arc<dyn Upstream>) {
        let Some(&lowest) = originators.iter().min() else { return };
        let backoff = Backoff::between(FIRST_PAUSE, PAUSE_MAX);
        let follower = Follower { envelopes: self.clone(), originators, upstream, backoff };
        self.cluster.spawn_role(Stage::Serving, Role::Follower(lowest), follower);
    }
}

struct Follower {
    envelopes: Envelopes,
    originators: Vec<u32>,
    upstream: Arc<dyn Upstream>,
    backoff: Backoff,
}

impl RoleTask for Follower {
    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        tokio::select! {
            biased;
            _ = guard.ended() => {}
            () = self.keep_copying(guard) => {}
        }
        Ok(())
    }
}

impl Follower {
    /// Returns when the role turns out to be lost.
    async fn keep_copying(&mut self, guard: &RoleGuard) {
        loop {
            match self.copy(guard).await {
                Ok(()) => {}
                Err(Interruption::Log(error)) if error.is_fenced() => return,
                Err(cause) => tracing::warn!(originators = ?self.originators, ?cause, "following stopped"),
            }
            self.backoff.pause().await;
        }
    }

    async fn copy(&mut self, guard: &RoleGuard) -> Result<(), Interruption> {
        let stored = self.envelopes.store()?.frontier().await.map_err(Error::from)?.newest;
        let mut followed = FollowedOriginators::new(&self.originators, &stored);
        let mut feed = self.upstream.subscribe(followed.cursor());
        let silence_max = SILENT_INTERVALS_MAX * self.envelopes.sessions.keepalive();
        while let Some(batch) =
            timeout(silence_max, feed.next()).await.or(Err(Interruption::Silence(silence_max)))?
        {
            for envelopes in batch?.chunks(ENVELOPES_PER_APPEND_MAX) {
                self.store(guard, envelopes.to_vec(), &mut followed).await?;
            }
            self.backoff.reset();
        }
        Ok(())
    }

    async fn store(
        &self,
        guard: &RoleGuard,
        envelopes: Vec<Bytes>,
        followed: &mut FollowedOriginators,
    ) -> Result<(), Error> {
        let signer = self.envelopes.signer.clone();
        let mut fresh = Vec::new();
        let mut faults = Vec::new();
        for inspected in in_parallel(envelopes, move |envelope| signer.inspect(envelope)).await? {
            match inspected.and_then(|sealed| followed.admit(sealed)) {
                Ok(sealed) => fresh.extend(sealed),
                Err(fault) => faults.push(fault),
            }
        }
        if let Some(first) = faults.first() {
            tracing::warn!(originators = ?self.originators, count = faults.len(), %first, "dropped envelopes");
        }
        if fresh.is_empty() {
            return Ok(());
        }
        let write = appending(fresh.iter().map(|sealed| (sealed, EventId(Uuid::new_v4()))))?;
        self.envelopes.appender.write(Some(guard), write).await.map(drop)
    }
}
