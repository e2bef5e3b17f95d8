//! One session's task. It performs the reads that the machine asks for, and never waits for one of
//! them alone, so a slow database delays no Ping and no Pong.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use leat_domain::session::{Frame, Keepalive, Lane, Read, Request, Session, Span, WaveKey};
use leat_domain::{Direction, Event, Position};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::census::Share;
use super::pacing::paced;
use super::{Archive, Replay, Replayed, Sessions, Watchable};
use crate::log::{PAGE_PAYLOADS, PAGE_ROWS};
use crate::ports::{self, Scan};
use crate::runtime::Backoff;
use crate::{Error, Listener, Log};

/// A Mutate that names more topics is applied off the async threads, where it delays no other stream.
const INLINE_TOPICS_MAX: usize = 500;

enum Answer<C> {
    History(WaveKey, Box<dyn Replay<C>>, Replayed<C>),
    Log(Lane, Vec<Arc<Event>>, Position),
}

pub(super) struct Driver<T: Watchable> {
    sessions: Sessions,
    machine: Session<T>,
    share: Share,
    listener: Listener,
    archive: Box<dyn Archive<T>>,
    /// Those that are between two reads.
    replays: HashMap<WaveKey, Box<dyn Replay<T::Cursor>>>,
    reads: FuturesUnordered<BoxFuture<'static, Result<Answer<T::Cursor>, Error>>>,
    is_half_closed: bool,
}

pub(super) fn now() -> std::time::Instant {
    Instant::now().into_std()
}

impl<T: Watchable> Driver<T> {
    pub fn new(sessions: Sessions, share: Share, archive: Box<dyn Archive<T>>, keepalive: Keepalive) -> Self {
        Self {
            machine: Session::new(sessions.settings.each, keepalive, sessions.settings.keepalive, now()),
            listener: sessions.log.listener(),
            sessions,
            share,
            archive,
            replays: HashMap::new(),
            reads: FuturesUnordered::new(),
            is_half_closed: false,
        }
    }

    pub async fn run(
        mut self,
        requests: BoxStream<'static, Result<Request<T>, Error>>,
        frames: mpsc::Sender<Frame<T>>,
    ) -> Result<(), Error> {
        let log = self.sessions.log.clone();
        let mut closing = std::pin::pin!(log.closing());
        let is_saturated = watch::Sender::new(false);
        let mut requests = paced(requests, is_saturated.subscribe());
        loop {
            self.start_reads()?;
            let is_now = self.machine.is_saturated();
            is_saturated.send_if_modified(|was| std::mem::replace(was, is_now) != is_now);
            self.share.resize(self.machine.load())?;
            if self.machine.is_finished() {
                return Ok(());
            }
            let deadline = OptionFuture::from(self.machine.next_deadline().map(|at| sleep_until(at.into())));
            tokio::select! {
                () = &mut closing => return Err(Error::ShuttingDown),
                request = requests.next(), if !self.is_half_closed => self = self.handle(request).await?,
                () = self.listener.ready() => self.hear_commits()?,
                Some(answer) = self.reads.next() => self.accept(answer?)?,
                Ok(room) = frames.reserve(), if self.machine.has_frame() => {
                    if let Some(frame) = self.machine.take_frame(now()) {
                        room.send(frame);
                    }
                }
                Some(()) = deadline => {
                    while !self.is_half_closed && let Some(request) = requests.next().now_or_never() {
                        self = self.handle(request).await?;
                    }
                    self.machine.tick(now())?;
                }
            }
        }
    }

    async fn handle(mut self, request: Option<Result<Request<T>, Error>>) -> Result<Self, Error> {
        match request.transpose()? {
            Some(Request::Mutate(mutate)) if mutate.adds.len() + mutate.removes.len() > INLINE_TOPICS_MAX => {
                let applied = tokio::task::spawn_blocking(move || self.apply(Request::Mutate(mutate)));
                applied.await.unwrap_or(Err(Error::ShuttingDown))
            }
            Some(request) => self.apply(request),
            None => {
                self.hear_commits()?;
                self.machine.half_close(now());
                self.is_half_closed = true;
                Ok(self)
            }
        }
    }

    fn apply(mut self, request: Request<T>) -> Result<Self, Error> {
        let change = self.machine.request(request, now(), |load| self.share.resize(load))?;
        change.unsubscribed.iter().for_each(|topic| self.listener.unwatch(&topic.lane()));
        change.abandoned.iter().for_each(|key| drop(self.replays.remove(key)));
        if let Some(wave) = change.wave {
            // Listen first: an event committed between the ceiling and a later watch would reach no lane.
            if wave.subscribes {
                wave.adds.iter().for_each(|add| _ = self.listener.watch(&add.topic.lane()));
            }
            self.replays.insert(wave.key, self.archive.replay(wave.adds));
        }
        Ok(self)
    }

    fn hear_commits(&mut self) -> Result<(), Error> {
        if let Some((first, last)) = self.listener.claim()? {
            self.machine.announce(Span { first, last });
        }
        Ok(())
    }

    fn start_reads(&mut self) -> Result<(), Error> {
        while let Some(read) = self.machine.next_read() {
            match read {
                Read::History(key) => {
                    let replay = self.replays.remove(&key).expect("a wave has one read at a time");
                    self.reads.push(read_history(self.sessions.clone(), key, replay).boxed());
                }
                Read::Log(lane, span) => match self.listener.held(span.first, span.last)? {
                    Some((events, through)) => self.machine.scanned(lane, &events, through),
                    None => self.reads.push(read_log(self.sessions.log.clone(), lane, span).boxed()),
                },
            }
        }
        Ok(())
    }

    fn accept(&mut self, answer: Answer<T::Cursor>) -> Result<(), Error> {
        // This fails after a rewind, when the positions that were read may mean other events.
        self.hear_commits()?;
        match answer {
            Answer::History(key, replay, Replayed::Page(events)) => {
                self.machine.replayed(key, &events);
                if self.machine.is_running(key) {
                    self.replays.insert(key, replay);
                }
            }
            Answer::History(key, _, Replayed::End { ceiling, is_spent }) => {
                self.machine.replay_ended(key, ceiling, is_spent);
            }
            Answer::Log(lane, events, through) => self.machine.scanned(lane, &events, through),
        }
        Ok(())
    }
}

async fn read_history<C>(
    sessions: Sessions,
    key: WaveKey,
    mut replay: Box<dyn Replay<C>>,
) -> Result<Answer<C>, Error> {
    let mut backoff = Backoff::default();
    loop {
        let turn = sessions.history_reads.acquire().await;
        match replay.next().await {
            Err(error) if error.is_transient() => drop(turn),
            outcome => return outcome.map(|replayed| Answer::History(key, replay, replayed)),
        }
        backoff.pause().await;
    }
}

async fn read_log<C>(log: Log, lane: Lane, span: Span) -> Result<Answer<C>, Error> {
    let scan = Scan {
        lane: ports::Lane::Log,
        range: span.first.into()..=span.last.into(),
        direction: Direction::Forwards,
        rows_max: PAGE_ROWS,
        payloads: PAGE_PAYLOADS,
    };
    let read = || async { Ok::<_, Error>(log.store()?.scan(&scan).await?) };
    let rows = backon::Retryable::retry(read, Backoff::default()).when(Error::is_transient).await?;
    let through =
        rows.last().filter(|_| scan.is_cut_short(&rows)).map_or(span.last, |row| row.event.position);
    Ok(Answer::Log(lane, rows.into_iter().map(|row| row.event).collect(), through))
}
