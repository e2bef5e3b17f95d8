//! Publishing. One task, on one node, numbers the envelopes, signs them and appends them, so sequences commit in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leat_domain::cluster::Role;
use leat_domain::envelope::{
    EnvelopeError, MESSAGE_BYTES_MAX, SEAL_BYTES_MAX, Sealed, Submission, VectorCursor,
};
use leat_domain::{EVENT_BYTES_MAX, Origin, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::{Envelopes, append, in_parallel};
use crate::cluster::{Place, Tenure};
use crate::ports::Notary;
use crate::{Answer, Caller, Error, Log, Reply, Request};

/// Sealed, an envelope must still be an event that the log takes.
pub(super) const ENVELOPE_BYTES_MAX: usize = EVENT_BYTES_MAX - 1_024;
const PUBLISH_ENVELOPES_MAX: usize = 50_000;
/// Past this, publishers wait.
const QUEUE_BYTES_MAX: usize = 64 << 20;
const QUEUE_WAIT_MAX: Duration = Duration::from_secs(30);
/// A round takes no further request once it is this heavy.
const ROUND_BYTES_MAX: usize = 1 << 20;
/// How often a round is numbered again because the log already has its sequences.
const RENUMBERINGS_MAX: usize = 8;

#[derive(Clone)]
pub(super) struct Sequencer {
    room: Arc<Semaphore>,
    /// Bounded by `room`.
    queue: mpsc::UnboundedSender<Publication>,
}

struct Publication {
    envelopes: Vec<(Bytes, Submission)>,
    reply: oneshot::Sender<Result<Vec<Bytes>, Error>>,
    room: OwnedSemaphorePermit,
}

impl Envelopes {
    /// Stores all of the payer envelopes or none, and returns them sealed, once they are readable.
    pub async fn publish(&self, _caller: &Caller, envelopes: Vec<Bytes>) -> Result<Vec<Bytes>, Error> {
        check_size(&envelopes)?;
        self.check_payer(&envelopes[0]).await?;
        let (originator, log) = (self.originator, &self.log);
        let mut search = log.cluster().search(Role::Sequencer(originator));
        loop {
            log.check_ready()?;
            let answer = match search.next().await? {
                Place::Here => self.publish_here(originator, envelopes.clone()).await,
                Place::There(peer) => {
                    peer.ask(Request::Publish { originator, envelopes: envelopes.clone() }).await
                }
            };
            // A second try would be numbered anew, so one that may have gone in is never repeated.
            if !search.has_missed(&answer) {
                let Reply::Sealed(sealed) = answer? else { return Err(Error::misanswered()) };
                return Ok(sealed);
            }
        }
    }

    pub(crate) async fn publish_here(&self, originator: u32, envelopes: Vec<Bytes>) -> Answer {
        if originator != self.originator {
            return Err(Error::moved());
        }
        let weight = check_size(&envelopes)?;
        let room = timeout(QUEUE_WAIT_MAX, self.sequencer.room.clone().acquire_many_owned(weight)).await;
        let Ok(Ok(room)) = room else { return Err(Error::Overloaded) };
        let submissions = self.examine(envelopes.clone()).await?;
        let (reply, outcome) = oneshot::channel();
        let publication =
            Publication { envelopes: envelopes.into_iter().zip(submissions).collect(), reply, room };
        self.sequencer.queue.send(publication).map_err(|_| Error::ShuttingDown)?;
        outcome
            .await
            .unwrap_or_else(|_| Err(Error::OutcomeUnknown("the sequencer stopped".into())))
            .map(Reply::Sealed)
    }

    async fn examine(&self, envelopes: Vec<Bytes>) -> Result<Vec<Submission>, Error> {
        let notary = self.notary.clone();
        let opened = in_parallel(envelopes, move |envelope| notary.open(envelope)).await?;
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

/// The size of the answer, at most.
fn check_size(envelopes: &[Bytes]) -> Result<u32, Error> {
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
        bytes @ ..=MESSAGE_BYTES_MAX => Ok(bytes as u32),
        _ => Err(Error::InvalidRequest(format!(
            "once signed, the batch would not fit in an answer of {MESSAGE_BYTES_MAX} bytes; split it"
        ))),
    }
}

impl Sequencer {
    pub fn start(originator: u32, log: Log, notary: Arc<dyn Notary>) -> Self {
        let (queue, inbox) = mpsc::unbounded_channel();
        tokio::spawn(Task { originator, log, notary, last: 0 }.run(inbox));
        Self { room: Arc::new(Semaphore::new(QUEUE_BYTES_MAX)), queue }
    }
}

struct Task {
    originator: u32,
    log: Log,
    notary: Arc<dyn Notary>,
    /// A guess: the log refuses a sequence that is taken, and its refusal names the true one.
    last: u64,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Publication>) {
        let (cluster, role) = (self.log.cluster().clone(), Role::Sequencer(self.originator));
        let refuse = |publication: Publication, error: Error| _ = publication.reply.send(Err(error));
        while !inbox.is_closed()
            && let Some(tenure) = cluster.stand_by(&role, &mut inbox, refuse).await
        {
            self.serve(&tenure, &mut inbox).await;
        }
    }

    /// Returns when the role is lost or no longer wanted.
    async fn serve(&mut self, tenure: &Tenure, inbox: &mut mpsc::UnboundedReceiver<Publication>) {
        loop {
            let first = tokio::select! {
                biased;
                _ = tenure.lost() => return,
                () = self.log.cluster().leaving() => return,
                next = inbox.recv() => if let Some(next) = next { next } else { return },
            };
            let mut bytes = first.room.num_permits();
            let mut round = vec![first];
            while bytes < ROUND_BYTES_MAX
                && let Ok(next) = inbox.try_recv()
            {
                bytes += next.room.num_permits();
                round.push(next);
            }
            let mut outcome = self.commit(tenure, &round).await.map(Vec::into_iter);
            for Publication { envelopes, reply, .. } in round {
                _ = reply.send(match &mut outcome {
                    Ok(sealed) => Ok(sealed.take(envelopes.len()).map(|sealed| sealed.bytes).collect()),
                    Err(error) => Err(error.clone()),
                });
            }
            if outcome.is_err_and(|error| error.is_fenced()) {
                return;
            }
        }
    }

    async fn commit(&mut self, tenure: &Tenure, round: &[Publication]) -> Result<Vec<Sealed>, Error> {
        for _ in 0..=RENUMBERINGS_MAX {
            let sealed = self.seal(round).await?;
            match append(&self.log, tenure, &sealed).await {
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

    async fn seal(&self, round: &[Publication]) -> Result<Vec<Sealed>, Error> {
        let (originator, notary, now) = (self.originator, self.notary.clone(), self.log.now());
        let numbered =
            round.iter().flat_map(|publication| publication.envelopes.clone()).zip(self.last + 1..);
        in_parallel(numbered.collect(), move |((envelope, submission), sequence)| {
            let origin = Origin { originator, sequence: *sequence, expires: submission.expiry(now) };
            Sealed { topic: submission.topic.clone(), origin, bytes: notary.seal(envelope, origin, now) }
        })
        .await
    }
}
