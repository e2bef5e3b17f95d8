//! Wakes live readers a few at a time, in the order that they became due.
//!
//! Woken all at once, a thousand readers would delay the next append, and each would then get every commit in a
//! message of its own. This way other work runs between them, and a reader takes together all that was committed
//! while it waited.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Notify, mpsc};

const READERS_PER_TURN: usize = 16;

/// What one reader waits on.
#[derive(Default)]
pub(super) struct ReaderWaker {
    is_queued: AtomicBool,
    notify: Notify,
}

impl ReaderWaker {
    /// A wake-up that nobody waited for is kept, so this can resolve with nothing new.
    pub async fn woken(&self) {
        self.notify.notified().await;
    }
}

/// Each reader is in the queue at most once, which bounds the queue.
pub(super) struct WakeQueue(mpsc::UnboundedSender<Arc<ReaderWaker>>);

impl WakeQueue {
    /// The queue, and the task that works through it.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (queue, mut inbox) = mpsc::unbounded_channel::<Arc<ReaderWaker>>();
        let task = async move {
            let mut wakers = Vec::new();
            while inbox.recv_many(&mut wakers, READERS_PER_TURN).await > 0 {
                for waker in wakers.drain(..) {
                    waker.is_queued.store(false, SeqCst);
                    waker.notify.notify_one();
                }
                if !inbox.is_empty() {
                    tokio::task::yield_now().await;
                }
            }
        };
        (Self(queue), task)
    }

    pub fn push(&self, waker: &Arc<ReaderWaker>) {
        if !waker.is_queued.swap(true, SeqCst) {
            _ = self.0.send(waker.clone());
        }
    }
}
