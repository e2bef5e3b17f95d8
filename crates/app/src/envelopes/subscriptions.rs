//! Subscriptions to envelopes. The calls with a fixed filter are sessions that get a single Mutate.

use std::future::ready;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use leat_domain::EventType;
use leat_domain::envelope::{AllEnvelopes, ENVELOPE_EVENT_TYPE, EnvelopeTopic, Originator, VectorCursor};
use leat_domain::session::{Add, Frame, Keepalive, Mutate, Request, TopicData};

use super::fetching::Fetcher;
use super::history::Scope;
use super::queries::topic_filters;
use super::{EnvelopeList, EnvelopeQuery, Envelopes, stream_of};
use crate::log::HeldEvents;
use crate::ports::Subset;
use crate::{Caller, Error, HistorySource, Watchable};

/// What a subscription with a fixed filter tells its caller.
#[derive(Debug)]
pub enum Notice {
    Started,
    Envelopes(EnvelopeList),
    CaughtUp,
    Idle,
}

/// A frame of a session, with its envelopes.
pub type EnvelopeFrame<T> = Frame<TopicData<T, EnvelopeList>>;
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
    ) -> Result<BoxStream<'static, Result<EnvelopeFrame<EnvelopeTopic>, Error>>, Error> {
        self.open(Keepalive::PingPong, requests)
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
        self.open_once(&topic_filters(filters)?)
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
            Scope::Topics(adds) => self.open_once(&adds),
            Scope::Originators(adds) => self.open_once(&adds),
            Scope::All(adds) => self.open_once(&adds),
        }
    }

    /// Subscribes to every envelope that is stored from now on.
    pub async fn subscribe_all(&self, caller: &Caller) -> Result<Notices, Error> {
        self.open_once(&[all_after(self.sync_cursor(caller).await?)])
    }

    /// Gives [`Self::sync_cursor`] at once, after each change, and whenever the stream is quiet.
    pub async fn subscribe_sync_cursor(
        &self,
        caller: &Caller,
    ) -> Result<BoxStream<'static, Result<VectorCursor, Error>>, Error> {
        let mut cursor = self.sync_cursor(caller).await?;
        let (held, requests) = (HeldEvents::new(self.log.memory()), one_mutate(&[all_after(cursor.clone())]));
        let frames = self.sessions.open_topics(self.clone(), held.clone(), Keepalive::Heartbeat, requests)?;
        let cursors = frames.try_filter_map(move |frame| {
            ready(Ok(match frame {
                Frame::Started { .. } | Frame::Heartbeat => Some(cursor.clone()),
                Frame::Data(TopicData::Events { events, .. }) => {
                    events.iter().for_each(|event| drop(held.take(event.position)));
                    let origins = events.iter().filter_map(|event| event.origin);
                    cursor = cursor.iter().chain(origins.map(|new| (new.originator, new.sequence))).collect();
                    Some(cursor.clone())
                }
                _ => None,
            }))
        });
        Ok(cursors.boxed())
    }

    fn open_once<T: Watchable>(&self, adds: &[Add<T>]) -> Result<Notices, Error>
    where
        Self: HistorySource<T>,
    {
        let frames = self.open(Keepalive::Heartbeat, one_mutate(adds))?;
        Ok(frames.try_filter_map(|frame| ready(Ok(notice_of(frame)))).boxed())
    }

    fn open<T: Watchable>(
        &self,
        keepalive: Keepalive,
        requests: impl Stream<Item = Result<Request<T>, Error>> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<EnvelopeFrame<T>, Error>>, Error>
    where
        Self: HistorySource<T>,
    {
        let (fetcher, held) = (self.fetcher(), HeldEvents::new(self.log.memory()));
        let frames = self.sessions.open_topics(self.clone(), held.clone(), keepalive, requests)?;
        // Boxed, so that an idle session does not keep room for this future.
        let fill = move |frame| Box::pin(with_envelopes(fetcher.clone(), held.clone(), frame));
        Ok(frames.try_filter_map(fill).boxed())
    }
}

fn all_after(last_seen: VectorCursor) -> Add<AllEnvelopes> {
    Add { topic: AllEnvelopes, cursor: Some(Arc::new(last_seen)) }
}

fn one_mutate<T: Watchable>(adds: &[Add<T>]) -> impl Stream<Item = Result<Request<T>, Error>> + use<T> {
    let adds = adds.iter().map(|add| Add { topic: add.topic.clone(), cursor: add.cursor.clone() }).collect();
    let mutate = Request::Mutate(Mutate { id: 1, adds, removes: Vec::new(), history_only: false });
    stream::iter([Ok(mutate)]).chain(stream::pending())
}

/// `None` in place of a frame that would be empty.
async fn with_envelopes<T>(
    fetcher: Fetcher,
    held: HeldEvents,
    frame: Frame<TopicData<T>>,
) -> Result<Option<EnvelopeFrame<T>>, Error> {
    Ok(match frame.into_data() {
        Ok(TopicData::Events { mutate_id, events }) => {
            let events = EnvelopeList::of_frame(fetcher, &events, &held).await?;
            (!events.is_empty()).then_some(Frame::Data(TopicData::Events { mutate_id, events }))
        }
        Ok(TopicData::TopicsLive(topics)) => Some(Frame::Data(TopicData::TopicsLive(topics))),
        Err(other) => Some(other),
    })
}

fn notice_of<T>(frame: EnvelopeFrame<T>) -> Option<Notice> {
    match frame {
        Frame::Started { .. } => Some(Notice::Started),
        Frame::Data(TopicData::Events { events, .. }) => Some(Notice::Envelopes(events)),
        Frame::CatchupComplete { .. } => Some(Notice::CaughtUp),
        Frame::Heartbeat => Some(Notice::Idle),
        Frame::Data(TopicData::TopicsLive(_)) | Frame::Ping(_) | Frame::Pong(_) => None,
    }
}
