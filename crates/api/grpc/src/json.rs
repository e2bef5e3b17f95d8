//! `leat.v1` in protobuf's JSON form. It goes by the descriptors, so a new method needs nothing here.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::LazyLock;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use leat_app::{Caller, Payload, Services};
use leat_native::pb::ErrorCode;
use leat_native::{Call, Failure, Intake, IntakeError, Marked, Method, Outgoing};
use leat_wire::cost::Signature;
use leat_wire::leat::v1::leat_service_server::SERVICE_NAME;
use leat_wire::native::PATH_PREFIX;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::json;

use crate::intake;
use crate::status::{abridged, grpc_code, http_code};

/// Also for appends, since JSON takes many times its size while it is parsed.
const REQUEST_BYTES_MAX: usize = 1 << 20;
/// What parsing takes for each object, which is a node of a B-tree, and for each further item of a list.
const PARSED_OBJECT_BYTES: usize = 1 << 10;
const PARSED_ITEM_BYTES: usize = 128;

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
    let intake = intake::connection(&head.extensions).call(Signature::of(head.uri.path()), REQUEST_BYTES_MAX);
    // The method reads the body, and bounds the wait for it.
    let requests = stream::once(encoded_request(described.input(), body, intake.clone())).boxed();
    let output = described.output();
    let responses = method.call(call, requests).await?.responses;
    let mut lines = responses.map_ok(move |response| line(output.clone(), response)).try_flatten().boxed();
    // A call that fails before its first response gets an HTTP error.
    let first = lines.try_next().await?;
    drop(intake);
    let (content_type, body) = if described.is_server_streaming() {
        ("application/x-ndjson", streamed(stream::iter(first.map(Ok)).chain(lines).boxed()))
    } else {
        // No such method answers with a large event, so its line comes in one part.
        ("application/json", Body::from(first.unwrap_or_default()))
    };
    Ok(([(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response())
}

async fn encoded_request(input: MessageDescriptor, body: Body, intake: Intake) -> Result<Bytes, Failure> {
    let (mut parts, mut text) = (body.into_data_stream(), Vec::new());
    while let Some(part) = parts.try_next().await.map_err(|error| IntakeError::Broken(error.to_string()))? {
        if text.len() + part.len() > REQUEST_BYTES_MAX {
            let cause =
                format!("a request in JSON can have {REQUEST_BYTES_MAX} bytes: send a longer one over gRPC");
            return Err(Failure::new(ErrorCode::LimitExceeded, cause));
        }
        intake.extend(part.len()).await?;
        text.extend_from_slice(&part);
    }
    intake.prepare_parsing(parsed_bytes(&text)).await?;
    let encoded = transcoded(input, &text)?;
    drop(text);
    intake.check(&encoded).await?;
    Ok(encoded)
}

/// It errs on the high side, since it also counts what is inside strings.
fn parsed_bytes(text: &[u8]) -> usize {
    let cost = |byte: &u8| match byte {
        b'{' => PARSED_OBJECT_BYTES,
        b',' => PARSED_ITEM_BYTES,
        _ => 2,
    };
    text.iter().map(cost).sum()
}

fn transcoded(input: MessageDescriptor, text: &[u8]) -> Result<Bytes, Failure> {
    let text = leat_domain::json::without_bom(text).trim_ascii();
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

/// One line, in parts. A large event is sent from the copy that all readers share, as on gRPC.
fn line(output: MessageDescriptor, response: Outgoing) -> BoxStream<'static, Result<Bytes, Failure>> {
    Box::pin(async_stream::try_stream! {
        let Marked { message, large } = response.marked();
        let mut rest = serialized(output, message)?;
        if let Some((payload, marks)) = large {
            for (mark, range) in marks {
                let mark = BASE64_STANDARD.encode(mark);
                let place = rest.windows(mark.len()).position(|window| window == mark.as_bytes());
                yield rest.split_to(place.expect("fields are written in the order of their numbers"));
                rest = rest.slice(mark.len()..);
                for await part in base64_parts(&payload, range) {
                    yield part?;
                }
            }
        }
        yield rest;
    })
}

fn base64_parts(payload: &Payload, mut range: Range<usize>) -> BoxStream<'_, Result<Bytes, Failure>> {
    Box::pin(async_stream::try_stream! {
        while !range.is_empty() {
            let chunk = payload.chunk(range.clone()).await?;
            // Only the last part may be padded.
            let bytes = if chunk.len() == range.len() { chunk.len() } else { chunk.len() / 3 * 3 };
            range.start += bytes;
            let part = BASE64_STANDARD.encode(&chunk[..bytes]);
            drop(chunk);
            yield part.into();
        }
    })
}

fn serialized(output: MessageDescriptor, message: Bytes) -> Result<Bytes, Failure> {
    let message = DynamicMessage::decode(output, message).expect("Leat encoded the response");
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
        let mut is_in_line = false;
        while let Some(part) = lines.next().await {
            match part {
                Ok(part) => {
                    is_in_line = !part.ends_with(b"\n");
                    yield Ok::<_, Infallible>(part);
                }
                Err(failure) => {
                    let line_break = if is_in_line { "\n" } else { "" };
                    yield Ok(format!("{line_break}{}\n", json!({ "error": error(failure) })).into());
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
