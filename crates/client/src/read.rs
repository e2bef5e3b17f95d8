//! Reading a source as it stands.

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;

use crate::retry::{Attempts, Effect};
use crate::{Client, Entry, Results, Source, Start, pb};

/// What to read. Anything that converts to a [`Source`] converts to a read of all of it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Read(pub(crate) pb::ReadRequest);

impl Read {
    /// All of a source, forwards.
    pub fn new(source: impl Into<Source>) -> Self {
        Self(pb::ReadRequest { source: Some(source.into().into_wire()), ..pb::ReadRequest::default() })
    }

    /// By default the beginning, or the end when reading backwards.
    pub fn start(self, start: Start) -> Self {
        Self(pb::ReadRequest { start: Some(start.into_wire()), ..self.0 })
    }

    /// Newest first.
    pub fn backwards(self) -> Self {
        Self(pb::ReadRequest { backwards: true, ..self.0 })
    }

    /// The most entries to deliver.
    pub fn limit(self, limit: u64) -> Self {
        Self(pb::ReadRequest { limit: Some(limit), ..self.0 })
    }

    /// Delivers the targets of links.
    pub fn resolve_links(self) -> Self {
        Self(pb::ReadRequest { resolve_links: true, ..self.0 })
    }
}

impl<S: Into<Source>> From<S> for Read {
    fn from(source: S) -> Self {
        Self::new(source)
    }
}

impl Client {
    /// The entries of a source, with every append that was acknowledged before the stream is first polled.
    /// A read whose connection is lost goes on from where it was, and can then include newer events too.
    pub fn read(&self, read: impl Into<Read>) -> Results<Entry> {
        let pages = self.pages("Read", read.into().0, |request, page: &pb::ReadResponse| {
            let Some(last) = page.entries.last() else { return true };
            let next =
                if request.backwards { last.offset.checked_sub(1) } else { last.offset.checked_add(1) };
            request.start = next.map(|next| Start::At(next).into_wire());
            request.limit = request.limit.map(|limit| limit.saturating_sub(page.entries.len() as u64));
            next.is_some()
        });
        pages.map_ok(|page| stream::iter(page.entries).map(Entry::from_wire)).try_flatten().boxed()
    }

    /// A call with many responses. `advance` moves the request past a page, and says whether more can follow.
    pub(crate) fn pages<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        method: &'static str,
        mut request: Q,
        advance: fn(&mut Q, &A) -> bool,
    ) -> Results<A> {
        let client = self.clone();
        Box::pin(try_stream! {
            let (mut pages, mut attempts) = (client.ask(method, &request), Attempts::new(client.timeout));
            loop {
                match attempts.waiting(pages.try_next()).await {
                    Ok(None) => break,
                    Ok(Some(page)) => {
                        let has_more = advance(&mut request, &page);
                        yield page;
                        if !has_more {
                            break;
                        }
                        attempts = Attempts::new(client.timeout);
                    }
                    Err(error) => {
                        attempts.failed(error, Effect::None).await?;
                        pages = client.ask(method, &request);
                    }
                }
            }
        })
    }
}
