//! For each originator one task, on one node, numbers the envelopes, signs them and appends them, so sequences commit
//! in order. An envelope that is stored already is not stored again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use leat_domain::cluster::Role;
use leat_domain::envelope::{Creations, Draft, EnvelopeError, EnvelopeHash, SEAL_BYTES_MAX, Sealed};
use leat_domain::{Origin, Refusal};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::history::TOPICS_PER_QUERY_MAX;
use super::{Envelopes, addresses, appending, in_parallel, stream_of};
use crate::append::ReservedAppender;
use crate::ports::{EnvelopeSigner, EnvelopeStore};
use crate::runtime::{
    self, Call, Candidate, Cluster, Holder, Inbox, Job, Queue, Repeat, RoleError, RoleGuard, RoleTask, Stage,
};
use crate::{Error, Log};

const BATCH_BYTES: usize = 1 << 20;
/// How often a batch is numbered again because the log already has its sequences.
const RENUMBERINGS_MAX: usize = 8;

pub(super) type Sequencer = Queue<Vec<Draft>, Vec<Bytes>>;
type Batch = Vec<Job<Vec<Draft>, Vec<Bytes>>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Publish {
    pub originator: u32,
    pub drafts: Vec<Draft>,
}

impl Call for Publish {
    const NAME: &'static str = "publish";
    type Service = Envelopes;
    type Reply = Vec<Bytes>;

    fn role(&self) -> Role {
        Role::Sequencer(self.originator)
    }

    fn repeat(&self) -> Repeat {
        Repeat::IfUnanswered
    }

    async fn answer(self, service: &Envelopes) -> Result<Vec<Bytes>, Error> {
        let sequencer = service.sequencers.get(&self.originator).ok_or_else(Error::moved)?;
        let bytes = self.drafts.iter().map(|draft| draft.payer_envelope.len() + SEAL_BYTES_MAX).sum();
        // Their request has waited for memory, and keeps it. In line again, it could wait behind those that wait for it.
        sequencer.reserve_at_once(bytes).await?.send(self.drafts)?.answer().await
    }
}

pub(super) fn start(
    originator: u32,
    cluster: &Cluster,
    log: Log,
    appender: ReservedAppender,
    store: Arc<dyn EnvelopeStore>,
    signer: Arc<dyn EnvelopeSigner>,
) -> Sequencer {
    // Not as writes: the envelopes keep their room while their write waits for its own.
    let (queue, inbox) = runtime::queue(cluster.memory(), Holder::Requests, BATCH_BYTES);
    let task = Task { originator, log, appender, inbox, store, signer, last: 0 };
    cluster.spawn_role(Stage::Writing, Role::Sequencer(originator), task);
    queue
}

struct Task {
    originator: u32,
    log: Log,
    appender: ReservedAppender,
    inbox: Inbox<Vec<Draft>, Vec<Bytes>>,
    store: Arc<dyn EnvelopeStore>,
    signer: Arc<dyn EnvelopeSigner>,
    /// A guess at the last sequence used. If it is too low, the log refuses the append and reports the true one.
    last: u64,
}

impl RoleTask for Task {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        Some(candidate.wait(self.inbox.send_away()).await)
    }

    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        // Reading the head makes this node notice a restore before it numbers anything.
        self.log.head().await?;
        loop {
            let mut batch = tokio::select! {
                biased;
                _ = guard.ended() => return Ok(()),
                batch = self.inbox.next_batch() => batch,
            };
            let sealed = self.commit(guard, &mut batch).await;
            let is_fenced = sealed.as_ref().is_err_and(Error::is_fenced);
            runtime::share_answers(batch, sealed);
            if is_fenced {
                return Ok(());
            }
        }
    }
}

fn drafts_of(batch: &Batch) -> Vec<&Draft> {
    batch.iter().flat_map(|job| &job.request).collect()
}

