use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use leat_domain::access::{PasswordHash, USERS_STREAM};
use leat_domain::{Direction, EventRef, Expected, NewEvent, Resolution, Revision, Source, Start, Write};
use tokio::time::timeout;

use super::*;
use crate::ports::{MockPasswordHasher, MockScavengeStore};
use crate::testing::{Database, Fault, NodeOptions, TestNode, appending, new_event, stream};
use crate::{Read, Update};

struct Node {
    log: TestNode,
    access: Access,
    clients: Clients,
    /// The passwords that were hashed or checked, in order. Holding it stops that work.
    worked: Arc<tokio::sync::Mutex<Vec<Vec<u8>>>>,
    verified: Arc<AtomicUsize>,
}

impl Node {
    async fn try_start(database: &Database) -> Result<Self, Error> {
        let (mut store, mut hasher) = (MockScavengeStore::new(), MockPasswordHasher::new());
        let (disk, verified) = (database.clone(), Arc::new(AtomicUsize::new(0)));
        store.expect_ruled_streams().returning(move |after, _| {
            disk.call("ruled_streams", |disk| {
                let names =
                    disk.commits.iter().flat_map(|commit| &commit.rules).map(|rule| rule.stream.clone());
                names.filter(|name| Some(name) > after.as_ref()).min().into_iter().collect()
            })
        });
        let plain = |password: &Password| PasswordHash(String::from_utf8_lossy(password.expose()).into());
        let worked = Arc::new(tokio::sync::Mutex::new(Vec::new()));
        let work = worked.clone();
        hasher.expect_hash().returning(move |password| {
            work.blocking_lock().push(password.expose().to_vec());
            plain(password)
        });
        let (work, count) = (worked.clone(), verified.clone());
        hasher.expect_verify().returning(move |password, hash| {
            work.blocking_lock().push(password.expose().to_vec());
            count.fetch_add(1, SeqCst);
            plain(password) == *hash
        });
        let log = database.node_with(NodeOptions { has_logins: true, ..NodeOptions::default() }).await;
        let users = log.reserved(leat_domain::ReservedStreams::Users);
        let access = Access::enforce(
            Arc::new(store),
            Arc::new(hasher),
            log.cluster.tasks(),
            log.feed.clone(),
            log.gate.clone(),
            users,
        )
        .await?;
        Ok(Self { log, access, clients: Clients::new(ClientLimits::default()), worked, verified })
    }

    /// Makes the user `ann`, whose password is `secret`, unless she exists.
    async fn start(database: &Database) -> Self {
        let node = Self::try_start(database).await.unwrap();
        _ = node.access.create_user(&Caller::Internal, "ann", Profile::default(), "secret").await;
        node
    }

    async fn log_in(&self, from: u8, name: &str, password: &str) -> Result<Caller, Error> {
        let (client, _) = self.clients.connect([10, 0, 0, from].into())?;
        self.access.log_in(&client, Some((name, password))).await
    }

    /// How many passwords are worked on before that of a login which arrives behind the flood.
    async fn wait_behind(&self, flood: impl Future, from: u8, name: &str, password: &str) -> usize {
        let mut brake = self.worked.lock().await;
        brake.clear();
        // Nothing here waits for a clock, so by then every call stands in its queue.
        let release = async {
            for _ in 0..1_000 {
                tokio::task::yield_now().await;
            }
            drop(brake);
        };
        tokio::join!(biased; flood, self.log_in(from, name, password), release).1.unwrap();
        self.worked.lock().await.iter().position(|worked| worked == password.as_bytes()).unwrap()
    }

    async fn ann(&self) -> Caller {
        self.log_in(1, "ann", "secret").await.unwrap()
    }

    async fn store(&self, name: &str, event: NewEvent) {
        self.log
            .write(&Caller::Internal, Write::append(stream(name), Expected::Any, vec![event]))
            .await
            .unwrap();
    }

