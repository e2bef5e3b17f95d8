//! `leat.append`.

use leat_testkit::Cluster;
use serde_json::{Value, json};

use super::*;
use crate::harness::client::{append, read_stream, tombstone};
use crate::harness::run;
use crate::telemetry::until_scraped;

async fn start() -> (Store, Server, Session) {
    let store = Store::postgres().await;
    let server = Server::start(&store).await;
    let session = Session::open(&store.url()).await;
    (store, server, session)
}

#[test]
fn the_manuals_examples_store_their_events() {
    run(async {
        let (store, server, mut session) = start().await;
        session.run("CREATE TABLE orders (id int PRIMARY KEY, state text); INSERT INTO orders VALUES (7, 'placed')").await;
        for example in ["'OrderPaid'", "FOR UPDATE", "CREATE TRIGGER"] {
            session.run(documented(example)).await;
        }
        session.run("INSERT INTO orders VALUES (8, 'placed')").await;
        assert_eq!(moved(&store, &server).await, ["0@order-7", "1@order-7", "0@order-8"]);
        let events = read_all(&server.client()).await;
        let [paid, _, placed] = [0, 1, 2].map(|at| events[at].get_original_event());
        assert_eq!(
            (&*paid.event_type, &paid.data[..], paid.is_json),
            ("OrderPaid", &br#"{"total": 250}"#[..], true)
        );
        assert_eq!(placed.as_json::<Value>().unwrap(), json!({ "id": 8, "state": "placed" }));
    });
}

#[test]
fn ids_metadata_and_bytes_are_kept_and_no_committed_event_passes_for_a_retry() {
    run(async {
        let (store, server, _) = start().await;
        let id = "01890000-0000-7000-8000-000000000001";
        for _ in 0..2 {
            let call = format!(
                r#"SELECT leat.append('é"''', 'T', '\x00ff'::bytea, metadata => '\x01', id => '{id}')::text"#
            );
            assert_eq!(store.query(&call).await, [id]);
        }
        assert_eq!(moved(&store, &server).await.len(), 2);
        for event in read_stream(&server.client(), "é\"'").await {
            let event = event.get_original_event();
            assert_eq!((&event.data[..], &event.custom_metadata[..]), (&[0, 255][..], &[1][..]));
            assert_eq!((event.id.to_string(), event.is_json), (id.into(), false));
        }
    });
}

#[test]
fn an_open_transaction_delays_only_its_own_events_and_a_rolled_back_one_has_none() {
    run(async {
        let (store, server, mut slow) = start().await;
        let (mut quick, mut undone) = (Session::open(&store.url()).await, Session::open(&store.url()).await);
        slow.run("BEGIN ISOLATION LEVEL SERIALIZABLE").await;
        slow.append(&["slow", "shared"]).await;
        slow.run("SAVEPOINT s; SELECT leat.append('undone', 'T', '1'); ROLLBACK TO s").await;
        undone.run("BEGIN; SELECT leat.append('undone', 'T', '1')").await;
        for count in 1..=3 {
            quick.append(&["shared"]).await;
            assert_eq!(moved(&store, &server).await.len(), count);
        }
        append(&server.client(), "shared", 1).await;
        undone.run("ROLLBACK").await;
        slow.run("COMMIT").await;
        assert_eq!(moved(&store, &server).await[3..], ["3@shared", "0@slow", "4@shared"]);
    });
}

#[test]
fn without_a_node_events_wait_and_then_enter_together_in_the_order_of_last_calls() {
    run(async {
        let (store, mut server, mut first) = start().await;
        let mut second = Session::open(&store.url()).await;
        server.kill().await;
        second.run("BEGIN").await;
        second.append(&["b1"]).await;
        first.run("BEGIN").await;
        first.append(&["a1", "a2"]).await;
        first.run("COMMIT").await;
        second.append(&["b2"]).await;
        second
            .run("COMMIT; SELECT leat.append('many', 'T', to_json(n)) FROM generate_series(0, 2499) n")
            .await;
        let one_by_one = "DO $$ BEGIN FOR n IN 2500..4999 LOOP
            PERFORM leat.append('many', 'T', to_json(n)); SET LOCAL synchronous_commit = off; COMMIT; END LOOP; END $$";
        first.run(one_by_one).await;

        server.start_again().await;
        assert_eq!(moved(&store, &server).await[..4], ["0@a1", "0@a2", "0@b1", "0@b2"]);
        let many = read_stream(&server.client(), "many").await;
        assert!(many.iter().map(|event| event.get_original_event().as_json::<u64>().unwrap()).eq(0..5_000));
    });
}

#[test]
fn what_cannot_be_stored_fails_the_callers_transaction_with_its_cause() {
    run(async {
        let (store, server, mut session) = start().await;
        tombstone(&server.client(), "gone").await;
        for (arguments, cause) in [
            ("'', 'T', '1'", "stream name is empty"),
            ("NULL, 'T', '1'", "stream name is empty"),
            ("'s', '', '1'", "event type is empty"),
            ("repeat('é', 1001), 'T', '1'", "stream name is over 2000 bytes"),
            ("'s', repeat('x', 2001), '1'", "event type is over 2000 bytes"),
            ("'$leat-users', 'T', '1'", "reserved"),
            ("'$$s', '$metadata', '{}'", "reserved"),
            ("'xmtp.00', 'T', '1'", "reserved"),
            ("'s', '$streamDeleted', '1'", "reserved"),
            ("'gone', 'T', '1'", "'gone' is tombstoned"),
            ("'s', 'T', 'no JSON'", "type json"),
            ("'s', 'T', '1', metadata => '{'", "type json"),
            ("'s', 'T', NULL", "data is null"),
            ("'s', 'T', 1", "of type integer"),
            ("'s', 'T', '1', id => '00000000-0000-0000-0000-000000000000'", "nil UUID"),
            ("'s', 'T', repeat('x', 16777215)::bytea", "the limit is 16777216"),
        ] {
            session.refused(&format!("SELECT leat.append({arguments})"), cause).await;
        }
        let large = "SELECT leat.append('s', 'T', repeat('x', 12000000)::bytea) FROM generate_series(1, 3)";
        session.refused(large, "split it").await;
        assert_eq!(moved(&store, &server).await.len(), 1);
    });
}

#[test]
fn a_transaction_that_gets_round_its_limit_goes_in_parts_and_holds_up_nothing() {
    run(async {
        let (store, server, mut session) = start().await;
        let call = "SELECT leat.append('s', 'T', repeat('x', 12000000)::bytea); RESET leat.staged;";
        session.run(&call.repeat(3)).await;
        session.append(&["next"]).await;
        let log = async || store.query("SELECT stream FROM leat.events ORDER BY position").await;
        eventually("all are moved", async || log().await == ["s", "s", "s", "next"]).await;
        drop(server);
    });
}

#[test]
fn an_event_whose_stream_is_tombstoned_before_the_commit_goes_to_the_refused_stream() {
    run(async {
        let (store, server, mut session) = start().await;
        session.run(r#"BEGIN; SELECT leat.append('late', 'Paid', '7', '{"by": "web"}')"#).await;
        session.append(&["other"]).await;
        tombstone(&server.client(), "late").await;
        session.run("COMMIT").await;
        assert_eq!(moved(&store, &server).await[1..], ["0@$leat-refused", "0@other"]);

        let refused = read_stream(&server.client(), "$leat-refused").await.remove(0).event.unwrap();
        let metadata: Value = serde_json::from_slice(&refused.custom_metadata).unwrap();
        let cause = "the stream was tombstoned";
        assert_eq!(
            metadata,
            json!({ "stream": "late", "type": "Paid", "cause": cause, "metadata": { "by": "web" } })
        );
        assert_eq!(refused.data, "7");
        let counts =
            ["refused", "accepted"].map(|outcome| format!(r#"leat_sql_events_total{{outcome="{outcome}"}}"#));
        until_scraped(&server, &[(&counts[0], 1), (&counts[1], 1)]).await;
        server.client().tombstone_stream("$leat-refused", &Default::default()).await.unwrap_err();
    });
}

#[test]
fn an_erasure_takes_the_events_that_are_staged_for_its_stream_or_were_refused() {
    run(async {
        let (store, server, mut session) = start().await;
        let client = leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap();
        session.run("BEGIN").await;
        session.append(&["erased", "late", "erased"]).await;
        tombstone(&server.client(), "erased").await;
        tombstone(&server.client(), "late").await;
        session.run("COMMIT").await;
        assert_eq!(client.erase_stream("erased").await.unwrap(), 2);
        assert_eq!(moved(&store, &server).await[2..], ["1@$leat-refused", "0@$leat-erasures"]);
    });
}

#[test]
fn staged_events_survive_a_dump_into_a_cluster_with_other_transaction_ids() {
    run(async {
        let (old, new) = (Cluster::create(&[]).unwrap(), Cluster::create(&[]).unwrap());
        Server::start_with(&old.url(), &[]).await.kill().await;
        old.psql("DO $$ BEGIN FOR n IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
            .unwrap();
        old.psql("SELECT leat.append('s', 'T', '1')").unwrap();
        let dump = tempfile::NamedTempFile::new().unwrap();
        old.dump(dump.path()).unwrap();
        new.restore(dump.path()).unwrap();

        let _server = Server::start_with(&new.url(), &[]).await;
        let stored = || {
            new.psql("SELECT string_agg(data_json::text, ',' ORDER BY position) FROM leat.events").unwrap()
        };
        eventually("the restored event is moved", async || stored() == "1").await;
        new.psql("SELECT leat.append('s', 'T', '2')").unwrap();
        eventually("a new event is moved", async || stored() == "1,2").await;
    });
}

#[test]
fn a_move_that_a_failover_undoes_is_made_again_before_newer_ones() {
    run(async {
        let mut primary = Cluster::create(&[]).unwrap();
        let mut standby = primary.standby().unwrap();
        let url =
            format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", primary.port(), standby.port());
        let server = Server::start_with(&url, &[]).await;
        let stored = |cluster: &Cluster| {
            cluster
                .psql("SELECT string_agg(data_json::text, ',' ORDER BY position) FROM leat.events")
                .unwrap()
        };
        primary.psql("SELECT leat.append('s', 'T', '1')").unwrap();
        eventually("the first is moved", async || stored(&primary) == "1").await;

        // The standby gets the application's transaction, but not the move.
        let mut blocker = Session::open(&primary.url()).await;
        blocker.run("BEGIN; LOCK TABLE leat.commits IN SHARE MODE").await;
        primary.psql("SELECT leat.append('s', 'T', '2')").unwrap();
        let staged = "SELECT count(*) FROM leat.staged WHERE data = '2'";
        eventually("the standby has it", async || standby.psql(staged).is_ok_and(|count| count == "1")).await;
        standby.stop().unwrap();
        blocker.run("ROLLBACK").await;
        eventually("the second is moved", async || stored(&primary) == "1,2").await;

        primary.crash().unwrap();
        standby.start().unwrap();
        standby.psql("SELECT pg_promote()").unwrap();
        standby.psql("SELECT leat.append('s', 'T', '3')").unwrap();
        eventually("all are moved", async || {
            standby.psql("SELECT count(*) FROM leat.staged").unwrap() == "0"
        })
        .await;
        assert_eq!(stored(&standby), "1,2,3");
        drop(server);
    });
}
