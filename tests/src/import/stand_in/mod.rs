//! A stand-in for KurrentDB, written from its source code, that serves reads of a [`History`].
//!
//! A subscription ends with its history or soon after it starts, and no filter is applied.

mod history;

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::stream::{self, BoxStream, StreamExt};
use leat_wire::event_store::client::server_features::SupportedMethods;
use leat_wire::event_store::client::server_features::server_features_server::{
    ServerFeatures, ServerFeaturesServer,
};
use leat_wire::event_store::client::streams::read_req::Options;
use leat_wire::event_store::client::streams::read_req::options::{
    CountOption, ReadDirection, StreamOption, all_options::AllOption, stream_options::RevisionOption,
};
use leat_wire::event_store::client::streams::read_resp::read_event::{self, RecordedEvent};
use leat_wire::event_store::client::streams::read_resp::{Content, ReadEvent, StreamNotFound};
use leat_wire::event_store::client::streams::streams_server::{Streams, StreamsServer};
use leat_wire::event_store::client::{self as shared, Empty, StreamIdentifier, streams as wire};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

pub use self::history::{History, MAX, Record};
use crate::security::Authority;

pub struct StandIn {
    history: Service,
    pub address: std::net::SocketAddr,
    server: JoinHandle<()>,
}

#[derive(Clone)]
struct Service(Arc<Mutex<History>>);

impl StandIn {
    pub async fn start(history: History) -> Self {
        Self::start_on(Server::builder(), history).await
    }

    /// It admits only clients with a certificate from the same authority as its own.
    pub async fn start_with_tls(history: History, authority: &Authority) -> Self {
        authority.issue("127.0.0.1", Path::new(&authority.path("server")));
        let read = |file: &str| fs::read(authority.path(file)).unwrap();
        let tls = ServerTlsConfig::new()
            .identity(Identity::from_pem(read("server/tls.crt"), read("server/tls.key")))
            .client_ca_root(Certificate::from_pem(read("ca.crt")));
        Self::start_on(Server::builder().tls_config(tls).unwrap(), history).await
    }

    async fn start_on(mut server: Server, history: History) -> Self {
        let (history, listener) =
            (Service(Arc::new(Mutex::new(history))), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap();
        let server = server
            .add_service(StreamsServer::new(history.clone()))
            .add_service(ServerFeaturesServer::new(history.clone()))
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        Self { history, address, server: tokio::spawn(async { server.await.unwrap() }) }
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.0.lock().unwrap()
    }

    pub fn url(&self) -> String {
        format!("kurrentdb://{}?tls=false", self.address)
    }

    pub fn client(&self) -> kurrentdb::Client {
        kurrentdb::Client::new(self.url().parse().unwrap()).unwrap()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.server.abort();
    }
}

type Answer<T> = Result<Response<T>, Status>;

fn written<T>() -> Answer<T> {
    panic!("an import must only read its source")
}

#[tonic::async_trait]
impl ServerFeatures for Service {
    async fn get_supported_methods(&self, _: Request<Empty>) -> Answer<SupportedMethods> {
        let event_store_server_version = self.0.lock().unwrap().version.into();
        Ok(Response::new(SupportedMethods { methods: Vec::new(), event_store_server_version }))
    }
}

#[tonic::async_trait]
impl Streams for Service {
    type ReadStream = BoxStream<'static, Result<wire::ReadResp, Status>>;
    type BatchAppendStream = BoxStream<'static, Result<wire::BatchAppendResp, Status>>;

    async fn read(&self, request: Request<wire::ReadReq>) -> Answer<Self::ReadStream> {
        let contents = read(&self.0.lock().unwrap(), request.into_inner().options.unwrap())?;
        Ok(Response::new(
            stream::iter(contents).map(|content| Ok(wire::ReadResp { content: Some(content) })).boxed(),
        ))
    }

    async fn append(&self, _: Request<Streaming<wire::AppendReq>>) -> Answer<wire::AppendResp> {
        written()
    }

    async fn batch_append(
        &self,
        _: Request<Streaming<wire::BatchAppendReq>>,
    ) -> Answer<Self::BatchAppendStream> {
        written()
    }

    async fn delete(&self, _: Request<wire::DeleteReq>) -> Answer<wire::DeleteResp> {
        written()
    }

