//! Redis Streams, with a stream for each category. It syncs every write, and has no expected revision.

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use leat_cli::load::{
    Appender, BATCH, CATEGORIES, CONSUMERS, Drain, EVENT_TYPE, WINDOW, Workload, append_singly,
};
use leat_testkit::{Process, find_or_install, free_port};
use redis::aio::MultiplexedConnection;
use redis::streams::{StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, AsyncConnectionConfig, Client, Cmd};
use tempfile::TempDir;

pub const NAME: &str = "Redis Streams";
const GROUP: &str = "bench";

pub struct Redis {
    client: Client,
    _process: Process,
    _folder: TempDir,
}

impl Redis {
    pub fn start() -> Result<Self> {
        let (folder, port, mut server) =
            (TempDir::new()?, free_port()?, Command::new(find_or_install("redis-server")?));
        server.args([
            "--bind",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
        ]);
        // Nothing in the background, where it would slow another's turn.
        server.args(["--save", "", "--auto-aof-rewrite-percentage", "0"]);
        let _process = Process::serve(server.current_dir(&folder).stdout(Stdio::null()), port)?;
        Ok(Self { client: Client::open(("127.0.0.1", port))?, _process, _folder: folder })
    }

    async fn connect(&self, count: usize) -> Result<Vec<MultiplexedConnection>> {
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let connect = |_| self.client.get_multiplexed_async_connection_with_config(&patient);
        Ok(try_join_all((0..count).map(connect)).await?)
    }

    pub async fn append(&self, workload: Workload, clients: usize) -> Result<f64> {
        let rate =
            append_singly(self.connect(clients).await?.into_iter().map(Writer).collect(), workload).await?;
        for category in 0..CATEGORIES {
            self.drain(workload, category).await?;
        }
        Ok(rate)
    }

    pub async fn fill(&self, workload: Workload) -> Result<()> {
        let connection = &mut self.connect(1).await?[0];
        for events in workload.batches(BATCH) {
            let mut pipeline = redis::pipe();
            events.for_each(|event| _ = pipeline.add_command(add(workload, event)));
            pipeline.exec_async(connection).await?;
        }
        Ok(())
    }

    pub async fn drain(&self, workload: Workload, category: u64) -> Result<f64> {
        let (mut connections, key) = (self.connect(CONSUMERS).await?, workload.category(category));
        let () = connections[0].xgroup_create(&key, GROUP, "0").await?;
        let consume = |(number, connection), drain| consume(connection, key.clone(), number, drain);
        Drain::run(workload.tally_of(category), connections.into_iter().enumerate(), consume).await
    }
}

fn add(workload: Workload, event: u64) -> Cmd {
    let fields =
        [("stream", workload.stream_of(event)), ("type", EVENT_TYPE.into()), ("data", Workload::data(event))];
    Cmd::xadd(workload.category(workload.category_of(event)), "*", &fields)
}

async fn consume(
    mut connection: MultiplexedConnection,
    key: String,
    number: usize,
    drain: Drain,
) -> Result<()> {
    let options = StreamReadOptions::default().group(GROUP, number).count(WINDOW as usize);
    loop {
        let mut reply: StreamReadReply = connection.xread_options(&[&key], &[">"], &options).await?;
        let Some(stream) = reply.keys.pop() else { return Ok(()) };
        for entry in &stream.ids {
            drain.count(entry.get::<Vec<u8>>("data").context("an entry has no data")?);
        }
        let () =
            connection.xack(&key, GROUP, &Vec::from_iter(stream.ids.iter().map(|entry| &entry.id))).await?;
    }
}

struct Writer(MultiplexedConnection);

impl Appender for Writer {
    async fn append_one(&mut self, workload: Workload, event: u64) -> Result<()> {
        Ok(add(workload, event).exec_async(&mut self.0).await?)
    }
}
