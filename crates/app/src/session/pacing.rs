//! A replaying topic takes several times the memory of a live one. So a client that sends a million at
//! once is left waiting in the transport's flow control, while its waves run a few at a time.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use leat_domain::session::Request;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Watchable;
use crate::Error;

/// A Mutate with no more adds than this never waits: the limit on waves keeps those small in sum.
const UNPACED_ADDS_MAX: usize = 1_000;
/// Pings may be queued behind a Mutate. After one wait in vain, none waits until the waves have caught up.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(10);

type Requests<T> = BoxStream<'static, Result<Request<T>, Error>>;

/// Holds each large Mutate back while the session `is_saturated`.
pub(super) fn paced<T: Watchable>(requests: Requests<T>, is_saturated: watch::Receiver<bool>) -> Requests<T> {
    let paced = stream::unfold(
        (requests, is_saturated, true),
        |(mut requests, mut is_saturated, mut is_patient)| async move {
            let request = requests.next().await?;
            is_patient |= !*is_saturated.borrow();
            if is_patient && matches!(&request, Ok(Request::Mutate(m)) if m.adds.len() > UNPACED_ADDS_MAX) {
                is_patient = timeout(WAIT_MAX, is_saturated.wait_for(|&is| !is)).await.is_ok();
            }
            Some((request, (requests, is_saturated, is_patient)))
        },
    );
    paced.boxed()
}
