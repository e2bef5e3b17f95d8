//! Subscriptions to envelopes. The calls with a fixed filter are sessions that get a single Mutate.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use leat_domain::EventType;
use leat_domain::envelope::{AllEnvelopes, ENVELOPE_EVENT_TYPE, EnvelopeTopic, Originator, VectorCursor};
use leat_domain::session::{Add, Frame, Keepalive, Mutate, Request, TopicData};

use super::history::Scope;
use super::queries::topic_filters;
use super::{EnvelopeQuery, Envelopes, stream_of};
use crate::ports::Subset;
use crate::{Caller, Error, Frames, HistorySource, Watchable};

/// What a subscription with a fixed filter tells its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Started,
    Envelopes(Vec<Bytes>),
    CaughtUp,
    Idle,
}

pub type Notices = BoxStream<'static, Result<Notice, Error>>;

impl Watchable for EnvelopeTopic {
    fn subset(&self) -> Subset {
        Subset::Stream(stream_of(self))
    }
}

impl Watchable for Originator {
    fn subset(&self) -> Subset {
        AllEnvelopes.subset()
    }
}

impl Watchable for AllEnvelopes {
    fn subset(&self) -> Subset {
        Subset::Type(EventType::new(ENVELOPE_EVENT_TYPE).expect("a valid name"))
    }
}

impl Envelopes {
    /// Opens a session, on which the client can add and remove topics.
    pub fn subscribe(
        &self,
        _caller: &Caller,
        requests: impl Stream<Item = Result<Request<EnvelopeTopic>, Error>> + Send + 'static,
    ) -> Result<Frames<EnvelopeTopic>, Error> {
        self.sessions.open_topics(self.clone(), Keepalive::PingPong, requests)
    }

    /// Subscribes to each topic from its own cursor, or from its beginning.
    pub fn subscribe_topics(
        &self,
        _caller: &Caller,
        filters: Vec<Add<EnvelopeTopic>>,
    ) -> Result<Notices, Error> {
        if filters.is_empty() {
            return Err(Error::InvalidRequest("a subscription needs at least one filter".into()));
        }
        self.open_once(&topic_filters(filters)?).map(notices)
    }

    /// Subscribes from the query's cursor or, if it has none, to envelopes stored from now on.
    pub async fn subscribe_query(
        &self,
        _caller: &Caller,
        mut query: EnvelopeQuery,
    ) -> Result<Notices, Error> {
        if query.topics.is_empty() && query.originators.is_empty() {
            return Err(Error::InvalidRequest("a subscription needs a topic or an originator".into()));
        }
        if query.last_seen.is_none() {
            query.last_seen = Some(self.store()?.frontier().await?.newest);
        }
        match query.scope()? {
            Scope::Topics(adds) => self.open_once(&adds).map(notices),
            Scope::Originators(adds) => self.open_once(&adds).map(notices),
            Scope::All(adds) => self.open_once(&adds).map(notices),
        }
    }

    /// Subscribes to every envelope that is stored from now on.
    pub async fn subscribe_all(&self, caller: &Caller) -> Result<Notices, Error> {
        self.open_all(self.sync_cursor(caller).await?).map(notices)
    }

    /// Gives [`Self::sync_cursor`] at once, after each change, and whenever the stream is quiet.
    pub async fn subscribe_sync_cursor(
        &self,
        caller: &Caller,
    ) -> Result<BoxStream<'static, Result<VectorCursor, Error>>, Error> {
        let mut cursor = self.sync_cursor(caller).await?;
        let cursors = self.open_all(cursor.clone())?.try_filter_map(move |frame| {
            ready(Ok(match frame {
                Frame::Started { .. } | Frame::Heartbeat => Some(cursor.clone()),
                Frame::Data(TopicData::Events { events, .. }) => {
                    let origins = events.iter().filter_map(|event| event.origin);
                    cursor = cursor.iter().chain(origins.map(|new| (new.originator, new.sequence))).collect();
                    Some(cursor.clone())
                }
                _ => None,
            }))
        });
        Ok(cursors.boxed())
    }

    fn open_all(&self, last_seen: VectorCursor) -> Result<Frames<AllEnvelopes>, Error> {
        self.open_once(&[Add { topic: AllEnvelopes, cursor: Some(Arc::new(last_seen)) }])
    }

    fn open_once<T: Watchable>(&self, adds: &[Add<T>]) -> Result<Frames<T>, Error>
    where
        Self: HistorySource<T>,
    {
        let adds =
            adds.iter().map(|add| Add { topic: add.topic.clone(), cursor: add.cursor.clone() }).collect();
        let mutate = Request::Mutate(Mutate { id: 1, adds, removes: Vec::new(), history_only: false });
        let requests = stream::iter([Ok(mutate)]).chain(stream::pending());
        self.sessions.open_topics(self.clone(), Keepalive::Heartbeat, requests)
    }
}

fn notices<T: Watchable>(frames: Frames<T>) -> Notices {
    frames.try_filter_map(|frame| ready(Ok(notice_of(frame)))).boxed()
}

fn notice_of<T>(frame: Frame<TopicData<T>>) -> Option<Notice> {
    match frame {
        Frame::Started { .. } => Some(Notice::Started),
        Frame::Data(TopicData::Events { events, .. }) => {
            Some(Notice::Envelopes(events.iter().map(|event| event.data.clone()).collect()))
        }
        Frame::CatchupComplete { .. } => Some(Notice::CaughtUp),
        Frame::Heartbeat => Some(Notice::Idle),
        Frame::Data(TopicData::TopicsLive(_)) | Frame::Ping(_) | Frame::Pong(_) => None,
    }
}
