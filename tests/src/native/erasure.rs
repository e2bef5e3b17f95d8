//! Erasing a stream, and hearing of deletions.

use super::*;

on_both_transports!(
    an_erased_stream_is_gone_from_everywhere,
    no_index_takes_in_a_stream_that_is_about_to_be_erased,
    deletions_are_announced_in_their_own_index
);

pub const SECRET: &str = "ada@example.com";

/// The names of the store's tables, or on SQLite of its files, that hold the secret.
pub async fn copies(store: &Store) -> Vec<String> {
    let mut copies = Vec::new();
    match store {
        Store::Sqlite(directory) => {
            for file in std::fs::read_dir(directory).unwrap() {
                let path = file.unwrap().path();
                let bytes = std::fs::read(&path).unwrap();
                if bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()) {
                    copies.push(path.display().to_string());
                }
            }
        }
        Store::Postgres(_) => {
            let hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
            for table in store.query("SELECT tablename::text FROM pg_tables WHERE schemaname = 'leat'").await
            {
                let find =
                    format!("SELECT '{table}' FROM leat.{table} t WHERE t::text ~ '{SECRET}|{hex}' LIMIT 1");
                copies.extend(store.query(&find).await);
            }
        }
    }
    copies
}

async fn an_erased_stream_is_gone_from_everywhere(leat: &mut Leat) {
    let client = &leat.client;
    let definition = IndexDefinition::new().field("mail", FieldType::String, "e => e.value.mail").field(
        "bad",
        FieldType::String,
        "e => { throw new Error(e.value.mail) }",
    );
    client.index("mails").create(definition).await.unwrap();
    // Small rows among others' rows, and one that overflows its page.
    for round in 0..6 {
        let padding = "x".repeat(if round == 0 { 20_000 } else { 10 });
        let personal = |padding: &str| {
            NewEvent::json("customer-1", "Noted", format!(r#"{{"padding":"{padding}","mail":"{SECRET}"}}"#))
        };
        let pairs =
            (0..100).flat_map(|n| [personal(if n == 0 { &padding } else { "" }), event("customer-2")]);
        client.append(pairs.collect::<Batch>()).await.unwrap();
    }
    let mut metadata = StreamMetadata::default();
    metadata.custom_json = format!(r#"{{"owner":"{SECRET}"}}"#);
    client.set_stream_metadata("customer-1", metadata, Expected::Any).await.unwrap();

    // One group has its events parked, in flight and waiting. Another was deleted with one parked.
    let mut consumers = Vec::new();
    for name in ["kept", "deleted"] {
        let group = client.group("$idx-ce-customer", name);
        let options = GroupOptions::new().ack_timeout(Duration::from_secs(600));
        group.create(NewGroup::new().options(options)).await.unwrap();
        let mut consumer = client.consume(Consume::new("$idx-ce-customer", name).window(4));
        take(&mut consumer).await.park(&format!("cannot mail {SECRET}"));
        take(&mut consumer).await.park("not personal");
        take(&mut consumer).await.park(&format!("cannot mail {SECRET}"));
        eventually("three are listed", async || group.parked().count().await == 3).await;
        consumers.push(consumer);
    }
    client.group("$idx-ce-customer", "deleted").delete().await.unwrap();
    assert!(!copies(&leat.store).await.is_empty());

    assert_eq!(client.erase_stream("customer-1").await.unwrap(), 600);

    assert_eq!(copies(&leat.store).await, [""; 0]);
    let in_views = "SELECT type FROM leat.all_events WHERE stream LIKE '%customer-1'";
    assert_eq!(leat.store.query(in_views).await, ["$streamDeleted"]);
    assert_eq!(leat.read("$idx-ce-customer").await, labels("customer-2", 0..600));
    assert_eq!(leat.read(format!("$idx-user-mails:mail=\"{SECRET}\"")).await, [""; 0]);
    assert_eq!(leat.read("$leat-erasures").await.len(), 1);
    assert_eq!(kind(client.append(event("customer-1")).await), ErrorKind::StreamTombstoned);
    let group = client.group("$idx-ce-customer", "kept");
    let parked: Vec<String> = group.parked().map_ok(|event| event.reason).try_collect().await.unwrap();
    let info = group.info().await.unwrap();
    assert_eq!((parked, info.parked, info.consumers.len()), (vec!["not personal".into()], 1, 1));
    assert!(
        info.oldest.len() == 10
            && info.oldest.iter().all(|event| event.stream.as_deref() == Some("customer-2"))
    );

    assert_eq!(client.erase_stream("customer-1").await.unwrap(), 0);
    assert_eq!(kind(client.erase_stream("customer-3").await), ErrorKind::StreamNotFound);
    for reserved in ["$all", "$$customer-2", "$leat-erasures", "$leat-users"] {
        assert_eq!(kind(client.erase_stream(reserved).await), ErrorKind::InvalidArgument, "{reserved}");
    }
}

/// An entry that was stored after its event had been removed would stay for ever.
async fn no_index_takes_in_a_stream_that_is_about_to_be_erased(leat: &mut Leat) {
    for name in ["tombstoned", "deleted", "kept"] {
        leat.append(name, 1).await;
    }
    leat.client.tombstone_stream("tombstoned", Expected::Any).await.unwrap();
    leat.client.delete_stream("deleted", Expected::Any).await.unwrap();
    leat.client.index("all").create(IndexDefinition::new().filter("e => true")).await.unwrap();
    assert_eq!(leat.read("$idx-user-all").await, ["0@kept"]);
    let entries = leat.store.query("SELECT CAST(entries AS text) FROM leat.index_progress").await;
    assert_eq!(entries, ["2"]);
}

async fn deletions_are_announced_in_their_own_index(leat: &mut Leat) {
    for name in ["a-1", "a-2", "a-3"] {
        leat.append(name, 2).await;
    }
    leat.client.group("$idx-deleted", "g").create(NewGroup::new()).await.unwrap();
    let mut consumer = leat.client.consume(Consume::new("$idx-deleted", "g"));
    let mut following = leat.client.follow(Source::deletions());
    let mut hears = async |stream: &str, before, is_final| {
        let deletion = following.next().await.unwrap().unwrap().event.deletion().unwrap();
        assert_eq!((&*deletion.stream, deletion.before, deletion.is_final), (stream, before, is_final));
        assert_eq!(take(&mut consumer).await.entry.event.deletion(), Some(deletion));
    };
    leat.client.delete_stream("a-1", Expected::Any).await.unwrap();
    hears("a-1", None, false).await;
    leat.append("a-1", 1).await;
    hears("a-1", Some(2), false).await;
    leat.client.tombstone_stream("a-2", Expected::Any).await.unwrap();
    hears("a-2", None, true).await;
    leat.client.erase_stream("a-3").await.unwrap();
    hears("a-3", None, true).await;
    assert_eq!(leat.read(Source::deletions()).await.len(), 4);
}
