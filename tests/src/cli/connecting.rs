//! Reaching a server, and logging in.

use tokio::net::{TcpListener, UdpSocket};

use super::*;
use crate::harness::run;
use crate::security::Authority;

#[test]
fn a_server_that_does_not_answer_is_named() {
    run(async {
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), UdpSocket::bind("127.0.0.1:0").await.unwrap());
        for url in [
            format!("https://{}", tcp.local_addr().unwrap()),
            format!("http://{}", tcp.local_addr().unwrap()),
            format!("quic://{}", udp.local_addr().unwrap()),
        ] {
            let mut append =
                command(&format!("append --stream s --type T --data 1 --timeout 200ms --url {url}"));
            Outcome::of(&mut append).await.fails(7, &[&url, "leat serve", "LEAT_URL"]);
        }
    });
}

#[test]
fn a_password_comes_from_a_variable_a_file_or_the_keyboard() {
    run(async {
        let (authority, store) = (Authority::new(), Store::sqlite());
        authority.issue("127.0.0.1", authority.path("").as_ref());
        let [ca, certificate, key] = ["ca.crt", "tls.crt", "tls.key"].map(|file| authority.path(file));
        let flags = ["--tls-cert", &certificate, "--tls-key", &key];
        let server = Server::start_in(&store.url(), &flags, &[("LEAT_ADMIN_PASSWORD", "sé same")]).await;
        let password_file = file("\u{feff}sé same\r\n");
        let from_file = format!("--password-file {}", password_file.path().display());

        for scheme in ["quic", "https"] {
            let list = async |flags: &str, password: Option<&str>| {
                let mut list = command(&format!("group list --url {scheme}://{} {flags}", server.address()));
                Outcome::of(list.envs(password.map(|password| ("LEAT_PASSWORD", password)))).await
            };
            let admin = format!("--tls-ca {ca} --user admin");
            list(&admin, Some("sé same")).await.ok();
            list(&format!("{admin} {from_file}"), Some("outranked")).await.ok();
            list(&admin, Some("wrong")).await.fails(6, &["password"]);
            list(&admin, None).await.fails(2, &["LEAT_PASSWORD"]);
            list(&format!("--tls-ca {ca}"), None).await.fails(6, &["log in with --user"]);
            list("--user admin", Some("sé same")).await.fails(6, &["--tls-ca"]);
        }

        let plain = format!("append --stream s --type T --data 1 --url http://{}", server.address());
        Outcome::of(&mut command(&plain)).await.fails(7, &["takes https://"]);

        let list = format!("leat index list --url quic://{} --tls-ca {ca} --user admin", server.address());
        let mut terminal = super::terminal::open(&list, &[]);
        terminal.stdout.shows("Password of admin: ").await;
        terminal.give("sé same\n").await;
        assert!(terminal.end().await.ok().stdout.contains("There are no indexes"));
    });
}

with_a_server!(no_password_is_sent_in_the_clear_or_shown);

async fn no_password_is_sent_in_the_clear_or_shown(leat: &mut Leat) {
    leat.use_grpc();
    Outcome::of(leat.command("read s --user ann").env("LEAT_PASSWORD", "secret"))
        .await
        .fails(2, &["in the clear"]);

    leat.url = format!("quic://ann:secret@{}", leat.server.address());
    let refusal = leat.run("read s").await.fails(2, &["holds a login", "--user"]);
    let help = leat.run("read --help").await.ok();
    assert!(!refusal.stderr.contains("secret") && !help.stdout.contains("secret"));
}
