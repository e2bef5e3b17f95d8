//! Connecting to PostgreSQL as it is really run: several hosts, limits on roles, changing passwords and poolers.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use leat_testkit::{Cluster, Pooler};
use tempfile::NamedTempFile;

use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, raw, run};
use crate::postgres_faults::{append_patiently, until_readiness_is};
use crate::security::refusal;

/// A cluster with the user `tenant`, who owns only the schema, and that user's URL.
fn rented(attributes: &str) -> (Cluster, String) {
    let cluster = Cluster::create(&[]).unwrap();
    cluster
        .psql(&format!("CREATE USER tenant {attributes}; CREATE SCHEMA leat AUTHORIZATION tenant"))
        .unwrap();
    let url = cluster.url().replace("postgres@", "tenant@");
    (cluster, url)
}

#[test]
fn of_several_hosts_the_primary_is_used_also_after_a_failover() {
    run(async {
        let mut primary = Cluster::create(&[]).unwrap();
        let standby = primary.standby().unwrap();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let ports = [silent.local_addr().unwrap().port(), standby.port(), primary.port()];
        let hosts = ports.map(|port| format!("127.0.0.1:{port}"));
        let url = |hosts: &[String]| {
            format!(
                "postgres://postgres@{}/postgres?target_session_attrs=read-write&connect_timeout=2",
                hosts.join(",")
            )
        };

        let message = refusal(&url(&hosts[..2]), &[], &[]).await;
        let causes = format!("{} (no answer in 2s) or {} (it is a standby)", hosts[0], hosts[1]);
        assert!(message.contains(&causes), "{message}");

        let server = Server::start_with(&url(&hosts), &[]).await;
        append(&server.client(), "order-1", 1).await;
        let has_it =
            async || standby.psql("SELECT count(*) FROM leat.events").is_ok_and(|count| count == "1");
        eventually("the standby has the event", has_it).await;
        primary.crash().unwrap();
        standby.psql("SELECT pg_promote()").unwrap();
        append_patiently(&server.client(), "order-1").await;
        assert_eq!(revisions(&read_stream(&server.client(), "order-1").await), [0, 1]);
    });
}

#[test]
fn hosts_can_be_parameters_and_what_cannot_work_is_refused_by_name() {
    run(async {
        let (cluster, _) = rented("");
        let (closed, open) = (leat_testkit::free_port().unwrap(), cluster.port());
        let ports = format!("{closed},{open}");
        let listed = format!("postgres://tenant@/postgres?host=localhost,127.0.0.1&port={ports}");
        append(&Server::start_with(&listed, &[]).await.client(), "order-1", 1).await;
        let variables = [("PGHOSTADDR", "127.0.0.1,127.0.0.1"), ("PGPORT", &ports)];
        let server = Server::start_in("postgres://tenant@/postgres", &[], &variables).await;
        assert_eq!(read_stream(&server.client(), "order-1").await.len(), 1);

        for (parameter, cause) in [
            ("statement-cache-capacity=0", "statement-cache-capacity"),
            ("target_session_attrs=standby", "target_session_attrs"),
            ("connect_timeout=soon", "connect_timeout"),
            ("port=1,2", "one for each host"),
        ] {
            let message = refusal(&format!("{}?{parameter}", cluster.url()), &[], &[]).await;
            assert!(message.contains(cause), "{message}");
        }
        let message = refusal("postgres://tenant:Secret/rest@127.0.0.1/postgres", &[], &[]).await;
        assert!(message.contains("invalid") && !message.contains("Secret"), "{message}");
    });
}

#[test]
fn at_the_limit_of_connections_calls_wait_for_those_that_the_node_has() {
    run(async {
        let (_cluster, url) = rented("CONNECTION LIMIT 2");
        let server = Server::start_with(&url, &[]).await;
        let client = server.client();
        join_all((0..20).map(async |number| {
            let stream = format!("order-{number}");
            for count in 1..=5 {
                append(&client, &stream, 1).await;
                assert_eq!(read_stream(&client, &stream).await.len(), count);
            }
        }))
        .await;
        let log = server.log();
        assert!(log.contains("raise max_connections") && !log.contains("ERROR"), "{log}");
    });
}

#[test]
fn the_statement_timeout_of_a_role_stops_neither_a_migration_nor_a_slow_append() {
    run(async {
        let (cluster, url) = rented("");
        cluster.psql("ALTER ROLE tenant SET statement_timeout = '1ms'").unwrap();
        let server = Server::start_with(&url, &[]).await;
        raw::append(&server, "order-1", vec![raw::proposed("Large", vec![7; 4 * raw::MIB])]).await.unwrap();
        assert!(!server.log().contains("statement_timeout"), "{}", server.log());
    });
}

#[test]
fn a_changed_password_file_needs_no_restart_and_health_shows_the_newest_cause() {
    run(async {
        let (mut cluster, url) = rented("PASSWORD 'first'");
        let rules = "host all postgres 127.0.0.1/32 trust\nhost all tenant 127.0.0.1/32 scram-sha-256\n";
        fs::write(cluster.psql("SHOW hba_file").unwrap(), rules).unwrap();
        cluster.restart().unwrap();
        let file = NamedTempFile::new().unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(&file, "*:*:*:tenant:first\n").unwrap();
        let server = Server::start_in(&url, &[], &[("PGPASSFILE", file.path().to_str().unwrap())]).await;
        let until_health_says = async |cause: &str| {
            eventually(cause, async || server.http("GET", "/health/ready", "").await.1.contains(cause)).await;
        };

        cluster.psql("ALTER USER tenant PASSWORD 'second'").unwrap();
        cluster.stop().unwrap();
        until_health_says("Connection refused").await;
        cluster.start().unwrap();
        until_health_says("password authentication failed").await;
        fs::write(&file, "*:*:*:tenant:second\r\n").unwrap();
        until_readiness_is(&server, 204).await;
        append_patiently(&server.client(), "order-1").await;
    });
}

#[test]
fn a_pooler_without_prepared_statements_is_explained_before_anything_is_changed() {
    run(async {
        let (cluster, _) = rented("");
        let pooler = Pooler::without_prepared_statements(&cluster, "tenant").unwrap();
        let message = refusal(&pooler.url(), &[], &[]).await;
        assert!(message.contains("max_prepared_statements"), "{message}");
        assert_eq!(cluster.psql("SELECT count(*) FROM pg_tables WHERE schemaname = 'leat'").unwrap(), "0");
    });
}

crate::harness::on_both_stores!(the_start_up_lines_name_the_database);

async fn the_start_up_lines_name_the_database(store: &Store) {
    let url = store.url();
    let name = url.split('?').next().unwrap().rsplit('/').next().unwrap();
    let line = Server::start(store).await.database_line().to_owned();
    assert!(line.starts_with("Events are stored in ") && line.contains(name), "{line}");
}
