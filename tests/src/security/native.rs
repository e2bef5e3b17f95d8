//! Logins, ACLs and limits on both transports of `leat.v1`.

use futures_util::{StreamExt, TryStreamExt, future};
use leat_client::{
    Batch, Client, Consume, ErrorKind, Expected, Follow, NewEvent, NewGroup, Profile, Read, Session, Start,
    StreamMetadata, SubscriptionId, Update,
};
use leat_wire::framing::FrameWriter;

use super::{Secured, password};
use crate::harness::{Server, Store, eventually, run};
use crate::native::{event, kind};

/// Makes the tests `NAME::quic`, on PostgreSQL, and `NAME::grpc`, on SQLite.
macro_rules! on_both_transports {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::harness::{Store, run};

            #[test]
            fn quic() {
                run(async { super::$name("quic", &Store::postgres().await).await });
            }

            #[test]
            fn grpc() {
                run(async { super::$name("https", &Store::sqlite()).await });
            }
        }
    )+};
}

on_both_transports!(
    users_are_managed,
    each_source_of_a_session_is_checked_and_revoked_alone,
    a_link_does_not_reveal_its_target,
    lists_searches_and_oldest_events_show_only_what_a_user_may_read,
    subscriptions_count_as_calls_and_requests_as_bytes,
);

async fn add_user(leat: &Secured, scheme: &str, name: &str) -> Client {
    leat.native(scheme, "admin").user(name).create(&password(name), Profile::new()).await.unwrap();
    leat.native(scheme, name)
}

async fn append(client: &Client, event: NewEvent) {
    client.append(Batch::from_iter([event])).await.unwrap();
}

