//! What an import makes of KurrentDB's groups, users and settings, and what stops it.

use futures_util::{StreamExt, TryStreamExt};
use kurrentdb::{ReadStreamOptions, StreamPosition};
use leat_client::{Client, Consume, Selection, Strategy};
use serde_json::{Value, json};

use super::stand_in::{History, StandIn};
use super::{import, named, refused};
use crate::harness::client::{collect, labels, read_all, read_stream, revisions};
use crate::harness::{Server, Store, eventually, on_both_stores, run};
use crate::security::{Authority, Secured};

on_both_stores!(groups_go_on_from_their_checkpoints, an_old_password_works_once_and_changeit_never);

/// Salts and hashes, made by another implementation of PBKDF2.
const CHANGEIT: [&str; 2] = ["MDEyMzQ1Njc4OWFiY2RlZg==", "HerS5bAVilEfQOLyb5nlJBaOI78="];
const ANN: [&str; 2] = ["ZmVkY2JhOTg3NjU0MzIxMA==", "s1Os1ebu/yPpctXpIElHK72VOxo="];
const ROOT: [&str; 2] = ["c2FsdHNhbHRzYWx0c2FsdA==", "2gs2QQnTNJDls6nE9ndDypgG/Bw="];

fn put_user(history: &mut History, login: &str, [salt, hash]: [&str; 2], groups: &[&str]) {
    let stream = format!("$user-{login}");
    let event_type = if history.lasts.contains_key(&stream) { "$UserUpdated" } else { "$UserCreated" };
    history.append(
        &stream,
        event_type,
        json!({"loginName": login, "groups": groups, "salt": salt, "hash": hash}),
    );
}

/// Acks the group's next `count` events.
async fn consume(client: &Client, source: &str, group: &str, count: usize) -> Vec<String> {
    let (mut consumer, mut labels) = (client.consume(Consume::new(source, group)), Vec::new());
    for _ in 0..count {
        let delivery = consumer.next().await.unwrap().unwrap();
        labels.push(format!("{}@{}", delivery.entry.event.revision, delivery.entry.event.stream));
        delivery.ack();
    }
    consumer.close().await.unwrap();
    labels
}

