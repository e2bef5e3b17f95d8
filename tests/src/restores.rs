//! What readers, groups and writers see of a log that was restored, moved or failed over.

use std::fs;
use std::net::Ipv4Addr;

use futures_util::{StreamExt, TryStreamExt};
use kurrentdb::StreamPosition::Position as At;
use kurrentdb::{
    PersistentSubscriptionToAllOptions, ReadAllOptions, ReadStreamOptions, SubscribeToAllOptions,
};
use leat_client::{
    Client, Consume, ErrorKind, Filter, FilterField, Follow, IndexDefinition, NewGroup, Read, Start,
};
use leat_testkit::Cluster;
use tempfile::NamedTempFile;

use crate::harness::client::*;
use crate::harness::{Proxy, Server, Store, eventually, leat, on_both_stores, run};
use crate::postgres_faults::append_patiently;
use crate::telemetry::until_scraped;
use crate::xmtp::client as xmtp;

on_both_stores!(a_read_from_beyond_the_log_is_refused_and_a_restart_makes_no_jump);

const BY_POSITION: [&str; 4] = ["$all", "$idx-all", "$idx-ce-order", "$idx-user-everything"];
const BY_REVISION: [&str; 3] = ["order-1", "$ce-order", "$et-Happened"];
const XMTP: [&str; 2] = ["--xmtp-originator", "100"];

/// Makes the tests `NAME::sqlite` and `NAME::postgres` of each `async fn NAME(database: Restorable)`.
macro_rules! on_restorable_stores {
    ($($name:ident),+) => {$(
        mod $name {
            use super::*;

            #[test]
            fn sqlite() {
                run(super::$name(Restorable::Sqlite(Store::sqlite())));
            }

            #[test]
            fn postgres() {
                run(super::$name(Restorable::Postgres(Cluster::create(&[]).unwrap())));
            }
        }
    )+};
}

on_restorable_stores!(
    a_lost_checkpoint_is_refused_and_a_kept_one_gets_every_new_event,
    no_position_or_sequence_repeats_whichever_backups_are_restored,
    lag_and_progress_count_events_after_a_jump
);

/// A database that is backed up and restored in place, while no server runs.
enum Restorable {
    Sqlite(Store),
    Postgres(Cluster),
}

impl Restorable {
    fn url(&self) -> String {
        match self {
            Self::Sqlite(store) => store.url(),
            Self::Postgres(cluster) => cluster.url(),
        }
    }

    async fn back_up(&self, server: &mut Server) -> NamedTempFile {
        let backup = NamedTempFile::new().unwrap();
        server.terminate().await;
        match self {
            Self::Sqlite(_) => _ = fs::copy(&self.url()["sqlite://".len()..], &backup).unwrap(),
            Self::Postgres(cluster) => cluster.dump(backup.path()).unwrap(),
        }
        server.start_again().await;
        backup
    }

    async fn restore(&self, server: &mut Server, backup: &NamedTempFile) {
        server.terminate().await;
        match self {
            Self::Sqlite(_) => _ = fs::copy(backup, &self.url()["sqlite://".len()..]).unwrap(),
            Self::Postgres(cluster) => {
                cluster.psql("DROP SCHEMA leat CASCADE").unwrap();
                cluster.restore(backup.path()).unwrap();
            }
        }
        server.start_again().await;
    }
}

fn native(server: &Server, scheme: &str) -> Client {
    Client::builder(&format!("{scheme}://{}", server.address())).build().unwrap()
}

async fn index_everything(client: &Client) {
    client.index("everything").create(IndexDefinition::new().filter("r => true")).await.unwrap();
}

/// How many entries a forward read finds.
async fn read_from(client: &Client, source: &str, start: u64) -> Result<usize, ErrorKind> {
    let entries = client.read(Read::new(source).start(Start::At(start))).try_collect::<Vec<_>>().await;
    entries.map(|entries| entries.len()).map_err(|error| error.kind())
}

async fn a_read_from_beyond_the_log_is_refused_and_a_restart_makes_no_jump(store: &Store) {
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", 2).await;
    server.restart().await;
    assert_eq!(append(&server.client(), "order-1", 1).await.position.commit, 3);

    let client = native(&server, "http");
    for source in ["$all", "$idx-all", "$idx-ce-order"] {
        assert_eq!(read_from(&client, source, 4).await, Ok(0));
        assert_eq!(read_from(&client, source, 5).await, Err(ErrorKind::FailedPrecondition));
    }
    assert_eq!(read_from(&client, "order-1", 9).await, Ok(0));
    let beyond = ReadAllOptions::default().position(At(position(5)));
    let refusal = collect(server.client().read_all(&beyond).await).await.unwrap_err();
    assert!(refusal.to_string().contains("another database"), "{refusal}");
}

