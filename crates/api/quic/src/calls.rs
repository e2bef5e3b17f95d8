//! For protocols in which a call is a stream.

use std::time::Duration;

use leat_wire::framing::{FrameReader, FrameWriter};
use quinn::Connection;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// After `closing`, how long to wait for a finished answer to be acknowledged. A peer that has exited never
/// acknowledges.
const ARRIVAL_WAIT_MAX: Duration = Duration::from_secs(1);

/// Runs `call` in a task of its own for each stream that the peer opens, and drops it if the peer stops reading. After
/// `closing`, accepts no more streams, and returns once the answers under way have reached the peer.
pub async fn serve_calls<F: Future<Output = ()> + Send + 'static>(
    connection: Connection,
    closing: CancellationToken,
    call: impl Fn(FrameReader, FrameWriter) -> F,
) {
    let calls = TaskTracker::new();
    while let Some(Ok((send, receive))) = closing.run_until_cancelled(connection.accept_bi()).await {
        let writer = FrameWriter::new(send);
        let closed = writer.closed();
        let answer = call(FrameReader::new(receive), writer);
        let closing = closing.clone();
        calls.spawn(async move {
            let overdue = async {
                closing.cancelled().await;
                sleep(ARRIVAL_WAIT_MAX).await;
            };
            let mut closed = std::pin::pin!(closed);
            tokio::select! {
                biased;
                () = answer => tokio::select! { () = closed => {}, () = overdue => {} },
                () = &mut closed => {}
            }
        });
    }
    calls.close();
    calls.wait().await;
}
