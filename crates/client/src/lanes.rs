//! `AppendBatches` calls that are kept open for single appends, since opening a call costs as much as the append.
//!
//! A lane carries one append at a time, so that a refusal, which ends it, touches no other.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{Client, Error, ErrorKind, Result, Results, pb};

/// A lane takes appends for this long, and ends by itself after twice that. So an idle client holds no call,
/// and a balancer of calls still has some to spread.
const USEFUL_LIFE: Duration = Duration::from_secs(1);
const IDLE_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct Lanes(Mutex<Vec<Lane>>);

struct Lane {
    requests: mpsc::UnboundedSender<Bytes>,
    responses: Results<pb::AppendBatchesResponse>,
    opened: Instant,
}

impl Lanes {
    /// One try. Dropping it ends its lane, and so withdraws the append.
    pub async fn append(&self, client: &Client, request: Bytes) -> Result<pb::AppendBatchesResponse> {
        let idle = std::iter::from_fn(|| self.idle().pop()).find_map(Lane::if_usable);
        let mut lane = idle.unwrap_or_else(|| Lane::open(client));
        _ = lane.requests.send(request);
        let ended = || Error::unanswered(ErrorKind::Unavailable, "the call ended without an answer");
        let response = lane.responses.try_next().await?.ok_or_else(ended)?;
        let mut idle = self.idle();
        if idle.len() < IDLE_MAX {
            idle.push(lane);
        }
        Ok(response)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Lane>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Lane {
    fn open(client: &Client) -> Self {
        let ((requests, outgoing), opened) = (mpsc::unbounded_channel(), Instant::now());
        let outgoing =
            UnboundedReceiverStream::new(outgoing).take_until(sleep_until(opened + 2 * USEFUL_LIFE));
        Self { requests, responses: client.open("AppendBatches", None, outgoing.boxed()), opened }
    }

    /// Between appends, anything from the server is the end of the call.
    fn if_usable(mut self) -> Option<Self> {
        (self.opened.elapsed() < USEFUL_LIFE && self.responses.next().now_or_never().is_none())
            .then_some(self)
    }
}