impl Task {
    /// Answers the publishes that it refuses, and returns the sealed form of each draft of the rest.
    async fn commit(&mut self, guard: &RoleGuard, batch: &mut Batch) -> Result<Vec<Bytes>, Error> {
        for _ in 0..=RENUMBERINGS_MAX {
            // Sequences jump when the log does. No sequence is above its envelope's position, so the end of the last
            // jump is above every sequence that a restore lost.
            self.last = self.last.max(self.log.jumps().last().0);
            // This comes before the copies, so that a creation that commits in between is not taken for another's.
            let mut creations = self.stored_inboxes(&drafts_of(batch)).await?;
            // An earlier append whose outcome was unknown may commit after this lookup. It then holds the sequences
            // that this one wants, so the log refuses this one, and the next round finds its envelopes.
            let mut sealed = self.stored_copies(&drafts_of(batch)).await?;
            for job in std::mem::take(batch) {
                match creations.admit(&job.request, |draft| sealed.contains_key(&draft.hash)) {
                    Ok(()) => batch.push(job),
                    Err(index) => {
                        job.answer(Err(Error::Envelope { index, cause: EnvelopeError::InboxExists }))
                    }
                }
            }
            let drafts = drafts_of(batch);
            let mut seen: HashSet<EnvelopeHash> = sealed.keys().copied().collect();
            let fresh = Vec::from_iter(drafts.iter().copied().filter(|draft| seen.insert(draft.hash)));
            match self.append(guard, &fresh).await {
                Ok(appended) => {
                    self.last += appended.len() as u64;
                    sealed.extend(fresh.iter().zip(appended).map(|(draft, new)| (draft.hash, new.bytes)));
                    return Ok(drafts.iter().map(|draft| sealed[&draft.hash].clone()).collect());
                }
                Err(Error::Refused(Refusal::StaleSequence { last, .. })) => self.last = last,
                Err(error) => return Err(error),
            }
        }
        Err(Error::Overloaded)
    }

    /// Those that exist, among the inboxes that the drafts create.
    async fn stored_inboxes(&self, drafts: &[&Draft]) -> Result<Creations, Error> {
        self.log.store()?;
        let creating = Vec::from_iter(drafts.iter().filter(|draft| draft.creates_inbox()));
        let mut stored = Vec::new();
        for part in creating.chunks(TOPICS_PER_QUERY_MAX) {
            let streams = Vec::from_iter(part.iter().map(|draft| stream_of(&draft.topic)));
            let newest = self.store.newest(&streams).await?.into_iter().zip(part);
            stored.extend(newest.filter_map(|(position, draft)| position.map(|_| draft.topic.clone())));
        }
        Ok(Creations::new(stored))
    }

    async fn stored_copies(&self, drafts: &[&Draft]) -> Result<HashMap<EnvelopeHash, Bytes>, Error> {
        let log = self.log.store()?;
        let hashes = Vec::from_iter(drafts.iter().map(|draft| draft.hash));
        let positions = self.store.copies(&hashes).await?;
        let found: BTreeMap<_, _> = positions
            .into_iter()
            .zip(hashes)
            .filter_map(|(position, hash)| Some((position?, hash)))
            .collect();
        if found.is_empty() {
            return Ok(HashMap::new());
        }
        // The copies are no larger than the drafts, for which the queue has made room.
        let copies = self.store.envelopes(&Vec::from_iter(found.keys().copied()), u32::MAX).await?;
        log.await_durable().await?;
        Ok(copies.iter().map(|copy| (found[&copy.position], copy.data.clone())).collect())
    }

    async fn append(&self, guard: &RoleGuard, drafts: &[&Draft]) -> Result<Vec<Sealed>, Error> {
        if drafts.is_empty() {
            return Ok(Vec::new());
        }
        let updates = Vec::from_iter(drafts.iter().filter_map(|draft| draft.identity_update.as_ref()));
        let changes = addresses::changes(&self.log, &updates).await?;
        let sealed = self.seal(drafts).await?;
        let ids = drafts.iter().map(|draft| draft.hash.event_id(Uuid::new_v4()));
        let write = appending(sealed.iter().zip(ids))?.with_state(changes)?;
        self.appender.write(Some(guard), write).await?;
        Ok(sealed)
    }

    async fn seal(&self, drafts: &[&Draft]) -> Result<Vec<Sealed>, Error> {
        let (originator, signer, now) = (self.originator, self.signer.clone(), self.log.now());
        let numbered = drafts.iter().copied().cloned().zip(self.last + 1..);
        in_parallel(numbered.collect(), move |(draft, sequence)| {
            let origin = Origin { originator, sequence: *sequence, expires: draft.expiry(now) };
            Sealed {
                topic: draft.topic.clone(),
                origin,
                bytes: signer.seal(&draft.payer_envelope, origin, now),
            }
        })
        .await
    }
}
