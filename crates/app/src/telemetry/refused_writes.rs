//! Logs and counts the writes that the database refuses because it is full or read-only. The stores report them, since
//! every kind of write passes there.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use opentelemetry::global;
use opentelemetry::metrics::Counter;

use crate::ports::StoreError;

/// Every write may fail, for hours, so a refusal is logged only this often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

static REFUSALS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    let description = "Writes that the database refused because it is full or read-only";
    global::meter("leat").u64_counter("leat.database.refused_writes").with_description(description).build()
});
static LAST_LOGGED: Mutex<Option<Instant>> = Mutex::new(None);

/// Exports the counter as 0. An alert on its increase would otherwise miss the first refusal.
pub fn start_counting() {
    REFUSALS.add(0, &[]);
}

/// Returns the error for the write's caller.
pub fn report_refused_write(cause: String) -> StoreError {
    REFUSALS.add(1, &[]);
    let mut last_logged = LAST_LOGGED.lock().expect("nothing panics under this lock");
    if last_logged.is_none_or(|logged| logged.elapsed() > LOG_INTERVAL) {
        tracing::error!(cause, "the database refuses writes");
        *last_logged = Some(Instant::now());
    }
    StoreError::Unwritable(cause)
}