async fn groups_go_on_from_their_checkpoints(store: &Store) {
    let mut history = History::new();
    history.enable_system_projections(true);
    history.append("order-0", "Placed", json!(0));
    history.delete("order-0");
    let orders: Vec<_> = (0..4).map(|number| history.append("order-1", "Placed", json!(number))).collect();
    history.transaction("order-2", vec![("Paid", json!(0)), ("Sent", json!(1)), ("Paid", json!(2))], |_| {});
    let in_transaction = history.log[history.log.len() - 3].clone();
    history.project();
    history.define_projection("totals", "JS", "fromAll()", true);
    history.append("$projections-totals-result", "Result", json!({"total": 4}));

    let entry = |stream: &str, group: &str, more: Value| {
        let mut entry = json!({"stream": stream, "group": group, "messageTimeout": 45_000, "maxRetryCount": 3, "readBatchSize": 20});
        entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        entry
    };
    let filter = json!({"context": "eventtype", "type": "prefix", "data": "Paid,Placed"});
    let entries = [
        entry("order-1", "billing", json!({"startPosition": "0", "namedConsumerStrategy": "Pinned"})),
        entry("order-1", "old", json!({"startFrom": 3})),
        entry("order-1", "late", json!({"startPosition": "-1"})),
        entry("$ce-order", "mail", json!({"startPosition": "-1", "resolveLinkTos": true})),
        entry("$all", "audit", json!({"startPosition": "C:0/P:0", "filter": filter})),
        entry("$ce-order", "raw", json!({"startPosition": "-1"})),
        entry("$streams", "watch", json!({})),
        entry("$et-$deleted", "forget", json!({})),
        entry("$all", "odd", json!({"filter": {"context": "streamid", "type": "regex", "data": "("}})),
    ];
    history.append(
        "$persistentSubscriptionConfig",
        "$PersistentConfig",
        json!({"version": "2", "entries": entries}),
    );
    let within = format!("C:{}/P:{}", in_transaction.commit, in_transaction.prepare);
    // The links of $ce-order are to order-0, to its deletion, and then to order-1.
    for (group, checkpoint) in [("order-1::billing", "2"), ("$ce-order::mail", "3"), ("$all::audit", &within)]
    {
        history.append(
            &format!("$persistentsubscription-{group}-checkpoint"),
            "$SubscriptionCheckpoint",
            json!(checkpoint),
        );
    }
    for group in ["order-1::billing", "$all::audit"] {
        let stream = format!("$persistentsubscription-{group}-parked");
        for order in &orders[..2] {
            history.link(
                &stream,
                order,
                json!({"reason": "no stock", "subscriptionEventNumber": order.revision}),
            );
        }
        history.set_metadata(&stream, json!({"$tb": 1}));
    }

    // A group that resolves no links parks the link itself.
    let link =
        history.log.iter().find(|link| link.stream == "$ce-order" && link.revision == 3).unwrap().clone();
    let note = json!({"reason": "no stock", "subscriptionEventNumber": 3});
    history.link("$persistentsubscription-$ce-order::raw-parked", &link, note);
    history.link("picks", &link, json!({}));
    history.append("solo", "Noted", json!({}));
    history.project();

    let source = StandIn::start(history).await;
    let report = import(&source.url(), store, &[]).await;
    assert_eq!(report["groups"], 6);
    let unfit = named(&report, "left_behind", "groups that Leat cannot run");
    let unfit: Vec<&str> = unfit.iter().map(|name| name.split_once(": ").unwrap().0).collect();
    assert_eq!(unfit, ["$all::odd", "$et-$deleted::forget", "$streams::watch"]);
    assert_eq!(named(&report, "changed", "no longer resolve"), ["picks"]);
    assert_eq!(named(&report, "changed", "without a dash"), ["solo"]);
    assert_eq!(
        named(&report, "left_behind", "cannot go on with"),
        ["totals: its creation is not in the log"]
    );
    assert_eq!(named(&report, "changed", "no checkpoint yet"), ["$ce-order::raw", "order-1::late"]);

    let server = Server::start(store).await;
    let client = Client::builder(&format!("http://{}", server.address())).build().unwrap();
    assert_eq!(read_stream(&server.client(), "$projections-totals-result").await.len(), 1);
    let settings = client.group("order-1", "billing").info().await.unwrap().settings.unwrap();
    assert_eq!(
        (settings.strategy, settings.ack_timeout.as_secs(), settings.max_retries),
        (Strategy::Pinned, 45, 3)
    );
    assert_eq!(consume(&client, "order-1", "billing", 1).await, ["3@order-1"]);
    assert_eq!(consume(&client, "order-1", "old", 1).await, ["3@order-1"]);
    assert_eq!(consume(&client, "$ce-order", "mail", 1).await, ["2@order-1"]);
    assert_eq!(consume(&client, "$all", "audit", 1).await, ["2@order-2"]);
    for (source, name) in [("order-1", "billing"), ("$all", "audit"), ("$ce-order", "raw")] {
        let group = client.group(source, name);
        let reasons =
            async || group.parked().map_ok(|parked| parked.reason).try_collect::<Vec<_>>().await.unwrap();
        eventually("the parked event is listed", async || reasons().await == ["no stock"]).await;
        group.replay_parked(Selection::All).await.unwrap();
        assert_eq!(consume(&client, source, name, 1).await, ["1@order-1"]);
    }
    crate::harness::client::append(&server.client(), "order-1", 1).await;
    assert_eq!(consume(&client, "order-1", "late", 1).await, ["4@order-1"]);
}

