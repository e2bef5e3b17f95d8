//! Certificates, logins and the limits on each client.

use super::*;
use crate::harness::run;
use crate::security::{Authority, Secured, password};

on_both_transports!(
    each_subscription_counts_as_a_call["--max-client-calls=3"],
    a_request_over_the_clients_bytes_is_refused["--max-client-mib=1"],
);

const BOTH: [Transport; 2] = [Transport::Quic, Transport::Grpc];

fn url(leat: &Secured, transport: Transport) -> String {
    transport.url(leat.server.address()).replace("http:", "https:")
}

fn root(authority: &Authority) -> Vec<u8> {
    std::fs::read(authority.path("ca.crt")).unwrap()
}

pub fn builder(leat: &Secured, transport: Transport, user: &str) -> ClientBuilder {
    let builder = Client::builder(&url(leat, transport)).timeout(Duration::from_secs(90));
    builder.root_certificates(root(&leat.authority)).credentials(user, password(user))
}

#[test]
fn a_call_needs_a_login_and_a_grant_and_ends_with_them() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        for (transport, user) in BOTH.into_iter().zip(["ada", "bob"]) {
            leat.add_user(user, &[]).await;
            let anonymous = Client::builder(&url(&leat, transport)).root_certificates(root(&leat.authority));
            for stranger in [anonymous, builder(&leat, transport, user).credentials(user, "wrong")] {
                let stranger = stranger.build().unwrap();
                assert_eq!(kind(stranger.append(event("a")).await), ErrorKind::Unauthenticated);
                assert_eq!(kind(stranger.session().next().await.unwrap()), ErrorKind::Unauthenticated);
            }

            let client = builder(&leat, transport, user).build().unwrap();
            assert_eq!(kind(client.append(event("$system")).await), ErrorKind::PermissionDenied);
            assert_eq!(kind(client.follow("$all").next().await.unwrap()), ErrorKind::PermissionDenied);
            client.append(event(user)).await.unwrap();
            let mut following = client.follow(user);
            following.next().await.unwrap().unwrap();
            leat.users("admin").disable_user(user, &Default::default()).await.unwrap();
            assert_eq!(kind(following.next().await.unwrap()), ErrorKind::Unauthenticated);
        }
    });
}

#[test]
fn only_a_trusted_certificate_for_the_name_is_accepted() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        let as_saved = format!("\u{feff}{}\n\n", String::from_utf8(root(&leat.authority)).unwrap())
            .replace('\n', "\r\n");
        for transport in BOTH {
            let (url, admin) = (url(&leat, transport), || builder(&leat, transport, "admin"));
            admin().root_certificates(as_saved.clone()).connect().await.unwrap();
            let misnamed = Client::builder(&url.replace("127.0.0.1", "localhost"))
                .root_certificates(root(&leat.authority));
            let by_system = Client::builder(&url).credentials("admin", "x");
            for doubter in [admin().root_certificates(root(&Authority::new())), by_system, misnamed] {
                let error = doubter.connect().await.unwrap_err();
                assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Tls, false), "{error}");
            }
            assert_eq!(kind(admin().root_certificates("none").build()), ErrorKind::InvalidArgument);
        }

        // QUIC gets a renewed certificate too.
        let other = Authority::new();
        other.issue("127.0.0.1", leat.authority.path("").as_ref());
        let renewed = || builder(&leat, Transport::Quic, "admin").root_certificates(root(&other)).connect();
        eventually("the new certificate is shown", async || renewed().await.is_ok()).await;
    });
}

#[test]
fn a_password_goes_to_no_server_without_a_certificate() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        for (transport, refusal) in BOTH.into_iter().zip([ErrorKind::Tls, ErrorKind::InvalidArgument]) {
            let builder = Client::builder(&transport.url(server.address())).credentials("admin", "secret");
            assert!(!format!("{builder:?}").contains("secret"));
            assert_eq!(kind(builder.connect().await), refusal);
        }
    });
}

async fn each_subscription_counts_as_a_call(leat: &mut Leat) {
    let mut session = leat.client.session();
    let mut ids = Vec::new();
    for stream in ["a", "b"] {
        ids.push(session.add(Follow::new(stream)));
        history(&mut session, ids[ids.len() - 1]).await;
    }
    let third = session.add(Follow::new("c"));
    let update = next(&mut session).await;
    let is_limit = |error: &Error| error.to_string().contains("--max-client-calls");
    assert!(matches!(&update, Update::Suspended(id, error) if *id == third && is_limit(error)), "{update:?}");

    let error = leat.client.with_timeout(Duration::from_secs(1)).append(event("a")).await.unwrap_err();
    assert!(error.is_retryable(), "{error:?}");
    session.remove(ids[0]);
    while !matches!(next(&mut session).await, Update::CaughtUp(id) if id == third) {}
    session.close().await.unwrap();
    assert_eq!(leat.append("a", 1).await.position, 1);
}

async fn a_request_over_the_clients_bytes_is_refused(leat: &mut Leat) {
    let of = |bytes| NewEvent::binary("a", "T", vec![0; bytes]);
    let error = leat.client.with_timeout(Duration::from_secs(5)).append(of(2 << 20)).await.unwrap_err();
    assert!(error.to_string().contains("--max-client-mib"), "{error:?}");
    // With so little room the connection's window is narrow, and a request still gets through it.
    assert_eq!(leat.client.append(of(500 << 10)).await.unwrap().position, 1);
}
