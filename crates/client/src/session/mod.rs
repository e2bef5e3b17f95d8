//! Sessions, whose set of subscriptions can change, and `follow` and `consume`, which are sessions with just one.

mod delivery;
mod driver;
mod set;
mod subscription;

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::{fmt, vec};

use futures_util::{Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};

pub use self::delivery::{Delivery, Verdict, Verdicts};
use self::driver::{Command, Driver};
pub use self::subscription::{Consume, Follow, Subscription, SubscriptionId};
use crate::{Client, Entry, Error, ErrorKind, Result, Results};

/// What a session has to tell.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update {
    /// The next entry of a [`Follow`].
    Entry(SubscriptionId, Entry),
    /// A follower has had all that lies before this offset, so it can start there next time. It comes only
    /// [on request](Follow::with_progress), when the server has passed over events, as a filter does.
    Progress(SubscriptionId, u64),
    /// An event for a [`Consume`].
    Delivery(SubscriptionId, Delivery),
    /// A follower has had every event that was acknowledged before it was added, or a consumer has joined
    /// its group. It comes again after each interruption.
    CaughtUp(SubscriptionId),
    /// The subscription cannot go on, and is removed. The others are not affected.
    Ended(SubscriptionId, Error),
    /// The server has ended the subscription for a temporary reason, as when its group is changed or full.
    /// The session adds it again by itself, with backoff.
    Suspended(SubscriptionId, Error),
    /// The connection is lost. The session connects again by itself, for as long as it takes.
    Interrupted(Error),
}

/// Any mix of streams, filters, indexes and groups on one call. It is a stream of [`Update`]s, which ends
/// only after an error that connecting again would not mend.
///
/// It can be read as slowly as you like. Dropping it sends the verdicts given so far, if the runtime keeps running.
pub struct Session {
    subscriptions: Subscriptions,
    batches: mpsc::Receiver<Result<UpdateBatch>>,
    batch: UpdateBatch,
}

/// Changes a [`Session`]'s set of subscriptions, from any task.
#[derive(Clone)]
pub struct Subscriptions {
    commands: mpsc::UnboundedSender<Command>,
    active: ActiveSubscriptions,
}

/// The subscriptions whose updates are still wanted, each with its generation.
///
/// A consumer's generation goes up whenever it loses its place in its group. The deliveries of an earlier
/// generation are dropped, since the group has given them to other consumers.
#[derive(Clone, Default)]
struct ActiveSubscriptions(Arc<Mutex<Generations>>);

#[derive(Default)]
struct Generations {
    added: u64,
    current: HashMap<SubscriptionId, u64>,
    wanting_progress: HashSet<SubscriptionId>,
}

impl Generations {
    /// False if it was not there.
    fn remove(&mut self, id: SubscriptionId) -> bool {
        self.wanting_progress.remove(&id);
        self.current.remove(&id).is_some()
    }
}

impl ActiveSubscriptions {
    fn lock(&self) -> MutexGuard<'_, Generations> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

/// The updates from one response. Its deliveries belong to `generation`.
#[derive(Default)]
struct UpdateBatch {
    generation: u64,
    updates: vec::IntoIter<Update>,
}

impl Client {
    /// A session with no subscriptions yet. It must be called within a Tokio runtime.
    pub fn session(&self) -> Session {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (outbox, batches) = mpsc::channel(1);
        let subscriptions = Subscriptions { commands, active: ActiveSubscriptions::default() };
        tokio::spawn(Driver::new(self.clone(), subscriptions.clone(), inbox, outbox).run());
        Session { subscriptions, batches, batch: UpdateBatch::default() }
    }

    /// Every event of one source, once and in order, through its history and on as events are stored.
    pub fn follow(&self, follow: impl Into<Follow>) -> Results<Entry> {
        let mut session = self.session();
        session.add(follow.into());
        Box::pin(async_stream::try_stream! {
            while let Some(update) = session.next().await {
                match update? {
                    Update::Entry(_, entry) => yield entry,
                    Update::Ended(_, error) => Err(error)?,
                    _ => {}
                }
            }
        })
    }

