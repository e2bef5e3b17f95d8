//! What there is: streams, categories and event types.

use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::required;
use crate::event::{optional_time, time};
use crate::retry::Effect;
use crate::{Client, Error, Result, Results, pb};

/// The most that the server gives in one page.
const PAGE_NAMES: u64 = 1_000;

/// Which names to list. A string converts to all names with that prefix.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Names {
    prefix: String,
    after: String,
    limit: Option<u64>,
    include_deleted: bool,
}

impl Names {
    /// The names that start with `prefix`. Those that start with `$` are listed only if it does too.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..Self::default() }
    }

    /// Only those after this one.
    pub fn after(self, name: impl Into<String>) -> Self {
        Self { after: name.into(), ..self }
    }

    /// The most names to list.
    pub fn limit(self, limit: u64) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Lists deleted and tombstoned streams too.
    pub fn include_deleted(self) -> Self {
        Self { include_deleted: true, ..self }
    }

    fn page_size(&self) -> u32 {
        self.limit.unwrap_or(PAGE_NAMES).min(PAGE_NAMES) as u32
    }
}

impl From<&str> for Names {
    fn from(prefix: &str) -> Self {
        Self::new(prefix)
    }
}

/// Whether a stream can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamStatus {
    /// It can.
    Active,
    /// Soft-deleted: an append brings the stream back.
    Deleted,
    /// Deleted for good, or erased.
    Tombstoned,
}

/// A stream as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its name.
    pub name: String,
    /// Whether it is deleted.
    pub status: StreamStatus,
    /// How many events a read shows. It can count too many if revisions are missing from among them.
    pub events: u64,
    /// As `events`, with the hidden events that are still stored.
    pub stored_events: u64,
    /// The revision that an append must expect. Absent unless the stream is active.
    pub revision: Option<u64>,
    /// The oldest event that a read shows.
    pub first: Option<EventMark>,
    /// The newest event that a read shows.
    pub last: Option<EventMark>,
}

/// Where and when an event was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventMark {
    /// Its place in its stream.
    pub revision: u64,
    /// Its place in the log.
    pub position: u64,
    /// When it was stored.
    pub created: SystemTime,
}

/// A category or an event type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NameCount {
    /// Its name.
    pub name: String,
    /// How many events it has ever had, including those that were deleted since.
    pub events: u64,
    /// When the newest that is still stored was written.
    pub last_created: Option<SystemTime>,
}

impl StreamInfo {
    fn from_wire(info: pb::StreamInfo) -> Result<Self> {
        let status = match info.status() {
            pb::StreamStatus::Active => StreamStatus::Active,
            pb::StreamStatus::Deleted => StreamStatus::Deleted,
            pb::StreamStatus::Tombstoned => StreamStatus::Tombstoned,
            pb::StreamStatus::Unspecified => return Err(Error::malformed("a stream has an unknown status")),
        };
        let mark = |pb::EventMark { revision, position, created }| {
            time(created).map(|created| EventMark { revision, position, created })
        };
        Ok(Self {
            name: info.name,
            status,
            events: info.events,
            stored_events: info.stored_events,
            revision: info.revision,
            first: info.first.map(mark).transpose()?,
            last: info.last.map(mark).transpose()?,
        })
    }
}

impl NameCount {
    fn from_wire(pb::NameCount { name, events, last_created }: pb::NameCount) -> Result<Self> {
        Ok(Self { name, events, last_created: optional_time(last_created)? })
    }
}

impl Client {
    /// Also for a stream that is deleted.
    pub async fn stream_info(&self, stream: &str) -> Result<StreamInfo> {
        let request = pb::GetStreamRequest { stream: stream.into() };
        let response: pb::GetStreamResponse = self.unary("GetStream", Effect::None, request).await?;
        StreamInfo::from_wire(required(response.info, "info")?)
    }

    /// The streams that this user may read, in the order of their names' bytes. Pages are fetched as they are needed.
    pub fn streams(&self, names: impl Into<Names>) -> Results<StreamInfo> {
        self.list(names.into(), StreamInfo::from_wire, |client, names| async move {
            let limit = names.page_size();
            let Names { prefix, after, include_deleted, .. } = names;
            let request = pb::ListStreamsRequest { prefix, after, limit, include_deleted };
            let page: pb::ListStreamsResponse = client.unary("ListStreams", Effect::None, request).await?;
            Ok((page.streams, page.next))
        })
    }

    /// The categories whose `$ce-` stream or index this user may read.
    pub fn categories(&self, names: impl Into<Names>) -> Results<NameCount> {
        self.list(names.into(), NameCount::from_wire, |client, names| async move {
            let request = pb::ListCategoriesRequest {
                limit: names.page_size(),
                prefix: names.prefix,
                after: names.after,
            };
            let page: pb::ListCategoriesResponse =
                client.unary("ListCategories", Effect::None, request).await?;
            Ok((page.categories, page.next))
        })
    }

    /// The event types whose `$et-` stream or index this user may read.
    pub fn event_types(&self, names: impl Into<Names>) -> Results<NameCount> {
        self.list(names.into(), NameCount::from_wire, |client, names| async move {
            let request = pb::ListEventTypesRequest {
                limit: names.page_size(),
                prefix: names.prefix,
                after: names.after,
            };
            let page: pb::ListEventTypesResponse =
                client.unary("ListEventTypes", Effect::None, request).await?;
            Ok((page.types, page.next))
        })
    }

    /// `fetch` gets one page, and the name that the next comes after.
    fn list<W: Send + 'static, T: 'static, F: Future<Output = Result<(Vec<W>, String)>> + Send + 'static>(
        &self,
        names: Names,
        from_wire: fn(W) -> Result<T>,
        fetch: fn(Client, Names) -> F,
    ) -> Results<T> {
        let pages = stream::try_unfold((self.clone(), Some(names)), move |(client, names)| async move {
            let Some(names) = names.filter(|names| names.limit != Some(0)) else {
                return Ok::<_, Error>(None);
            };
            let (page, after) = fetch(client.clone(), names.clone()).await?;
            let limit = names.limit.map(|limit| limit.saturating_sub(page.len() as u64));
            let rest = if after.is_empty() { None } else { Some(Names { after, limit, ..names }) };
            Ok(Some((page, (client, rest))))
        });
        pages.map_ok(move |page| stream::iter(page).map(from_wire)).try_flatten().boxed()
    }
}
