//! A connection string as KurrentDB's clients take it.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;

const DEFAULT_PORT: u16 = 2113;

/// These tune a client's timing or its appends, and change nothing that an import does.
const WITHOUT_EFFECT: [&str; 8] = [
    "connectionname",
    "defaultdeadline",
    "discoveryinterval",
    "gossiptimeout",
    "keepaliveinterval",
    "keepalivetimeout",
    "maxdiscoverattempts",
    "throwonappendfailure",
];

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Address {
    /// Each is `HOST:PORT`.
    pub hosts: Vec<String>,
    /// The hosts are asked which node is the leader.
    pub discovers: bool,
    /// `USER:PASSWORD`.
    pub login: Option<String>,
    pub has_tls: bool,
    pub verifies_certificate: bool,
    pub authority_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Address {
    pub fn has_scheme(url: &str) -> bool {
        let scheme = url.split_once("://").map_or("", |(scheme, _)| scheme);
        ["kurrentdb", "kurrent", "kdb", "esdb"].contains(&scheme.strip_suffix("+discover").unwrap_or(scheme))
    }

    /// The error quotes no value, since a password can end up in any part of a malformed string.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").ok_or("it has no scheme")?;
        let (login, rest) = match rest.split_once('@') {
            Some((login, rest)) if !login.contains('?') => (Some(decode(login)?), rest),
            _ => (None, rest),
        };
        let (hosts, query) = rest.split_once('?').unwrap_or((rest, ""));
        let hosts: Vec<String> =
            hosts.trim_end_matches('/').split(',').map(host).collect::<Result<_, _>>()?;
        let discovers = scheme.ends_with("+discover") || hosts.len() > 1;
        let mut address =
            Self { hosts, discovers, login, has_tls: true, verifies_certificate: true, ..Self::default() };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (key, value) = option.split_once('=').ok_or("an option has no value")?;
            address.set(key, &decode(value)?)?;
        }
        let has_files =
            [&address.authority_file, &address.certificate_file].iter().any(|file| file.is_some());
        if address.certificate_file.is_some() != address.key_file.is_some() {
            Err("userCertFile and userKeyFile go together".into())
        } else if has_files && !address.has_tls {
            Err("it names a certificate, which tls=false would leave unused".into())
        } else {
            Ok(address)
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let flag = || value.to_ascii_lowercase().parse().map_err(|_| format!("{key} must be true or false"));
        match key.to_ascii_lowercase().as_str() {
            "tls" => self.has_tls = flag()?,
            "tlsverifycert" => self.verifies_certificate = flag()?,
            "tlscafile" => self.authority_file = Some(value.into()),
            "usercertfile" => self.certificate_file = Some(value.into()),
            "userkeyfile" => self.key_file = Some(value.into()),
            "nodepreference" if value.eq_ignore_ascii_case("leader") => {}
            "nodepreference" => {
                return Err("only the leader is sure to have every event, so remove nodePreference".into());
            }
            known if WITHOUT_EFFECT.contains(&known) => {}
            _ if key.chars().all(|c| c.is_ascii_alphabetic()) && !value.contains('@') => {
                return Err(format!("the option {key} is unknown"));
            }
            _ => return Err("it has an unknown option, or a ? in its password that must be %3F".into()),
        }
        Ok(())
    }
}

fn decode(text: &str) -> Result<String, String> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| "a part of it is not UTF-8".into())
}

fn host(text: &str) -> Result<String, String> {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => (name, port.parse().ok()),
        _ => (text, Some(DEFAULT_PORT)),
    };
    match port {
        Some(port) if !name.is_empty() && !name.contains(['/', '@', ' ']) => {
            Ok(format!("{}:{port}", name.to_lowercase()))
        }
        _ => Err("a host is not HOST:PORT, or the password has an @ or a ? that must be %40 or %3F".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clients_options_are_understood() {
        let address =
            Address::parse("esdb://admin:p%40ss@A,[::1]:1,[::2]/?TlsVerifyCert=False&keepAliveInterval=1")
                .unwrap();
        assert_eq!(address.hosts, ["a:2113", "[::1]:1", "[::2]:2113"]);
        assert_eq!(address.login.as_deref(), Some("admin:p@ss"));
        assert!(address.discovers && address.has_tls && !address.verifies_certificate);
        assert!(Address::parse("kurrentdb+discover://a?tls=false").unwrap().discovers);
    }

    #[test]
    fn a_mistake_is_refused_without_showing_the_password() {
        for rest in [
            "a?tsl=false",
            "a?tls=no",
            "",
            "a:x",
            "a?userCertFile=x",
            "a?nodePreference=follower",
            "u:secret?x=secret@a",
            "u:p@secret@a",
        ] {
            let error = Address::parse(&format!("kurrentdb://{rest}")).err().unwrap();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
