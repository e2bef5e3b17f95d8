//! A queue of requests to one task, each with a lease of memory. The task takes all that is waiting as a batch, with
//! no timer.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::{Holder, Lease, Memory};
use crate::Error;

/// Only memory limits the requests in a queue. They are counted so that [`Queue::flush`] can wait for all of them.
const UNANSWERED_MAX: u32 = u32::MAX >> 3;

/// For requests of type `T`, whose answers are of type `R`. A batch takes no further request once it has `batch_bytes`.
pub(crate) fn queue<T, R>(memory: &Memory, holder: Holder, batch_bytes: usize) -> (Queue<T, R>, Inbox<T, R>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let unanswered = Arc::new(Semaphore::new(UNANSWERED_MAX as usize));
    (Queue { sender, unanswered, memory: memory.clone(), holder }, Inbox { receiver, batch_bytes })
}

/// The callers' end.
pub(crate) struct Queue<T, R> {
    /// Bounded by the requests' leases.
    sender: mpsc::UnboundedSender<Job<T, R>>,
    unanswered: Arc<Semaphore>,
    memory: Memory,
    holder: Holder,
}

/// Room in the queue for one request.
pub(crate) struct Reservation<'a, T, R> {
    queue: &'a Queue<T, R>,
    room: Room,
}

struct Room {
    lease: Lease,
    _unanswered: OwnedSemaphorePermit,
}

/// A queued request. Dropping this withdraws the request, unless the task has taken it already.
pub(crate) struct Pending<R>(oneshot::Receiver<Result<R, Error>>);

/// The task's end.
pub(crate) struct Inbox<T, R> {
    receiver: mpsc::UnboundedReceiver<Job<T, R>>,
    batch_bytes: usize,
}

/// A request as the task has it. It keeps its room until it is answered.
pub(crate) struct Job<T, R> {
    pub request: T,
    reply: oneshot::Sender<Result<R, Error>>,
    room: Room,
}

impl<T, R> Clone for Queue<T, R> {
    fn clone(&self) -> Self {
        Self {
            sender: self.sender.clone(),
            unanswered: self.unanswered.clone(),
            memory: self.memory.clone(),
            holder: self.holder,
        }
    }
}

impl<T, R> Queue<T, R> {
    /// Callers get their room in the order that they asked for it. A request that is larger than its holder's limit
    /// is in memory already, so it is not refused: it waits until it can have all of that limit.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation<'_, T, R>, Error> {
        let lease = self.memory.lease(self.holder, bytes.clamp(1, self.memory.limit(self.holder))).await;
        self.reserve_with(lease.map_err(|_| Error::Overloaded)?).await
    }

    /// Takes room without waiting, for a request that has waited in another queue. That one keeps its lease until
    /// this request is answered, so a second wait might never end.
    pub async fn reserve_at_once(&self, bytes: usize) -> Result<Reservation<'_, T, R>, Error> {
        self.reserve_with(self.memory.charge(self.holder, bytes)).await
    }

    async fn reserve_with(&self, lease: Lease) -> Result<Reservation<'_, T, R>, Error> {
        let permit = self.unanswered.clone().acquire_owned().await.map_err(|_| Error::ShuttingDown)?;
        Ok(Reservation { queue: self, room: Room { lease, _unanswered: permit } })
    }

    /// Queues the request, and waits for its answer.
    pub async fn ask(&self, request: T, bytes: usize) -> Result<R, Error> {
        self.reserve(bytes).await?.send(request)?.answer().await
    }

    /// Waits until every request that is queued now has its answer.
    pub async fn flush(&self) {
        _ = self.unanswered.acquire_many(UNANSWERED_MAX).await;
    }
}

impl<T, R> Reservation<'_, T, R> {
    pub fn send(self, request: T) -> Result<Pending<R>, Error> {
        let (reply, answer) = oneshot::channel();
        let job = Job { request, reply, room: self.room };
        self.queue.sender.send(job).map_err(|_| Error::ShuttingDown)?;
        Ok(Pending(answer))
    }
}

