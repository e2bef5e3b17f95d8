//! Delays large Mutates. A topic in a running wave takes several times the memory of a live one, so a client that adds
//! a million at once is held back by the transport's flow control while its waves run a few at a time.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, stream};
use leat_domain::session::{Request, SubscriptionKey};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Input;

/// A Mutate with no more adds than this never waits: the limit on waves keeps their sum small.
const UNPACED_ADDS_MAX: usize = 1_000;
/// A wait is bounded because Pings may be queued behind the Mutate. After one wait has timed out, no Mutate
/// waits again until the waves have caught up.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(10);

/// Holds each large Mutate back while the session `is_saturated`.
pub(super) fn paced<K: SubscriptionKey, R: Send + 'static, E: Send + 'static>(
    inputs: BoxStream<'static, Result<Input<K, R>, E>>,
    is_saturated: watch::Receiver<bool>,
) -> BoxStream<'static, Result<Input<K, R>, E>> {
    let state = (inputs, is_saturated, true);
    let paced = stream::unfold(state, |(mut inputs, mut is_saturated, mut may_wait)| async move {
        let input = inputs.next().await?;
        may_wait |= !*is_saturated.borrow();
        let is_large = match &input {
            Ok(Input::Control(Request::Mutate(mutate))) => mutate.adds.len() > UNPACED_ADDS_MAX,
            _ => false,
        };
        if may_wait && is_large {
            may_wait = timeout(WAIT_MAX, is_saturated.wait_for(|&is| !is)).await.is_ok();
        }
        Some((input, (inputs, is_saturated, may_wait)))
    });
    paced.boxed()
}