async fn let_read(admin: &Client, stream: &str, role: &str) {
    let mut metadata = StreamMetadata::default();
    metadata.custom_json = format!(r#"{{"$acl": {{"$r": "{role}"}}}}"#);
    admin.set_stream_metadata(stream, metadata, Expected::Any).await.unwrap();
}

/// The next update that is no event: which subscription it is about, and why that ended, if it did.
async fn news(session: &mut Session) -> (SubscriptionId, Option<ErrorKind>) {
    match session.next().await.unwrap().unwrap() {
        Update::CaughtUp(id) => (id, None),
        Update::Ended(id, error) => (id, Some(error.kind())),
        other => panic!("{other:?}"),
    }
}

async fn users_are_managed(scheme: &str, store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let (admin, own) = (leat.native(scheme, "admin"), add_user(&leat, scheme, "ann").await.user("ann"));
    let ann = admin.user("ann");
    assert_eq!(kind(ann.create("x", Profile::new()).await), ErrorKind::AlreadyExists);
    assert_eq!(kind(admin.user("$admins").create("x", Profile::new()).await), ErrorKind::InvalidArgument);
    assert_eq!(kind(admin.user("admin").disable().await), ErrorKind::FailedPrecondition);
    ann.update(Profile::new().full_name("Ann Lee")).await.unwrap();
    ann.update(Profile::new().groups(["sales"])).await.unwrap();
    let info = own.info().await.unwrap();
    assert_eq!((&*info.full_name, &*info.groups), ("Ann Lee", &["sales".to_owned()][..]));
    assert_eq!(admin.users().await.unwrap()[1], info);

    assert_eq!(kind(own.update(Profile::new().groups(["$admins"])).await), ErrorKind::PermissionDenied);
    assert_eq!(kind(own.reset_password("new").await), ErrorKind::PermissionDenied);
    assert_eq!(kind(own.change_password("wrong", "new").await), ErrorKind::PermissionDenied);
    own.change_password(&password("ann"), "new").await.unwrap();
    assert_eq!(kind(own.info().await), ErrorKind::Unauthenticated);
    ann.reset_password(&password("ann")).await.unwrap();
    ann.disable().await.unwrap();
    assert_eq!(kind(own.info().await), ErrorKind::Unauthenticated);
    ann.enable().await.unwrap();
    own.info().await.unwrap();
    ann.delete().await.unwrap();
    assert_eq!(kind(ann.info().await), ErrorKind::UserNotFound);
}

/// On PostgreSQL, the session is open on another node than the one that takes the changes.
async fn each_source_of_a_session_is_checked_and_revoked_alone(scheme: &str, store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let admin = leat.native(scheme, "admin");
    add_user(&leat, scheme, "ann").await;
    let_read(&admin, "closed", "bob").await;
    let_read(&admin, "$idx-ce-order", "ann").await;
    let second = Secured::second_node(store).await;
    let node = second.as_ref().unwrap_or(&leat);
    for source in ["closed", "$idx-ce-order"] {
        node.native(scheme, "admin").group(source, "g").create(NewGroup::new()).await.unwrap();
    }

    let mut session = node.native(scheme, "ann").session();
    let [open, later] = ["open", "later"].map(|stream| session.add(Follow::new(stream)));
    let workers = session.add(Consume::new("$idx-ce-order", "g"));
    for _ in 0..3 {
        assert_eq!(news(&mut session).await.1, None);
    }
    let follow = |source| leat_client::Subscription::from(Follow::new(source));
    for denied in [follow("closed"), follow("$all"), follow("$ce-order"), Consume::new("closed", "g").into()]
    {
        let id = session.add(denied);
        assert_eq!(news(&mut session).await, (id, Some(ErrorKind::PermissionDenied)));
    }

    for (source, id) in [("later", later), ("$idx-ce-order", workers)] {
        let_read(&admin, source, "bob").await;
        assert_eq!(news(&mut session).await, (id, Some(ErrorKind::PermissionDenied)));
    }
    for stream in ["later", "order-1", "open"] {
        append(&admin, event(stream)).await;
    }
    assert!(matches!(session.next().await, Some(Ok(Update::Entry(id, _))) if id == open));
    admin.user("ann").reset_password("other").await.unwrap();
    assert_eq!(news(&mut session).await, (open, Some(ErrorKind::Unauthenticated)));
}

async fn a_link_does_not_reveal_its_target(scheme: &str, store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let (admin, ann) = (leat.native(scheme, "admin"), add_user(&leat, scheme, "ann").await);
    append(&admin, event("closed")).await;
    let_read(&admin, "closed", "bob").await;
    append(&ann, NewEvent::binary("mine", "$>", "0@closed")).await;
    let resolving = leat_client::GroupOptions::new().resolve_links(true);
    admin
        .group("mine", "g")
        .create(NewGroup::new().start(Start::Beginning).options(resolving))
        .await
        .unwrap();
    let _consumer = ann.consume(Consume::new("mine", "g"));
    let group = |client: &Client| client.group("mine", "g");
    eventually("it is parked", async || group(&ann).parked().count().await == 1).await;
    let parked = group(&ann).parked().try_next().await.unwrap().unwrap();
    assert_eq!(
        (&*parked.stream, &*parked.reason),
        ("closed", "no connected consumer may read the event's stream")
    );
    assert_eq!(group(&admin).info().await.unwrap().consumers[0].user, "ann");

    for (client, may_see) in [(&admin, true), (&ann, false)] {
        let read = client.read(Read::new("mine").resolve_links()).try_next().await.unwrap();
        let followed = client.follow(Follow::new("mine").resolve_links()).try_next().await.unwrap();
        let parked = group(client).parked().try_next().await.unwrap();
        for shown in [format!("{read:?}"), format!("{followed:?}"), format!("{parked:?}")] {
            assert_eq!(shown.contains("Tested"), may_see, "{shown}");
        }
    }
}

async fn subscriptions_count_as_calls_and_requests_as_bytes(scheme: &str, store: &Store) {
    let leat = Secured::start(store, &["--max-client-calls=5", "--max-client-mib=1"]).await;
    let admin = leat.native(scheme, "admin");
    // The client repeats such a call until its timeout, which can also fall into a try.
    let hasty = admin.with_timeout(std::time::Duration::from_secs(2));
    admin.users().await.unwrap();
    let large = NewEvent::binary("s", "Large", vec![0; 2 << 20]);
    eventually("the limit on bytes is named", async || {
        hasty
            .append(Batch::from_iter([large.clone()]))
            .await
            .unwrap_err()
            .to_string()
            .contains("--max-client-mib")
    })
    .await;

    let mut session = admin.session();
    for stream in ["a", "b", "c", "d"] {
        let id = session.add(Follow::new(stream));
        assert_eq!(news(&mut session).await, (id, None));
    }
    eventually("the limit on calls is named", async || {
        hasty.users().await.unwrap_err().to_string().contains("--max-client-calls")
    })
    .await;
    drop(session);
    admin.users().await.unwrap();
}

#[test]
fn a_server_without_tls_has_no_users_to_manage() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let client = Client::connect(&format!("quic://{}", server.address())).await.unwrap();
        assert_eq!(kind(client.users().await), ErrorKind::Unsupported);
        assert_eq!(kind(client.user("ann").create("p", Profile::new()).await), ErrorKind::Unsupported);
    });
}

