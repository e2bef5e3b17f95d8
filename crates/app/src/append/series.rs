//! One caller's writes, stored one after another.

use std::future::pending;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use leat_domain::{Write, Written};

use super::Appender;
use crate::runtime::let_woken_task_start;
use crate::{Caller, Error};

impl Appender {
    /// A write is queued only once the one before it is stored, so the first failure leaves no later one in the
    /// log. While one is being stored, the next is read and decoded.
    pub fn write_series<E: From<Error>>(
        self,
        caller: Caller,
        writes: impl Stream<Item = Result<Write, E>>,
    ) -> impl Stream<Item = Result<Written, E>> {
        let writes = Box::pin(writes.peekable());
        stream::try_unfold((self, caller, writes), |(appender, caller, mut writes)| async move {
            let write = tokio::select! {
                biased;
                () = appender.log.closing() => Err(Error::ShuttingDown.into()),
                write = writes.try_next() => write,
            };
            let Some(write) = write? else { return Ok(None) };
            let queued = appender.submit(&caller, write).await?;
            let read_ahead = async {
                let_woken_task_start().await;
                writes.as_mut().peek().await;
                pending().await
            };
            let written = tokio::select! {
                biased;
                outcome = queued.outcome() => outcome?,
                never = read_ahead => never,
            };
            Ok(Some((written, (appender, caller, writes))))
        })
    }
}
