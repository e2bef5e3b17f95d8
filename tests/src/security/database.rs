//! TLS between Leat and PostgreSQL.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use leat_testkit::Cluster;

use super::*;
use crate::harness::client::append;
use crate::harness::{eventually, run};
use crate::postgres_faults::{append_patiently, until_readiness_is};

/// Has the cluster serve a new certificate for `name`.
async fn serve_tls(cluster: &mut Cluster, authority: &Authority, name: &str) {
    serve_tls_with(cluster, |data| _ = authority.issue(name, data));
}

/// `write` puts `tls.crt` and `tls.key` in the folder that it is given.
fn serve_tls_with(cluster: &mut Cluster, write: impl FnOnce(&Path)) {
    let data = PathBuf::from(cluster.psql("SHOW data_directory").unwrap());
    let owner = fs::metadata(&data).unwrap();
    write(&data);
    fs::set_permissions(data.join("tls.key"), fs::Permissions::from_mode(0o600)).unwrap();
    chown(data.join("tls.key"), Some(owner.uid()), Some(owner.gid())).unwrap();
    cluster.psql("ALTER SYSTEM SET ssl = on").unwrap();
    cluster.restart().unwrap();
}

async fn is_encrypted(cluster: &Cluster, parameters: &str) -> bool {
    is_encrypted_in(cluster, parameters, &[]).await
}

async fn is_encrypted_in(cluster: &Cluster, parameters: &str, variables: &[(&str, &str)]) -> bool {
    let sessions = "FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'leat'";
    eventually("earlier sessions are gone", async || {
        cluster.psql(&format!("SELECT 1 {sessions}")).unwrap().is_empty()
    })
    .await;
    let mut server = Server::start_in(&format!("{}?{parameters}", cluster.url()), &[], variables).await;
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
        for mode in ["prefer", "require", "verify-ca", "verify-full"] {
            assert_refused(&trusting(mode, &stranger), "invalid peer certificate").await;
        }

        serve_tls(&mut cluster, &authority, "127.0.0.1").await;
        assert!(is_encrypted(&cluster, &trusting("verify-full", &authority)).await);
    });
}

#[test]
fn an_authority_that_is_named_is_the_only_one_trusted() {
    run(async {
        let (public, private) = (Authority::new(), Authority::new());
        let mut cluster =
            Cluster::create(&["ssl_cert_file = 'tls.crt'", "ssl_key_file = 'tls.key'"]).unwrap();
        serve_tls(&mut cluster, &public, "127.0.0.1").await;
        let (public_root, private_root) = (public.path("ca.crt"), private.path("ca.crt"));
        let home = TempDir::new().unwrap();
        let machine = [("SSL_CERT_FILE", public_root.as_str()), ("HOME", home.path().to_str().unwrap())];
        let assert_refused = async |parameters: &str, variables: &[(&str, &str)], cause: &str| {
            let url = format!("{}?{parameters}", cluster.url());
            let message = refusal(&url, &[], &[&machine, variables].concat()).await;
            assert!(message.contains(cause), "{parameters} {variables:?}: {message}");
        };
        const UNTRUSTED: &str = "invalid peer certificate";

        for parameters in ["sslmode=verify-full", "sslrootcert=system"] {
            assert!(is_encrypted_in(&cluster, parameters, &machine).await, "{parameters}");
        }
        for mode in ["require", "verify-ca", "verify-full"] {
            assert_refused(&format!("sslmode={mode}&sslrootcert={private_root}"), &[], UNTRUSTED).await;
        }
        assert_refused("sslmode=verify-full", &[("PGSSLROOTCERT", &private_root)], UNTRUSTED).await;
        assert_refused("sslmode=require&sslrootcert=missing.crt", &[], "missing.crt").await;
        assert_refused("sslmode=verify-ca", &[], "no authority").await;
        assert_refused("sslmode=verify-ca&sslrootcert=system", &[], "verify-full").await;

        let defaults = home.path().join(".postgresql");
        fs::create_dir(&defaults).unwrap();
        fs::copy(&private_root, defaults.join("root.crt")).unwrap();
        for parameters in ["sslmode=require", "sslmode=verify-full"] {
            assert_refused(parameters, &[], UNTRUSTED).await;
        }
        fs::copy(&public_root, defaults.join("root.crt")).unwrap();
        assert!(is_encrypted_in(&cluster, "sslmode=verify-ca", &machine).await);
        fs::write(defaults.join("root.crl"), "").unwrap();
        assert_refused("sslmode=verify-full", &[], "root.crl").await;
    });
}

