//! Delivery for XMTP's topics: performs the reads that [`TopicDelivery`] asks for.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use leat_domain::session::{
    Adds, Control, Frame, Keepalive, Mutate, Read, Reader, Request, Span, Topic, TopicData, TopicDelivery,
    WaveKey,
};
use leat_domain::{Event, Position};

use super::driver::Delivery;
use super::{Input, Sessions};
use crate::log::HeldEvents;
use crate::ports::Subset;
use crate::runtime::{Backoff, Holder, Lease};
use crate::{Error, Listener, Log};

/// A topic that the log can be watched for.
pub trait Watchable: Topic {
    /// A subset that holds all of its events. It is asked only of a topic that passed its check.
    fn subset(&self) -> Subset;
}

/// Where the waves of a session get their history.
pub trait HistorySource<T: Topic>: Send + 'static {
    fn replay(&self, adds: Adds<T>) -> Box<dyn Replay<T::Cursor>>;
}

/// One wave's history. Its ceiling is the end of the log at some moment after the first call began.
#[async_trait]
pub trait Replay<C>: Send {
    /// Does a bounded amount of work. After an error, the same step can be tried again.
    async fn next(&mut self) -> Result<Replayed<C>, Error>;
}

pub enum Replayed<C> {
    /// May be empty.
    Page(Vec<Arc<Event>>),
    End {
        ceiling: Position,
        /// Whether a cursor has seen nothing above the ceiling.
        is_passed: Box<dyn Fn(&C) -> bool + Send>,
    },
}

/// Ends without an error only after a half-close. Dropping it ends the session.
pub type Frames<T> = BoxStream<'static, Result<Frame<TopicData<T>>, Error>>;

impl Sessions {
    /// The end of `requests` is the half-close, and an error among them ends the session. The events of each frame are
    /// put in `held`, for the caller to take.
    pub(crate) fn open_topics<T: Watchable>(
        &self,
        history: impl HistorySource<T>,
        held: HeldEvents,
        keepalive: Keepalive,
        requests: impl Stream<Item = Result<Request<T>, Error>> + Send + 'static,
    ) -> Result<Frames<T>, Error> {
        self.log().memory().admit_reader()?;
        let delivery = TopicReads {
            sessions: self.clone(),
            rules: TopicDelivery::default(),
            topics_lease: self.log().memory().charge(Holder::Topics, 0),
            held,
            listener: self.log().listener(),
            history: Box::new(history),
            replays: HashMap::new(),
            reads: FuturesUnordered::new(),
        };
        self.start(delivery, self.settings.each, keepalive, requests.map_ok(Input::Control).boxed())
    }
}

struct TopicReads<T: Watchable> {
    sessions: Sessions,
    rules: TopicDelivery,
    topics_lease: Lease,
    held: HeldEvents,
    listener: Listener,
    history: Box<dyn HistorySource<T>>,
    /// The replays that are between two reads. A read in progress owns its replay.
    replays: HashMap<WaveKey, Box<dyn Replay<T::Cursor>>>,
    reads: FuturesUnordered<BoxFuture<'static, Result<FinishedRead<T::Cursor>, Error>>>,
}

enum FinishedRead<C> {
    History(WaveKey, Box<dyn Replay<C>>, Replayed<C>),
    Log(Reader, Vec<Arc<Event>>, Position),
}

impl<T: Watchable> Delivery for TopicReads<T> {
    type Key = T;
    type Request = Infallible;

    /// It does not wait for room: other sessions may hold their topics for good.
    fn admit(&mut self, control: &Control<T>, mutate: &Mutate<T>) -> Result<(), Error> {
        Ok(self.topics_lease.try_resize(TopicDelivery::bytes(control, &mutate.adds))?)
    }

    async fn apply(&mut self, control: &mut Control<T>, mutate: Mutate<T>) {
        for topic in &mutate.removes {
            self.listener.unwatch(&topic.subset());
        }
        // Listen first: an event committed between the wave's ceiling and a later watch would be lost.
        if !mutate.history_only {
            for add in &mutate.adds {
                self.listener.watch(&add.topic.subset());
            }
        }
        if let Some(wave) = self.rules.apply(control, mutate) {
            self.replays.insert(wave.key, self.history.replay(wave.adds));
        }
        // A wave that has lost all its topics is complete.
        self.replays.retain(|&key, _| control.wave(key).is_some());
    }

    fn start_work(&mut self, control: &mut Control<T>) -> Result<(), Error> {
        self.topics_lease.set(TopicDelivery::bytes(control, &[]));
        // While memory is short, what is read ahead of the client would only be given back.
        while !(control.has_frame() && self.sessions.log().memory().is_short())
            && let Some(read) = self.rules.next_read(control)
        {
            match read {
                Read::History(key) => {
                    let replay = self.replays.remove(&key).expect("a wave has one read at a time");
                    self.reads.push(read_history(self.sessions.clone(), key, replay).boxed());
                }
                Read::Log(reader, span) => match self.listener.held(span.first, span.last)? {
                    Some((events, through)) => {
                        self.held.extend(self.rules.scanned(control, reader, &events, through))
                    }
                    None => self.reads.push(read_log(self.sessions.log().clone(), reader, span).boxed()),
                },
            }
        }
        Ok(())
    }

    async fn finish_work(&mut self, control: &mut Control<T>) -> Result<(), Error> {
        let read = tokio::select! {
            () = self.listener.ready() => return self.announce_commits(),
            Some(read) = self.reads.next() => read?,
        };
        // This fails after a rewind, when the positions that were read may mean other events.
        self.announce_commits()?;
        match read {
            FinishedRead::History(key, replay, Replayed::Page(events)) => {
                self.held.extend(self.rules.replayed(control, key, &events));
                if control.wave(key).is_some() {
                    self.replays.insert(key, replay);
                }
            }
            FinishedRead::History(key, _, Replayed::End { ceiling, is_passed }) => {
                self.rules.replay_ended(control, key, ceiling, is_passed);
            }
            FinishedRead::Log(reader, events, through) => {
                self.held.extend(self.rules.scanned(control, reader, &events, through));
            }
        }
        Ok(())
    }

    fn start_draining(&mut self) -> Result<(), Error> {
        self.announce_commits()?;
        self.rules.start_draining();
        Ok(())
    }

    fn is_drained(&self) -> bool {
        self.rules.is_drained()
    }
}

impl<T: Watchable> TopicReads<T> {
    fn announce_commits(&mut self) -> Result<(), Error> {
        if let Some((first, last)) = self.listener.claim()? {
            self.rules.announce(Span { first, last });
        }
        Ok(())
    }
}

async fn read_history<C>(
    sessions: Sessions,
    key: WaveKey,
    mut replay: Box<dyn Replay<C>>,
) -> Result<FinishedRead<C>, Error> {
    let mut backoff = Backoff::default();
    loop {
        let permit = sessions.history_reads.acquire().await;
        match replay.next().await {
            Err(error) if error.is_transient() => drop(permit),
            outcome => return outcome.map(|replayed| FinishedRead::History(key, replay, replayed)),
        }
        backoff.pause().await;
    }
}

async fn read_log<C>(log: Log, reader: Reader, span: Span) -> Result<FinishedRead<C>, Error> {
    let (events, through) = log.through_outages(|| log.load_page(span.first, span.last)).await?;
    Ok(FinishedRead::Log(reader, events, through))
}
