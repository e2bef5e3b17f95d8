//! Appending: one batch, or many in order.

use std::collections::VecDeque;

use async_stream::try_stream;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;
use uuid::Uuid;

use crate::error::required;
use crate::retry::{Attempts, Effect};
use crate::{Client, ContentType, Expected, Result, Results, pb};

/// No further batch is sent while this many events, or this many bytes, are unanswered.
const AHEAD_EVENTS_MAX: usize = 4_096;
const AHEAD_BYTES_MAX: usize = 8 << 20;

/// An event to be stored. It has a random id, by which a repeated append is recognised.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewEvent(pb::NewEvent);

impl NewEvent {
    /// An event whose data is of the given type. Data, metadata and twice the type's length may total 16 MiB.
    pub fn new(
        stream: impl Into<String>,
        event_type: impl Into<String>,
        content_type: ContentType,
        data: impl Into<Bytes>,
    ) -> Self {
        let content_type = match content_type {
            ContentType::Json => pb::ContentType::Json.into(),
            ContentType::Binary => pb::ContentType::Binary.into(),
        };
        let (stream, r#type, data) = (stream.into(), event_type.into(), data.into());
        Self(pb::NewEvent { stream, r#type, content_type, data, ..pb::NewEvent::default() })
            .id(Uuid::new_v4())
    }

    /// An event whose data is JSON text.
    pub fn json(stream: impl Into<String>, event_type: impl Into<String>, data: impl Into<Bytes>) -> Self {
        Self::new(stream, event_type, ContentType::Json, data)
    }

    /// An event whose data is any bytes.
    pub fn binary(stream: impl Into<String>, event_type: impl Into<String>, data: impl Into<Bytes>) -> Self {
        Self::new(stream, event_type, ContentType::Binary, data)
    }

    /// Replaces the random id.
    pub fn id(self, id: Uuid) -> Self {
        Self(pb::NewEvent { id: Bytes::copy_from_slice(id.as_bytes()), ..self.0 })
    }

    /// Bytes that are stored beside the data, usually JSON.
    pub fn metadata(self, metadata: impl Into<Bytes>) -> Self {
        Self(pb::NewEvent { metadata: metadata.into(), ..self.0 })
    }

    pub(crate) fn into_wire(self) -> pb::NewEvent {
        self.0
    }
}

/// Events for one or more streams, which are stored together, in order, or not at all. A batch may have
/// 100,000 events and 32 MiB. A clone has the same ids, so appending both stores the events once.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Batch(pb::Batch);

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an event.
    pub fn event(mut self, event: NewEvent) -> Self {
        self.push(event);
        self
    }

    /// Adds an event.
    pub fn push(&mut self, event: NewEvent) {
        self.0.events.push(event.0);
    }

    /// Stores the batch only if this stream is as expected. The stream need not get an event.
    pub fn expect(mut self, stream: impl Into<String>, expected: Expected) -> Self {
        self.0.checks.push(pb::Check { stream: stream.into(), expected: expected.into_wire() });
        self
    }

    /// How many events it has.
    pub fn len(&self) -> usize {
        self.0.events.len()
    }

    /// Whether it has no events, in which case the server refuses it.
    pub fn is_empty(&self) -> bool {
        self.0.events.is_empty()
    }
}

impl From<NewEvent> for Batch {
    fn from(event: NewEvent) -> Self {
        Self::new().event(event)
    }
}

impl FromIterator<NewEvent> for Batch {
    fn from_iter<I: IntoIterator<Item = NewEvent>>(events: I) -> Self {
        events.into_iter().fold(Self::new(), Self::event)
    }
}

/// Where a batch was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// How many events it had.
    pub events: usize,
    /// The position of its last event.
    pub position: u64,
    /// Each stream that got an event, with the revision of the last one.
    pub revisions: Vec<(String, u64)>,
}

impl Appended {
    /// The revision of the batch's last event in this stream.
    pub fn revision(&self, stream: &str) -> Option<u64> {
        self.revisions.iter().find(|(name, _)| name == stream).map(|&(_, revision)| revision)
    }

    fn from_wire(appended: Option<pb::Appended>, events: usize) -> Result<Self> {
        let pb::Appended { position, revisions } = required(appended, "outcome")?;
        let revisions = revisions.into_iter().map(|last| (last.stream, last.revision)).collect();
        Ok(Self { events, position, revisions })
    }
}

impl Client {
    /// Stores a batch durably. If the answer is lost, the batch is sent again, and the server recognises the repeat by
    /// its event ids. Retries last at most four minutes, since the server remembers an append for five.
    pub async fn append(&self, batch: impl Into<Batch>) -> Result<Appended> {
        let batch = batch.into();
        let events = batch.len();
        Appended::from_wire(self.store(batch.0).await?, events)
    }