#[test]
fn a_setting_that_would_not_protect_as_asked_stops_the_start_by_name() {
    run(async {
        let store = Store::postgres().await;
        let with = |parameters: &str| {
            let joiner = if store.url().contains('?') { '&' } else { '?' };
            format!("{}{joiner}{parameters}", store.url())
        };
        for (parameter, variable, value) in [
            ("channel_binding", "PGCHANNELBINDING", "require"),
            ("gssencmode", "PGGSSENCMODE", "require"),
            ("require_auth", "PGREQUIREAUTH", "scram-sha-256"),
            ("requiressl", "PGREQUIRESSL", "1"),
            ("service", "PGSERVICE", "production"),
            ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
            ("sslcertmode", "PGSSLCERTMODE", "require"),
            ("sslcrl", "PGSSLCRL", "revoked.crl"),
            ("sslmode", "PGSSLMODE", "verify_full"),
            ("sslmode", "PGSSLMODE", ""),
            ("sslmod", "PGSSLMOD", "require"),
            ("sslnegotiation", "PGSSLNEGOTIATION", "direct"),
        ] {
            let message = refusal(&with(&format!("{parameter}={value}")), &[], &[]).await;
            assert!(message.contains(parameter), "{message}");
            let message = refusal(&store.url(), &[], &[(variable, value)]).await;
            assert!(message.contains(variable), "{message}");
        }
        for (parameters, cause) in [
            ("sslpassword=key-Secret", "sslpassword"),
            ("rest-of-a-Secret=x@host", "%3F"),
            ("password=a#Secret&sslmode=require", "%23"),
        ] {
            let message = refusal(&with(parameters), &[], &[]).await;
            assert!(message.contains(cause) && !message.contains("Secret"), "{message}");
        }

        let harmless = with("channel_binding=prefer&ssl_min_protocol_version=TLSv1.2&keepalives=1");
        let server = Server::start_in(&harmless, &[], &[("PGCHANNELBINDING", "require")]).await;
        assert!(server.log().contains("keepalives"));
    });
}

#[test]
fn a_self_signed_certificate_can_be_its_own_root_and_its_renewal_needs_no_restart() {
    run(async {
        let mut cluster =
            Cluster::create(&["ssl_cert_file = 'tls.crt'", "ssl_key_file = 'tls.key'"]).unwrap();
        let root = tempfile::NamedTempFile::new().unwrap();
        let url = format!("{}?sslmode=verify-full&sslrootcert={}", cluster.url(), root.path().display());
        let mut renew = |is_ca: IsCa| {
            let key = KeyPair::generate().unwrap();
            let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            params.is_ca = is_ca;
            let certificate = params.self_signed(&key).unwrap().pem();
            serve_tls_with(&mut cluster, |data| {
                fs::write(data.join("tls.crt"), &certificate).unwrap();
                fs::write(data.join("tls.key"), key.serialize_pem()).unwrap();
            });
            certificate
        };

        fs::write(&root, renew(IsCa::Ca(BasicConstraints::Unconstrained))).unwrap();
        let message = refusal(&url, &[], &[]).await;
        assert!(message.contains("self-signed") && message.contains("CA:FALSE"), "{message}");

        fs::write(&root, renew(IsCa::ExplicitNoCa)).unwrap();
        let server = Server::start_with(&url, &[]).await;
        let renewed = renew(IsCa::ExplicitNoCa);
        until_readiness_is(&server, 503).await;
        fs::write(&root, renewed).unwrap();
        append_patiently(&server.client(), "s").await;
    });
}

#[test]
fn with_logins_only_the_log_says_why_the_database_is_unavailable() {
    run(async {
        let mut cluster = Cluster::create(&[]).unwrap();
        let variables = [("LEAT_ADMIN_PASSWORD", &*password("admin"))];
        let leat = Secured::start_with(&cluster.url(), &[], &variables).await;
        cluster.stop().unwrap();
        let place = format!("127.0.0.1:{}", cluster.port());
        let is_logged = async || leat.server.log().lines().any(|line| line.contains(&place));
        eventually("the cause is logged", is_logged).await;
        eventually("it is not ready", async || leat.http("GET /health/ready", None, "").await.0 == 503).await;
        let (_, answer) = leat.http("GET /health/ready", None, "").await;
        assert!(
            answer.ends_with("the database is unavailable; the server's log has the cause\n"),
            "{answer}"
        );
    });
}
