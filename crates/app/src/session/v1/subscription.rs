//! One subscription of a `leat.v1` session: first in its wave, then live.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leat_domain::group::{Delivery, GroupId, Verdict};
use leat_domain::{EventId, Start};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::delivery::GoLive;
use super::output::{GivenBack, Output};
use super::{Add, Response, SourceSpec, SubscriptionSpec};
use crate::{Caller, Client, ConsumerOptions, Error, Feed, Groups, Log, Page, Resource, Settler, Update};

/// A filter that admits nothing reports how far it has come no more often than this.
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
const UNPOISONED: &str = "nothing panics while it holds the settler";

/// What the subscriptions of a session share.
pub(super) struct Shared {
    pub feed: Feed,
    pub groups: Groups,
    pub caller: Caller,
    pub client: Client,
    pub live: Output,
}

/// Dropping it ends the subscription.
pub struct SubscriptionHandle {
    settler: Arc<Mutex<Option<Settler>>>,
    _task: AbortOnDropHandle<()>,
}

impl SubscriptionHandle {
    pub(super) fn start(shared: Arc<Shared>, add: Add, output: Output, go_live: GoLive) -> Self {
        let settler = Arc::<Mutex<_>>::default();
        let tasks = shared.feed.log().tasks().clone();
        let task = Task { shared, subscription: add.id.0, output, go_live, settler: settler.clone() };
        Self { settler, _task: tasks.spawn_for_call("subscription", task.run(add.spec)) }
    }

    /// Does nothing unless the subscription is a consumer that has joined its group.
    pub(super) async fn settle(&self, ids: Vec<EventId>, verdict: Verdict) {
        let settler = self.settler.lock().expect(UNPOISONED).clone();
        if let Some(settler) = settler {
            settler.settle(ids, verdict).await;
        }
    }
}

struct Task {
    shared: Arc<Shared>,
    subscription: u64,
    /// The wave's output at first, then the session's live output.
    output: Output,
    go_live: GoLive,
    settler: Arc<Mutex<Option<Settler>>>,
}

impl Task {
    async fn run(mut self, spec: Result<SubscriptionSpec, Error>) {
        let Err(error) = self.serve(spec).await;
        // A consumer stays in its group for as long as it has a settler.
        self.settler.lock().expect(UNPOISONED).take();
        self.send(Response::Ended { subscription: self.subscription, error }).await;
    }

    fn send(&self, response: Response) -> impl Future<Output = Option<GivenBack>> {
        self.output.send(self.shared.feed.log().memory(), response)
    }

    async fn serve(&mut self, spec: Result<SubscriptionSpec, Error>) -> Result<Infallible, Error> {
        let _call = self.shared.client.reserve(Resource::Calls, 1)?;
        match spec? {
            SubscriptionSpec::Follow { source, start, resolve_links } => {
                self.follow(source, start, resolve_links).await
            }
            SubscriptionSpec::Consume { group, options } => self.consume(group, options).await,
        }
    }

    async fn follow(
        &mut self,
        source: SourceSpec,
        start: Start,
        resolve_links: bool,
    ) -> Result<Infallible, Error> {
        let subscription = self.subscription;
        let Shared { feed, caller, live, .. } = &*self.shared;
        let turn = self.output.turns.acquire().await;
        // Boxed, because this large future would otherwise be a part of every idle subscription's task.
        let mut reader = Box::pin(feed.subscribe(caller, source.compile()?, start, resolve_links)).await?;
        drop(turn);
        if start == Start::End {
            self.send(Response::Page { subscription, entries: Vec::new(), next: reader.offset() }).await;
        }
        let mut sent_at = Instant::now();
        loop {
            let turns = self.output.turns.clone();
            reader.set_page_rows(self.output.page_rows);
            match reader.next_in_turn(Some(&turns)).await? {
                (Update::Page(page), _) if page.entries.is_empty() && sent_at.elapsed() < PROGRESS_PAUSE => {}
                (Update::Page(page), _turn) => {
                    let mut given_back = None;
                    for piece in reader.pieces(page) {
                        given_back = self.send(page_response(feed.log(), subscription, piece)).await;
                        if given_back.is_some() {
                            break;
                        }
                    }
                    if let Some(GivenBack::Page(offset)) = given_back {
                        reader.go_back_to(offset);
                    }
                    sent_at = Instant::now();
                }
                (Update::CaughtUp, turn) => {
                    drop(turn);
                    self.output = live.clone();
                    self.go_live.signalled().await;
                }
            }
        }
    }

    async fn consume(&mut self, group: GroupId, options: ConsumerOptions) -> Result<Infallible, Error> {
        let Shared { feed, groups, caller, live, .. } = &*self.shared;
        let turn = self.output.turns.acquire().await;
        let mut consumer = Box::pin(groups.join(caller, &group, options)).await?;
        drop(turn);
        *self.settler.lock().expect(UNPOISONED) = Some(consumer.settler());
        self.output = live.clone();
        loop {
            let response = deliveries_response(feed.log(), self.subscription, consumer.next().await?);
            if let Some(GivenBack::Deliveries(deliveries)) = self.send(response).await {
                consumer.put_back(deliveries);
            }
        }
    }
}

/// A large event is always alone in its piece.
fn page_response(log: &Log, subscription: u64, Page { mut entries, next, .. }: Page) -> Response {
    if let [entry] = &mut entries[..]
        && let Some(payload) = log.take_large_payload(entry)
    {
        return Response::Large {
            subscription,
            entry: entry.clone(),
            payload,
            retry_count: 0,
            next: Some(next),
        };
    }
    Response::Page { subscription, entries, next }
}

fn deliveries_response(log: &Log, subscription: u64, mut deliveries: Vec<Delivery>) -> Response {
    if let [Delivery { entry, retry_count, .. }] = &mut deliveries[..]
        && let Some(payload) = log.take_large_payload(entry)
    {
        return Response::Large {
            subscription,
            entry: entry.clone(),
            payload,
            retry_count: *retry_count,
            next: None,
        };
    }
    Response::Deliveries { subscription, deliveries }
}
