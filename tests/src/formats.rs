//! Databases that a released binary wrote open whole, and go on working. `tests/formats/1/README.md` says what
//! they hold.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use leat_client::{
    Batch, Client, Consume, ErrorKind, Expected, Filter, FilterField, Group, IndexDefinition, IndexState,
    NewEvent, NewGroup, Read, Selection, Strategy,
};
use prost::Message;
use serde_json::Value;
use sha3::{Digest, Sha3_256};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::harness::{Store, eventually, leat, on_both_stores, run};
use crate::import::import;
use crate::native::{event, kind};
use crate::security::{Secured, password};
use crate::xmtp::client as xmtp;

on_both_stores!(
    every_event_is_as_it_was_stored,
    retention_and_deletion_still_hold,
    appends_continue_every_numbering,
    users_log_in_and_acls_still_hold,
    indexes_are_built_again_and_go_on,
    groups_keep_their_settings_and_resume,
    parked_events_can_be_replayed,
    envelopes_continue_under_the_same_key,
    a_server_that_refuses_to_start_without_tls_migrates_nothing,
    format_2_opens_whole_too,
    format_3_opens_whole_too,
);

/// The address of the payer that `xmtp::publish` signs as.
const PAYER: &str = "0x1a642f0e3c3af545e7acbd38b07251b3990914f1";
const NONE: [&str; 0] = [];

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn fixture(format: u8, file: &str) -> PathBuf {
    repository(&format!("tests/formats/{format}/{file}"))
}

async fn fill(store: &Store, format: u8) {
    match store {
        Store::Sqlite(folder) => {
            fs::copy(fixture(format, "sqlite.db"), folder.path().join("leat.db")).unwrap();
        }
        Store::Postgres(database) => {
            let dump = fs::read_to_string(fixture(format, "postgres.sql")).unwrap();
            let mut connection = PgConnection::connect(database.url()).await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(dump)).execute(&mut connection).await.unwrap();
        }
    }
}

async fn is_empty(store: &Store) -> bool {
    match store {
        Store::Sqlite(folder) => !folder.path().join("leat.db").exists(),
        Store::Postgres(_) => {
            store.query("SELECT nspname::text FROM pg_namespace WHERE nspname = 'leat'").await.is_empty()
        }
    }
}

/// Starts today's binary on the store, which gets format 1 if it is empty. The client is the admin's.
async fn open(store: &Store) -> (Secured, Client) {
    if is_empty(store).await {
        fill(store, 1).await;
    }
    let secured = Secured::start(store, &["--xmtp-originator=100", "--xmtp-payer", PAYER]).await;
    let admin = secured.native("https", "admin");
    (secured, admin)
}

async fn a_server_that_refuses_to_start_without_tls_migrates_nothing(store: &Store) {
    fill(store, 1).await;
    let version = match store {
        Store::Sqlite(_) => "SELECT CAST(user_version AS text) FROM pragma_user_version",
        Store::Postgres(_) => "SELECT max(version)::text FROM leat.migrations",
    };
    let before = store.query(version).await;
    let message = crate::security::refusal(&store.url(), &[], &[]).await;
    assert!(message.contains("--ignore-users"), "{message}");
    assert_eq!(store.query(version).await, before);
}

async fn format_2_opens_whole_too(like: &Store) {
    a_later_format_opens_whole(like, 2).await;
}

async fn format_3_opens_whole_too(like: &Store) {
    a_later_format_opens_whole(like, 3).await;
    let store = copy_of(like, 3).await;
    let (_secured, admin) = open(&store).await;
    admin.append(event("order-1")).await.unwrap();
    let has_counted =
        async || admin.projection("count").state("order-1").await.unwrap().unwrap().state == r#"{"n":3}"#;
    eventually("the projection goes on", has_counted).await;
}

async fn copy_of(like: &Store, format: u8) -> Store {
    let store = if matches!(like, Store::Sqlite(_)) { Store::sqlite() } else { Store::postgres().await };
    fill(&store, format).await;
    store
}

