//! Compiles the regexes of filters: within a lease, off the async workers, and once for all who use the same one.

use std::sync::Arc;

use leat_domain::{Compiled, NameRegex, Source};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::Feed;
use crate::runtime::Registry;
use crate::{Error, Holder, Lease, Memory};

/// By their text. KurrentDB's Python client sends the same regex with every read of the log.
pub(super) type Regexes = Registry<String, OnceCell<(NameRegex, Lease)>>;

/// Keeps a compiled regex counted against the node's memory.
pub(crate) struct RegexGuard {
    _shared: Arc<OnceCell<(NameRegex, Lease)>>,
}

impl Feed {
    /// Returns the source with its regex compiled, if it has one. Authorise the caller first, since this is costly.
    pub(crate) async fn compile(&self, source: Source) -> Result<(Source, Option<RegexGuard>), Error> {
        let Source::Log(Some(filter)) = &source else { return Ok((source, None)) };
        let Some(text) = filter.pattern().regex() else { return Ok((source, None)) };
        let shared = self.regexes.get(text.to_owned(), OnceCell::new);
        let (regex, _) = Box::pin(shared.get_or_try_init(|| compile(self.log.memory(), text))).await?;
        Ok((Source::Log(Some(filter.with_regex(regex.clone()))), Some(RegexGuard { _shared: shared })))
    }
}

async fn compile(memory: &Memory, text: &str) -> Result<(NameRegex, Lease), Error> {
    let mut bytes = NameRegex::first_bytes(text);
    loop {
        let (lease, text) = (memory.lease(Holder::Filters, bytes).await?, text.to_owned());
        // The thread goes on if the call is cancelled, so it keeps the lease.
        let compiling = spawn_blocking(move || (NameRegex::compile(&text, bytes), lease));
        let (compiled, lease) = match compiling.await {
            Ok(outcome) => outcome,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => return Err(Error::ShuttingDown),
        };
        match compiled? {
            Compiled::Regex(regex) => return Ok((regex, lease)),
            Compiled::Needs(more) => bytes = more,
        }
    }
}
