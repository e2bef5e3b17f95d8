//! TLS between Leat and PostgreSQL.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use leat_testkit::Cluster;

use super::*;
use crate::harness::client::append;
use crate::harness::{eventually, run};

/// Has the cluster serve a new certificate for `name`.
async fn serve_tls(cluster: &mut Cluster, authority: &Authority, name: &str) {
    let data = PathBuf::from(cluster.psql("SHOW data_directory").unwrap());
    let owner = fs::metadata(&data).unwrap();
    authority.issue(name, &data);
    fs::set_permissions(data.join("tls.key"), fs::Permissions::from_mode(0o600)).unwrap();
    chown(data.join("tls.key"), Some(owner.uid()), Some(owner.gid())).unwrap();
    cluster.psql("ALTER SYSTEM SET ssl = on").unwrap();
    cluster.restart().unwrap();
}

async fn is_encrypted(cluster: &Cluster, parameters: &str) -> bool {
    let sessions = "FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'leat'";
    eventually("earlier sessions are gone", async || {
        cluster.psql(&format!("SELECT 1 {sessions}")).unwrap().is_empty()
    })
    .await;
    let mut server = Server::start_with(&format!("{}?{parameters}", cluster.url()), &[]).await;
    append(&server.client(), "s", 1).await;
    let kinds = cluster.psql(&format!("SELECT DISTINCT ssl {sessions}")).unwrap();
    server.terminate().await;
    assert!(kinds == "t" || kinds == "f", "{kinds}");
    kinds == "t"
}

#[test]
fn each_sslmode_checks_what_it_promises() {
    run(async {
        let (authority, stranger) = (Authority::new(), Authority::new());
        let mut cluster =
            Cluster::create(&["ssl_cert_file = 'tls.crt'", "ssl_key_file = 'tls.key'"]).unwrap();
        let trusting =
            |mode: &str, root: &Authority| format!("sslmode={mode}&sslrootcert={}", root.path("ca.crt"));
        let url = cluster.url();
        let assert_refused = async |parameters: &str, cause: &str| {
            let message = refusal(&format!("{url}?{parameters}"), &[], &[]).await;
            assert!(message.contains(cause), "{parameters}: {message}");
        };

        assert_refused("sslmode=require", "does not support TLS").await;
        assert_refused("sslmode=verify_full", "verify_full").await;
        assert!(!is_encrypted(&cluster, "sslmode=prefer").await);

        serve_tls(&mut cluster, &authority, "elsewhere.example").await;
        assert!(!is_encrypted(&cluster, "sslmode=disable").await);
        for parameters in ["", "sslmode=require", &trusting("verify-ca", &authority)] {
            assert!(is_encrypted(&cluster, parameters).await, "{parameters}");
        }
        assert_refused(&trusting("verify-full", &authority), "not valid for name").await;
        for mode in ["require", "verify-ca", "verify-full"] {
            assert_refused(&trusting(mode, &stranger), "invalid peer certificate").await;
        }

        serve_tls(&mut cluster, &authority, "127.0.0.1").await;
        assert!(is_encrypted(&cluster, &trusting("verify-full", &authority)).await);
    });
}
