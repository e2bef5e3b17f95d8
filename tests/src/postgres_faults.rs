//! What a server does when PostgreSQL stops, crashes, vanishes, is slow, or is restored.

use std::net::Ipv4Addr;

use futures_util::future::join_all;
use kurrentdb::StreamPosition::Position as At;
use kurrentdb::{Client, PersistentSubscriptionOptions, StreamState, SubscribeToAllOptions, Subscription};
use leat_testkit::{Cluster, Database};
use sqlx::{Connection, PgConnection};
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::discovery::grpc_health;
use crate::harness::client::*;
use crate::harness::{Proxy, Server, eventually, raw, run};

pub async fn live_subscription(client: &Client) -> Subscription {
    let mut subscription = client.subscribe_to_all(&Default::default()).await;
    history(&mut subscription).await;
    subscription
}

pub async fn until_readiness_is(server: &Server, status: u16) {
    let answers = async || server.http("GET", "/health/ready", "").await.0 == status;
    eventually(&format!("readiness is {status}"), answers).await;
}

/// Repeats one append until it is acknowledged, as a client does after an outage.
pub async fn append_patiently(client: &Client, stream: &str) {
    let sent = events(1);
    let attempt = async || append_expecting(client, stream, StreamState::Any, sent.clone()).await.is_ok();
    eventually("an append succeeds", attempt).await;
}

async fn behind_a_proxy(cluster: &Cluster) -> (Server, Proxy) {
    let proxy = Proxy::to((Ipv4Addr::LOCALHOST, cluster.port()).into()).await;
    (Server::start_with(&format!("postgres://postgres@{}/postgres", proxy.address()), &[]).await, proxy)
}

#[test]
fn calls_fail_during_an_outage_and_subscriptions_outlast_it() {
    run(async {
        let mut cluster = Cluster::create(&[]).unwrap();
        let server = Server::start_with(&cluster.url(), &[]).await;
        append(&server.client(), "order-1", 1).await;
        let subscriber = server.client();
        let mut subscription = live_subscription(&subscriber).await;

        cluster.stop().unwrap();
        until_readiness_is(&server, 503).await;
        assert_eq!(server.http("GET", "/health/live", "").await.0, 204);
        eventually("gRPC health is red", async || grpc_health(&server).await == ServingStatus::NotServing)
            .await;
        let refused = raw::append(&server, "order-1", vec![raw::proposed("Refused", "")]).await;
        raw::assert_refused(refused, Code::Unavailable, "database");
        raw::assert_refused(raw::read(&server, raw::stream("order-1")).await, Code::Unavailable, "database");

        cluster.start().unwrap();
        until_readiness_is(&server, 204).await;
        append(&server.client(), "order-2", 1).await;
        assert_eq!(labels(&take(&mut subscription, 1).await), ["0@order-2"]);
    });
}

#[test]
fn an_acknowledged_append_survives_a_crash_where_commits_are_asynchronous_by_default() {
    run(async {
        let mut cluster = Cluster::create(&["synchronous_commit = off", "wal_writer_delay = 10s"]).unwrap();
        let mut server = Server::start_with(&cluster.url(), &[]).await;
        let (client, subscriber) = (server.client(), server.client());
        let mut subscription = live_subscription(&subscriber).await;

        // Each round has a new stream, category and type, whose ids may jump after a crash.
        let streams = ["a-1", "b-1", "c-1"];
        for stream in streams {
            append_patiently(&client, stream).await;
            cluster.crash().unwrap();
            cluster.start().unwrap();
        }
        append_patiently(&client, "a-1").await;

        let expected = ["0@a-1", "0@b-1", "0@c-1", "1@a-1"];
        assert_eq!(labels(&take(&mut subscription, 4).await), expected);
        server.restart().await;
        assert_eq!(labels(&read_all(&server.client()).await), expected);
    });
}

#[test]
fn a_database_that_vanishes_without_a_word_is_noticed_and_found_again() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let (server, proxy) = behind_a_proxy(&cluster).await;
        let (client, subscriber) = (server.client(), server.client());
        let mut subscription = live_subscription(&subscriber).await;

        proxy.go_silent();
        until_readiness_is(&server, 503).await;
        proxy.restore();
        append_patiently(&client, "order-1").await;
        assert_eq!(labels(&take(&mut subscription, 1).await), ["0@order-1"]);
    });
}

#[test]
fn connections_cut_during_commits_neither_lose_nor_repeat_an_event() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let (server, proxy) = behind_a_proxy(&cluster).await;
        let subscriber = server.client();
        let mut subscription = live_subscription(&subscriber).await;
        let writers = join_all(["order-1", "order-2", "order-3"].map(async |stream| {
            let client = server.client();
            for _ in 0..40 {
                append_patiently(&client, stream).await;
            }
        }));
        let mut seen = Vec::new();
        tokio::join!(writers, async {
            for _ in 0..6 {
                seen.extend(take(&mut subscription, 20).await);
                proxy.cut();
                proxy.restore();
            }
        });

        append_patiently(&server.client(), "last").await;
        seen.extend(take(&mut subscription, 1).await);
        assert_eq!(labels(&seen), labels(&read_all(&server.client()).await));
    });
}

