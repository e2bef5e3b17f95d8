//! Certificates, the first start, and what the log shows.

use std::fs;

use kurrentdb::Client;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tonic::Code;

use super::*;
use crate::harness::client::{append, labels, read_all, take};
use crate::harness::{eventually, on_both_stores, run};
use crate::xmtp::client as xmtp;

on_both_stores!(the_first_start_needs_a_password_and_later_ones_ignore_it, no_secret_reaches_the_log);

/// The certificate that a new connection gets, if TCP and QUIC agree on it.
async fn presented(leat: &Secured) -> Option<Vec<u8>> {
    let on_tcp = leat.authority.connect(leat.server.address()).await;
    let on_quic = leat.quic().await.peer_identity().unwrap().downcast::<Vec<CertificateDer>>().unwrap();
    (on_tcp.get_ref().1.peer_certificates() == Some(&on_quic)).then(|| on_quic[0].to_vec())
}

#[test]
fn a_renewed_certificate_is_served_and_a_broken_one_is_not() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        let client = leat.client("admin");
        let mut subscription = client.subscribe_to_stream("s", &Default::default()).await;
        subscription.next_subscription_event().await.unwrap();

        let renewed = Some(leat.authority.renew());
        eventually("the renewed one is served", async || presented(&leat).await == renewed).await;

        // A renewal in place, which has written the key and not yet the certificate.
        let next = leat.authority.folder.path().join("next");
        let latest = Some(leat.authority.issue("127.0.0.1", &next));
        fs::copy(next.join("tls.key"), leat.authority.path("tls.key")).unwrap();
        eventually("the mismatch is seen", async || leat.server.log().contains("is not the key of")).await;
        assert_eq!(presented(&leat).await, renewed);
        let as_saved_on_windows =
            fs::read_to_string(next.join("tls.crt")).unwrap().replace("\r\n", "\n").replace('\n', "\r\n");
        fs::write(leat.authority.path("tls.crt"), format!("\u{feff}{as_saved_on_windows}\r\n")).unwrap();
        eventually("the pair is served", async || presented(&leat).await == latest).await;

        append(&client, "s", 1).await;
        assert_eq!(labels(&take(&mut subscription, 1).await), ["0@s"]);
    });
}

#[test]
fn a_silent_or_plain_connection_holds_up_no_other() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        let _silent = TcpStream::connect(leat.server.address()).await.unwrap();
        let (mut plain, mut answer) = (TcpStream::connect(leat.server.address()).await.unwrap(), Vec::new());
        plain.write_all(b"GET /info HTTP/1.1\r\n\r\n").await.unwrap();
        _ = plain.read_to_end(&mut answer).await;
        assert!(!answer.starts_with(b"HTTP"));
        assert!(leat.http("GET /info", None, "").await.1.contains(r#""userManagement":true"#));
    });
}

#[test]
fn unusable_files_stop_the_start_and_are_not_quoted() {
    run(async {
        let (store, authority) = (Store::sqlite(), Authority::new());
        authority.renew();
        let secret = fs::read_to_string(authority.path("tls.key")).unwrap();
        for (chain, key, cause) in [
            ("missing", "tls.key", "--tls-cert"),
            ("tls.key", "tls.key", "must hold certificates"),
            ("tls.crt", "tls.crt", "must hold a private key"),
            ("ca.crt", "tls.key", "is not the key of"),
        ] {
            let flags = [
                format!("--tls-cert={}", authority.path(chain)),
                format!("--tls-key={}", authority.path(key)),
            ];
            let message = refusal(&store.url(), &flags, &[]).await;
            assert!(
                message.contains(cause) && !message.contains(secret.lines().nth(1).unwrap()),
                "{message}"
            );
        }
        assert!(refusal(&store.url(), &authority.flags()[..1], &[]).await.contains("--tls-key"));
    });
}

