//! Ctrl-C and SIGTERM, for the commands that have something to finish first.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::failure::{Exit, Failure, Result};
use crate::signals::{StopSignal, StopSignals};

/// A command that is stuck, as on a full pipe, is ended after this long or by a second signal.
const GRACE: Duration = Duration::from_secs(10);

/// Completes at the first signal, with the failure that the command should exit with.
pub fn listen() -> Result<BoxFuture<'static, Failure>> {
    let mut signals =
        StopSignals::listen().map_err(|error| Failure::new(Exit::Fault, error).at("cannot take signals"))?;
    let (tell, told) = oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || match signals.next().await {
            StopSignal::Interrupt => Exit::Interrupted,
            StopSignal::Terminate => Exit::Terminated,
        };
        let exit = next().await;
        _ = tell.send(exit);
        _ = timeout(GRACE, next()).await;
        std::process::exit(exit as i32);
    });
    Ok(told.map(|exit| Failure::quiet(exit.unwrap_or(Exit::Fault))).boxed())
}
