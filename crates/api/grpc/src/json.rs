//! `leat.v1` in protobuf's JSON form. It goes by the descriptors, so a new method needs nothing here.

use std::convert::Infallible;
use std::sync::LazyLock;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use leat_app::{Caller, Services};
use leat_native::pb::ErrorCode;
use leat_native::{Call, Failure, IntakeError, Method, Outgoing};
use leat_wire::leat::v1::leat_service_server::SERVICE_NAME;
use leat_wire::native::PATH_PREFIX;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::json;

use crate::status::{abridged, grpc_code, http_code};

/// Also for appends, since JSON takes many times its size while it is parsed.
const REQUEST_BYTES_MAX: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(leat_wire::FILE_DESCRIPTOR_SET).expect("the generated descriptors are valid")
});

pub async fn call(services: Services, request: Request) -> Response {
    answer(services, request).await.unwrap_or_else(refusal)
}

/// The `leat.v1.Error`, under the HTTP status that fits it.
pub fn refusal(failure: Failure) -> Response {
    (http_code(grpc_code(failure.0.code())), Json(error(failure))).into_response()
}

async fn answer(services: Services, request: Request) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let method = Method::named(head.uri.path().trim_start_matches(PATH_PREFIX))?;
    let service = DESCRIPTORS.get_service_by_name(SERVICE_NAME).expect("the service is described");
    let described = service.methods().find(|described| described.name() == method.name);
    let Some(described) = described.filter(|described| !described.is_client_streaming()) else {
        let cause = format!("{} takes a stream of requests: call it over gRPC or QUIC", method.name);
        return Err(Failure::new(ErrorCode::Unsupported, cause));
    };
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    let is_json = content_type.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"));
    if head.method != http::Method::POST || !is_json || head.uri.query().is_some() {
        let cause =
            "send the request as the body of a POST, with the header `content-type: application/json`";
        return Err(Failure::new(ErrorCode::InvalidArgument, cause));
    }

    let call = Call {
        services,
        caller: head.extensions.get().cloned().unwrap_or(Caller::Anonymous),
        client: head.extensions.get().cloned().expect("every request has passed the guard"),
    };
    // The method reads the body, and bounds the wait for it.
    let requests = stream::once(encoded_request(described.input(), body)).boxed();
    let output = described.output();
    let responses = method.call(call, requests).await?.responses;
    let mut lines = responses.and_then(move |response| line(output.clone(), response)).boxed();
    // A call that fails before its first response gets an HTTP error.
    let first = lines.try_next().await?;
    let (content_type, body) = if described.is_server_streaming() {
        ("application/x-ndjson", streamed(stream::iter(first.map(Ok)).chain(lines).boxed()))
    } else {
        ("application/json", Body::from(first.unwrap_or_default()))
    };
    Ok(([(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response())
}

async fn encoded_request(input: MessageDescriptor, body: Body) -> Result<Bytes, Failure> {
    let text = Limited::new(body, REQUEST_BYTES_MAX).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() {
            let cause =
                format!("a request in JSON can have {REQUEST_BYTES_MAX} bytes: send a longer one over gRPC");
            Failure::new(ErrorCode::LimitExceeded, cause)
        } else {
            IntakeError::Broken(error.to_string()).into()
        }
    })?;
    let text = text.to_bytes();
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text).trim_ascii();
    if text.is_empty() {
        return Ok(Bytes::new());
    }
    let mut json = serde_json::Deserializer::from_slice(text);
    let message = DynamicMessage::deserialize(input.clone(), &mut json).and_then(|message| {
        json.end()?;
        Ok(message)
    });
    let malformed =
        |error| Failure::new(ErrorCode::Malformed, format!("not a {}: {error}", input.full_name()));
    Ok(message.map_err(malformed)?.encode_to_vec().into())
}

/// Zeros and empty lists are written out, so that `jq` finds every field.
fn with_defaults() -> SerializeOptions {
    SerializeOptions::new().skip_default_fields(false)
}

async fn line(output: MessageDescriptor, response: Outgoing) -> Result<Bytes, Failure> {
    let message = DynamicMessage::decode(output, response.whole().await?).expect("Leat encoded the response");
    let mut line = Vec::new();
    // This fails for a time or a duration beyond the 10,000 years that protobuf's JSON allows.
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut line), &with_defaults()).map_err(
        |error| Failure::new(ErrorCode::Unsupported, format!("the response has no JSON form: {error}")),
    )?;
    line.push(b'\n');
    Ok(line.into())
}

/// After a failure the last line is `{"error": …}`, since the HTTP status has been sent.
fn streamed(mut lines: BoxStream<'static, Result<Bytes, Failure>>) -> Body {
    Body::from_stream(async_stream::stream! {
        while let Some(line) = lines.next().await {
            match line {
                Ok(line) => yield Ok::<_, Infallible>(line),
                Err(failure) => {
                    yield Ok(format!("{}\n", json!({ "error": error(failure) })).into());
                    break;
                }
            }
        }
    })
}

fn error(Failure(mut error): Failure) -> serde_json::Value {
    error.message = abridged(error.message);
    let described = DESCRIPTORS.get_message_by_name("leat.v1.Error").expect("errors are described");
    let message = DynamicMessage::decode(described, &error.encode_to_vec()[..]).expect("it was just encoded");
    message.serialize_with_options(serde_json::value::Serializer, &with_defaults()).expect("it has no times")
}
