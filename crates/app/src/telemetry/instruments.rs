//! Metrics that are recorded as things happen, since they cannot be read from the state later.

use std::sync::LazyLock;
use std::time::Duration;

use leat_domain::{Commit, Written};
use opentelemetry::metrics::{Counter, Histogram};
use opentelemetry::{KeyValue, global};
use tokio::time::Instant;
use tracing::Span;
use tracing::field::Empty;

use crate::{Error, TraceContext};

const SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];
const EVENTS: [f64; 9] = [1.0, 2.0, 4.0, 16.0, 64.0, 256.0, 1_024.0, 4_096.0, 16_384.0];

struct Instruments {
    append_duration: Histogram<f64>,
    commit_duration: Histogram<f64>,
    commit_events: Histogram<u64>,
    sql_events: Counter<u64>,
}

/// The instruments bind to the meter provider at first use, so the provider must be set before the first write.
static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = global::meter("leat");
    let duration = |name, description| {
        meter.f64_histogram(name).with_description(description).with_unit("s").with_boundaries(SECONDS.into())
    };
    Instruments {
        append_duration: duration("leat.append.duration", "From a write's arrival to its answer").build(),
        commit_duration: duration("leat.commit.duration", "The database's time for one batch").build(),
        commit_events: meter
            .u64_histogram("leat.commit.events")
            .with_description("Events stored by one batch")
            .with_boundaries(EVENTS.into())
            .build(),
        sql_events: meter
            .u64_counter("leat.sql.events")
            .with_description("Events from leat.append that this node has moved into the log")
            .build(),
    }
});

pub fn record_commit(commit: &Commit, took: Duration) {
    INSTRUMENTS.commit_duration.record(took.as_secs_f64(), &[]);
    INSTRUMENTS.commit_events.record(commit.events.len() as u64, &[]);
}

pub fn record_staged(accepted: usize, refused: usize) {
    for (outcome, count) in [("accepted", accepted), ("refused", refused)] {
        INSTRUMENTS.sql_events.add(count as u64, &[KeyValue::new("outcome", outcome)]);
    }
}

/// One write, from its arrival to its answer. One that its caller abandons is not counted.
pub struct AppendTimer {
    began: Instant,
    span: Span,
}

impl AppendTimer {
    pub fn start() -> Self {
        let span = tracing::debug_span!("append", leat.outcome = Empty, otel.status_description = Empty);
        Self { began: Instant::now(), span }
    }

    pub fn trace(&self) -> TraceContext {
        TraceContext::of(&self.span)
    }

    pub fn stop(&self, outcome: Result<&Written, &Error>) {
        let outcome = match outcome {
            Ok(_) => "accepted",
            Err(Error::Refused(_)) => "refused",
            Err(error) => {
                self.span.record("otel.status_description", error.to_string());
                "failed"
            }
        };
        self.span.record("leat.outcome", outcome);
        let took = self.began.elapsed().as_secs_f64();
        INSTRUMENTS.append_duration.record(took, &[KeyValue::new("outcome", outcome)]);
    }
}