    /// Joins one group.
    pub fn consume(&self, consume: Consume) -> Consumer {
        let session = self.session();
        session.add(consume);
        Consumer { session, has_ended: false }
    }
}

impl Session {
    /// See [`Subscriptions::add`].
    pub fn add(&self, subscription: impl Into<Subscription>) -> SubscriptionId {
        self.subscriptions.add(subscription)
    }

    /// See [`Subscriptions::remove`].
    pub fn remove(&self, id: SubscriptionId) {
        self.subscriptions.remove(id);
    }

    /// A handle for other tasks.
    pub fn subscriptions(&self) -> Subscriptions {
        self.subscriptions.clone()
    }

    /// Waits until the server has every verdict given so far, and leaves the groups in good order: what is
    /// unsettled goes to other consumers, and counts no retry. It fails if verdicts may have been lost.
    pub async fn close(self) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        _ = self.subscriptions.commands.send(Command::Close(reply));
        outcome
            .await
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Unavailable, "the session had already ended")))
    }
}

impl Stream for Session {
    type Item = Result<Update>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let Some(update) = self.batch.updates.next() else {
                let Some(batch) = ready!(self.batches.poll_recv(context)) else { return Poll::Ready(None) };
                self.batch = batch?;
                continue;
            };
            let mut active = self.subscriptions.active.lock();
            let is_wanted = match &update {
                Update::Entry(id, _)
                | Update::Progress(id, _)
                | Update::CaughtUp(id)
                | Update::Suspended(id, _) => active.current.contains_key(id),
                Update::Delivery(id, _) => active.current.get(id) == Some(&self.batch.generation),
                Update::Ended(id, _) => active.remove(*id),
                Update::Interrupted(_) => true,
            };
            if is_wanted {
                return Poll::Ready(Some(Ok(update)));
            }
        }
    }
}

impl Subscriptions {
    /// Adds a subscription, without waiting. Its history delays no other subscription's live events.
    pub fn add(&self, subscription: impl Into<Subscription>) -> SubscriptionId {
        self.add_all([subscription])[0]
    }

    /// Adds many at once, which costs less. Subscriptions that are added together are called a *wave*: each
    /// waits for the history of the others before it goes live.
    pub fn add_all(
        &self,
        subscriptions: impl IntoIterator<Item = impl Into<Subscription>>,
    ) -> Vec<SubscriptionId> {
        let subscriptions: Vec<Subscription> = subscriptions.into_iter().map(Into::into).collect();
        let mut active = self.active.lock();
        let ids: Vec<_> = (active.added..).take(subscriptions.len()).map(SubscriptionId).collect();
        active.added += ids.len() as u64;
        active.current.extend(ids.iter().map(|&id| (id, 0)));
        let wanting = ids.iter().zip(&subscriptions).filter(|(_, subscription)| subscription.wants_progress);
        active.wanting_progress.extend(wanting.map(|(&id, _)| id));
        _ = self.commands.send(Command::Add(ids.iter().copied().zip(subscriptions).collect()));
        ids
    }

    /// The session yields nothing more for this subscription. A consumer leaves its group cleanly, and its later
    /// verdicts are ignored.
    pub fn remove(&self, id: SubscriptionId) {
        self.active.lock().remove(id);
        _ = self.commands.send(Command::Remove(id));
    }
}

/// One consumer of one group: a stream of its [`Delivery`]s, which outlasts outages as a [`Session`] does.
#[derive(Debug)]
pub struct Consumer {
    session: Session,
    has_ended: bool,
}

impl Consumer {
    /// See [`Session::close`].
    pub async fn close(self) -> Result<()> {
        self.session.close().await
    }
}

impl Stream for Consumer {
    type Item = Result<Delivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !self.has_ended {
            match ready!(self.session.poll_next_unpin(context)?) {
                Some(Update::Delivery(_, delivery)) => return Poll::Ready(Some(Ok(delivery))),
                Some(Update::Ended(_, error)) => {
                    self.has_ended = true;
                    return Poll::Ready(Some(Err(error)));
                }
                Some(_) => {}
                None => break,
            }
        }
        Poll::Ready(None)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.subscriptions).finish()
    }
}

impl fmt::Debug for Subscriptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriptions").field("count", &self.active.lock().current.len()).finish()
    }
}