    /// Stores batches in order, sending a few ahead, and yields the outcome of each. It works only while it
    /// is polled. For speed, make batches large: 1,000 events is a good size.
    ///
    /// After an error no later batch is stored, unless the error [may have applied](crate::Error::may_have_applied).
    pub fn append_batches(&self, batches: impl Stream<Item = Batch> + Send + 'static) -> Results<Appended> {
        let mut pipeline = Pipeline::new(self.clone());
        let mut batches = batches.boxed().fuse();
        Box::pin(try_stream! {
            while !(batches.is_done() && pipeline.unanswered.is_empty()) {
                let (has_room, is_waiting) = (pipeline.has_room(), !pipeline.unanswered.is_empty());
                let response = tokio::select! {
                    biased;
                    response = pipeline.response(), if is_waiting => response,
                    batch = batches.next(), if has_room && !batches.is_done() => {
                        batch.into_iter().for_each(|batch| pipeline.send(batch));
                        continue;
                    }
                };
                match response.and_then(|response| required(response, "answer to a batch")) {
                    Ok(response) => {
                        yield Appended::from_wire(response.appended, pipeline.answered())?;
                        pipeline.restart_clock();
                    }
                    Err(error) => pipeline.recover(error).await?,
                }
            }
        })
    }
}

/// A series of `AppendBatches` calls. Each begins by resending the batches that the previous one left unanswered.
struct Pipeline {
    client: Client,
    connecting: Option<BoxFuture<'static, Result<()>>>,
    requests: mpsc::UnboundedSender<Bytes>,
    responses: Results<pb::AppendBatchesResponse>,
    unanswered: VecDeque<SentBatch>,
    events: usize,
    bytes: usize,
    /// How many of the unanswered batches an earlier call may have stored.
    in_doubt: usize,
    attempts: Attempts,
}

struct SentBatch {
    request: Bytes,
    events: usize,
    first_sent: Instant,
}

impl Pipeline {
    fn new(client: Client) -> Self {
        let (requests, responses) = Self::open(&client);
        let attempts = Attempts::new(client.timeout);
        Self {
            connecting: Some(client.reach()),
            client,
            requests,
            responses,
            unanswered: VecDeque::new(),
            events: 0,
            bytes: 0,
            in_doubt: 0,
            attempts,
        }
    }

    fn open(client: &Client) -> (mpsc::UnboundedSender<Bytes>, Results<pb::AppendBatchesResponse>) {
        let (sender, requests) = mpsc::unbounded_channel();
        (sender, client.open("AppendBatches", None, UnboundedReceiverStream::new(requests).boxed()))
    }

    /// Cancel-safe. Connecting comes first, so that a timeout there puts no batch in doubt.
    async fn response(&mut self) -> Result<Option<pb::AppendBatchesResponse>> {
        if let Some(connecting) = &mut self.connecting {
            let connected = self.attempts.connecting(connecting).await;
            self.connecting = None;
            connected?;
        }
        self.attempts.waiting(self.responses.try_next()).await
    }

    fn has_room(&self) -> bool {
        self.events.max(self.unanswered.len()) < AHEAD_EVENTS_MAX && self.bytes < AHEAD_BYTES_MAX
    }

    fn send(&mut self, batch: Batch) {
        let events = batch.len();
        let request = Bytes::from(pb::AppendBatchesRequest { batch: Some(batch.0) }.encode_to_vec());
        self.events += events;
        self.bytes += request.len();
        _ = self.requests.send(request.clone());
        self.unanswered.push_back(SentBatch { request, events, first_sent: Instant::now() });
        if self.unanswered.len() == 1 {
            self.restart_clock();
        }
    }

    /// Removes the oldest unanswered batch, and returns how many events it had.
    fn answered(&mut self) -> usize {
        let Some(batch) = self.unanswered.pop_front() else { return 0 };
        self.events -= batch.events;
        self.bytes -= batch.request.len();
        self.in_doubt = self.in_doubt.saturating_sub(1);
        batch.events
    }

    /// Gives the oldest unanswered batch the whole timeout.
    fn restart_clock(&mut self) {
        if let Some(oldest) = self.unanswered.front() {
            self.attempts =
                Attempts::of_sent_append(self.client.timeout, oldest.first_sent, self.in_doubt > 0);
        }
    }

    async fn recover(&mut self, error: crate::Error) -> Result<()> {
        if error.may_have_applied {
            self.in_doubt = self.unanswered.len();
        }
        self.attempts.failed(error, Effect::Append).await?;
        self.connecting = Some(self.client.reach());
        (self.requests, self.responses) = Self::open(&self.client);
        self.unanswered.iter().for_each(|batch| _ = self.requests.send(batch.request.clone()));
        Ok(())
    }
}
