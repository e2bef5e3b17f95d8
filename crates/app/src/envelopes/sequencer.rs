//! Publishing. One task, on one node, numbers the envelopes, signs them and appends them, so sequences commit in order.

use std::sync::Arc;

use bytes::Bytes;
use leat_domain::cluster::Role;
use leat_domain::envelope::{
    ENVELOPE_BYTES_MAX, EnvelopeError, MESSAGE_BYTES_MAX, SEAL_BYTES_MAX, Sealed, Submission, VectorCursor,
};
use leat_domain::{Origin, Refusal};
use serde::{Deserialize, Serialize};

use super::{Envelopes, append, in_parallel};
use crate::append::ReservedAppender;
use crate::ports::EnvelopeSigner;
use crate::runtime::{
    self, Call, Candidate, Cluster, Holder, Inbox, Job, Queue, RoleError, RoleGuard, RoleTask, Stage,
};
use crate::{Caller, Error, Log};

const PUBLISH_ENVELOPES_MAX: usize = 50_000;
const BATCH_BYTES: usize = 1 << 20;
/// How often a batch is numbered again because the log already has its sequences.
const RENUMBERINGS_MAX: usize = 8;

/// Payer envelopes, each with its decoded form.
type Publication = Vec<(Bytes, Submission)>;
pub(super) type Sequencer = Queue<Publication, Vec<Bytes>>;

/// A retry would get new sequences and store duplicates, so a call that may have been stored is never repeated.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Publish {
    originator: u32,
    envelopes: Vec<Bytes>,
}

impl Call for Publish {
    const NAME: &'static str = "publish";
    type Service = Envelopes;
    type Reply = Vec<Bytes>;

    fn role(&self) -> Role {
        Role::Sequencer(self.originator)
    }

    async fn answer(self, service: &Envelopes) -> Result<Vec<Bytes>, Error> {
        let room = service.sequencer.reserve(check_size(&self.envelopes)?).await?;
        let submissions = service.examine(self.envelopes.clone()).await?;
        room.send(self.envelopes.into_iter().zip(submissions).collect())?.answer().await
    }
}

impl Envelopes {
    /// Stores all of the payer envelopes or none, and returns them sealed, once they are readable.
    pub async fn publish(&self, _caller: &Caller, envelopes: Vec<Bytes>) -> Result<Vec<Bytes>, Error> {
        check_size(&envelopes)?;
        self.check_payer(&envelopes[0]).await?;
        self.log.check_ready()?;
        self.cluster.call(self, Publish { originator: self.originator, envelopes }).await
    }

    async fn examine(&self, envelopes: Vec<Bytes>) -> Result<Vec<Submission>, Error> {
        let signer = self.signer.clone();
        let opened = in_parallel(envelopes, move |envelope| signer.open(envelope)).await?;
        let depends = |submission: &Submission| submission.depends_on != VectorCursor::default();
        let stored = match opened.iter().flatten().any(depends) {
            true => self.store()?.frontier().await?.newest,
            false => VectorCursor::default(),
        };
        let mut payer = None;
        let mut check = |submission: Submission| {
            submission.check(self.originator, &stored, *payer.get_or_insert(submission.payer))?;
            Ok(submission)
        };
        let checked = opened.into_iter().map(|opened| opened.and_then(&mut check)).enumerate();
        checked.map(|(index, outcome)| outcome.map_err(|cause| Error::Envelope { index, cause })).collect()
    }
}

/// Checks the size limits, and returns an upper bound on the size of the answer.
fn check_size(envelopes: &[Bytes]) -> Result<usize, Error> {
    let count = envelopes.len();
    if !(1..=PUBLISH_ENVELOPES_MAX).contains(&count) {
        let cause = format!("the batch has {count} envelopes, and must have 1 to {PUBLISH_ENVELOPES_MAX}");
        return Err(Error::InvalidRequest(cause));
    }
    if let Some(index) = envelopes.iter().position(|envelope| envelope.len() > ENVELOPE_BYTES_MAX) {
        let cause = EnvelopeError::Malformed(format!("it is over the limit of {ENVELOPE_BYTES_MAX} bytes"));
        return Err(Error::Envelope { index, cause });
    }
    match envelopes.iter().map(|envelope| envelope.len() + SEAL_BYTES_MAX).sum() {
        bytes @ ..=MESSAGE_BYTES_MAX => Ok(bytes),
        _ => Err(Error::InvalidRequest(format!(
            "once signed, the batch would not fit in an answer of {MESSAGE_BYTES_MAX} bytes; split it"
        ))),
    }
}

pub(super) fn start(
    originator: u32,
    cluster: &Cluster,
    log: Log,
    appender: ReservedAppender,
    signer: Arc<dyn EnvelopeSigner>,
) -> Sequencer {
    // Not as writes: the envelopes keep their room while their write waits for its own.
    let (queue, inbox) = runtime::queue(cluster.memory(), Holder::Requests, BATCH_BYTES);
    let task = Task { originator, log, appender, inbox, signer, last: 0 };
    cluster.spawn_role(Stage::Writing, Role::Sequencer(originator), task);
    queue
}

struct Task {
    originator: u32,
    log: Log,
    appender: ReservedAppender,
    inbox: Inbox<Publication, Vec<Bytes>>,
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
            let batch = tokio::select! {
                biased;
                _ = guard.ended() => return Ok(()),
                batch = self.inbox.next_batch() => batch,
            };
            let sealed = self.commit(guard, &batch).await;
            let is_fenced = sealed.as_ref().is_err_and(Error::is_fenced);
            runtime::share_answers(
                batch,
                sealed.map(|all| all.into_iter().map(|sealed| sealed.bytes).collect()),
            );
            if is_fenced {
                return Ok(());
            }
        }
    }
}

impl Task {
    async fn commit(
        &mut self,
        guard: &RoleGuard,
        batch: &[Job<Publication, Vec<Bytes>>],
    ) -> Result<Vec<Sealed>, Error> {
        for _ in 0..=RENUMBERINGS_MAX {
            // Sequences jump when the log does. No sequence is above its envelope's position, so the end of the last
            // jump is above every sequence that a restore lost.
            self.last = self.last.max(self.log.jumps().last().0);
            let sealed = self.seal(batch).await?;
            match append(&self.appender, guard, &sealed).await {
                Ok(()) => {
                    self.last += sealed.len() as u64;
                    return Ok(sealed);
                }
                Err(Error::Refused(Refusal::StaleSequence { last, .. })) => self.last = last,
                Err(error) => return Err(error),
            }
        }
        Err(Error::Overloaded)
    }

    async fn seal(&self, batch: &[Job<Publication, Vec<Bytes>>]) -> Result<Vec<Sealed>, Error> {
        let (originator, signer, now) = (self.originator, self.signer.clone(), self.log.now());
        let numbered = batch.iter().flat_map(|job| job.request.clone()).zip(self.last + 1..);
        in_parallel(numbered.collect(), move |((envelope, submission), sequence)| {
            let origin = Origin { originator, sequence: *sequence, expires: submission.expiry(now) };
            Sealed { topic: submission.topic.clone(), origin, bytes: signer.seal(envelope, origin, now) }
        })
        .await
    }
}
