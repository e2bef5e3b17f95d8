//! `AppendBatches` calls that are kept open for single appends, since opening a call costs as much as the append.
//!
//! A call carries one append at a time: a refusal ends the call, and must not affect other appends.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{Client, Error, ErrorKind, Result, Results, pb};

/// A call takes appends for this long, and ends by itself after twice that. So an idle client holds no call,
/// and a load balancer that spreads calls keeps getting new ones.
const USEFUL_LIFE: Duration = Duration::from_secs(1);
const IDLE_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct AppendCalls(Mutex<Vec<OpenCall>>);

struct OpenCall {
    requests: mpsc::UnboundedSender<Bytes>,
    responses: Results<pb::AppendBatchesResponse>,
    opened: Instant,
}

impl AppendCalls {
    /// One try. Dropping the future ends its call, and so withdraws the append.
    pub async fn append(&self, client: &Client, request: Bytes) -> Result<pb::AppendBatchesResponse> {
        let idle = std::iter::from_fn(|| self.idle().pop()).find_map(OpenCall::if_usable);
        let mut call = idle.unwrap_or_else(|| OpenCall::open(client));
        _ = call.requests.send(request);
        let ended = || Error::unanswered(ErrorKind::Unavailable, "the call ended without an answer");
        let response = call.responses.try_next().await?.ok_or_else(ended)?;
        let mut idle = self.idle();
        if idle.len() < IDLE_MAX {
            idle.push(call);
        }
        Ok(response)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<OpenCall>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl OpenCall {
    fn open(client: &Client) -> Self {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let opened = Instant::now();
        let outgoing =
            UnboundedReceiverStream::new(outgoing).take_until(sleep_until(opened + 2 * USEFUL_LIFE));
        Self { requests, responses: client.open("AppendBatches", None, outgoing.boxed()), opened }
    }

    /// Between appends, anything that the server sends means that the call has ended.
    fn if_usable(mut self) -> Option<Self> {
        let is_usable = self.opened.elapsed() < USEFUL_LIFE && self.responses.next().now_or_never().is_none();
        is_usable.then_some(self)
    }
}
