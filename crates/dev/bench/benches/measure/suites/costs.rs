//! Costs that must not grow with the size of the log, or with the number of indexes.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use leat_cli::load::{self, Appender, EVENT_TYPE, Loader, Workload};
use leat_client::{Client, Expected, FieldType, IndexDefinition, Read, Start};

use crate::delay::DelayingProxy;
use crate::lab::Lab;
use crate::report::Bound::AtMost;
use crate::server::Server;
use crate::server::Transport::Quic;

const BESIDE_INDEXES: [&str; 2] =
    ["One client's appends on PostgreSQL, mean ms", "The same on SQLite, mean ms"];
const INDEXES: [&str; 2] = ["no index", "200 user indexes"];
const ROUND_TRIPS: &str = "Round trips to the database";
const PAST_HIDDEN: &str = "An index read past 500,000 hidden events, s";
/// The fewest round trips of this many tries count, since the server's own queries are counted too.
const TRIES: u64 = 10;

pub async fn all(lab: &mut Lab) -> Result<()> {
    let log = Workload::new(lab.scaled(500_000), lab.scaled(1_000));
    let server = lab.fresh_server(&[])?;
    load::bulk(&server.client(Quic).await?, log).await?;
    server.stop()?;
    lab.settle()?;
    round_trips(lab, log).await?;
    past_hidden_events(lab, log).await?;

    let folder = tempfile::tempdir()?;
    let files =
        ["plain.db", "indexed.db"].map(|name| format!("sqlite://{}", folder.path().join(name).display()));
    lab.clear()?;
    lab.postgres.psql("CREATE DATABASE indexed")?;
    let urls = [lab.postgres.url(), format!("postgres://postgres@127.0.0.1:{}/indexed", lab.postgres.port())];
    beside_indexes(lab, BESIDE_INDEXES[0], urls).await?;
    lab.postgres.psql("DROP DATABASE indexed WITH (FORCE)")?;
    beside_indexes(lab, BESIDE_INDEXES[1], files).await
}

async fn round_trips(lab: &mut Lab, log: Workload) -> Result<()> {
    let proxy = DelayingProxy::to(lab.postgres.port())?;
    let server = Server::start_on(lab, &proxy.reroute(&lab.postgres.url()), &[])?;
    let (client, new) = (server.client(Quic).await?, Workload::new(TRIES, TRIES));
    let middle =
        Read::new(format!("$ce-{}", log.category(0))).start(Start::At(log.tally_of(0).events / 2)).limit(10);
    let read_middle = async |_| {
        let entries: Vec<_> = client.read(middle.clone()).try_collect().await?;
        ensure!(entries.len() == 10, "{} links came, not 10", entries.len());
        Ok(())
    };
    let read_stream = async |number| client.clone().load(new.stream_of(number)).await.map(drop);
    let append_new = async |number| client.clone().append_one(new, number).await;
    // The server has just started, so it has cached no stream.
    let append_uncached = async |number| client.clone().append_one(log, log.events + number).await;
    for (case, trips, target) in [
        ("appending to a new stream", fewest_trips(&proxy, append_new).await?, 1.0),
        ("reading a stream", fewest_trips(&proxy, read_stream).await?, 1.0),
        ("appending to an uncached stream", fewest_trips(&proxy, append_uncached).await?, 1.0),
        ("reading $ce-x from its middle", fewest_trips(&proxy, read_middle).await?, 2.0),
    ] {
        lab.report.record((ROUND_TRIPS, case), trips as f64);
        lab.report.limit((ROUND_TRIPS, case), AtMost(target));
    }
    try_join_all(
        (0..TRIES).map(async |number| client.delete_stream(&new.stream_of(number), Expected::Any).await),
    )
    .await?;
    server.stop()
}

async fn fewest_trips(proxy: &DelayingProxy, work: impl AsyncFn(u64) -> Result<()>) -> Result<u64> {
    let mut fewest = u64::MAX;
    for number in 0..TRIES {
        let before = proxy.round_trips();
        work(number).await?;
        fewest = fewest.min(proxy.round_trips() - before);
    }
    Ok(fewest)
}

/// Every stream of the log is deleted, and one event is appended after them.
async fn past_hidden_events(lab: &mut Lab, log: Workload) -> Result<()> {
    let server = Server::start(lab, &[])?;
    let client = server.client(Quic).await?;
    client.index("regions").create(by_region()).await?;
    let delete = async |number| client.delete_stream(&log.stream_of(number), Expected::Any).await;
    try_join_all((0..log.streams).map(delete)).await?;
    client.append(Workload::new(1, 1).event(0)).await?;
    let cases =
        [("built-in", format!("$idx-et-{EVENT_TYPE}")), ("user-defined", "$idx-user-regions".to_owned())];
    // A read follows the build, so it ends only when that has.
    count(&client, &cases[1].1).await?;
    lab.settle()?;
    for _ in lab.rounds.clone() {
        for (case, source) in &cases {
            let began = Instant::now();
            ensure!(count(&client, source).await? == 1, "{source} does not show just the one visible event");
            lab.report.record((PAST_HIDDEN, case), began.elapsed().as_secs_f64());
        }
    }
    cases.iter().for_each(|(case, _)| lab.report.limit((PAST_HIDDEN, case), AtMost(1.0)));
    Ok(())
}

fn by_region() -> IndexDefinition {
    IndexDefinition::new().field("region", FieldType::String, "e => e.value.region")
}

async fn count(client: &Client, source: &str) -> Result<usize> {
    Ok(client.read(source.to_owned()).try_fold(0, async |count, _| Ok(count + 1)).await?)
}

/// Two servers take turns, of which the second has the indexes. Each index takes one event in 200.
async fn beside_indexes(lab: &mut Lab, work: &str, databases: [String; 2]) -> Result<()> {
    let servers = [Server::start_on(lab, &databases[0], &[])?, Server::start_on(lab, &databases[1], &[])?];
    let clients = [servers[0].client(Quic).await?, servers[1].client(Quic).await?];
    let names: Vec<String> = (0..lab.scaled(200)).map(|number| format!("share-{number}")).collect();
    for (number, name) in names.iter().enumerate() {
        clients[1]
            .index(name)
            .create(by_region().filter(format!("e => e.value.number % 200 == {number}")))
            .await?;
    }
    for _ in lab.short_rounds() {
        // The indexes catch up first, so that the work left from one turn does not slow the next.
        for name in &names {
            count(&clients[1], &format!("$idx-user-{name}")).await?;
        }
        for (client, case) in clients.iter().zip(INDEXES) {
            let rate = load::append_singly(vec![client.clone()], Workload::new(lab.scaled(500), 10)).await?;
            lab.report.record((work, case), 1e3 / rate);
        }
    }
    lab.report.compare((work, INDEXES[1]), INDEXES[0], AtMost(1.5));
    Ok(())
}