#[test]
fn quic_connections_are_limited_for_each_client() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &["--max-client-connections=3"]).await;
        let dialled = future::try_join_all((0..4).map(|_| leat.dial_quic(2))).await.unwrap();
        let (reason, ..) = future::select_all(dialled.iter().map(|each| Box::pin(each.closed()))).await;
        assert!(reason.to_string().contains("--max-client-connections"), "{reason}");
        leat.native("quic", "admin").users().await.unwrap();
    });
}

#[test]
fn a_quic_connection_gets_a_wide_window_only_if_its_client_has_room() {
    run(async {
        for (flag, is_wide) in [("--max-client-mib=64", true), ("--max-client-mib=63", false)] {
            let store = Store::sqlite();
            let leat = Secured::start(&store, &[flag]).await;
            let connection = leat.quic().await;
            // Windows are widened before any call is answered, and this small one earns no update.
            let (send, mut receive) = connection.open_bi().await.unwrap();
            FrameWriter::new(send).end(Default::default()).await.unwrap();
            receive.read_to_end(1_000).await.unwrap();
            assert_eq!(connection.stats().frame_rx.max_data > 0, is_wide);
        }
    });
}

async fn lists_searches_and_oldest_events_show_only_what_a_user_may_read(scheme: &str, store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let (admin, ada) = (leat.native(scheme, "admin"), add_user(&leat, scheme, "ada").await);
    admin.user("ops").create(&password("ops"), Profile::new().groups(["$ops"])).await.unwrap();
    let ops = leat.native(scheme, "ops");
    let_read(&admin, "b-secret", "nobody").await;
    for stream in ["a-1", "b-secret", "c-1", "$system"] {
        append(&admin, NewEvent::json(stream, "Tested", r#""needle""#)).await;
    }
    append(&admin, NewEvent::binary("links", "$>", "0@b-secret")).await;
    let_read(&admin, "$ce-c", "ada").await;

    let streams = async |client: &Client, prefix: &str| -> Vec<String> {
        client.streams(prefix).map_ok(|info| info.name).try_collect().await.unwrap()
    };
    assert_eq!(streams(&ada, "").await, ["a-1", "c-1", "links"]);
    assert_eq!(streams(&ada, "$s").await, [""; 0]);
    assert_eq!(streams(&admin, "$l").await, [""; 0], "nobody sees the users' stream");
    assert_eq!(kind(ada.stream_info("b-secret").await), ErrorKind::PermissionDenied);
    let categories: Vec<String> = ada.categories("").map_ok(|count| count.name).try_collect().await.unwrap();
    assert_eq!((categories, ada.event_types("").count().await), (vec!["c".into()], 0));

    for (client, matches) in [(&admin, 1), (&ada, 0)] {
        let search = leat_client::Search::new(Read::new("links").resolve_links()).contains("needle");
        let found: Vec<_> = client.search(search).try_collect().await.unwrap();
        assert_eq!(found.iter().map(|found| found.entries.len()).sum::<usize>(), matches);
    }

    let options = leat_client::GroupOptions::new().resolve_links(true);
    for source in ["b-secret", "links"] {
        ops.group(source, "g").create(NewGroup::new().options(options.clone())).await.unwrap();
        for (client, stream) in [(&admin, Some("b-secret")), (&ops, None)] {
            assert_eq!(client.group(source, "g").info().await.unwrap().oldest[0].stream.as_deref(), stream);
        }
    }
    let names_a_role = async |client: &Client| {
        client.nodes().await.unwrap()[0].roles.iter().any(|role| role.name == "b-secret::g")
    };
    assert!(names_a_role(&ops).await && !names_a_role(&ada).await);

    let settings = r#"{"$userStreamAcl":{"$r":"$admins"}}"#;
    append(&admin, NewEvent::json("$settings", "Settings", settings)).await;
    admin
        .append(
            (0..110)
                .map(|n| NewEvent::json(format!("d-{n}"), "Tested", "{}"))
                .collect::<leat_client::Batch>(),
        )
        .await
        .unwrap();
    for stream in ["a-1", "d-99", "links", "never-written"] {
        let_read(&admin, stream, "ada").await;
    }
    let few = ada.streams(leat_client::Names::new("").limit(5)).map_ok(|info| info.name);
    assert_eq!(few.try_collect::<Vec<_>>().await.unwrap(), ["a-1", "d-99", "links"]);
}
