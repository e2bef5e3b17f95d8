//! The deadline that a gRPC call gives in its `grpc-timeout` header. It covers the whole call, a streamed
//! answer included.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use http_body::{Frame, SizeHint};
use leat_native::Method;
use leat_wire::native::PATH_PREFIX;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;
use tonic::body::Body;

use crate::native;
use crate::request::is_grpc;
use crate::status::trailers;

const TIMEOUT_HEADER: &str = "grpc-timeout";
/// Clients write "no deadline" as thousands of years, which could overflow a clock.
const TIMEOUT_MAX: Duration = Duration::from_hours(30 * 365 * 24);

/// The instant at which a timeout that a client gave runs out.
pub fn after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(TIMEOUT_MAX)
}

/// Drops the call when its deadline passes, and ends it with DEADLINE_EXCEEDED.
pub async fn enforce<B, F: Future<Output = Response<Body>>>(
    mut request: Request<B>,
    serve: impl FnOnce(Request<B>) -> F,
) -> Response<Body> {
    let header = if is_grpc(request.headers()) { request.headers_mut().remove(TIMEOUT_HEADER) } else { None };
    let Some(header) = header else { return serve(request).await };
    let Some(timeout) = parse_timeout(&header) else {
        let rule = format!("the {TIMEOUT_HEADER} header must be digits and then one of H, M, S, m, u and n");
        return Status::invalid_argument(rule).into_http();
    };
    let method = request.uri().path().strip_prefix(PATH_PREFIX).and_then(|name| Method::named(name).ok());
    let mut deadline = Deadline { timer: Box::pin(sleep_until(after(timeout))), timeout, method };
    if deadline.timer.deadline() <= Instant::now() {
        return deadline.status().into_http();
    }
    tokio::select! {
        biased;
        response = serve(request) => response.map(|body| Body::new(TimedBody { body, deadline: Some(deadline) })),
        () = &mut deadline.timer => deadline.status().into_http(),
    }
}

fn parse_timeout(header: &HeaderValue) -> Option<Duration> {
    let (unit, digits) = header.as_bytes().split_last()?;
    let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    match unit {
        b'H' => Some(Duration::from_secs(count.saturating_mul(3_600))),
        b'M' => Some(Duration::from_secs(count.saturating_mul(60))),
        b'S' => Some(Duration::from_secs(count)),
        b'm' => Some(Duration::from_millis(count)),
        b'u' => Some(Duration::from_micros(count)),
        b'n' => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

struct Deadline {
    timer: Pin<Box<Sleep>>,
    timeout: Duration,
    /// Set for a `leat.v1` call, whose errors have a trailer of their own.
    method: Option<&'static Method>,
}

impl Deadline {
    fn status(&self) -> Status {
        match self.method {
            Some(method) => native::status(method.timed_out(self.timeout)),
            None => Status::deadline_exceeded(format!(
                "the call's deadline passed after {:?}; any change that it asked for may or may not be made",
                self.timeout
            )),
        }
    }
}

/// An answer that ends at the deadline. That can be in the middle of a large message, which the client then drops.
struct TimedBody {
    body: Body,
    /// `None` once the deadline has passed.
    deadline: Option<Deadline>,
}

impl http_body::Body for TimedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some(passed) =
            self.deadline.take_if(|deadline| deadline.timer.as_mut().poll(context).is_ready())
        {
            self.body = Body::empty();
            return Poll::Ready(Some(trailers(&passed.status())));
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_digits_and_a_unit() {
        let parse = |text| parse_timeout(&HeaderValue::from_static(text));
        for text in ["1H", "60M", "3600S", "3600000m", "3600000000u", "3600000000000n"] {
            assert_eq!(parse(text), Some(Duration::from_hours(1)), "{text}");
        }
        for text in ["", "S", "5", "5s", "-5S", "1.5S"] {
            assert_eq!(parse(text), None, "{text}");
        }
        assert!(after(parse("18446744073709551615H").unwrap()) > Instant::now());
    }
}
