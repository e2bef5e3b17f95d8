//! The flags of `leat serve`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use http::uri::Authority;
use leat_cli::positive_duration;
use leat_telemetry::LogFormat;

use crate::security::Security;
use crate::xmtp::Xmtp;

#[derive(Args)]
pub struct Serve {
    /// Where events are stored: sqlite://FILE or postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(
        long,
        env = "LEAT_DB",
        value_name = "URL",
        default_value = "sqlite://leat-data/leat.db",
        hide_env_values = true
    )]
    db: String,

    /// The address for gRPC and HTTP on TCP, and for QUIC on UDP
    #[arg(long, env = "LEAT_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:2113")]
    pub listen: String,

    /// This node's own address, for other nodes and for clients' discovery [default: where it listens]
    #[arg(long, env = "LEAT_ADVERTISE", value_name = "HOST:PORT", value_parser = advertised)]
    pub advertise: Option<Authority>,

    /// Listen beyond loopback without TLS, although anyone who can connect may then read and change everything
    #[arg(long, env = "LEAT_INSECURE", value_parser = BoolishValueParser::new())]
    pub insecure: bool,

    /// The memory for all that grows with load, such as 512MiB [default: 3/4 of the cgroup's limit, or else 2GiB]
    #[arg(long, env = "LEAT_MEMORY", value_name = "SIZE", value_parser = crate::memory::parse_budget)]
    pub memory: Option<usize>,

    /// Scavenge on a schedule, with this pause between runs, such as 24h [default: only on request]
    #[arg(long, env = "LEAT_SCAVENGE_EVERY", value_name = "DURATION", value_parser = positive_duration)]
    pub scavenge_every: Option<Duration>,

    /// How long a session may be quiet before it is pinged, and how long it then has to answer
    #[arg(long, env = "LEAT_KEEPALIVE", value_name = "DURATION", default_value = "30s", value_parser = keepalive)]
    pub keepalive: Duration,

    /// How the log on stderr is written: text, or json for one object a line
    #[arg(long, env = "LEAT_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub security: Security,

    #[command(flatten)]
    pub xmtp: Xmtp,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Database<'a> {
    Sqlite(PathBuf),
    Postgres(&'a str),
}

impl Serve {
    /// The host names that requests may use, as a defence against DNS rebinding. Where loopback is the server's only
    /// protection they bind every request, and otherwise those of web pages. `None` with TLS.
    pub fn own_hosts(&self) -> Option<leat_grpc::OwnHosts> {
        let addresses = self.listen.parse().into_iter().chain(self.advertise.clone());
        let names = addresses.map(|address: Authority| address.host().to_owned());
        // A container listens on all addresses, but advertises loopback if its port is published only there.
        let is_local = !self.insecure || self.advertise.as_ref().is_some_and(leat_grpc::is_loopback);
        (!self.security.has_tls()).then(|| leat_grpc::OwnHosts { names: names.collect(), is_local })
    }

    pub fn database(&self) -> Result<Database<'_>> {
        Database::parse(&self.db)
    }
}

impl<'a> Database<'a> {
    /// Parsed here and not by clap, whose error would print the URL and so its password.
    pub fn parse(url: &'a str) -> Result<Self> {
        match url.split_once("://") {
            Some(("sqlite", "" | ":memory:")) => {
                bail!("--db (LEAT_DB) names no file: Leat does not run in memory")
            }
            Some(("sqlite", path)) => Ok(Self::Sqlite(path.into())),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url)),
            _ => bail!("--db (LEAT_DB) must start with sqlite:// or postgres://"),
        }
    }
}

fn advertised(text: &str) -> Result<Authority> {
    let address: Authority = text.parse()?;
    let is_nowhere =
        address.host().trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    ensure!(!is_nowhere, "others cannot connect to that: give an address or a name of this host");
    let has_usable_port = address.port_u16().is_some_and(|port| port > 0);
    ensure!(text == address.host() || has_usable_port, "the port must be from 1 to 65535");
    Ok(address)
}

fn keepalive(text: &str) -> Result<Duration> {
    match humantime::parse_duration(text)? {
        interval if (Duration::from_millis(10)..=Duration::from_hours(24)).contains(&interval) => {
            Ok(interval)
        }
        _ => bail!("it must be from 10ms to 24h"),
    }
}