/// A copy of it is a restore, after which positions and sequences jump.
async fn a_later_format_opens_whole(like: &Store, format: u8) {
    let copy = async || copy_of(like, format).await;
    every_event_is_as_it_was_stored(&copy().await).await;
    assert!(publish_after_the_stored_envelopes(&copy().await).await > 1 << 50);
    retention_and_deletion_still_hold(&copy().await).await;
    users_log_in_and_acls_still_hold(&copy().await).await;
    indexes_are_built_again_and_go_on(&copy().await).await;
    groups_keep_their_settings_and_resume(&copy().await).await;
    parked_events_can_be_replayed(&copy().await).await;
}

/// Each store is once the source and once the target.
#[test]
fn all_of_it_survives_an_import_to_postgres_and_back() {
    run(async {
        let (original, postgres) = (Store::sqlite(), Store::postgres().await);
        open(&original).await.0.server.terminate().await;
        import(&original.url(), &postgres, &[]).await;
        let copy = async || {
            let copy = Store::sqlite();
            import(&postgres.url(), &copy, &[]).await;
            copy
        };
        every_event_is_as_it_was_stored(&copy().await).await;
        retention_and_deletion_still_hold(&copy().await).await;
        appends_continue_every_numbering(&copy().await).await;
        users_log_in_and_acls_still_hold(&copy().await).await;
        indexes_are_built_again_and_go_on(&copy().await).await;
        groups_keep_their_settings_and_resume(&copy().await).await;
        parked_events_can_be_replayed(&copy().await).await;
        envelopes_continue_under_the_same_key(&copy().await).await;
    });
}

