//! `leat.v1` on QUIC: a call is a stream, and so is the history of each wave.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use leat_app::{Client, EncodedAnswer, Error, Holder, Resource, Services, is_large_answer};
use leat_native::pb::{CallHead, ErrorCode, WaveHead};
use leat_native::{Answer, Call, ConnectionIntake, Failure, Intake, Messages, Method, Outgoing, Wave};
use leat_wire::cost::Signature;
use leat_wire::framing::{Frame, FrameError, FrameReader, FrameWriter};
use leat_wire::native::{ALPN, HEAD_BYTES_MAX, PATH_PREFIX};
use prost::Message;
use quinn::Connection;
use tokio::time::timeout;
use tracing::Instrument;

use crate::Protocol;
use crate::admission::RECEIVE_WINDOW_BYTES;
use crate::calls::serve_calls;
use crate::endpoint::STREAM_WINDOW_BYTES;
use crate::spans::{SpanStatus, call_span};

const HEAD_WAIT_MAX: Duration = Duration::from_secs(60);
/// quinn sends from streams of a lower priority only when the others have nothing to send.
const HISTORY_PRIORITY: i32 = -1;

pub fn native(services: Services) -> Protocol {
    Protocol::new(ALPN, move |connection, closing| {
        let services = services.clone();
        async move {
            let client = services.clients.at(connection.remote_address().ip());
            let memory = services.memory.clone();
            let intake =
                ConnectionIntake::new(memory, client.clone(), RECEIVE_WINDOW_BYTES, STREAM_WINDOW_BYTES);
            let served = ClientConnection { services, client, intake, connection: connection.clone() };
            serve_calls(connection, closing, |reader, writer| served.clone().serve(reader, writer)).await;
        }
    })
}

#[derive(Clone)]
struct ClientConnection {
    services: Services,
    client: Client,
    intake: ConnectionIntake,
    connection: Connection,
}

impl ClientConnection {
    async fn serve(self, reader: FrameReader, mut writer: FrameWriter) {
        let failure = self.admit(reader, &mut writer).await.err();
        _ = writer.end(failure.map(|Failure(error)| error.encode_to_vec().into()).unwrap_or_default()).await;
    }

    async fn admit(&self, mut reader: FrameReader, writer: &mut FrameWriter) -> Result<(), Failure> {
        let _call = self.client.reserve(Resource::Calls, 1)?;
        let head = read_head(&mut reader).await?;
        let method = Method::named(&head.method)?;
        let span = call_span(method, &self.connection, |name| header(&head, name));
        let answer = self.answer(&head, method, reader, writer);
        let allowed = head.timeout.map(|allowed| leat_wire::duration(allowed).unwrap_or_default());
        let mut status = SpanStatus { span: span.clone(), outcome: None };
        let outcome = within(allowed, method, answer).instrument(span).await;
        // Sending also fails when the client has cancelled the call, which is no fault of the server's.
        if outcome.is_ok() || writer.closed().now_or_never().is_none() {
            status.outcome = Some(outcome.as_ref().map_err(|Failure(error)| error.code()).copied());
        }
        outcome
    }

