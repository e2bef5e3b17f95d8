//! Finding events by time, id, correlation id or text.

use std::time::SystemTime;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use uuid::Uuid;

use crate::{Client, Entry, Read, Result, Results, Start, pb};

/// A read that keeps only the entries that meet every condition. For a resolved link they apply to its target,
/// but the times apply to the link.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search(pb::SearchRequest);

/// The next entries that a search has found, if any, and how far it has come.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Found {
    /// In the order of the read.
    pub entries: Vec<Entry>,
    /// How many entries the server has looked at. This and `fraction` start again after a lost connection.
    pub examined: u64,
    /// An estimate of the share of its range that is done, from 0 to 1.
    pub fraction: f64,
    /// The offset at which the same search would go on. Absent once its range is exhausted.
    pub next: Option<u64>,
}

impl Search {
    /// With no condition yet.
    pub fn new(read: impl Into<Read>) -> Self {
        let pb::ReadRequest { source, start, backwards, limit, resolve_links } = read.into().0;
        Self(pb::SearchRequest {
            source,
            start,
            backwards,
            limit,
            resolve_links,
            ..pb::SearchRequest::default()
        })
    }

    /// Created at or after this time. Times are found without a scan.
    pub fn from(self, time: SystemTime) -> Self {
        Self(pb::SearchRequest { from: Some(time.into()), ..self.0 })
    }

    /// Created before this time.
    pub fn until(self, time: SystemTime) -> Self {
        Self(pb::SearchRequest { until: Some(time.into()), ..self.0 })
    }

    /// With this id. Several events can have one.
    pub fn id(self, id: Uuid) -> Self {
        Self(pb::SearchRequest { id: Bytes::copy_from_slice(id.as_bytes()), ..self.0 })
    }

    /// With this `$correlationId` in its JSON metadata.
    pub fn correlation_id(self, id: impl Into<String>) -> Self {
        Self(pb::SearchRequest { correlation_id: Some(id.into()), ..self.0 })
    }

    /// With exactly these bytes somewhere in its data or its metadata.
    pub fn contains(self, text: impl Into<String>) -> Self {
        Self(pb::SearchRequest { contains: Some(text.into()), ..self.0 })
    }
}

impl Client {
    /// Has the server scan a source. Dropping the results ends the scan.
    pub fn search(&self, search: Search) -> Results<Found> {
        let pages = self.pages("Search", search.0, |request, page: &pb::SearchResponse| {
            let Some(progress) = &page.progress else { return true };
            request.start = progress.next.map(|next| Start::At(next).into_wire());
            request.limit = request.limit.map(|limit| limit.saturating_sub(page.entries.len() as u64));
            progress.next.is_some()
        });
        let found = |page: pb::SearchResponse| {
            let Some(pb::SearchProgress { examined, fraction, next }) = page.progress else {
                return Ok(None);
            };
            let entries = page.entries.into_iter().map(Entry::from_wire).collect::<Result<_>>()?;
            Ok(Some(Found { entries, examined, fraction, next }))
        };
        pages.try_filter_map(move |page| std::future::ready(found(page))).boxed()
    }
}
