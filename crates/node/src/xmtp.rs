//! The XMTP flags of `leat serve`, and what they start.

use std::collections::HashSet;
use std::env::{self, VarError};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use http::Uri;
use leat_app::ports::EnvelopeStore;
use leat_app::{EnvelopeSettings, Envelopes, GatewayAccess, GatewayToken, Services};
use leat_cli::only_line;
use leat_crypto::{Secp256k1Signer, SigningKey};
use leat_domain::envelope::{CHAIN_ORIGINATORS, FIRST_NODE_ORIGINATOR, ORIGINATOR_MAX, Payer};
use leat_grpc::{GrpcUpstream, WebOrigin, XmtpSettings, is_loopback};

use crate::settings::Serve;

/// The token has no flag, since other users of a machine can see a command line.
const TOKEN_VARIABLE: &str = "LEAT_XMTP_TOKEN";

#[derive(Args)]
#[command(next_help_heading = "XMTP")]
pub struct Xmtp {
    /// Serve XMTP's API as the originator with this id, which is 100 or more
    #[arg(
        long,
        env = "LEAT_XMTP_ORIGINATOR",
        value_name = "ID",
        value_parser = clap::value_parser!(u32).range(i64::from(FIRST_NODE_ORIGINATOR)..=i64::from(ORIGINATOR_MAX))
    )]
    xmtp_originator: Option<u32>,

    /// Be a whole private network for XMTP's SDKs: serve the gateway's calls, and order commits and identity updates
    #[arg(long, env = "LEAT_XMTP_GATEWAY", value_parser = BoolishValueParser::new())]
    xmtp_gateway: bool,

    /// A file with the token that publishing through the gateway takes, in place of LEAT_XMTP_TOKEN
    #[arg(long, env = "LEAT_XMTP_TOKEN_FILE", value_name = "FILE", requires = "xmtp_gateway")]
    xmtp_token_file: Option<PathBuf>,

    /// The URL at which the gateway tells clients to read, if a proxy hides it [default: the one that they dialled]
    #[arg(long, env = "LEAT_XMTP_URL", value_name = "URL", value_parser = node_url, requires = "xmtp_gateway")]
    xmtp_url: Option<Uri>,

    /// Let web pages from this origin call XMTP's routes, besides those from localhost; repeat the flag, separate origins with commas, or give * [default: none, but any with --tls-cert]
    #[arg(
        long,
        env = "LEAT_XMTP_WEB_ORIGIN",
        value_name = "ORIGIN",
        value_delimiter = ',',
        requires = "xmtp_originator"
    )]
    xmtp_web_origin: Vec<WebOrigin>,

    /// Copy these originators' envelopes from that node; repeat the flag, or separate entries with spaces
    #[arg(
        long,
        env = "LEAT_XMTP_FOLLOW",
        value_name = "ID[,ID…]=URL",
        value_delimiter = ' ',
        value_parser = source,
        requires = "xmtp_originator"
    )]
    xmtp_follow: Vec<Source>,

    /// A file with the key that signs envelopes, in hex [default: one made once and kept in the database]
    #[arg(long, env = "LEAT_XMTP_KEY_FILE", value_name = "FILE", requires = "xmtp_originator")]
    xmtp_key_file: Option<PathBuf>,

    /// Let only this payer publish; repeat the flag, or separate addresses with commas [default: anyone, but nobody with --tls-cert or a gateway's token]
    #[arg(
        long,
        env = "LEAT_XMTP_PAYER",
        value_name = "ADDRESS",
        value_delimiter = ',',
        requires = "xmtp_originator"
    )]
    xmtp_payer: Vec<Payer>,
}

#[derive(Clone)]
struct Source {
    originators: Vec<u32>,
    upstream: GrpcUpstream,
}

fn source(text: &str) -> Result<Source> {
    let (ids, url) = text.split_once('=').context("write it as ID[,ID…]=URL")?;
    let originator = |id: &str| {
        let number = id.parse().ok().filter(|&number| number <= ORIGINATOR_MAX);
        number.with_context(|| format!("'{id}' is no originator from 0 to {ORIGINATOR_MAX}"))
    };
    Ok(Source {
        originators: ids.split(',').map(originator).collect::<Result<_>>()?,
        upstream: GrpcUpstream::new(url)?,
    })
}

fn node_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse()?;
    ensure!(matches!(url.scheme_str(), Some("http" | "https")), "it must begin with http:// or https://");
    Ok(url)
}

