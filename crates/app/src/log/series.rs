//! One caller's writes, stored one after another.

use std::future::pending;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use leat_domain::{Write, Written};

use super::Log;
use crate::{Caller, Error, let_woken_task_start};

impl Log {
    /// A write is queued only once the one before it is stored, so the first failure leaves no later one in the
    /// log. While one is being stored, the next is read and the committer may plan it.
    pub fn write_series<E: From<Error>>(
        self,
        caller: Caller,
        writes: impl Stream<Item = Result<Write, E>>,
    ) -> impl Stream<Item = Result<Written, E>> {
        let writes = Box::pin(writes.map_ok(Arc::new).peekable());
        stream::try_unfold((self, caller, writes), |(log, caller, mut writes)| async move {
            let write = tokio::select! {
                biased;
                () = log.closing() => Err(Error::ShuttingDown.into()),
                write = writes.try_next() => write,
            };
            let Some(write) = write? else { return Ok(None) };
            let queued = log.submit(&caller, write.clone()).await?;
            let look_ahead = async {
                let_woken_task_start().await;
                if let Some(Ok(next)) = writes.as_mut().peek().await
                    && log.admit(&caller, next).is_ok()
                {
                    log.0.committer.foresee(&write, next);
                }
                pending().await
            };
            let written = tokio::select! {
                biased;
                outcome = queued.outcome() => outcome?,
                never = look_ahead => never,
            };
            Ok(Some((written, (log, caller, writes))))
        })
    }
}
