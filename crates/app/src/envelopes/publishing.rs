//! Accepting envelopes: from payers, and as a gateway from clients. The node that the caller reached checks them, and
//! hands them to their originator's sequencer.

use bytes::Bytes;
use leat_domain::access::AccessError;
use leat_domain::envelope::{
    Contents, Draft, ENVELOPE_BYTES_MAX, EnvelopeError, IDENTITY_ORIGINATOR, MESSAGE_BYTES_MAX,
    PAYMENT_BYTES_MAX, SEAL_BYTES_MAX, Submission, VectorCursor, gateway_retention_days,
};

use super::queries::at_most;
use super::sequencer::Publish;
use super::{Envelopes, GatewayAccess, in_parallel};
use crate::runtime::PIECE_BYTES_MAX;
use crate::{Caller, Error};

const PUBLISH_ENVELOPES_MAX: usize = 50_000;
/// Bounds the changes to the table of addresses that one commit carries.
const IDENTITY_UPDATES_MAX: usize = 1_000;

impl Envelopes {
    /// Stores all of the payer envelopes or none, and returns them sealed, once they are readable. For an envelope that
    /// is stored already, it returns that copy.
    pub async fn publish(&self, _caller: &Caller, envelopes: Vec<Bytes>) -> Result<Vec<Bytes>, Error> {
        check_size(&envelopes, 0)?;
        self.admit_answer(&envelopes)?;
        self.check_payer(&envelopes[0]).await?;
        self.log.check_ready()?;
        let signer = self.signer.clone();
        let opened = each_of(in_parallel(envelopes.clone(), move |envelope| signer.open(envelope)).await?)?;
        let stored = self.stored_for(opened.iter().any(|one| has_dependencies(&one.contents))).await?;
        each_of(opened.iter().map(|submission| submission.check(self.originator, &stored, opened[0].payer)))?;

        let draft = |(envelope, submission): &(Bytes, Submission)| {
            Draft::new(envelope.clone(), submission.contents.clone(), submission.retention_days)
        };
        let drafts = in_parallel(envelopes.into_iter().zip(opened).collect(), draft).await?;
        self.cluster.call(self, Publish { originator: self.originator, drafts }).await
    }

    /// As [`Self::publish`], for the gateway's client envelopes. One that fails its checks keeps all from being stored.
    /// Each run of envelopes for one originator is a commit of its own, which its sequencer may still refuse.
    pub(super) async fn pay_and_publish(&self, envelopes: Vec<Bytes>) -> Result<Vec<Bytes>, Error> {
        check_size(&envelopes, PAYMENT_BYTES_MAX)?;
        self.admit_answer(&envelopes)?;
        self.log.check_ready()?;
        let signer = self.signer.clone();
        let opened = in_parallel(envelopes.clone(), move |envelope| signer.open_client(envelope)).await?;
        let opened = each_of(opened)?;
        let stored = self.stored_for(opened.iter().any(has_dependencies)).await?;
        let originators =
            each_of(opened.iter().map(|contents| contents.originator(self.originator, &stored)))?;
        let updates = originators.iter().filter(|&&originator| originator == IDENTITY_ORIGINATOR);
        at_most(IDENTITY_UPDATES_MAX, updates.count(), "identity updates")?;

        let signer = self.signer.clone();
        let draft = move |((envelope, contents), originator): &((Bytes, Contents), u32)| {
            let days = gateway_retention_days(*originator);
            Draft::new(signer.pay(envelope, *originator, days), contents.clone(), days)
        };
        let routed = envelopes.into_iter().zip(opened).zip(originators.clone());
        let mut drafts = in_parallel(routed.collect(), draft).await?.into_iter();
        let runs = Vec::from_iter(originators.chunk_by(u32::eq).map(|run| (run[0], run.len())));
        let mut sealed = Vec::new();
        for (originator, count) in runs {
            let publish = Publish { originator, drafts: drafts.by_ref().take(count).collect() };
            match self.cluster.call(self, publish).await {
                Ok(run) => sealed.extend(run),
                Err(error) if sealed.is_empty() => return Err(error),
                Err(error) => {
                    let stored = sealed.len();
                    return Err(Error::Unanswered(format!(
                        "{stored} envelopes are stored; for the rest, {error}"
                    )));
                }
            }
        }
        Ok(sealed)
    }

    /// The answer repeats the envelopes, so a large publish is also a reader that might stall.
    fn admit_answer(&self, envelopes: &[Bytes]) -> Result<(), Error> {
        let is_large = envelopes.iter().map(Bytes::len).sum::<usize>() > PIECE_BYTES_MAX;
        if is_large { Ok(self.log.memory().admit_reader()?) } else { Ok(()) }
    }

    /// A payer's signature stands in for a login, which XMTP's gateways cannot send. A batch has one payer,
    /// so a stranger is refused for the cost of its first envelope.
    async fn check_payer(&self, first: &Bytes) -> Result<(), Error> {
        // A gateway's token would protect nothing if any payer could publish beside it.
        let has_token = matches!(self.gateway, Some(GatewayAccess::Token(_)));
        if self.payers.is_empty() && !self.gate.is_enforced() && !has_token {
            return Ok(());
        }
        let signer = self.signer.clone();
        let payer =
            each_of(in_parallel(vec![first.clone()], move |envelope| signer.open(envelope)).await?)?[0].payer;
        if self.payers.contains(&payer) {
            Ok(())
        } else {
            Err(AccessError::UnknownPayer(payer.to_string()).into())
        }
    }

    /// The newest sequences, which are read only for a batch that depends on some.
    async fn stored_for(&self, has_dependencies: bool) -> Result<VectorCursor, Error> {
        Ok(if has_dependencies { self.store()?.frontier().await?.newest } else { VectorCursor::default() })
    }
}

fn has_dependencies(contents: &Contents) -> bool {
    contents.depends_on != VectorCursor::default()
}

/// The result for each envelope, or the first refusal with its index.
fn each_of<T>(outcomes: impl IntoIterator<Item = Result<T, EnvelopeError>>) -> Result<Vec<T>, Error> {
    let indexed = outcomes.into_iter().enumerate();
    indexed.map(|(index, outcome)| outcome.map_err(|cause| Error::Envelope { index, cause })).collect()
}

/// `growth` is the most that each envelope gains before it is a payer envelope.
fn check_size(envelopes: &[Bytes], growth: usize) -> Result<(), Error> {
    let count = envelopes.len();
    if !(1..=PUBLISH_ENVELOPES_MAX).contains(&count) {
        let cause = format!("the batch has {count} envelopes, and must have 1 to {PUBLISH_ENVELOPES_MAX}");
        return Err(Error::InvalidRequest(cause));
    }
    let limit = ENVELOPE_BYTES_MAX - growth;
    if let Some(index) = envelopes.iter().position(|envelope| envelope.len() > limit) {
        let cause = EnvelopeError::Malformed(format!("it is over the limit of {limit} bytes"));
        return Err(Error::Envelope { index, cause });
    }
    match envelopes.iter().map(|envelope| envelope.len() + growth + SEAL_BYTES_MAX).sum() {
        ..=MESSAGE_BYTES_MAX => Ok(()),
        _ => Err(Error::InvalidRequest(format!(
            "once signed, the batch would not fit in an answer of {MESSAGE_BYTES_MAX} bytes; split it"
        ))),
    }
}
