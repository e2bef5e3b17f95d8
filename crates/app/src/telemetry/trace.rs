//! Carries a trace from one process to the next.

use std::collections::HashMap;

use opentelemetry::global::get_text_map_propagator;
use serde::{Deserialize, Serialize};
use tracing::{Span, debug_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEADERS: [&str; 2] = ["traceparent", "tracestate"];
/// The W3C standard asks that at least this much be propagated. Every span of the trace holds a copy.
const HEADER_BYTES_MAX: usize = 512;

/// The W3C trace context of a call. It is empty while traces are off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext(HashMap<String, String>);

impl TraceContext {
    pub fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Self {
        let present = HEADERS.into_iter().filter_map(|name| Some((name, header(name)?)));
        let usable = present.filter(|(_, value)| value.len() <= HEADER_BYTES_MAX);
        Self(usable.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// For a call to another node that is made within `span`.
    pub(crate) fn of(span: &Span) -> Self {
        let mut headers = HashMap::new();
        if !span.is_disabled() {
            get_text_map_propagator(|propagator| propagator.inject_context(&span.context(), &mut headers));
        }
        Self(headers)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A span for the work that this node does for another node's call. Background work has no context,
    /// and gets no span.
    pub(crate) fn forwarded(&self) -> Span {
        if self.is_empty() {
            Span::none()
        } else {
            self.adopt(debug_span!("forwarded", otel.kind = "server"))
        }
    }

    /// Makes `span`, which must not have been entered yet, a part of this trace. A malformed context
    /// leaves it to start a trace of its own.
    pub fn adopt(&self, span: Span) -> Span {
        if !span.is_disabled() {
            _ = span.set_parent(get_text_map_propagator(|propagator| propagator.extract(&self.0)));
        }
        span
    }
}
