use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::{env, fs};

use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tonic::transport::{Channel, Endpoint};

use super::{Proxy, Store};

/// A command that runs the binary under test, untouched by the developer's own settings.
pub fn leat() -> Command {
    let beside_the_tests = || env::current_exe().unwrap().parent().unwrap().with_file_name("leat");
    let binary = env::var_os("LEAT_TEST_BINARY").map_or_else(beside_the_tests, PathBuf::from);
    assert!(binary.exists(), "{} is missing: run the tests with `cargo xtask test`", binary.display());
    let mut command = Command::new(binary);
    let is_setting = |name: &str| name.starts_with("LEAT_") || name.starts_with("OTEL_");
    for (name, _) in env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// A `leat serve` process on a free loopback port, which it keeps across restarts.
///
/// It is killed when dropped, and its log is shown if the test has failed.
pub struct Server {
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    address: SocketAddr,
    process: Option<Child>,
    log: NamedTempFile,
    database_line: String,
}

impl Server {
    pub async fn start(store: &Store) -> Self {
        Self::start_with(&store.url(), &[]).await
    }

    pub async fn start_with(db: &str, flags: &[&str]) -> Self {
        Self::start_in(db, flags, &[]).await
    }

    /// With these in its environment.
    pub async fn start_in(db: &str, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut server = Self {
            variables: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            arguments: ["--db", db].iter().chain(flags).map(ToString::to_string).collect(),
            address: (Ipv4Addr::LOCALHOST, leat_testkit::free_port().unwrap()).into(),
            process: None,
            log: NamedTempFile::new().unwrap(),
            database_line: String::new(),
        };
        server.start_again().await;
        server
    }

    /// Other nodes reach it through the proxy.
    pub async fn start_behind_proxy(db: &str, flags: &[&str]) -> (Self, Proxy) {
        // The server has no address yet, so until it has one the proxy leads to a socket that answers nothing.
        let placeholder = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::to_udp(placeholder.local_addr().unwrap()).await;
        let advertise = format!("--advertise={}", proxy.address());
        let server = Self::start_with(db, &[flags, &[&advertise]].concat()).await;
        proxy.redirect(server.address());
        (server, proxy)
    }

    /// Starts it after `kill` or `terminate`, and waits until it says that it is ready.
    pub async fn start_again(&mut self) {
        let mut process = leat()
            .args(["serve", "--listen", &self.address.to_string()])
            .args(&self.arguments)
            .envs(self.variables.clone())
            .stdout(Stdio::piped())
            .stderr(self.log.as_file().try_clone().unwrap())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let mut next_line = async || lines.next_line().await.unwrap().expect("the server ended at start-up");

        self.address = next_line().await.strip_prefix("Leat is listening on ").unwrap().parse().unwrap();
        let connection_line = next_line().await;
        self.database_line = next_line().await;
        if !self
            .arguments
            .iter()
            .any(|argument| argument.starts_with("--advertise") || argument.starts_with("--tls"))
        {
            assert_eq!(connection_line, format!("Connect with {}", self.url()));
            assert_eq!(next_line().await, format!("The console is at http://{}/", self.address));
        }
        self.process = Some(process);
    }

    /// They apply from its next start.
    pub fn add_flags(&mut self, flags: &[&str]) {
        self.arguments.extend(flags.iter().map(ToString::to_string));
    }

    /// Ends it with SIGKILL.
    pub async fn kill(&mut self) {
        self.process.take().expect("the server is not running").kill().await.unwrap();
    }

    /// Asks it to end, with SIGTERM, and waits until it has.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM").await;
        self.exit().await
    }

    /// Waits until it has ended.
    pub async fn exit(&mut self) -> ExitStatus {
        self.process.take().unwrap().wait().await.unwrap()
    }

    /// `STOP` freezes it, and `CONT` wakes it.
    pub async fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.pid())]).status().await;
        assert!(sent.unwrap().success());
    }

    /// Kills it and starts it again.
    pub async fn restart(&mut self) {
        self.kill().await;
        self.start_again().await;
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().and_then(Child::id).expect("the server is not running")
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The start-up line that names its database.
    pub fn database_line(&self) -> &str {
        &self.database_line
    }

    /// The connection string for KurrentDB's clients.
    pub fn url(&self) -> String {
        format!("kurrentdb://{}?tls=false", self.address)
    }

    /// KurrentDB's official client, on a connection of its own.
    pub fn client(&self) -> kurrentdb::Client {
        kurrentdb::Client::new(self.url().parse().unwrap()).unwrap()
    }

    /// A new connection for the generated clients of `leat_wire`.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(format!("http://{}", self.address)).unwrap().connect_lazy()
    }

    /// Makes an HTTP/1.1 request, and returns the answer's status and body.
    pub async fn http(&self, method: &str, path: &str, json: &str) -> (u16, String) {
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{json}",
            self.address,
            json.len(),
        );
        let mut connection = TcpStream::connect(self.address).await.unwrap();
        connection.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        connection.read_to_string(&mut answer).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    /// What it has written to stderr, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("--- log of the server on {} ---\n{log}", self.address);
        } else {
            // A panic ends only its task, which a test could otherwise overlook.
            assert!(!log.contains("panicked at"), "the server panicked:\n{log}");
        }
    }
}
