//! Wakes live readers a few at a time, in the order that they became due.
//!
//! Woken all at once, a thousand readers would stand between the scheduler and the next append, and each would
//! then get every commit in a message of its own. This way other work passes between them, and a reader takes
//! together all that was committed while it waited.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Notify, mpsc};

const READERS_PER_TURN: usize = 16;

/// What one reader waits on.
#[derive(Default)]
pub(super) struct Bell {
    is_queued: AtomicBool,
    ringing: Notify,
}

impl Bell {
    /// A ring that nobody waited for is kept, so this can resolve with nothing new.
    pub async fn rung(&self) {
        self.ringing.notified().await;
    }
}

/// A bell is in the queue once at most, which bounds it.
pub(super) struct Ringer(mpsc::UnboundedSender<Arc<Bell>>);

impl Ringer {
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (queue, mut inbox) = mpsc::unbounded_channel::<Arc<Bell>>();
        let task = async move {
            let mut bells = Vec::new();
            while inbox.recv_many(&mut bells, READERS_PER_TURN).await > 0 {
                for bell in bells.drain(..) {
                    bell.is_queued.store(false, SeqCst);
                    bell.ringing.notify_one();
                }
                if !inbox.is_empty() {
                    tokio::task::yield_now().await;
                }
            }
        };
        (Self(queue), task)
    }

    pub fn ring(&self, bell: &Arc<Bell>) {
        if !bell.is_queued.swap(true, SeqCst) {
            _ = self.0.send(bell.clone());
        }
    }
}