/// What the released binary printed for `leat read '$all'`.
fn stored_events(store: &Store) -> Vec<Value> {
    let file = if matches!(store, Store::Sqlite(_)) { "sqlite.jsonl" } else { "postgres.jsonl" };
    json_lines(&fs::read_to_string(fixture(1, file)).unwrap())
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn label(event: &leat_client::Event) -> String {
    format!("{}@{}", event.revision, event.stream)
}

async fn read(client: &Client, read: impl Into<Read>) -> Vec<String> {
    client.read(read).map_ok(|entry| label(&entry.event)).try_collect().await.unwrap()
}

async fn read_error(client: &Client, source: &str) -> ErrorKind {
    kind(client.read(source).try_collect::<Vec<_>>().await)
}

fn dutch_order(stream: &str) -> NewEvent {
    NewEvent::json(stream, "Placed", r#"{"country": "nl", "lines": ["tea"], "total": 1, "customer": "7"}"#)
}

/// Acks `count` events, after which the group must have nothing left to deliver. They are returned sorted, with a
/// `'` for each retry.
async fn consume(client: &Client, source: &str, name: &str, count: usize) -> Vec<String> {
    let group = client.group(source, name);
    let delivered_before = group.info().await.unwrap().delivered;
    let mut consumer = client.consume(Consume::new(source, name));
    let mut labels = Vec::new();
    for _ in 0..count {
        let delivery = consumer.next().await.unwrap().unwrap();
        labels.push(label(&delivery.entry.event) + &"'".repeat(delivery.retry_count as usize));
        delivery.ack();
    }
    eventually("the acks have arrived", async || group.info().await.unwrap().in_flight == 0).await;
    assert_eq!(group.info().await.unwrap().delivered - delivered_before, count as u64, "{name}");
    consumer.close().await.unwrap();
    labels.sort();
    labels
}

async fn parked(group: &Group) -> Vec<String> {
    let describe = |parked: leat_client::ParkedEvent| {
        format!("{}: {}, {}", parked.number, label(&parked.entry.unwrap().event), parked.reason)
    };
    group.parked().map_ok(describe).try_collect().await.unwrap()
}

async fn every_event_is_as_it_was_stored(store: &Store) {
    let (mut secured, admin) = open(store).await;
    for _start in ["that migrates", "after that"] {
        let mut command = leat();
        command.args(["read", "$all", "--user=admin", "--tls-ca", &secured.authority.path("ca.crt")]);
        command.arg(format!("--url=https://{}", secured.server.address()));
        let output = command.env("LEAT_PASSWORD", password("admin")).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(json_lines(str::from_utf8(&output.stdout).unwrap()), stored_events(store));
        secured.server.restart().await;
    }

    let orders = ["0@order-1", "1@order-1", "0@order-2", "1@order-2", "0@order-3"];
    assert_eq!(read(&admin, "$idx-ce-order").await, orders);
    assert_eq!(read(&admin, Read::new("$ce-order").resolve_links()).await, orders);
    assert_eq!(read(&admin, "$idx-et-Shipped").await, ["1@order-1", "1@order-2"]);
    // The last link's target was scavenged, so the link comes alone.
    assert_eq!(read(&admin, Read::new("picks").resolve_links()).await, ["0@order-1", "0@blob-1", "2@picks"]);
}

async fn retention_and_deletion_still_hold(store: &Store) {
    let (_secured, admin) = open(store).await;
    let noted = ["2@capped-1", "1@truncated-1", "2@truncated-1", "0@secret-1"];
    assert_eq!(read(&admin, "$idx-et-Noted").await, noted);
    assert_eq!(read_error(&admin, "deleted-1").await, ErrorKind::StreamNotFound);
    assert_eq!(read_error(&admin, "tombstoned-1").await, ErrorKind::StreamTombstoned);
    assert_eq!(kind(admin.append(event("tombstoned-1")).await), ErrorKind::StreamTombstoned);

    let (capped, revision) = admin.stream_metadata("capped-1").await.unwrap();
    assert_eq!((capped.max_count, &*capped.custom_json, revision), (Some(1), r#"{"owner":"ann"}"#, Some(0)));
    admin.append(Batch::from_iter(["capped-1", "deleted-1", "expired-1"].map(event))).await.unwrap();
    assert_eq!(read(&admin, "capped-1").await, ["3@capped-1"]);
    assert_eq!(read(&admin, "deleted-1").await, ["3@deleted-1"]);
    eventually("the new event expires", async || read(&admin, "expired-1").await.is_empty()).await;
}

async fn appends_continue_every_numbering(store: &Store) {
    let (_secured, admin) = open(store).await;
    let last_position = stored_events(store).last().unwrap()["position"].as_u64().unwrap();
    let next = Batch::from(event("order-1")).expect("order-1", Expected::Revision(1));
    let appended = admin.append(next).await.unwrap();
    assert_eq!(appended.revision("order-1"), Some(2));
    assert!(appended.position > last_position);
    assert!(appended.position < 1_000_000, "an upgrade must not make the log jump");

    // A scavenge removed all three events of this stream, category and type.
    let appended = admin.append(NewEvent::json("purged-1", "Purged", "{}")).await.unwrap();
    assert_eq!(appended.revision("purged-1"), Some(3));
    for (links, revision) in [("$ce-purged", 3), ("$et-Purged", 3), ("$ce-order", 5)] {
        let newest = admin.read(Read::new(links).backwards()).try_next().await.unwrap().unwrap();
        assert_eq!(newest.offset, revision, "{links}");
    }

    let original = admin.read("order-3").try_next().await.unwrap().unwrap().event;
    let retry = Batch::from(NewEvent::json("order-3", "Placed", original.data).id(original.id));
    let appended = admin.append(retry.expect("order-3", Expected::NoStream)).await.unwrap();
    assert_eq!((appended.position, appended.revision("order-3")), (original.position, Some(0)));
}

async fn users_log_in_and_acls_still_hold(store: &Store) {
    let (secured, admin) = open(store).await;
    let users = admin.users().await.unwrap();
    let users = users.iter().map(|user| (&*user.name, user.groups.join(","), user.disabled));
    let expected =
        [("admin", "$admins", false), ("ann", "billing", false), ("bob", "", true), ("olga", "$ops", false)];
    assert_eq!(
        Vec::from_iter(users),
        expected.map(|(name, groups, disabled)| (name, groups.into(), disabled))
    );

    let [ann, olga, disabled, deleted] =
        ["ann", "olga", "bob", "carl"].map(|user| secured.native("https", user));
    assert_eq!(ann.user("ann").info().await.unwrap().full_name, "Ann Müller");
    for refused in [disabled, deleted] {
        assert_eq!(read_error(&refused, "order-1").await, ErrorKind::Unauthenticated);
    }
    assert_eq!(read(&ann, "secret-1").await, ["0@secret-1"]);
    assert_eq!(read(&olga, "order-3").await, ["0@order-3"]);
    assert_eq!(read_error(&olga, "secret-1").await, ErrorKind::PermissionDenied);
    // `$settings` lets only `billing` write.
    ann.append(event("order-4")).await.unwrap();
    assert_eq!(kind(olga.append(event("order-4")).await), ErrorKind::PermissionDenied);
}

async fn indexes_are_built_again_and_go_on(store: &Store) {
    let (_secured, admin) = open(store).await;
    assert_eq!(read(&admin, "$idx-user-orders").await, ["0@order-1", "0@order-3"]);
    for lookup in ["lines=2", "total=30.5", "customer=9007199254740993", "country=nl;lines=2"] {
        assert_eq!(read(&admin, format!("$idx-user-orders:{lookup}")).await, ["0@order-1"], "{lookup}");
    }
    let is_live = async || admin.index("orders").info().await.unwrap().state == IndexState::Live;
    crate::harness::eventually("the rebuild is saved", is_live).await;
    let indexes = admin.indexes().await.unwrap();
    let summary = indexes.iter().map(|index| (&*index.name, index.state, index.entries, index.failures));
    // The first release's entries are not trusted, and a stopped index is built only once it is started.
    let expected = [("orders", IndexState::Live, 2, 1), ("shipped", IndexState::Stopped, 0, 0)];
    assert_eq!(Vec::from_iter(summary), expected);
    let failed = admin.read("order-2").try_next().await.unwrap().unwrap().event;
    let failure = admin.index("orders").info().await.unwrap().last_failure.unwrap();
    assert_eq!(failure.position, failed.position);
    assert!(failure.message.contains("cannot read property 'length'"), "{}", failure.message);

    admin.append(dutch_order("order-4")).await.unwrap();
    admin.append(NewEvent::json("order-4", "Shipped", "{}")).await.unwrap();
    assert_eq!(read(&admin, "$idx-user-orders:customer=7").await, ["0@order-3", "0@order-4"]);
    admin.index("shipped").start().await.unwrap();
    assert_eq!(read(&admin, "$idx-user-shipped").await, ["1@order-1", "1@order-2", "1@order-4"]);
    assert_eq!(consume(&admin, "$idx-user-shipped", "waiting", 2).await, ["1@order-2", "1@order-4"]);

    // The deleted index has left neither its name, nor its entries, nor its group.
    admin.index("dropped").create(IndexDefinition::new().filter("e => false")).await.unwrap();
    assert_eq!(read(&admin, "$idx-user-dropped").await, NONE);
    admin.group("$idx-user-dropped", "dropped").create(NewGroup::new()).await.unwrap();
}

async fn groups_keep_their_settings_and_resume(store: &Store) {
    use Strategy::*;
    let (_secured, admin) = open(store).await;
    let mut groups = admin.groups(None).await.unwrap();
    groups.sort_by(|one, other| one.name.cmp(&other.name));
    let summary = groups.iter().map(|group| {
        (&*group.name, &*group.source, group.settings.unwrap().strategy, group.paused, group.parked)
    });
    assert_eq!(
        Vec::from_iter(summary),
        [
            ("by-regex", "$all", RoundRobin, false, 0),
            ("by-type", "$idx-et-Shipped", RoundRobin, false, 0),
            ("correlated", "$all", PinnedByCorrelation, false, 0),
            ("holding", "$idx-ce-order", Ordered, false, 1),
            ("late", "$idx-all", RoundRobin, false, 0),
            ("latest", "$all", RoundRobin, false, 0),
            ("ordered", "$idx-ce-order", Ordered, false, 1),
            ("paused", "$idx-user-orders:country=nl", RoundRobin, true, 0),
            ("pinned", "$et-Placed", Pinned, false, 1),
            ("round-robin", "order-1", RoundRobin, false, 0),
            ("single", "$ce-order", DispatchToSingle, false, 0),
            ("waiting", "$idx-user-shipped", RoundRobin, false, 0),
        ]
    );
    let named = |name: &str| groups.iter().find(|group| group.name == name).unwrap();
    assert_eq!(named("by-regex").filter, Some(Filter::regex(FilterField::EventType, "^Up")));
    assert_eq!(named("correlated").filter, Some(Filter::prefixes(FilterField::Stream, ["order-"])));
    let [ordered, holding, single] =
        ["ordered", "holding", "single"].map(|name| named(name).settings.unwrap());
    assert_eq!((ordered.ack_timeout, ordered.max_retries), (Duration::from_secs(120), 3));
    assert_eq!((ordered.first_backoff.as_millis(), ordered.longest_backoff.as_millis()), (100, 2_000));
    assert_eq!((ordered.hold_on_park, holding.hold_on_park), (false, true));
    assert_eq!((single.resolve_links, single.max_consumers), (true, 2));

    admin.append(dutch_order("order-4")).await.unwrap();
    admin.group("$idx-user-orders:country=nl", "paused").resume().await.unwrap();
    let unfinished: &[(&str, &[&str])] = &[
        ("by-regex", &["0@blob-1"]),
        ("by-type", &["1@order-1"]),
        ("correlated", &["0@order-3", "0@order-4", "1@order-2"]),
        ("holding", &["0@order-3", "0@order-4"]),
        ("late", &["0@order-4"]),
        ("latest", &["0@order-4"]),
        ("ordered", &["0@order-1'", "0@order-3", "0@order-4", "1@order-1", "1@order-2"]),
        ("paused", &["0@order-3", "0@order-4"]),
        ("pinned", &["0@order-3", "0@order-4"]),
        ("round-robin", &["1@order-1'"]),
        ("single", &["0@order-2", "0@order-3", "0@order-4"]),
    ];
    for &(name, events) in unfinished {
        assert_eq!(consume(&admin, &named(name).source, name, events.len()).await, events, "{name}");
    }
}

async fn parked_events_can_be_replayed(store: &Store) {
    let (_secured, admin) = open(store).await;
    assert_eq!(parked(&admin.group("$et-Placed", "pinned")).await, ["0: 0@order-1, poison"]);
    assert_eq!(parked(&admin.group("$idx-ce-order", "ordered")).await, ["0: 0@order-2, poison"]);

    // The second event of `order-1` was held behind the parked first.
    let holding = admin.group("$idx-ce-order", "holding");
    holding.replay_parked(Selection::All).await.unwrap();
    assert_eq!(consume(&admin, "$idx-ce-order", "holding", 3).await, ["0@order-1", "0@order-3", "1@order-1"]);
    eventually("nothing is parked", async || parked(&holding).await.is_empty()).await;
}

async fn envelopes_continue_under_the_same_key(store: &Store) {
    assert_eq!(publish_after_the_stored_envelopes(store).await, 4);
}

/// Returns the new envelope's sequence.
async fn publish_after_the_stored_envelopes(store: &Store) -> u64 {
    let (secured, admin) = open(store).await;
    let published = xmtp::publish(secured.channel(), 100, &[1]).await;
    let request = xmtp::QueryEnvelopesRequest { query: Some(xmtp::by_topics(&[1], &[])), limit: 0 };
    let answer = xmtp::QueryApiClient::new(secured.channel()).query_envelopes(request).await.unwrap();
    let envelopes = answer.into_inner().envelopes;
    let sequence = xmtp::show(&envelopes).strip_prefix("100:1 100:3 100:").unwrap().parse().unwrap();
    assert_eq!(xmtp::signer(&envelopes[0]), xmtp::signer(&published[0]));
    let first = admin.read("$idx-et-xmtp.envelope").try_next().await.unwrap().unwrap().event;
    assert_eq!(envelopes[0].encode_to_vec(), first.data);
    sequence
}

/// A database that has applied a migration never applies it again, so an edit would reach only new databases.
#[test]
fn released_migrations_are_unchanged() {
    let checksums =
        [1, 2, 3].map(|format| fs::read_to_string(fixture(format, "migrations.sha3")).unwrap()).concat();
    assert_eq!(checksums.lines().count(), 26);
    for line in checksums.lines() {
        let (released, path) = line.split_once("  ").unwrap();
        let digest = Sha3_256::digest(fs::read(repository(path)).unwrap());
        assert_eq!(format!("{digest:x}"), released, "{path} is released: undo the edit, and add a migration");
    }
}
