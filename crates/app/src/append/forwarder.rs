//! Takes this node's waiting writes, as one batch, to the writer, on whichever node that is. The next batch waits
//! for the answer, so writes are decided in the order they were queued.

use leat_domain::cluster::Role;
use leat_domain::{Position, Written};
use tokio::sync::Mutex;

use super::writer::{CommitBatch, WriteRequest, Writer};
use super::{BATCH_BYTES, Outcome};
use crate::runtime::{self, Cluster, Holder, Inbox, Job, Owner, Queue, Repeat, Stage};
use crate::{Error, Log};

type Queued = Job<WriteRequest, Written>;

struct Forwarder {
    cluster: Cluster,
    log: Log,
    writer: Writer,
}

pub(super) fn start(cluster: &Cluster, log: Log, writer: Writer) -> Queue<WriteRequest, Written> {
    let (queue, inbox) = runtime::queue(cluster.memory(), Holder::Writes, BATCH_BYTES);
    let forwarder = Forwarder { cluster: cluster.clone(), log, writer };
    cluster.tasks().spawn(Stage::Process, "forwarder", forwarder.run(inbox));
    queue
}

impl Forwarder {
    async fn run(self, mut inbox: Inbox<WriteRequest, Written>) {
        loop {
            // The tries follow one another, so this lock is never contended. It lets each of them change the batch.
            let batch = Mutex::new(inbox.next_batch().await);
            let attempt = |owner: Owner| async { self.try_batch(owner, &mut *batch.lock().await).await };
            let outcomes = self.cluster.with_owner(&Role::Writer, Repeat::IfUnanswered, attempt).await;
            let batch = batch.into_inner().into_iter();
            match outcomes {
                Ok(outcomes) => batch.zip(outcomes).for_each(|(queued, outcome)| answer(queued, outcome)),
                Err(error) => batch.for_each(|queued| answer(queued, Err(error.clone()))),
            }
        }
    }

    /// Sends the batch once, and returns an outcome for each write that is still in `batch` afterwards. Writes that are
    /// abandoned, or that may not be sent again, are removed.
    async fn try_batch(&self, owner: Owner, batch: &mut Vec<Queued>) -> Result<Vec<Outcome>, Error> {
        batch.retain(|queued| !queued.is_abandoned());
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let head = self.log.tail().commit().position;
        let requests = batch.iter().map(|queued| queued.request.clone()).collect();
        let outcomes = tokio::select! {
            biased;
            outcomes = owner.call(&self.writer, CommitBatch(requests)) => outcomes,
            () = abandoned(batch) => return Ok(Vec::new()),
        };
        if let Err(Error::Unanswered(cause)) = &outcomes {
            prepare_second_tries(batch, head, cause);
        }
        outcomes
    }
}

/// Completes once every caller has given up.
async fn abandoned(batch: &mut [Queued]) {
    for queued in batch {
        queued.abandoned().await;
    }
}

/// Records the unanswered try on each write. Those that may not be sent again are removed and answered.
fn prepare_second_tries(batch: &mut Vec<Queued>, head: Position, cause: &str) {
    for queued in batch.extract_if(.., |queued| !queued.request.earlier.add(&queued.request.write, head)) {
        answer(queued, Err(Error::OutcomeUnknown(cause.to_owned())));
    }
}

/// Answers the caller. A failed retry does not prove that the first try failed, so its error can become
/// `OutcomeUnknown`.
fn answer(queued: Queued, outcome: Outcome) {
    let earlier = queued.request.earlier;
    queued.answer(outcome.map_err(|error| {
        let refusal = if let Error::Refused(refusal) = &error { Some(refusal) } else { None };
        if earlier.leave_doubt(refusal) && !matches!(error, Error::OutcomeUnknown(_)) {
            Error::OutcomeUnknown("the node that was writing it failed".into())
        } else {
            error
        }
    }));
}
