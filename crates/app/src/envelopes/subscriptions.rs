//! Subscriptions to envelopes. The calls with a fixed filter are sessions that get a single Mutate.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use leat_domain::EventType;
use leat_domain::envelope::{ENVELOPE_EVENT_TYPE, EnvelopeTopic, Originator};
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
        self.subscribe_once(&topic_filters(filters)?)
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
            Scope::Topics(adds) => self.subscribe_once(&adds),
            Scope::Originators(adds) => self.subscribe_once(&adds),
        }
    }

    fn subscribe_once<T: Watchable>(&self, adds: &[Add<T>]) -> Result<Notices, Error>
    where
        Self: HistorySource<T>,
    {
        let adds =
            adds.iter().map(|add| Add { topic: add.topic.clone(), cursor: add.cursor.clone() }).collect();
        let mutate = Request::Mutate(Mutate { id: 1, adds, removes: Vec::new(), history_only: false });
        let requests = stream::iter([Ok(mutate)]).chain(stream::pending());
        let frames = self.sessions.open_topics(self.clone(), Keepalive::Heartbeat, requests)?;
        Ok(frames.try_filter_map(|frame| std::future::ready(Ok(notice_of(frame)))).boxed())
    }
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