#[test]
fn an_unrelated_open_transaction_holds_nothing_up() {
    run(async {
        let database = Database::create().await;
        let mut other = PgConnection::connect(database.url()).await.unwrap();
        let writing = "BEGIN ISOLATION LEVEL REPEATABLE READ; CREATE TABLE unrelated AS SELECT 1";
        sqlx::raw_sql(writing).execute(&mut other).await.unwrap();

        let server = Server::start_with(database.url(), &[]).await;
        let client = server.client();
        let mut subscription = live_subscription(&client).await;
        append(&client, "order-1", 2).await;
        assert_eq!(revisions(&take(&mut subscription, 2).await), [0, 1]);
        assert_eq!(revisions(&read_all(&client).await), [0, 1]);
    });
}

#[test]
fn a_late_commit_is_not_overtaken() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let server = Server::start_with(&cluster.url(), &[]).await;
        let client = server.client();
        let mut subscription = live_subscription(&client).await;

        // Holds the next insert open, with its rows written, for as long as `gate` has the lock.
        let hold = "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
                    CREATE TRIGGER hold AFTER INSERT ON leat.log EXECUTE FUNCTION hold();
                    SELECT pg_advisory_lock(7)";
        let mut gate = PgConnection::connect(&cluster.url()).await.unwrap();
        sqlx::raw_sql(hold).execute(&mut gate).await.unwrap();
        let spawn_append = |stream| {
            let client = client.clone();
            tokio::spawn(async move { append(&client, stream, 1).await })
        };
        let _late = spawn_append("late-1");
        let waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        eventually("the commit is held", async || cluster.psql(waiting).unwrap() == "1").await;
        let _prompt = spawn_append("prompt-1");
        assert_eq!(labels(&read_all(&client).await), NOTHING);

        gate.close().await.unwrap();
        assert_eq!(labels(&take(&mut subscription, 2).await), ["0@late-1", "0@prompt-1"]);
    });
}

#[test]
fn an_event_that_this_server_was_never_told_of_still_arrives() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let (server, proxy) = behind_a_proxy(&cluster).await;
        let client = server.client();
        let mut subscription = live_subscription(&client).await;

        proxy.cut();
        let other = Server::start_with(&cluster.url(), &[]).await;
        append(&other.client(), "order-1", 1).await;
        drop(other);
        proxy.restore();

        assert_eq!(labels(&take(&mut subscription, 1).await), ["0@order-1"]);
        append_patiently(&server.client(), "order-1").await;
        assert_eq!(labels(&take(&mut subscription, 1).await), ["1@order-1"]);
    });
}

#[test]
fn saved_positions_and_groups_work_after_a_dump_and_restore() {
    run(async {
        let (old, new) = (Cluster::create(&[]).unwrap(), Cluster::create(&[]).unwrap());
        let server = Server::start_with(&old.url(), &[]).await;
        let saved = append(&server.client(), "order-1", 2).await.position;
        append(&server.client(), "order-2", 1).await;
        let group = PersistentSubscriptionOptions::default().start_from(At(saved.commit + 1));
        server.client().create_persistent_subscription("$idx-ce-order", "billing", &group).await.unwrap();
        let dump = tempfile::NamedTempFile::new().unwrap();
        old.dump(dump.path()).unwrap();
        new.restore(dump.path()).unwrap();

        let server = Server::start_with(&new.url(), &[]).await;
        let client = server.client();
        append_expecting(&client, "order-1", StreamState::StreamRevision(1), events(1)).await.unwrap();
        append_expecting(&client, "order-3", StreamState::NoStream, events(1)).await.unwrap();
        let resumed = SubscribeToAllOptions::default().filter(index("$idx-ce-order")).position(At(saved));
        let past = history(&mut client.subscribe_to_all(&resumed).await).await;
        assert_eq!(labels(&past), ["0@order-2", "2@order-1", "0@order-3"]);
        assert_eq!(revisions(&read_stream(&client, "$ce-order").await), [0, 1, 2, 3, 4]);
        let joining = Default::default();
        let mut consumer =
            client.subscribe_to_persistent_subscription("$idx-ce-order", "billing", &joining).await.unwrap();
        for expected in labels(&past) {
            assert_eq!(labels(&[consumer.next().await.unwrap()]), [expected]);
        }
    });
}

#[test]
fn a_restore_under_a_running_server_ends_its_subscriptions() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let (server, proxy) = behind_a_proxy(&cluster).await;
        let (client, subscriber) = (server.client(), server.client());
        append(&client, "order-1", 1).await;
        let dump = tempfile::NamedTempFile::new().unwrap();
        cluster.dump(dump.path()).unwrap();
        append(&client, "order-1", 2).await;
        let mut subscription = live_subscription(&subscriber).await;

        proxy.cut();
        cluster.psql("DROP SCHEMA leat CASCADE").unwrap();
        cluster.restore(dump.path()).unwrap();
        proxy.restore();

        // Carrying on would skip the new events that now take the positions it has seen.
        let ending = subscription.next().await.unwrap_err().to_string();
        assert!(ending.contains("rewound"), "{ending}");
        append_patiently(&client, "order-1").await;
        assert_eq!(revisions(&read_stream(&client, "order-1").await), [0, 1]);
    });
}