    async fn tombstone(&self, _: Request<wire::TombstoneReq>) -> Answer<wire::TombstoneResp> {
        written()
    }
}

/// How many events of applications a subscription has at most, since the tests look only at its start.
const SUBSCRIPTION_EVENTS_MAX: usize = 2;

fn read(history: &History, options: Options) -> Result<Vec<Content>, Status> {
    let is_backwards = options.read_direction() == ReadDirection::Backwards;
    let (is_subscription, count) = match options.count_option.unwrap() {
        CountOption::Count(count) => (false, count as usize),
        CountOption::Subscription(_) => (true, usize::MAX),
    };
    let (mut first, mut last) = (None, None);
    let mut records: Vec<&Record> = match options.stream_option.unwrap() {
        StreamOption::All(all) => {
            let from = match all.all_option.unwrap() {
                AllOption::Start(_) => (0, 0),
                AllOption::End(_) => (u64::MAX, u64::MAX),
                AllOption::Position(at)
                    if history.places.iter().any(|place| place.0 == at.commit_position) =>
                {
                    (at.commit_position, at.prepare_position)
                }
                AllOption::Position(_) => {
                    return Err(Status::unknown("Unexpected ReadAllResult: InvalidPosition"));
                }
            };
            let is_wanted = |record: &&Record| match (is_backwards, is_subscription) {
                (true, _) => record.place() < from,
                (false, true) => record.place() > from,
                (false, false) => record.place() >= from,
            };
            let is_shown = |record: &&Record| !record.stream.starts_with("$persistentsubscription-$all::");
            history.log.iter().filter(is_wanted).filter(is_shown).collect()
        }
        StreamOption::Stream(on) => {
            let stream_identifier = on.stream_identifier;
            let name = String::from_utf8(stream_identifier.clone().unwrap().stream_name.to_vec()).unwrap();
            if history.is_tombstoned(&name) {
                let mut status = Status::failed_precondition(format!("Event stream '{name}' is deleted."));
                status.metadata_mut().insert("exception", "stream-deleted".parse().unwrap());
                status.metadata_mut().insert("stream-name", name.parse().unwrap());
                return Err(status);
            }
            let end = history.lasts.get(&name).filter(|_| !history.is_soft_deleted(&name));
            if !is_subscription {
                let Some(&end) = end else {
                    return Ok(vec![Content::StreamNotFound(StreamNotFound { stream_identifier })]);
                };
                let sends_last = options.control_option.is_some_and(|option| option.compatibility >= 1);
                last = sends_last.then_some(Content::LastStreamPosition(end));
            }
            let range = match on.revision_option.unwrap() {
                RevisionOption::Revision(from) if is_backwards => 0..=from,
                RevisionOption::Revision(from) => from + u64::from(is_subscription)..=MAX,
                RevisionOption::Start(_) | RevisionOption::End(_) => 0..=MAX,
            };
            let is_wanted = |record: &&Record| record.stream == name && range.contains(&record.revision);
            history.log.iter().filter(is_wanted).filter(|record| history.is_visible(record)).collect()
        }
    };
    if is_backwards {
        records.reverse();
    }
    if is_subscription {
        (first, last) =
            (Some(Content::Confirmation(Default::default())), Some(Content::CaughtUp(Default::default())));
    }
    let events = records.into_iter().take(count).map(|record| event(history, record, options.resolve_links));
    let mut delivered = 0;
    let events = events.take_while(|content| {
        let Content::Event(ReadEvent { event: Some(event), .. }) = content else { return true };
        delivered += usize::from(!event.metadata["type"].starts_with('$'));
        !is_subscription || delivered <= SUBSCRIPTION_EVENTS_MAX
    });
    Ok(first.into_iter().chain(events).chain(last).collect())
}

fn event(history: &History, record: &Record, resolves_links: bool) -> Content {
    let position = Some(read_event::Position::CommitPosition(record.commit));
    if !resolves_links || record.event_type != "$>" {
        return Content::Event(ReadEvent { event: Some(recorded(record)), link: None, position });
    }
    let (revision, stream) = str::from_utf8(&record.data).unwrap().split_once('@').unwrap();
    let revision: u64 = revision.parse().unwrap();
    let target = history.log.iter().find(|target| target.revision == revision && target.stream == stream);
    let event = target.filter(|target| history.is_visible(target)).map(recorded);
    Content::Event(ReadEvent { event, link: Some(recorded(record)), position })
}

fn recorded(record: &Record) -> RecordedEvent {
    let (most, least) = record.id.as_u64_pair();
    let halves =
        shared::uuid::Structured { most_significant_bits: most as i64, least_significant_bits: least as i64 };
    let content_type = if record.is_json { "application/json" } else { "application/octet-stream" };
    let metadata = [
        ("type", record.event_type.clone()),
        ("content-type", content_type.into()),
        ("created", record.ticks.to_string()),
    ];
    RecordedEvent {
        id: Some(shared::Uuid { value: Some(shared::uuid::Value::Structured(halves)) }),
        stream_identifier: Some(StreamIdentifier { stream_name: record.stream.clone().into() }),
        stream_revision: record.revision,
        prepare_position: record.prepare,
        commit_position: record.commit,
        metadata: metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        custom_metadata: record.metadata.clone(),
        data: record.data.clone(),
    }
}
