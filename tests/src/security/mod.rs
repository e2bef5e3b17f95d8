//! TLS, logins, ACLs, and the limits and guards that hold with or without them.

mod acls;
mod cookies;
mod database;
mod floods;
mod indexes;
mod metadata;
mod names;
mod native;
mod pages;
mod routes;
mod tls;
mod users;
mod without_tls;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kurrentdb::Client;
use kurrentdb::operations;
use quinn::crypto::rustls::QuicClientConfig;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsConnector, rustls};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::harness::{Server, Store};

/// What every user of these tests starts with.
pub fn password(user: &str) -> String {
    format!("{user}-Secret-42")
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// A certificate authority, and a folder for what it issues.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::with_prefix("leat-tls-").unwrap() };
        fs::write(authority.path("ca.crt"), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    /// Writes `tls.crt` and `tls.key` to `folder`, and returns the certificate.
    pub fn issue(&self, name: &str, folder: &Path) -> Vec<u8> {
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("tls.crt"), certificate.pem()).unwrap();
        fs::write(folder.join("tls.key"), key.serialize_pem()).unwrap();
        certificate.der().to_vec()
    }

    /// Renews `tls.crt` and `tls.key` as Kubernetes does: they are links through a link that is swapped.
    fn renew(&self) -> Vec<u8> {
        let version = PathBuf::from(self.path(&uuid::Uuid::new_v4().to_string()));
        let certificate = self.issue("127.0.0.1", &version);
        std::os::unix::fs::symlink(version, self.path("..next")).unwrap();
        fs::rename(self.path("..next"), self.path("..data")).unwrap();
        for file in ["tls.crt", "tls.key"] {
            _ = std::os::unix::fs::symlink(format!("..data/{file}"), self.path(file));
        }
        certificate
    }

    fn flags(&self) -> [String; 2] {
        [format!("--tls-cert={}", self.path("tls.crt")), format!("--tls-key={}", self.path("tls.key"))]
    }

    pub fn client_config(&self) -> rustls::ClientConfig {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        // The official client brings this provider into test builds. It is not the server's.
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        config.unwrap().with_root_certificates(roots).with_no_client_auth()
    }

    pub async fn connect(&self, address: SocketAddr) -> TlsStream<TcpStream> {
        let tcp = TcpStream::connect(address).await.unwrap();
        TlsConnector::from(Arc::new(self.client_config())).connect(address.ip().into(), tcp).await.unwrap()
    }
}

/// A server with TLS, and so with logins.
pub struct Secured {
    pub server: Server,
    pub authority: Authority,
}

impl Secured {
    pub async fn start(store: &Store, flags: &[&str]) -> Self {
        Self::start_with(&store.url(), flags, &[("LEAT_ADMIN_PASSWORD", &password("admin"))]).await
    }

    /// `None` on SQLite, which takes only one.
    async fn second_node(store: &Store) -> Option<Self> {
        match store {
            Store::Postgres(_) => Some(Self::start(store, &[]).await),
            Store::Sqlite(_) => None,
        }
    }

    async fn start_with(db: &str, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let authority = Authority::new();
        authority.renew();
        let tls = authority.flags();
        let server = Server::start_in(db, &[&[tls[0].as_str(), &tls[1]], flags].concat(), variables).await;
        Self { server, authority }
    }

    fn settings(&self, user: &str, password: &str) -> kurrentdb::ClientSettings {
        let (address, ca) = (self.server.address(), self.authority.path("ca.crt"));
        format!("kurrentdb://{user}:{password}@{address}?tlsCaFile={ca}").parse().unwrap()
    }

    fn client(&self, user: &str) -> Client {
        Client::new(self.settings(user, &password(user))).unwrap()
    }

    fn native_builder(&self, scheme: &str) -> leat_client::ClientBuilder {
        leat_client::Client::builder(&format!("{scheme}://{}", self.server.address()))
            .root_certificates(self.authority.issuer.pem())
            .timeout(std::time::Duration::from_secs(90))
    }

    pub fn native(&self, scheme: &str, user: &str) -> leat_client::Client {
        self.native_builder(scheme).credentials(user, password(user)).build().unwrap()
    }

    pub fn users(&self, user: &str) -> operations::Client {
        operations::Client::new(self.settings(user, &password(user))).unwrap()
    }

    pub async fn add_user(&self, user: &str, groups: &[&str]) -> Client {
        let groups = groups.iter().map(ToString::to_string).collect();
        self.users("admin").create_user(user, password(user), "", groups, &Default::default()).await.unwrap();
        self.client(user)
    }

    pub async fn accepts(&self, user: &str, password: &str) -> bool {
        match self.http("GET /v2/indexes", Some(&basic(user, password)), "").await {
            (200, _) => true,
            (401, _) => false,
            other => panic!("{other:?}"),
        }
    }

    pub fn channel(&self) -> Channel {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.authority.issuer.pem()));
        let endpoint = Endpoint::from_shared(format!("https://{}", self.server.address())).unwrap();
        endpoint.tls_config(tls).unwrap().connect_lazy()
    }

    async fn quic(&self) -> quinn::Connection {
        self.dial_quic(1).await.unwrap()
    }

    /// From the loopback address that ends in `client`.
    fn dial_quic(&self, client: u8) -> quinn::Connecting {
        let mut tls = self.authority.client_config();
        tls.alpn_protocols = vec![leat_wire::native::ALPN.to_vec()];
        let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        let endpoint = quinn::Endpoint::client(([127, 0, 0, client], 0).into()).unwrap();
        endpoint.connect_with(config, self.server.address(), "127.0.0.1").unwrap()
    }

    async fn http(&self, request: &str, authorization: Option<&str>, json: &str) -> (u16, String) {
        let login = authorization.map(|value| format!("authorization: {value}\r\n")).unwrap_or_default();
        let headers = format!("host: leat.example\r\n{login}content-type: application/json");
        exchange(self.authority.connect(self.server.address()).await, request, &headers, json).await
    }
}

/// One HTTP/1.1 request, such as `GET /info`. It returns the status, and the whole answer.
pub async fn exchange(
    mut connection: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
    headers: &str,
    body: &str,
) -> (u16, String) {
    let head =
        format!("{request} HTTP/1.1\r\n{headers}\r\nconnection: close\r\ncontent-length: {}", body.len());
    connection.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).await.unwrap();
    (answer.split(' ').nth(1).unwrap().parse().unwrap(), answer)
}

#[track_caller]
fn assert_denied<T>(outcome: kurrentdb::Result<T>) {
    let error = outcome.err().expect("it was allowed");
    assert!(error.is_access_denied(), "{error:?}");
}

/// What `leat serve` says when it refuses to start.
pub async fn refusal(db: &str, flags: &[String], variables: &[(&str, &str)]) -> String {
    let mut command = crate::harness::leat();
    command.args(["serve", "--listen=127.0.0.1:0", "--db", db]).args(flags).envs(variables.iter().copied());
    let output = command.output().await.unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    String::from_utf8(output.stderr).unwrap()
}