async fn an_old_password_works_once_and_changeit_never(store: &Store) {
    let mut history = History::new();
    put_user(&mut history, "admin", CHANGEIT, &["$admins"]);
    put_user(&mut history, "root", CHANGEIT, &["$admins"]);
    put_user(&mut history, "root", ROOT, &["$admins"]);
    put_user(&mut history, "ann", ANN, &["billing"]);
    for lost in ["bob", "carl"] {
        put_user(&mut history, lost, ANN, &[]);
    }
    history.delete("$user-bob");
    put_user(&mut history, "carl", CHANGEIT, &[]);
    for stream in ["open-1", "secret-1"] {
        history.append(stream, "Placed", json!({}));
    }
    history.set_metadata("secret-1", json!({"$acl": {"$r": "$admins"}}));
    let source = StandIn::start(history).await;
    let report = import(&source.url(), store, &[]).await;
    assert_eq!(named(&report, "left_behind", "changeit"), ["admin", "carl"]);

    let leat = Secured::start(store, &[]).await;
    for (user, password) in [
        ("admin", "changeit"),
        ("root", "changeit"),
        ("carl", "changeit"),
        ("carl", "ann-Secret-42"),
        ("bob", "ann-Secret-42"),
        ("ann", "wrong"),
    ] {
        assert!(!leat.accepts(user, password).await, "{user}");
    }
    let new_hashes = async || {
        let text =
            if matches!(store, Store::Sqlite(_)) { "CAST(data AS text)" } else { "encode(data, 'escape')" };
        store
            .query(&format!("SELECT {text} FROM leat.log"))
            .await
            .iter()
            .filter(|data| data.contains("$argon2"))
            .count()
    };
    assert_eq!(new_hashes().await, 0);
    let ann = leat.native("https", "ann");
    for _ in 0..2 {
        assert!(ann.read("open-1").next().await.unwrap().is_ok());
        assert!(leat.accepts("ann", "ann-Secret-42").await);
        assert_eq!(new_hashes().await, 1);
    }
    assert!(ann.read("secret-1").next().await.unwrap().is_err());

    // The server speaks KurrentDB's protocol over TLS, so it can try the connection string's options.
    let (address, authority) = (leat.server.address(), leat.authority.path("ca.crt"));
    for option in [format!("tlsCaFile={authority}"), "tlsVerifyCert=false".into()] {
        let report =
            import(&format!("esdb+discover://root:root-Secret-42@{address}?{option}"), store, &["--dry-run"])
                .await;
        assert_eq!(
            (report["events"].as_u64(), named(&report, "left_behind", "Leat servers'").len()),
            (Some(3), 1)
        );
    }
    refused(&format!("esdb://root:root-Secret-42@{address}"), store, &["--dry-run"], "tlsCaFile").await;
    refused(
        &format!("esdb://ann:ann-Secret-42@{address}?tlsCaFile={authority}"),
        store,
        &["--dry-run"],
        "$admins",
    )
    .await;
}

#[test]
fn what_would_change_its_meaning_stops_the_import_and_names_a_way_on() {
    type Change = fn(&mut History);
    let cases: [(Change, &str, &[&str]); 6] = [
        (|history| _ = history.append("$policies", "$policy-updated", json!({})), "stream policies", &[]),
        (
            |history| history.define_projection("$by_category", "native:x", "last\r\n-", true),
            "$by_category",
            &["--renumber-links"],
        ),
        (|history| _ = history.append("xmtp.a", "Placed", json!({})), "reserves", &["--skip", "xmtp."]),
        (
            |history| _ = history.append(&"x".repeat(2_001), "Placed", json!({})),
            "2,000 bytes",
            &["--skip", "xx"],
        ),
        (|history| _ = history.append("order", "Placed", json!({})), "without a dash", &["--renumber-links"]),
        (|history| history.version = "22.10.5", "explicit transactions", &["--no-transactions"]),
    ];
    run(async {
        for (change, cause, way_on) in cases {
            let mut history = History::new();
            history.enable_system_projections(true);
            history.append("order-1", "Placed", json!({}));
            change(&mut history);
            history.append("order-1", "Placed", json!({}));
            history.project();
            let (source, store) = (StandIn::start(history).await, Store::sqlite());
            refused(&source.url(), &store, &["--dry-run"], cause).await;
            refused(&source.url(), &store, &[], cause).await;
            if way_on.is_empty() {
                let settings = json!({"streamAccessPolicyType": "acl"});
                source.history().append(
                    "$authorization-policy-settings",
                    "$authorization-policy-changed",
                    settings,
                );
            }
            assert_eq!(import(&source.url(), &store, way_on).await["outcome"], "finished");
        }
    });
}