    async fn close_to_users(&self, name: &str) {
        self.store(&format!("$${name}"), new_event(r#"{"$acl": {"$r": [], "$w": []}}"#)).await;
    }

    async fn may_write(&self, caller: &Caller, name: &str) -> bool {
        self.log.write(caller, appending(name, Expected::Any, 1)).await.is_ok()
    }

    async fn read(&self, caller: &Caller, source: Source) -> Result<Vec<leat_domain::Entry>, Error> {
        let (start, direction) = (Start::BEGINNING, Direction::Forwards);
        let read = Read { source, start, direction, count: 100, resolve_links: true };
        Ok(self.log.read(caller, read).await?.next().await?.unwrap_or_default())
    }
}

#[tokio::test]
async fn a_password_is_hashed_once_however_many_calls_bring_it() {
    let node = Node::start(&Database::default()).await;
    for (name, password, is_right) in
        [("ann", "secret", true), ("ann", "wrong", false), ("nobody", "secret", false)]
    {
        let logins = join_all((0..50).map(|_| node.log_in(1, name, password))).await;
        assert!(logins.iter().all(|login| login.is_ok() == is_right));
        assert_eq!(node.verified.swap(0, SeqCst), 1);
    }
}

#[tokio::test]
async fn a_flood_of_guesses_does_not_keep_others_waiting() {
    for (flood_names, from) in [(1, 1), (200, 2)] {
        let node = Node::start(&Database::default()).await;
        let guess =
            async |n: usize| node.log_in(1, &format!("user{}", n % flood_names), &n.to_string()).await;
        assert!(node.wait_behind(join_all((0..200).map(guess)), from, "ann", "secret").await <= 1);
    }
}

#[tokio::test]
async fn a_flood_of_password_changes_does_not_keep_others_waiting() {
    let node = Node::start(&Database::default()).await;
    node.access.create_user(&Caller::Internal, "bob", Profile::default(), "p").await.unwrap();
    let (ann, (client, _)) = (node.ann().await, node.clients.connect([10, 0, 0, 1].into()).unwrap());
    let changes = (0..200).map(|_| node.access.change_password(&ann, &client, "ann", "secret", "new"));
    let flood = async { assert_eq!(join_all(changes).await.iter().flatten().count(), 1) };
    assert!(node.wait_behind(flood, 2, "bob", "p").await <= 1);
}

#[tokio::test]
async fn a_check_asks_nothing_of_the_database() {
    let database = Database::default();
    let node = Node::start(&database).await;
    let ann = node.ann().await;
    node.close_to_users("closed").await;
    let lookups = || database.calls("counters") + database.calls("fetch");
    let before = lookups();
    assert!(node.may_write(&Caller::Internal, "new-1").await);
    let unchecked = lookups() - before;
    assert!(node.may_write(&ann, "other-1").await && !node.may_write(&ann, "closed").await);
    assert_eq!(lookups() - before, 2 * unchecked);
}

#[tokio::test]
async fn a_new_node_loads_every_acl_or_does_not_start() {
    let database = Database::default();
    let first = Node::start(&database).await;
    for name in ["!a", "b", "c"] {
        first.close_to_users(name).await;
    }
    first.store("$settings", new_event(r#"{"$systemStreamAcl": {"$w": "ann"}}"#)).await;
    database.inject("ruled_streams", [Fault::Unavailable]);
    assert!(Node::try_start(&database).await.is_err());

    let node = Node::start(&database).await;
    let ann = node.ann().await;
    for (name, is_open) in [("!a", false), ("b", false), ("c", false), ("d", true), ("$d", true)] {
        assert_eq!(node.may_write(&ann, name).await, is_open, "{name}");
    }
}

#[tokio::test]
async fn a_change_on_one_node_ends_a_subscription_on_another() {
    for by_acl in [true, false] {
        let database = Database::default();
        let (other, node) = (Node::try_start(&database).await.unwrap(), Node::start(&database).await);
        let source = Source::Stream(stream("s"));
        let mut subscription =
            other.log.subscribe(&other.ann().await, source, Start::End, false).await.unwrap();
        assert_eq!(subscription.next().await, Ok(Update::CaughtUp));
        let revoke = async {
            match by_acl {
                true => node.close_to_users("s").await,
                false => node.access.reset_password(&Caller::Internal, "ann", "new").await.unwrap(),
            }
        };
        let (ended, ()) = tokio::join!(timeout(Duration::from_secs(60), subscription.next()), revoke);
        assert!(matches!(ended, Ok(Err(Error::Access(_)))), "{ended:?}");
    }
}

#[tokio::test]
async fn a_node_that_is_behind_reads_no_event_ahead_of_its_acl() {
    for source in ["s", "links"] {
        let database = Database::default();
        let (writer, behind) = (Node::start(&database).await, Node::start(&database).await);
        let ann = behind.ann().await;
        let target = EventRef { stream: stream("s"), revision: Revision::ZERO };
        writer.store("links", NewEvent::link(EventId(Uuid::new_v4()), &target, Default::default())).await;
        behind.log.gate.catch_up().await.unwrap();

        let events =
            vec![(stream("s"), new_event("{}")), (stream("$$s"), new_event(r#"{"$acl": {"$r": []}}"#))];
        let write = Write::append_across(Vec::new(), events).unwrap();
        writer.log.write(&Caller::Internal, write).await.unwrap();
        match behind.read(&ann, Source::Stream(stream(source))).await {
            Ok(entries) => assert_eq!((source, &entries[0].resolution), ("links", &Resolution::Dangling)),
            Err(error) => assert!(matches!(error, Error::Access(AccessError::Denied { .. })), "{error}"),
        }
    }
}

#[tokio::test]
async fn metadata_is_checked_against_a_write_that_is_queued_before_it() {
    let node = Node::start(&Database::default()).await;
    let ann = node.ann().await;
    let metadata = |json: &'static str| Write::append(stream("$$s"), Expected::Any, vec![new_event(json)]);
    let mut replacement = metadata("{}");
    replacement.set_author(node.log.gate.author(&ann).await.unwrap().unwrap());
    node.log.gate.authorize(&ann, Action::Write(&replacement)).unwrap();

    // Both go into one batch, after the gate has admitted the second.
    let closing = node.log.write(&Caller::Internal, metadata(r#"{"$acl": {"$r": []}}"#));
    let (closed, replaced) = tokio::join!(biased; closing, node.log.write(&Caller::Internal, replacement));
    assert!(
        closed.is_ok() && matches!(replaced, Err(Error::Access(AccessError::Denied { .. }))),
        "{replaced:?}"
    );
}

#[tokio::test]
async fn a_node_without_logins_closes_when_users_appear() {
    let database = Database::default();
    let open = database.node().await;
    let users = open.reserved(leat_domain::ReservedStreams::Users);
    database.inject("counters", [Fault::Unavailable]);
    let start =
        || Access::open_until_users(open.cluster.tasks(), open.log.clone(), open.gate.clone(), users.clone());
    assert!(start().await.is_err());
    let access = start().await.unwrap();
    open.write(&Caller::Anonymous, appending("s", Expected::Any, 1)).await.unwrap();
    assert!(!access.has_users());

    Node::start(&database).await;
    timeout(Duration::from_secs(60), access.closed_by_users()).await.unwrap();
    let outcome = open.write(&Caller::Anonymous, appending("s", Expected::Any, 1)).await;
    assert_eq!(outcome, Err(Error::ShuttingDown));
}

#[tokio::test]
async fn a_link_does_not_reveal_its_target() {
    let node = Node::start(&Database::default()).await;
    for name in ["a-open", "a-closed"] {
        node.store(name, new_event("{}")).await;
    }
    for name in ["a-open", "a-closed", USERS_STREAM] {
        let target = EventRef { stream: stream(name), revision: Revision::ZERO };
        node.store("links", NewEvent::link(EventId(Uuid::new_v4()), &target, Default::default())).await;
    }
    node.close_to_users("a-closed").await;
    node.store("$$$ce-a", new_event(r#"{"$acl": {"$r": "ann"}}"#)).await;
    let resolved = async |caller: &Caller, name: &str| {
        let entries = node.read(caller, Source::named(name).unwrap()).await.unwrap();
        Vec::from_iter(entries.iter().map(|entry| matches!(entry.resolution, Resolution::Target(_))))
    };
    assert_eq!(resolved(&node.ann().await, "links").await, [true, false, false]);
    assert_eq!(resolved(&node.ann().await, "$ce-a").await, [true, false]);
    // Groups read as this caller.
    assert_eq!(resolved(&Caller::Internal, "links").await, [true, true, false]);
}

#[tokio::test]
async fn hashes_stay_hidden_on_a_server_without_logins() {
    let database = Database::default();
    let mut node = Node::start(&database).await;
    node.log = database.node().await;
    assert!(node.read(&Caller::Anonymous, Source::Stream(stream(USERS_STREAM))).await.is_err());
    assert_eq!(node.read(&Caller::Anonymous, Source::Log(None)).await, Ok(Vec::new()));
    assert!(!node.may_write(&Caller::Anonymous, USERS_STREAM).await);
}

#[tokio::test]
async fn nodes_that_change_users_together_lose_nothing() {
    let database = Database::default();
    let nodes = [Node::start(&database).await, Node::start(&database).await];
    let set_up = nodes.iter().map(|node| node.access.set_up_admin(Password::new("first").unwrap(), false));
    assert_eq!(join_all(set_up).await, [Ok(()), Ok(())]);
    let create = async |n: usize| {
        nodes[n % 2].access.create_user(&Caller::Internal, &format!("user{n}"), Profile::default(), "p").await
    };
    assert!(join_all((0..8).map(create)).await.iter().all(Result::is_ok));
    assert_eq!(nodes[0].access.users(&Caller::Internal).await.unwrap().len(), 10);
}

#[tokio::test]
async fn a_rewound_log_takes_its_users_with_it() {
    let database = Database::default();
    let node = Node::start(&database).await;
    node.access.create_user(&Caller::Internal, "bob", Profile::default(), "p").await.unwrap();
    let bob = node.log_in(1, "bob", "p").await.unwrap();
    database.disk().commits.pop();
    let ended = timeout(Duration::from_secs(60), node.log.gate.revocation(&bob, Action::Inspect)).await;
    assert!(matches!(ended, Ok(Error::Access(AccessError::Revoked(_)))));
    assert!(node.may_write(&node.ann().await, "s").await);
}

#[test]
fn a_client_is_held_to_its_share_until_it_gives_some_back() {
    let clients = Clients::new(ClientLimits { connections_in_all: 3, connections: 2, calls: 1, bytes: 10 });
    let connect = |address: &str| clients.connect(address.parse::<IpAddr>().unwrap());
    let ((client, first), (same, _second)) =
        (connect("2001:db8::1").unwrap(), connect("2001:db8::2").unwrap());
    assert!(connect("2001:db8::3").is_err());
    let _other = connect("10.0.0.1").unwrap();
    assert!(connect("10.0.0.2").err().unwrap().to_string().starts_with("all clients may have 3"));
    drop(first);
    assert!(connect("2001:db8::3").is_ok());

    let mut held = client.reserve(Resource::Bytes, 6).unwrap();
    assert!(same.reserve(Resource::Bytes, 5).is_err() && held.set(11).is_err());
    held.set(5).unwrap();
    assert!(same.reserve(Resource::Bytes, 5).is_ok());

    drop(held);
    assert!(same.reserve(Resource::Bytes, 10).is_ok());
}

#[tokio::test]
async fn a_token_holds_on_every_node_until_it_expires_or_the_logins_end() {
    let database = Database::default();
    let (first, second) = (Node::start(&database).await, Node::start(&database).await);
    let (client, _) = second.clients.connect([10, 0, 0, 1].into()).unwrap();
    let now = std::time::SystemTime::now();
    let log_in =
        async |token: &str, after| second.access.log_in_with_token(&client, token, now + after).await;
    let is_refused = async |token: &str, after| {
        matches!(log_in(token, after).await, Err(Error::Access(AccessError::BadToken)))
    };

    let token = first.access.issue_token(&first.ann().await, now).unwrap();
    assert_eq!(log_in(&token, TOKEN_LIFETIME / 2).await.unwrap(), first.ann().await);
    assert!(is_refused(&token, TOKEN_LIFETIME).await);
    for changed in 0..token.len() {
        let mut forged = token.clone();
        forged.replace_range(changed..=changed, if token.as_bytes()[changed] == b'9' { "8" } else { "9" });
        assert!(is_refused(&forged, Duration::ZERO).await, "{forged}");
        assert!(is_refused(&token[..changed], Duration::ZERO).await);
    }

    for disabled in [true, false] {
        second.access.set_disabled(&Caller::Internal, "ann", disabled).await.unwrap();
        assert!(is_refused(&token, Duration::ZERO).await);
    }
    let token = second.access.issue_token(&second.ann().await, now).unwrap();
    second.access.reset_password(&Caller::Internal, "ann", "secret").await.unwrap();
    assert!(is_refused(&token, Duration::ZERO).await);
}
