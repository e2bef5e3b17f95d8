//! The XMTP flags of `leat serve`, and what they start.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use leat_app::ports::EnvelopeStore;
use leat_app::{Envelopes, Services};
use leat_crypto::{Secp256k1Signer, SigningKey};
use leat_domain::envelope::{FIRST_NODE_ORIGINATOR, ORIGINATOR_MAX, Payer};
use leat_grpc::GrpcUpstream;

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

    /// Let only this payer publish; repeat the flag, or separate addresses with commas [default: anyone, but nobody with --tls-cert]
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

impl Xmtp {
    /// Starts nothing unless this node is an originator.
    pub async fn start(
        &self,
        services: &Services,
        store: Arc<impl EnvelopeStore>,
    ) -> Result<Option<Envelopes>> {
        let Some(originator) = self.xmtp_originator else { return Ok(None) };
        let mut known = HashSet::from([originator]);
        if let Some(id) =
            self.xmtp_follow.iter().flat_map(|source| &source.originators).find(|&&id| !known.insert(id))
        {
            bail!("originator {id} has two sources: name it once among --xmtp-originator and --xmtp-follow");
        }
        let key = self.key(store.as_ref()).await?;
        tracing::info!(originator, signer = %key.address(), "serving XMTP");
        let envelopes = services
            .start_envelopes(originator, store, Arc::new(Secp256k1Signer::new(key)))
            .with_payers(&self.xmtp_payer);
        for Source { originators, upstream } in self.xmtp_follow.iter().cloned() {
            envelopes.follow(originators, Arc::new(upstream));
        }
        Ok(Some(envelopes))
    }

    async fn key(&self, store: &impl EnvelopeStore) -> Result<SigningKey> {
        let Some(path) = &self.xmtp_key_file else {
            return Ok(SigningKey::from_bytes(store.signing_key(SigningKey::generate()?.to_bytes()).await?)?);
        };
        let read = || -> Result<SigningKey> { Ok(std::fs::read_to_string(path)?.parse()?) };
        read().with_context(|| format!("cannot use --xmtp-key-file (LEAT_XMTP_KEY_FILE) {}", path.display()))
    }
}