impl Xmtp {
    pub fn transport(&self, has_tls: bool) -> XmtpSettings {
        let origins = match &self.xmtp_web_origin[..] {
            [] if has_tls => vec![WebOrigin::Any],
            listed => listed.to_vec(),
        };
        XmtpSettings { origins, url: self.xmtp_url.as_ref().map(Uri::to_string) }
    }

    /// Starts nothing unless this node is an originator.
    pub async fn start(
        &self,
        services: &Services,
        store: Arc<impl EnvelopeStore>,
        serve: &Serve,
        address: SocketAddr,
    ) -> Result<Option<Envelopes>> {
        let gateway = self.gateway(serve, address)?;
        let Some(originator) = self.xmtp_originator else { return Ok(None) };
        let mut known = HashSet::from([originator]);
        if let Some(id) =
            self.xmtp_follow.iter().flat_map(|source| &source.originators).find(|&&id| !known.insert(id))
        {
            bail!("originator {id} has two sources: name it once among --xmtp-originator and --xmtp-follow");
        }
        let key = self.key(store.as_ref()).await?;
        tracing::info!(originator, gateway = gateway.is_some(), signer = %key.address(), "serving XMTP");
        let settings = EnvelopeSettings { originator, payers: self.xmtp_payer.clone(), gateway };
        let envelopes = services.start_envelopes(settings, store, Arc::new(Secp256k1Signer::new(key)));
        for Source { originators, upstream } in self.xmtp_follow.iter().cloned() {
            envelopes.follow(originators, Arc::new(upstream));
        }
        Ok(Some(envelopes))
    }

    /// `address` is where the server listens.
    fn gateway(&self, serve: &Serve, address: SocketAddr) -> Result<Option<GatewayAccess>> {
        if !self.xmtp_gateway {
            return Ok(None);
        }
        ensure!(self.xmtp_originator.is_some(), "--xmtp-gateway needs --xmtp-originator, such as 100");
        let mut followed = self.xmtp_follow.iter().flat_map(|source| &source.originators);
        if let Some(id) = followed.find(|id| CHAIN_ORIGINATORS.contains(id)) {
            bail!(
                "originator {id} has two sources: --xmtp-gateway orders it, so take it out of --xmtp-follow"
            );
        }
        if let Some(token) = self.token()? {
            return Ok(Some(GatewayAccess::Token(token)));
        }
        let mut own_names = serve.advertise.iter().chain(self.xmtp_url.as_ref().and_then(Uri::authority));
        ensure!(
            serve.security.has_tls() || (address.ip().is_loopback() && own_names.all(is_loopback)),
            "the gateway validates no identity, so anyone who can reach it could spoil any inbox: stay on \
             127.0.0.1, give --tls-cert and --tls-key for logins, or set {TOKEN_VARIABLE} or --xmtp-token-file"
        );
        Ok(Some(GatewayAccess::WithoutToken))
    }

    fn token(&self) -> Result<Option<GatewayToken>> {
        let parse = |text: &str| -> Result<_> { Ok(Some(GatewayToken::new(only_line(text)?)?)) };
        match (env::var(TOKEN_VARIABLE), &self.xmtp_token_file) {
            (Err(VarError::NotPresent), None) => Ok(None),
            (Err(VarError::NotPresent), Some(path)) => {
                let read = || parse(&std::fs::read_to_string(path)?);
                read().with_context(|| {
                    format!("cannot use --xmtp-token-file (LEAT_XMTP_TOKEN_FILE) {}", path.display())
                })
            }
            (Ok(text), None) => parse(&text).with_context(|| format!("cannot use {TOKEN_VARIABLE}")),
            (Err(VarError::NotUnicode(_)), None) => bail!("{TOKEN_VARIABLE} is not UTF-8"),
            (_, Some(_)) => bail!("set {TOKEN_VARIABLE} or LEAT_XMTP_TOKEN_FILE, and not both"),
        }
    }

    async fn key(&self, store: &impl EnvelopeStore) -> Result<SigningKey> {
        let Some(path) = &self.xmtp_key_file else {
            return Ok(SigningKey::from_bytes(store.signing_key(SigningKey::generate()?.to_bytes()).await?)?);
        };
        let read = || -> Result<SigningKey> { Ok(std::fs::read_to_string(path)?.parse()?) };
        read().with_context(|| format!("cannot use --xmtp-key-file (LEAT_XMTP_KEY_FILE) {}", path.display()))
    }
}
