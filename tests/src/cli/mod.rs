//! The commands of `leat` that talk to a server, run as a user or a script would run them.

mod append;
mod bench;
mod connecting;
mod consume;
mod groups;
mod indexes;
mod projections;
mod reading;
mod readme;
mod streams;
mod terminal;
mod usage;
mod users;

use std::process::{Output, Stdio};
use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use leat_client::{Batch, Client, Event, NewEvent};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::harness::{Server, Store, eventually, leat};
use crate::security::Secured;

/// Makes a test of each `async fn NAME(leat: &mut Leat)`. The commands cannot tell one store from another.
macro_rules! with_a_server {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                $crate::harness::run(async { super::$name(&mut $crate::cli::Leat::start().await).await });
            }
        }
    )+};
}
use with_a_server;

/// A server, the URL that commands get for it, and a client to check them by.
struct Leat {
    url: String,
    client: Client,
    server: Server,
    _store: Store,
}

impl Leat {
    async fn start() -> Self {
        Self::start_on(Store::sqlite()).await
    }

    async fn start_on(store: Store) -> Self {
        let server = Server::start(&store).await;
        let client = Client::builder(&format!("http://{}", server.address())).build().unwrap();
        Self { url: format!("quic://{}", server.address()), client, server, _store: store }
    }

    /// Over QUIC, it takes ten seconds to notice that the server was killed.
    fn use_grpc(&mut self) {
        self.url = format!("http://{}", self.server.address());
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(line);
        command.env("LEAT_URL", &self.url);
        command
    }

    async fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line)).await
    }

    /// With these bytes in a file, which is its last argument.
    async fn run_on(&self, line: &str, content: impl AsRef<[u8]>) -> Outcome {
        Outcome::of(self.command(line).arg(file(content).path())).await
    }

    fn spawn(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    /// A script for `sh`, in which `leat` is the binary under test.
    fn shell(&self, script: &str) -> Command {
        let mut shell = beside_leat("sh");
        shell.args(["-ec", script]).env("LEAT_URL", &self.url);
        shell
    }

    /// Events whose data are the numbers from 0.
    async fn fill(&self, stream: &str, count: u64) {
        let events = (0..count).map(|number| NewEvent::json(stream, "Tested", number.to_string()));
        self.client.append(events.collect::<Batch>()).await.unwrap();
    }

    async fn stored(&self) -> Vec<Event> {
        self.client.read("$idx-all").map_ok(|entry| entry.event).try_collect().await.unwrap()
    }
}

/// The arguments are parted by spaces, except within single quotes.
fn command(line: &str) -> Command {
    let mut command = leat();
    for (index, part) in line.split('\'').enumerate() {
        if index % 2 == 1 {
            command.arg(part)
        } else {
            command.args(part.split_whitespace())
        };
    }
    command
}

fn logged_in(leat: &Secured, user: &str, password: &str, line: &str) -> Command {
    let mut command = command(&format!("{line} --url quic://{}", leat.server.address()));
    command.args(["--user", user, "--tls-ca", &leat.authority.path("ca.crt")]).env("LEAT_PASSWORD", password);
    command
}

/// A program with no settings but a path that leads to the binary under test.
fn beside_leat(program: &str) -> Command {
    let binary = std::path::PathBuf::from(leat().as_std().get_program());
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = Command::new(program);
    command.env_clear().env("PATH", path).stdin(Stdio::null()).kill_on_drop(true);
    command
}

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    async fn of(command: &mut Command) -> Self {
        let Output { status, stdout, stderr } = command.output().await.unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code(), stdout, stderr }
    }

    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    fn fails(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self.says(phrases)
    }

    #[track_caller]
    fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "{phrase:?} is not in: {}", self.stderr);
        }
        self
    }

    fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    fn json(self) -> Value {
        self.ok().stdout.parse().unwrap()
    }

    /// The data of each event that it printed.
    fn numbers(&self) -> Vec<u64> {
        self.lines().iter().map(|event| event["data"].as_u64().unwrap()).collect()
    }

    /// The lines of a table, with one space between cells.
    #[track_caller]
    fn rows(self) -> Vec<String> {
        self.ok().stdout.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }
}

/// A command that is under way, with a pipe for its stdin.
struct Running {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self { child, stdout: Capture::of(stdout), stderr: Capture::of(stderr) }
    }

    async fn give(&mut self, input: &str) {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
    }

    /// Sends it a signal, and waits for its end with its stdin still open.
    async fn stop(mut self, signal: &str) -> Outcome {
        let _stdin = self.child.stdin.take();
        let kill = format!("kill -{signal} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
        self.end().await
    }

    async fn end(mut self) -> Outcome {
        let code = self.child.wait().await.unwrap().code();
        Outcome { code, stdout: self.stdout.end().await, stderr: self.stderr.end().await }
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl AsyncRead + Unpin + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let (all, mut piece) = (bytes.clone(), Vec::with_capacity(64 << 10));
        let reader = tokio::spawn(async move {
            while pipe.read_buf(&mut piece).await.unwrap() > 0 {
                all.lock().unwrap().append(&mut piece);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    async fn shows(&self, phrase: &str) {
        eventually(&format!("the command prints {phrase:?}"), async || self.text().contains(phrase)).await;
    }

    async fn end(mut self) -> String {
        (&mut self.reader).await.unwrap();
        self.text()
    }
}