async fn a_lost_checkpoint_is_refused_and_a_kept_one_gets_every_new_event(database: Restorable) {
    let mut server = Server::start_with(&database.url(), &[]).await;
    index_everything(&native(&server, "http")).await;
    append(&server.client(), "order-1", 100).await;
    // Its start is beyond the end of its stream, which must stay valid.
    native(&server, "http")
        .group("order-2", crate::groups::GROUP)
        .create(NewGroup::new().start(Start::At(1)))
        .await
        .unwrap();
    let backup = database.back_up(&mut server).await;
    assert_eq!(append(&server.client(), "order-1", 50).await.position.commit, 150);
    database.restore(&mut server, &backup).await;

    let kurrent = server.client();
    let client = native(&server, "quic");
    for source in BY_REVISION {
        assert_eq!(read_from(&client, source, 100).await, Ok(0), "{source}");
        assert_refused(&client, source, 101).await;
    }
    assert_refused(&client, "only-in-the-lost-part", 1).await;
    let by_revision = ReadStreamOptions::default().position(At(150));
    let refusal = collect(kurrent.read_stream("order-1", &by_revision).await).await.unwrap_err();
    assert!(refusal.to_string().contains("whose next revision is 100"), "{refusal}");

    assert!((1_000_000..1 << 53).contains(&append(&kurrent, "order-1", 60).await.position.commit));
    for source in BY_POSITION {
        assert_eq!(read_from(&client, source, 101).await, Ok(60), "{source}");
        assert_refused(&client, source, 102).await;
        assert_refused(&native(&server, "http"), source, 151).await;
    }
    let after = |checkpoint| SubscribeToAllOptions::default().position(At(position(checkpoint)));
    assert_eq!(history(&mut kurrent.subscribe_to_all(&after(100)).await).await.len(), 60);
    let group = PersistentSubscriptionToAllOptions::default().start_from(At(position(150)));
    for refusal in [
        kurrent.subscribe_to_all(&after(150)).await.next().await.unwrap_err(),
        collect(kurrent.read_all(&ReadAllOptions::default().position(At(position(150)))).await)
            .await
            .unwrap_err(),
        kurrent.create_persistent_subscription_to_all("lost", &group).await.unwrap_err(),
    ] {
        assert!(refusal.to_string().contains("move the checkpoint back to 100"), "{refusal}");
    }

    let mut consumer = crate::groups::join(&kurrent, "order-2", 1).await;
    append(&kurrent, "order-2", 2).await;
    assert_eq!(labels(&[consumer.next().await.unwrap()]), ["1@order-2"]);
}

/// By a read, a subscription, a new group and a seek.
async fn assert_refused(client: &Client, source: &str, start: u64) {
    assert_eq!(read_from(client, source, start).await, Err(ErrorKind::Rewound), "{source}");
    let mut follower = client.follow(Follow::new(source).start(Start::At(start)));
    assert_eq!(follower.next().await.unwrap().unwrap_err().kind(), ErrorKind::Rewound, "{source}");
    let group = client.group(source, "refused");
    let created = group.create(NewGroup::new().start(Start::At(start))).await;
    assert_eq!(created.unwrap_err().kind(), ErrorKind::Rewound, "{source}");
    group.create(NewGroup::new()).await.unwrap();
    assert_eq!(group.seek(Start::At(start)).await.unwrap_err().kind(), ErrorKind::Rewound, "{source}");
    group.delete().await.unwrap();
}

async fn no_position_or_sequence_repeats_whichever_backups_are_restored(database: Restorable) {
    let mut server = Server::start_with(&database.url(), &XMTP).await;
    let mut positions = Vec::new();
    let mut sequences = Vec::new();
    let mut write = async |server: &Server| {
        sequences.extend(xmtp::sequences(&xmtp::publish(server.channel(), 100, &[1]).await));
        positions.push(append(&server.client(), "order-1", 1).await.position.commit);
    };
    write(&server).await;
    let older = database.back_up(&mut server).await;
    write(&server).await;
    database.restore(&mut server, &older).await;
    write(&server).await;
    let newer = database.back_up(&mut server).await;
    write(&server).await;
    for backup in [&newer, &newer, &older] {
        database.restore(&mut server, backup).await;
        write(&server).await;
    }
    assert!(positions.is_sorted_by(|a, b| a < b), "{positions:?}");
    assert!(sequences.is_sorted_by(|a, b| a < b), "{sequences:?}");

    // An XMTP cursor at a lost envelope misses none of the new ones.
    let found = xmtp::query(&server, xmtp::by_topics(&[1], &[(100, sequences[1])])).await;
    assert_eq!(xmtp::sequences(&found), sequences[6..]);
}

