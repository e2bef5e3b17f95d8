//! The spans of `leat.v1` calls, which have the same names as on gRPC.

use leat_app::TraceContext;
use leat_native::Method;
use leat_native::pb::ErrorCode;
use leat_wire::native::PATH_PREFIX;
use quinn::Connection;
use quinn::crypto::rustls::HandshakeData;
use tracing::field::Empty;
use tracing::{Span, debug_span};

/// Gives a call's span its status when dropped. A call that has no outcome by then was cancelled.
pub struct SpanStatus {
    pub span: Span,
    pub outcome: Option<Result<(), ErrorCode>>,
}

impl Drop for SpanStatus {
    fn drop(&mut self) {
        use ErrorCode::*;
        let code = match self.outcome {
            None => "CANCELLED",
            Some(Ok(())) => "OK",
            Some(Err(code)) => code.as_str_name().trim_start_matches("ERROR_CODE_"),
        };
        self.span.record("rpc.response.status_code", code);
        // As on gRPC, the other codes count as the client's fault.
        if let Some(Err(Unavailable | DeadlineExceeded | Unsupported | Rewound | Internal)) = self.outcome {
            self.span.record("otel.status_code", "error");
            self.span.record("error.type", code);
        }
    }
}

pub fn call_span<'a>(
    method: &Method,
    connection: &Connection,
    header: impl Fn(&str) -> Option<&'a str>,
) -> Span {
    let name = || format!("{}{}", PATH_PREFIX.trim_start_matches('/'), method.name);
    let span = debug_span!(
        "call",
        otel.name = name(),
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system.name = "leat",
        rpc.method = name(),
        rpc.response.status_code = Empty,
        network.transport = "quic",
        server.address = dialled_host(connection),
        "error.type" = Empty,
    );
    if span.is_disabled() { span } else { TraceContext::from_headers(header).adopt(span) }
}

/// A client that dials an IP address sends no name in its handshake.
fn dialled_host(connection: &Connection) -> Option<String> {
    let handshake = connection.handshake_data()?.downcast::<HandshakeData>().ok()?;
    handshake.server_name.or_else(|| Some(connection.local_ip()?.to_string()))
}