async fn the_first_start_needs_a_password_and_later_ones_ignore_it(store: &Store) {
    let (db, authority) = (store.url(), Authority::new());
    authority.renew();
    let file = authority.path("password");
    fs::write(&file, "\u{feff}first: ünï\r\n").unwrap();
    let (direct, from_file) =
        (("LEAT_ADMIN_PASSWORD", "second"), ("LEAT_ADMIN_PASSWORD_FILE", file.as_str()));
    for (variables, cause) in [
        (&[][..], "there is no default"),
        (&[(direct.0, "")], "must have 1 to"),
        (&[direct, from_file], "not both"),
    ] {
        let message = refusal(&db, &authority.flags(), variables).await;
        assert!(message.contains(cause), "{message}");
    }

    for (flags, variables, expected) in [
        (&[][..], &[from_file][..], "first: ünï"),
        (&[], &[], "first: ünï"),
        (&[], &[direct], "first: ünï"),
        (&["--reset-admin"], &[direct], "second"),
    ] {
        let mut leat = Secured::start_with(&db, flags, variables).await;
        for password in ["first: ünï", "second", "changeit"] {
            assert_eq!(leat.accepts("admin", password).await, password == expected, "{password}");
        }
        leat.server.terminate().await;
    }

    let open = Server::start_with(&db, &["--ignore-users"]).await;
    let client =
        Client::new(format!("kurrentdb://any:thing@{}?tls=false", open.address()).parse().unwrap()).unwrap();
    assert!(read_all(&client).await.is_empty(), "the users are in $all");
}

async fn no_secret_reaches_the_log(store: &Store) {
    let db = match store {
        Store::Sqlite(_) => store.url(),
        Store::Postgres(_) => {
            let joiner = if store.url().contains('?') { '&' } else { '?' };
            format!("{}{joiner}fallback_application_name=key-Secret", store.url())
        }
    };
    let variables = [("LEAT_ADMIN_PASSWORD", &*password("admin")), ("LEAT_LOG", "trace")];
    let mut leat = Secured::start_with(&db, &[], &variables).await;
    append(&leat.add_user("ann", &[]).await, "s", 1).await;
    assert!(!leat.accepts("ann", "wrong-Secret").await && !leat.accepts("misplaced-Secret", "x").await);
    leat.users("ann")
        .change_user_password("ann", password("ann"), "new-Secret", &Default::default())
        .await
        .unwrap();
    for scheme in ["quic", "https"] {
        let user = leat.native(scheme, "admin").user(scheme);
        user.create("native-Secret", leat_client::Profile::new()).await.unwrap();
        user.change_password("native-Secret", "next-Secret").await.unwrap();
    }
    leat.server.terminate().await;

    let (log, key) = (leat.server.log(), fs::read_to_string(leat.authority.path("tls.key")).unwrap());
    assert!(log.contains("TRACE") && log.contains("a login was refused"));
    let headers =
        [basic("admin", &password("admin")), basic("ann", &password("ann")), basic("ann", "wrong-Secret")];
    let encoded = headers.iter().map(|header| &header[6..22]);
    for secret in encoded.chain(["-Secret", "$argon2", key.lines().nth(1).unwrap()]) {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}

#[test]
fn only_listed_payers_publish() {
    run(async {
        // The address of the key that is 32 bytes of 1.
        const LISTED: &str = "--xmtp-payer=0x1a642f0E3c3aF545E7AcBD38b07251B3990914F1";
        let batch = |payers: &[u8]| {
            Vec::from_iter(
                payers.iter().map(|&payer| xmtp::paid_by(payer, 100, &xmtp::group_message(1, 1, 0))),
            )
        };
        let stores = [Store::sqlite(), Store::sqlite(), Store::sqlite()];
        let closed = Secured::start(&stores[0], &["--xmtp-originator=100"]).await;
        xmtp::assert_refused(
            xmtp::try_publish(closed.channel(), batch(&[1])).await,
            Code::PermissionDenied,
            "--xmtp-payer",
        );

        let secured = Secured::start(&stores[1], &["--xmtp-originator=100", LISTED]).await;
        let plain = xmtp::node(&stores[2], 100, &[LISTED]).await;
        for channel in [secured.channel(), plain.channel()] {
            let publish = async |payers: &[u8]| xmtp::try_publish(channel.clone(), batch(payers)).await;
            xmtp::assert_refused(publish(&[2]).await, Code::PermissionDenied, "may not publish");
            xmtp::assert_refused(publish(&[1, 2]).await, Code::InvalidArgument, "payer");
            assert_eq!(xmtp::show(&publish(&[1, 1]).await.unwrap()), "100:1 100:2");
        }
    });
}