    async fn answer(
        &self,
        head: &CallHead,
        method: &Method,
        reader: FrameReader,
        writer: &mut FrameWriter,
    ) -> Result<(), Failure> {
        let (services, client) = (self.services.clone(), self.client.clone());
        let authorization = header(head, "authorization").map(str::as_bytes);
        let caller = leat_native::log_in(&services.access, &client, authorization).await?;
        let signature = Signature::of(&format!("{PATH_PREFIX}{}", method.name));
        let intake = self.intake.call(signature, method.request_bytes_max());
        let requests = requests(reader, method.request_bytes_max(), intake.clone());
        let Answer { mut responses, waves } =
            method.call(Call { services, caller, client }, requests).await?;
        drop(intake);
        let call = writer.stream_id();
        let histories = waves.map(Ok).try_for_each_concurrent(None, |wave| self.replay(call, wave));
        let respond = async {
            while let Some(response) = responses.try_next().await? {
                self.send(writer, response).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = respond => ended,
            Err(failure) = histories => Err(failure),
        }
    }

    async fn replay(&self, call: u64, mut wave: Wave) -> Result<(), Failure> {
        if let Some(first) = wave.next().await {
            // The client decides when another stream may be opened.
            let unsent = self.services.memory.charge(Holder::Responses, first.head_bytes());
            let (send, receive) = self.connection.open_bi().await.map_err(broken)?;
            drop(unsent);
            send.set_priority(HISTORY_PRIORITY).map_err(broken)?;
            let mut writer = FrameWriter::new(send);
            writer.queue(WaveHead { call, mutate_id: wave.mutate_id() }.encode_to_vec().into());
            self.send(&mut writer, first).await?;
            while let Some(response) = wave.next().await {
                self.send(&mut writer, response).await?;
            }
            writer.end(Bytes::new()).await.map_err(broken)?;
            // QUIC does not order one stream against another, so the client must say that it has read the history.
            if let Frame::Data(_) = FrameReader::new(receive).next(0).await.map_err(unreadable)? {
                return Err(Failure::new(ErrorCode::Malformed, "a wave's stream takes only an end frame"));
            }
        }
        wave.delivered();
        Ok(())
    }

    async fn send(&self, writer: &mut FrameWriter, mut response: Outgoing) -> Result<(), Failure> {
        if response.bytes_left() == 0 {
            return writer.send(Bytes::new()).await.map_err(broken);
        }
        writer.begin(response.bytes_left());
        while let Some(chunk) = response.next_chunk().await? {
            if !is_large_answer(chunk.len()) {
                self.send_part(writer, chunk).await?;
                continue;
            }
            let unsent = EncodedAnswer::new(&self.services.memory, chunk, ());
            while let Some(piece) = unsent.next_piece().map_err(Error::from)? {
                self.send_part(writer, piece).await?;
            }
        }
        Ok(())
    }

    /// The bytes count as memory until the client has acknowledged them.
    async fn send_part(&self, writer: &mut FrameWriter, bytes: Bytes) -> Result<(), Failure> {
        let lease = self.services.memory.charge(Holder::Responses, bytes.len());
        writer.send_part(lease.attach(bytes)).await.map_err(broken)
    }
}

async fn within(
    allowed: Option<Duration>,
    method: &Method,
    answer: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let Some(allowed) = allowed else {
        return answer.await;
    };
    timeout(allowed, answer).await.unwrap_or_else(|_| Err(method.timed_out(allowed)))
}

async fn read_head(reader: &mut FrameReader) -> Result<CallHead, Failure> {
    let late = |_| {
        Failure::new(ErrorCode::DeadlineExceeded, format!("the call had no head after {HEAD_WAIT_MAX:?}"))
    };
    let malformed =
        |cause: &str| Failure::new(ErrorCode::Malformed, format!("a call begins with a CallHead: {cause}"));
    match timeout(HEAD_WAIT_MAX, reader.next(HEAD_BYTES_MAX)).await.map_err(late)?.map_err(unreadable)? {
        Frame::Data(head) => CallHead::decode(head).map_err(|error| malformed(&error.to_string())),
        Frame::End(_) => Err(malformed("this one is empty")),
    }
}

fn header<'a>(head: &'a CallHead, name: &str) -> Option<&'a str> {
    head.headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case(name))
        .map(|header| header.value.as_str())
}

fn requests(mut reader: FrameReader, limit: usize, intake: Intake) -> Messages {
    Box::pin(async_stream::try_stream! {
        loop {
            // An end frame takes no room, and must not release the room of the request before it.
            let frame = match reader.announced(limit).await.map_err(unreadable)? {
                0 => reader.next(limit).await,
                bytes => intake.receive(bytes, reader.next(limit)).await?,
            };
            match frame.map_err(unreadable)? {
                Frame::Data(request) => {
                    intake.check(&request).await?;
                    yield request;
                    intake.advance().await;
                }
                Frame::End(payload) if payload.is_empty() => break,
                Frame::End(_) => Err(Failure::new(ErrorCode::Malformed, "a client's end frame must be empty"))?,
            }
        }
    })
}

fn unreadable(error: FrameError) -> Failure {
    match error {
        FrameError::TooLarge { .. } => Failure::new(ErrorCode::LimitExceeded, error.to_string()),
        FrameError::Broken(cause) => broken(cause),
        _ => Failure::new(ErrorCode::Malformed, error.to_string()),
    }
}

fn broken(cause: impl std::error::Error) -> Failure {
    Failure::new(ErrorCode::Unavailable, format!("a stream of the call broke: {cause}"))
}
