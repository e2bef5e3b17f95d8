//! A queue of requests to one task, bounded in bytes. The task takes all that is waiting as a batch, with no timer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use crate::Error;

/// After waiting this long for room, a request is refused.
const ROOM_WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) struct QueueLimits {
    /// For all requests that have no answer yet. A larger request waits until it can have the queue to itself.
    pub queue_bytes: u32,
    /// A batch takes no further request once it is this large.
    pub batch_bytes: usize,
}

/// For requests of type `T`, whose answers are of type `R`.
pub(crate) fn queue<T, R>(limits: QueueLimits) -> (Queue<T, R>, Inbox<T, R>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let room = Arc::new(Semaphore::new(limits.queue_bytes as usize));
    let queue = Queue { sender, room, bytes_max: limits.queue_bytes };
    (queue, Inbox { receiver, batch_bytes: limits.batch_bytes })
}

/// The callers' end.
pub(crate) struct Queue<T, R> {
    /// Bounded by `room`.
    sender: mpsc::UnboundedSender<Job<T, R>>,
    room: Arc<Semaphore>,
    bytes_max: u32,
}

/// Room in the queue for one request.
pub(crate) struct Reservation<'a, T, R> {
    queue: &'a Queue<T, R>,
    room: OwnedSemaphorePermit,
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
    room: OwnedSemaphorePermit,
}

impl<T, R> Clone for Queue<T, R> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), room: self.room.clone(), bytes_max: self.bytes_max }
    }
}

impl<T, R> Queue<T, R> {
    /// Callers get their room in the order that they asked for it.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation<'_, T, R>, Error> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).clamp(1, self.bytes_max);
        match timeout(ROOM_WAIT_MAX, self.room.clone().acquire_many_owned(bytes)).await {
            Ok(Ok(room)) => Ok(Reservation { queue: self, room }),
            Ok(Err(_)) | Err(_) => Err(Error::Overloaded),
        }
    }

    /// Queues the request, and waits for its answer.
    pub async fn ask(&self, request: T, bytes: usize) -> Result<R, Error> {
        self.reserve(bytes).await?.send(request)?.answer().await
    }

    /// Waits until every request that is queued now has its answer.
    pub async fn flush(&self) {
        _ = self.room.acquire_many(self.bytes_max).await;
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
                bytes += job.room.num_permits();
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

    const LIMITS: QueueLimits = QueueLimits { queue_bytes: 10, batch_bytes: 4 };

    async fn send(queue: &Queue<char, ()>, request: char, bytes: usize) -> Result<Pending<()>, Error> {
        queue.reserve(bytes).await?.send(request)
    }

    fn requests(batch: &[Job<char, ()>]) -> String {
        batch.iter().map(|job| job.request).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_batch_ends_at_its_size_and_leaves_out_what_was_withdrawn() {
        let (queue, mut inbox) = queue(LIMITS);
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
        let (queue, mut inbox) = queue(LIMITS);
        let oversized = send(&queue, 'a', 1_000).await.unwrap();
        let batch = inbox.next_batch().await;
        assert_eq!(send(&queue, 'b', 1).await.err(), Some(Error::Overloaded));
        batch.into_iter().for_each(|job| job.answer(Ok(())));
        assert_eq!(oversized.answer().await, Ok(()));
        assert!(send(&queue, 'b', 1).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn when_the_task_stops_only_what_it_had_taken_is_in_doubt() {
        let (queue, mut inbox) = queue(LIMITS);
        let taken = send(&queue, 'a', 4).await.unwrap();
        let waiting = send(&queue, 'b', 4).await.unwrap();
        drop(inbox.next_batch().await);
        drop(inbox);
        assert!(matches!(taken.answer().await, Err(Error::OutcomeUnknown(_))));
        assert_eq!(waiting.answer().await, Err(Error::ShuttingDown));
    }
}
