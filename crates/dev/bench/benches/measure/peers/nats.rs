//! NATS JetStream, with one stream on disk and a subject for each of the workload's streams. It does not
//! sync each write, and is given no expected revision.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::jetstream::{self, Context, stream};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use leat_cli::load::{Appender, BATCH, CATEGORIES, CONSUMERS, Drain, WINDOW, Workload, append_singly};
use leat_testkit::{Process, find_or_install, free_port};
use tempfile::TempDir;

pub const NAME: &str = "JetStream (no sync)";
const STREAM: &str = "events";

pub struct Nats {
    address: String,
    _process: Process,
    _folder: TempDir,
}

impl Nats {
    pub async fn start() -> Result<Self> {
        let (folder, port, mut server) =
            (TempDir::new()?, free_port()?, Command::new(find_or_install("nats-server")?));
        server
            .args(["--jetstream", "--addr", "127.0.0.1", "--port", &port.to_string(), "--store_dir"])
            .arg(folder.path());
        let _process = Process::serve(server.stderr(Stdio::null()), port)?;
        let nats = Self { address: format!("127.0.0.1:{port}"), _process, _folder: folder };
        let stream =
            stream::Config { name: STREAM.into(), subjects: vec!["events.>".into()], ..Default::default() };
        nats.connect().await?.create_stream(stream).await?;
        Ok(nats)
    }

    async fn connect(&self) -> Result<Context> {
        let mut context = jetstream::new(async_nats::connect(&self.address).await?);
        context.set_timeout(Duration::from_secs(60));
        Ok(context)
    }

    pub async fn append(&self, workload: Workload, clients: usize) -> Result<f64> {
        let writers = try_join_all((0..clients).map(async |_| self.connect().await.map(Writer))).await?;
        let rate = append_singly(writers, workload).await?;
        for category in 0..CATEGORIES {
            self.drain(workload, category).await?;
        }
        Ok(rate)
    }

    pub async fn fill(&self, workload: Workload) -> Result<()> {
        let context = &self.connect().await?;
        for events in workload.batches(BATCH) {
            try_join_all(
                events.map(async |event| anyhow::Ok(publish(context, workload, event).await?.await?)),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn drain(&self, workload: Workload, category: u64) -> Result<f64> {
        let name = workload.category(category);
        let settings = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: format!("events.{name}.*"),
            max_ack_pending: 20 * i64::from(WINDOW),
            ..Default::default()
        };
        self.connect().await?.create_consumer_on_stream(settings, STREAM).await?;
        let join = async |_| anyhow::Ok(self.connect().await?.get_consumer_from_stream(&name, STREAM).await?);
        Drain::run(workload.tally_of(category), try_join_all((0..CONSUMERS).map(join)).await?, consume).await
    }
}

async fn publish(context: &Context, workload: Workload, event: u64) -> Result<PublishAckFuture> {
    let subject = format!("events.{}", workload.stream_of(event).replace('-', "."));
    Ok(context.publish(subject, Workload::data(event).into()).await?)
}

async fn consume(mut consumer: PullConsumer, drain: Drain) -> Result<()> {
    let mut messages =
        drain.limit(consumer.stream().max_messages_per_batch(WINDOW as usize).messages().await?);
    while let Some(message) = messages.try_next().await? {
        drain.count(&message.payload);
        message.ack().await.map_err(|error| anyhow!(error))?;
    }
    while consumer.info().await?.num_ack_pending > 0 {}
    Ok(())
}

struct Writer(Context);

impl Appender for Writer {
    async fn append_one(&mut self, workload: Workload, event: u64) -> Result<()> {
        publish(&self.0, workload, event).await?.await?;
        Ok(())
    }
}
