//! Copies other originators' envelopes into the log. The log is its only memory of how far it got.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use leat_domain::cluster::Role;
use leat_domain::envelope::{EnvelopeError, SEAL_BYTES_MAX, Sealed};
use tokio::time::timeout;

use super::sequencer::ENVELOPE_BYTES_MAX;
use super::{Envelopes, append, in_parallel};
use crate::Error;
use crate::ports::{Peer, PeerError};
use crate::runtime::{Backoff, RoleError, RoleGuard, RoleTask, Stage};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(30);
/// A peer that has sent nothing for this many keepalive intervals is taken for dead.
const SILENT_INTERVALS_MAX: u32 = 3;
const ENVELOPES_PER_APPEND_MAX: usize = 1_000;

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error("the peer was silent for {0:?}")]
    Silence(Duration),
    #[error(transparent)]
    Log(#[from] Error),
}

impl Envelopes {
    /// Copies the originators' envelopes from the peer, until the log closes, unless another node does.
    pub fn follow(&self, originators: Vec<u32>, peer: Arc<dyn Peer>) {
        let Some(&lowest) = originators.iter().min() else { return };
        let backoff = Backoff::between(FIRST_PAUSE, PAUSE_MAX);
        let follower = Follower { envelopes: self.clone(), originators, peer, backoff };
        self.cluster.spawn_role(Stage::Serving, Role::Follower(lowest), follower);
    }
}

struct Follower {
    envelopes: Envelopes,
    originators: Vec<u32>,
    peer: Arc<dyn Peer>,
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
    async fn keep_copying(&mut self, tenure: &RoleGuard) {
        loop {
            match self.copy(tenure).await {
                Ok(()) => {}
                Err(Interruption::Log(error)) if error.is_fenced() => return,
                Err(cause) => tracing::warn!(originators = ?self.originators, ?cause, "following stopped"),
            }
            self.backoff.pause().await;
        }
    }

    async fn copy(&mut self, tenure: &RoleGuard) -> Result<(), Interruption> {
        let stored = self.envelopes.store()?.frontier().await.map_err(Error::from)?.newest;
        let mut last = BTreeMap::from_iter(self.originators.iter().map(|&id| (id, stored.seen(id))));
        let mut feed = self.peer.subscribe(last.clone().into_iter().collect());
        let patience = SILENT_INTERVALS_MAX * self.envelopes.sessions.keepalive();
        while let Some(batch) =
            timeout(patience, feed.next()).await.or(Err(Interruption::Silence(patience)))?
        {
            for envelopes in batch?.chunks(ENVELOPES_PER_APPEND_MAX) {
                self.store(tenure, envelopes.to_vec(), &mut last).await?;
            }
            self.backoff.reset();
        }
        Ok(())
    }

    async fn store(
        &self,
        tenure: &RoleGuard,
        envelopes: Vec<Bytes>,
        last: &mut BTreeMap<u32, u64>,
    ) -> Result<(), Error> {
        let notary = self.envelopes.notary.clone();
        let (mut fresh, mut faults) = (Vec::new(), Vec::new());
        for inspected in in_parallel(envelopes, move |envelope| notary.inspect(envelope)).await? {
            match inspected.and_then(|sealed| admit(sealed, last)) {
                Ok(sealed) => fresh.extend(sealed),
                Err(fault) => faults.push(fault),
            }
        }
        if let Some(first) = faults.first() {
            tracing::warn!(originators = ?self.originators, count = faults.len(), %first, "dropped envelopes");
        }
        if fresh.is_empty() { Ok(()) } else { append(&self.envelopes.appender, tenure, &fresh).await }
    }
}

/// Nothing for a repeat, or for one that comes late: subscribers' cursors may be past it already.
fn admit(sealed: Sealed, last: &mut BTreeMap<u32, u64>) -> Result<Option<Sealed>, EnvelopeError> {
    sealed.topic.kind()?;
    let originator = sealed.origin.originator;
    let Some(last) = last.get_mut(&originator) else {
        return Err(EnvelopeError::Malformed(format!("its originator, {originator}, was not asked for")));
    };
    if sealed.bytes.len() > ENVELOPE_BYTES_MAX + SEAL_BYTES_MAX {
        return Err(EnvelopeError::Malformed("it is too large for the log".into()));
    }
    let is_fresh = sealed.origin.sequence > *last;
    *last = sealed.origin.sequence.max(*last);
    Ok(is_fresh.then_some(sealed))
}