impl<R> Pending<R> {
    pub async fn answer(self) -> Result<R, Error> {
        self.0.await.unwrap_or_else(|_| Err(Error::OutcomeUnknown("the task that had it stopped".into())))
    }
}

impl<T, R> Inbox<T, R> {
    /// At least one request that is still wanted, in the order that they were queued. Cancel-safe.
    pub async fn next_batch(&mut self) -> Vec<Job<T, R>> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while bytes < self.batch_bytes {
            let job = match self.receiver.try_recv() {
                Ok(job) => job,
                Err(_) if batch.is_empty() => self.next().await,
                Err(_) => break,
            };
            if !job.is_abandoned() {
                bytes += job.room.lease.bytes();
                batch.push(job);
            }
        }
        batch
    }

    /// For a task whose role is with another node: tells each caller to look for the owner.
    pub async fn send_away(&mut self) -> Infallible {
        loop {
            self.next().await.answer(Err(Error::moved()));
        }
    }

    async fn next(&mut self) -> Job<T, R> {
        match self.receiver.recv().await {
            Some(job) => job,
            None => std::future::pending().await,
        }
    }
}

/// Answers the requests still queued with `ShuttingDown`, which tells their callers that nothing was done.
impl<T, R> Drop for Inbox<T, R> {
    fn drop(&mut self) {
        self.receiver.close();
        while let Ok(job) = self.receiver.try_recv() {
            job.answer(Err(Error::ShuttingDown));
        }
    }
}

impl<T, R> Job<T, R> {
    pub fn answer(self, answer: Result<R, Error>) {
        // This fails only if the caller has given up.
        _ = self.reply.send(answer);
    }

    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    /// Resolves once the caller has given up.
    pub async fn abandoned(&mut self) {
        self.reply.closed().await;
    }
}

/// Answers a batch of jobs whose requests are lists. `results` has one result for each item, over all jobs in order.
pub(crate) fn share_answers<T, R>(jobs: Vec<Job<Vec<T>, Vec<R>>>, results: Result<Vec<R>, Error>) {
    let mut results = results.map(Vec::into_iter);
    for job in jobs {
        let share = match &mut results {
            Ok(results) => Ok(results.take(job.request.len()).collect()),
            Err(error) => Err(error.clone()),
        };
        job.answer(share);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of_ten_bytes() -> (Queue<char, ()>, Inbox<char, ()>) {
        queue(&Memory::new(80), Holder::Writes, 4)
    }

    async fn send(queue: &Queue<char, ()>, request: char, bytes: usize) -> Result<Pending<()>, Error> {
        queue.reserve(bytes).await?.send(request)
    }

    fn requests(batch: &[Job<char, ()>]) -> String {
        batch.iter().map(|job| job.request).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_ends_at_its_size_and_leaves_out_what_was_withdrawn() {
        let (queue, mut inbox) = queue_of_ten_bytes();
        let mut pending = Vec::new();
        for request in "abcd".chars() {
            pending.push(send(&queue, request, 2).await.unwrap());
        }
        pending.remove(1);
        assert_eq!(requests(&inbox.next_batch().await), "ac");
        assert_eq!(requests(&inbox.next_batch().await), "d");
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_keeps_its_room_until_it_is_answered() {
        let (queue, mut inbox) = queue_of_ten_bytes();
        let oversized = send(&queue, 'a', 1_000).await.unwrap();
        let batch = inbox.next_batch().await;
        assert_eq!(send(&queue, 'b', 1).await.err(), Some(Error::Overloaded));
        batch.into_iter().for_each(|job| job.answer(Ok(())));
        assert_eq!(oversized.answer().await, Ok(()));
        assert!(send(&queue, 'b', 1).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn when_the_task_stops_only_what_it_had_taken_is_in_doubt() {
        let (queue, mut inbox) = queue_of_ten_bytes();
        let taken = send(&queue, 'a', 4).await.unwrap();
        let waiting = send(&queue, 'b', 4).await.unwrap();
        drop(inbox.next_batch().await);
        drop(inbox);
        assert!(matches!(taken.answer().await, Err(Error::OutcomeUnknown(_))));
        assert_eq!(waiting.answer().await, Err(Error::ShuttingDown));
    }
}
