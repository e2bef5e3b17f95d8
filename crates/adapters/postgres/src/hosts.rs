//! The list of servers in a URL, by libpq's rules: `postgres://one:5432,two:5433/database`, or the same lists in `host`,
//! `hostaddr` and `port`.

use std::fmt;
use std::net::IpAddr;

use leat_sql::OpenError;
use percent_encoding::percent_decode_str;

use crate::url::{Parameters, invalid};

const DEFAULT_PORT: u16 = 5432;

pub struct Host {
    /// A host name, an IP address, or the directory of a Unix socket. Without one, sqlx looks for a local server.
    pub name: Option<String>,
    /// Where to connect, in place of looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address.map(|address| address.to_string());
        match self.name.as_deref().or(address.as_deref()).unwrap_or("localhost") {
            ipv6 if ipv6.contains(':') => write!(f, "[{ipv6}]:{}", self.port),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}

/// Turns the `HOST:PORT,…` part of a URL into the parameters `host` and `port`, unless those are set.
pub fn add_parameters(listed: &str, parameters: &mut Parameters) -> Result<(), OpenError> {
    let (mut names, mut ports) = (Vec::new(), Vec::new());
    for entry in listed.split(',') {
        let (name, port) = match entry.rsplit_once(':') {
            Some(parts) if !entry.ends_with(']') => parts,
            _ => (entry, ""),
        };
        names.push(percent_decode_str(name.trim_matches(['[', ']'])).decode_utf8().map_err(invalid)?);
        ports.push(port);
    }
    if names.iter().any(|name| !name.is_empty()) {
        parameters.entry("host").or_insert(names.join(","));
    }
    if ports.iter().any(|port| !port.is_empty()) {
        parameters.entry("port").or_insert(ports.join(","));
    }
    Ok(())
}

/// At least one host. The errors quote no value: with a `/` in the password, a part of that ends up here.
pub fn from_parameters(parameters: &Parameters) -> Result<Vec<Host>, OpenError> {
    let list = |name| parameters.get(name).map_or_else(Vec::new, |list| list.split(',').collect());
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(invalid("host and hostaddr have different numbers of entries"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(invalid("it needs one port, or one for each host"));
    }
    let mut hosts = Vec::new();
    for index in 0..count {
        let address = entry(&addresses, index).map(str::parse).transpose();
        let port = entry(&ports, if ports.len() == 1 { 0 } else { index }).map(str::parse).transpose();
        hosts.push(Host {
            name: entry(&names, index).map(str::to_owned),
            address: address.map_err(|_| invalid("an entry of hostaddr or PGHOSTADDR is no IP address"))?,
            port: port.map_err(|_| invalid("a port, or PGPORT, is no port number"))?.unwrap_or(DEFAULT_PORT),
        });
    }
    Ok(hosts)
}

/// An empty entry stands for the default.
fn entry<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|entry| !entry.is_empty())
}
