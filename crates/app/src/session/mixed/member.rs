//! One subscription of a mixed session: first in its wave, then live.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leat_domain::group::GroupId;
use leat_domain::{Entry, Source, Start};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Notice, Wish};
use crate::log::PAGE_ROWS;
use crate::{Caller, Client, ConsumerOptions, Error, Feed, Groups, Page, Resource, Settler, Update};

/// How many subscriptions of one lane may read, or hold a page, at once.
const TURNS: usize = 4;
/// A live event waits behind a page of history at each step of its way, so a wave beside other subscriptions
/// reads short pages, although that is slower.
pub(super) const SHORT_PAGE_ROWS: u32 = 64;
/// A filter that admits nothing tells how far it has come no more often than this.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
const UNPOISONED: &str = "nothing panics while it holds the settler";

/// A way to the client: a wave's, or the live one.
#[derive(Clone)]
struct Lane {
    notices: mpsc::Sender<Notice>,
    turns: Arc<Semaphore>,
    page_rows: u32,
}

impl Lane {
    fn new(notices: mpsc::Sender<Notice>, page_rows: u32) -> Self {
        Self { notices, turns: Arc::new(Semaphore::new(TURNS)), page_rows }
    }

    /// If nobody listens, the session is ending, and with it this task.
    async fn send(&self, notice: Notice) {
        if self.notices.send(notice).await.is_err() {
            std::future::pending().await
        }
    }
}

/// What the subscriptions of a session share.
pub(super) struct Context {
    pub feed: Feed,
    groups: Groups,
    caller: Caller,
    client: Client,
    live: Lane,
}

impl Context {
    pub fn new(
        feed: &Feed,
        groups: &Groups,
        caller: &Caller,
        client: &Client,
        live: mpsc::Sender<Notice>,
    ) -> Self {
        let (feed, groups, caller, client) = (feed.clone(), groups.clone(), caller.clone(), client.clone());
        Self { feed, groups, caller, client, live: Lane::new(live, PAGE_ROWS) }
    }
}

/// A place in a wave, whose history ends when the last seat is given up.
#[derive(Clone)]
pub(super) struct Seat {
    lane: Lane,
    gate: CancellationToken,
}

impl Seat {
    pub fn new(is_beside_others: bool) -> (Self, mpsc::Receiver<Notice>) {
        let (notices, history) = mpsc::channel(1);
        let page_rows = if is_beside_others { SHORT_PAGE_ROWS } else { PAGE_ROWS };
        (Self { lane: Lane::new(notices, page_rows), gate: CancellationToken::new() }, history)
    }

    /// Cancelling it lets the wave's subscriptions go live.
    pub fn gate(&self) -> CancellationToken {
        self.gate.clone()
    }
}

/// Dropping it ends the subscription.
pub(super) struct Member {
    settler: Arc<Mutex<Option<Settler>>>,
    _task: AbortOnDropHandle<()>,
}

impl Member {
    pub fn start(context: Arc<Context>, subscription: u64, wish: Result<Wish, Error>, seat: Seat) -> Self {
        let settler = Arc::<Mutex<_>>::default();
        let task = Task { context, subscription, lane: seat.lane, gate: seat.gate, settler: settler.clone() };
        Self { settler, _task: AbortOnDropHandle::new(tokio::spawn(task.run(wish))) }
    }

    pub fn settler(&self) -> Option<Settler> {
        self.settler.lock().expect(UNPOISONED).clone()
    }
}

struct Task {
    context: Arc<Context>,
    subscription: u64,
    lane: Lane,
    gate: CancellationToken,
    settler: Arc<Mutex<Option<Settler>>>,
}

enum Never {}

impl Task {
    async fn run(mut self, wish: Result<Wish, Error>) {
        let Err(error) = self.serve(wish).await;
        // A consumer stays in its group for as long as it has a settler.
        self.settler.lock().expect(UNPOISONED).take();
        self.lane.send(Notice::Ended { subscription: self.subscription, error }).await;
    }

    async fn serve(&mut self, wish: Result<Wish, Error>) -> Result<Never, Error> {
        let _call = self.context.client.claim(Resource::Calls, 1)?;
        match wish? {
            Wish::Follow { source, start, resolve_links } => {
                self.follow(|| source.compile(), start, resolve_links).await
            }
            Wish::Consume { group, options } => self.consume(group, options).await,
        }
    }

    async fn follow(
        &mut self,
        source: impl FnOnce() -> Result<Source, Error>,
        start: Start,
        resolve_links: bool,
    ) -> Result<Never, Error> {
        let (subscription, Context { feed, caller, client, .. }) = (self.subscription, &*self.context);
        let turn = self.lane.turns.acquire().await;
        // Boxed, or every idle subscription would keep the room that this needs.
        let mut feed = Box::pin(feed.subscribe(caller, source()?, start, resolve_links)).await?;
        drop(turn);
        if start == Start::End {
            self.lane.send(Notice::Page { subscription, entries: Vec::new(), next: feed.offset() }).await;
        }
        let mut sent_at = Instant::now();
        loop {
            let turns = self.lane.turns.clone();
            feed.set_page_rows(self.lane.page_rows);
            match feed.next_in_turn(Some(&turns)).await? {
                (Update::Page(page), _) if page.entries.is_empty() && sent_at.elapsed() < PROGRESS_PAUSE => {}
                (Update::Page(Page { entries, next, .. }), _turn) => {
                    // The transport counts only the page that it is sending, and every wave has more waiting.
                    let _page = client.claim(Resource::Bytes, entries.iter().map(Entry::weight).sum())?;
                    self.lane.send(Notice::Page { subscription, entries, next }).await;
                    sent_at = Instant::now();
                }
                (Update::CaughtUp, turn) => {
                    drop(turn);
                    self.lane = self.context.live.clone();
                    self.gate.cancelled().await;
                }
            }
        }
    }

    async fn consume(&mut self, group: GroupId, options: ConsumerOptions) -> Result<Never, Error> {
        let Context { groups, caller, live, .. } = &*self.context;
        let turn = self.lane.turns.acquire().await;
        let mut consumer = Box::pin(groups.join(caller, &group, options)).await?;
        drop(turn);
        *self.settler.lock().expect(UNPOISONED) = Some(consumer.settler());
        self.lane = live.clone();
        loop {
            let deliveries = consumer.next().await?;
            self.lane.send(Notice::Deliveries { subscription: self.subscription, deliveries }).await;
        }
    }
}
