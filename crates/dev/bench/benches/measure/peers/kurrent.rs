//! Leat through KurrentDB's official Rust client.

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use kurrentdb::{
    AppendToStreamOptions, Client, EventData, ReadStreamOptions, StreamState,
    SubscribeToPersistentSubscriptionOptions,
};
use leat_cli::load::{
    self, Appender, CONSUMERS, Drain, EVENT_TYPE, Loader, Tally, WINDOW, Workload, append_singly,
};
use leat_client::{Group, NewGroup};

use crate::server::{Server, Transport};

pub const NAME: &str = "Leat, KurrentDB's client";
const GROUP: &str = "bench";
const ACK_BATCH: usize = 100;

async fn connect(server: &Server, count: usize) -> Result<Vec<Client>> {
    let connect = async |_| {
        let client = Client::new(format!("kurrentdb://{}?tls=false", server.address).parse()?)
            .map_err(anyhow::Error::msg)?;
        client.server_info().await?;
        anyhow::Ok(client)
    };
    try_join_all((0..count).map(connect)).await
}

pub async fn writers(server: &Server, count: usize) -> Result<Vec<Writer>> {
    Ok(connect(server, count).await?.into_iter().map(Writer).collect())
}

pub async fn append(server: &Server, workload: Workload, clients: usize) -> Result<f64> {
    let rate = append_singly(writers(server, clients).await?, workload).await?;
    load::verify(&server.client(Transport::Grpc).await?, workload).await.map(|()| rate)
}

pub async fn drain(server: &Server, workload: Workload, category: u64) -> Result<f64> {
    let (source, clients) = (workload.index(category), connect(server, CONSUMERS).await?);
    let group = server.client(Transport::Grpc).await?.group(&source, GROUP);
    group.create(NewGroup::new()).await?;
    let consume = |client, drain| consume(client, source.clone(), group.clone(), drain);
    let rate = Drain::run(workload.tally_of(category), clients, consume).await?;
    group.delete().await?;
    Ok(rate)
}

async fn consume(client: Client, source: String, group: Group, drain: Drain) -> Result<()> {
    let options = SubscribeToPersistentSubscriptionOptions::default().buffer_size(WINDOW as usize);
    let mut subscription = client.subscribe_to_persistent_subscription(source, GROUP, &options).await?;
    let mut ids = Vec::new();
    loop {
        let next = drain.limit(stream::once(subscription.next()).boxed()).try_next().await?;
        if let Some(event) = next.as_ref().map(|event| event.get_original_event()) {
            drain.count(&event.data);
            ids.push(event.id);
        }
        if next.is_none() || ids.len() == ACK_BATCH {
            subscription.ack_ids(std::mem::take(&mut ids)).await?;
        }
        if next.is_none() {
            while group.info().await?.lag.is_none_or(|lag| lag.events > 0) {}
            return Ok(());
        }
    }
}

#[derive(Clone)]
pub struct Writer(Client);

impl Appender for Writer {
    async fn append_one(&mut self, workload: Workload, event: u64) -> Result<()> {
        let expected =
            workload.revision_before(event).map_or(StreamState::NoStream, StreamState::StreamRevision);
        let options = AppendToStreamOptions::default().stream_state(expected);
        let data = EventData::binary(EVENT_TYPE, Workload::data(event).into());
        self.0.append_to_stream(workload.stream_of(event), &options, data).await?;
        Ok(())
    }
}

impl Loader for Writer {
    async fn load(&mut self, stream: String) -> Result<Tally> {
        let mut events = self.0.read_stream(stream, &ReadStreamOptions::default()).await?;
        let mut tally = Tally::default();
        while let Some(event) = events.next().await? {
            tally.add(&event.get_original_event().data);
        }
        Ok(tally)
    }
}