#[test]
fn rules_that_kurrentdb_ignores_hide_nothing_and_default_users_need_no_tls() {
    run(async {
        let mut history = History::new();
        put_user(&mut history, "admin", CHANGEIT, &["$admins"]);
        (0..3).for_each(|number| _ = history.append("order-1", "Placed", json!(number)));
        history.append("$$order-1", "$metadata", json!({"$maxCount": 1, "$maxAge": "soon"}));
        let (source, store) = (StandIn::start(history).await, Store::sqlite());
        let dry = import(&source.url(), &store, &["--dry-run"]).await;
        assert!(
            matches!(&store, Store::Sqlite(folder) if folder.path().read_dir().unwrap().next().is_none())
        );
        let report = import(&source.url(), &store, &[]).await;
        for key in ["events", "bytes", "position", "changed", "left_behind"] {
            assert_eq!(dry[key], report[key]);
        }
        assert_eq!(named(&report, "changed", "wrong type"), ["order-1"]);
        let server = Server::start(&store).await;
        assert_eq!(
            labels(&read_all(&server.client()).await),
            ["0@order-1", "1@order-1", "2@order-1", "0@$$order-1"]
        );
        assert_eq!(read_stream(&server.client(), "order-1").await.len(), 3);
    });
}

/// Such a run has to search each link stream for its place.
#[test]
fn a_run_that_resumes_far_into_a_link_stream_keeps_its_revisions() {
    run(async {
        let mut history = History::new();
        history.enable_system_projections(true);
        (0..1_500).for_each(|number| _ = history.append("order-1", "Placed", json!(number)));
        history.project();
        let (source, store) = (StandIn::start(history).await, Store::sqlite());
        let end = source.history().log.last().unwrap().commit;
        let mut following = super::Following::start(&source.url(), &store);
        following.reaches(end).await;
        following.kill().await;
        {
            let mut history = source.history();
            history.delete("order-1");
            history.append("order-2", "Placed", json!({}));
            history.project();
        }
        import(&source.url(), &store, &[]).await;
        let server = Server::start(&store).await;
        let options = ReadStreamOptions::default().position(StreamPosition::Position(1_499));
        let links = collect(server.client().read_stream("$ce-order", &options).await).await.unwrap();
        assert_eq!(revisions(&links), [1_499, 1_501]);
    });
}

#[test]
fn it_logs_in_with_a_client_certificate_and_trusts_only_the_authority_that_it_is_given() {
    run(async {
        let (authority, other) = (Authority::new(), Authority::new());
        let source = StandIn::start_with_tls(super::cutover::orders(2), &authority).await;
        authority.issue("admin", authority.path("user").as_ref());
        let user = format!(
            "userCertFile={}&userKeyFile={}",
            authority.path("user/tls.crt"),
            authority.path("user/tls.key")
        );
        let url = |options: String| format!("kurrentdb://{}?{options}", source.address);
        let trusting = |authority: &Authority| format!("tlsCaFile={}", authority.path("ca.crt"));
        for trust in [trusting(&authority), "tlsVerifyCert=false".into()] {
            assert_eq!(import(&url(format!("{trust}&{user}")), &Store::sqlite(), &[]).await["events"], 2);
        }
        let store = Store::sqlite();
        refused(&url(format!("{}&{user}", trusting(&other))), &store, &[], "invalid peer certificate").await;
        refused(&url(trusting(&authority)), &store, &[], "the source is unavailable").await;
    });
}