async fn lag_and_progress_count_events_after_a_jump(database: Restorable) {
    let mut server = Server::start_with(&database.url(), &[]).await;
    append(&server.client(), "order-1", 3).await;
    index_everything(&native(&server, "http")).await;
    let stopped = native(&server, "http").index("stopped");
    stopped.create(IndexDefinition::new().filter("r => true")).await.unwrap();
    eventually("it is built", async || stopped.info().await.unwrap().position == 3).await;
    stopped.stop().await.unwrap();
    let backup = database.back_up(&mut server).await;
    database.restore(&mut server, &backup).await;
    let client = native(&server, "http");
    assert_eq!(read_from(&client, "$idx-user-everything", 4).await, Ok(0));
    append(&server.client(), "order-1", 2).await;

    let info = client.index("stopped").info().await.unwrap();
    assert_eq!((info.events_examined, info.events_total), (3, 5));
    let url = format!("http://{}", server.address());
    let listed = leat().args(["index", "list", "--url", &url]).output().await.unwrap();
    assert!(String::from_utf8_lossy(&listed.stdout).contains(" 60% "), "{listed:?}");

    let filtered = NewGroup::new().filter(Filter::prefixes(FilterField::Stream, ["order"]));
    let mut groups = Vec::from(BY_POSITION.map(|source| (client.group(source, "plain"), NewGroup::new())));
    groups.push((client.group("$all", "filtered"), filtered));
    for (group, definition) in groups {
        group.create(definition.start(Start::At(2))).await.unwrap();
        assert_eq!(group.info().await.unwrap().lag.unwrap().events, 4);
    }

    let mut consumer = client.consume(Consume::new("$all", "plain"));
    for _ in 0..2 {
        consumer.next().await.unwrap().unwrap().ack();
    }
    eventually("the checkpoint is at the last acked event", async || {
        let info = client.group("$all", "plain").info().await.unwrap();
        (info.checkpoint, info.lag.unwrap().events) == (Some(3), 2)
    })
    .await;
    until_scraped(&server, &[("leat_index_lag_events{index=\"everything\"}", 0)]).await;
}

#[test]
fn a_failover_that_no_running_node_saw_is_noticed_and_a_clean_one_keeps_every_checkpoint() {
    run(async {
        let primary = Cluster::create(&[]).unwrap();
        let proxy = Proxy::to((Ipv4Addr::LOCALHOST, primary.port()).into()).await;
        let mut server =
            Server::start_with(&format!("postgres://postgres@{}/postgres", proxy.address()), &[]).await;
        append(&server.client(), "order-1", 2).await;
        let mut standby = primary.standby().unwrap();
        standby.psql("SELECT pg_promote()").unwrap();
        append(&server.client(), "order-1", 2).await;
        server.kill().await;
        proxy.redirect((Ipv4Addr::LOCALHOST, standby.port()).into());
        server.start_again().await;

        let client = native(&server, "http");
        let first = append(&server.client(), "order-1", 1).await.position.commit;
        assert_eq!(read_from(&client, "$all", 3).await, Ok(1));
        assert_eq!(read_from(&client, "$all", 5).await, Err(ErrorKind::Rewound));

        let next = standby.standby().unwrap();
        standby.stop().unwrap();
        next.psql("SELECT pg_promote()").unwrap();
        proxy.redirect((Ipv4Addr::LOCALHOST, next.port()).into());
        eventually("the running node has jumped", async || {
            next.psql("SELECT count(*) FROM leat.jumps").unwrap() == "2"
        })
        .await;
        append_patiently(&server.client(), "order-1").await;
        assert_eq!(read_from(&client, "$all", 3).await, Ok(2));
        assert_eq!(read_from(&client, "$all", first + 1).await, Ok(1));
        assert!(!server.log().contains("rewound"));
    });
}
