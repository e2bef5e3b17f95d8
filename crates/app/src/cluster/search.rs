//! Finding a role's owner, and calling it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use leat_domain::cluster::{NodeId, Role};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{Answer, Cluster, Reply, Request};
use crate::Error;
use crate::ports::{Link, Member, Peers, StoreError};

/// Long enough for a dead owner's lease to lapse and a successor to take over, twice.
const SEARCH_MAX: Duration = Duration::from_secs(10);
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// Above the time that any service allows a call, so only a broken node meets it.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(180);

pub(crate) enum Place {
    Here,
    There(Peer),
}

/// The tries of one call. Only the node at which a call arrives searches, so no call can go round in a loop.
pub(crate) struct Search {
    cluster: Cluster,
    role: Role,
    /// From the first miss on, with the latest cause.
    missing: Option<(Instant, String)>,
    pause: Duration,
    news: watch::Receiver<()>,
}

impl Cluster {
    pub(crate) fn search(&self, role: Role) -> Search {
        Search { cluster: self.clone(), role, missing: None, pause: PAUSE_MIN, news: self.0.news.subscribe() }
    }

    async fn peer(&self, node: NodeId) -> Result<Option<Peer>, StoreError> {
        if !self.state().others.contains_key(&node) {
            self.refresh_roster().await?;
        }
        let peers = self.0.peers.clone();
        let state = self.state();
        Ok(state.others.get(&node).map(|listed| Peer {
            peers,
            member: listed.member.clone(),
            gone: listed.gone.clone(),
            is_unreachable: listed.is_unreachable.clone(),
        }))
    }
}

impl Search {
    /// Where to try next. After a miss, it first pauses.
    pub async fn next(&mut self) -> Result<Place, Error> {
        loop {
            if let Some((since, cause)) = &self.missing {
                if since.elapsed() > SEARCH_MAX {
                    return Err(Error::NoOwner(format!("the {}: {cause}", self.role)));
                }
                _ = timeout(self.pause, self.news.changed()).await;
                self.pause = PAUSE_MAX.min(2 * self.pause);
            }
            match self.look().await? {
                Some(place) => return Ok(place),
                None => self.miss("no node has taken it on"),
            }
        }
    }

    /// Whether the try did nothing, because it went to the wrong node.
    pub fn has_missed<T>(&mut self, outcome: &Result<T, Error>) -> bool {
        match outcome {
            Err(Error::NoOwner(cause)) => self.miss(cause),
            Err(error) if error.is_fenced() => self.miss(&error.to_string()),
            _ => return false,
        }
        true
    }

    /// As [`Self::has_missed`], for a call that does no harm if it is made twice.
    pub fn should_repeat<T>(&mut self, outcome: &Result<T, Error>) -> bool {
        if let Err(Error::Unanswered(cause)) = outcome {
            self.miss(cause);
            return true;
        }
        self.has_missed(outcome)
    }

    fn miss(&mut self, cause: &str) {
        self.cluster.state().owners.remove(&self.role);
        self.missing =
            Some((self.missing.take().map_or_else(Instant::now, |(since, _)| since), cause.to_owned()));
    }

    /// Where the role is now, as far as this node knows.
    pub async fn look(&self) -> Result<Option<Place>, Error> {
        let (cluster, role) = (&self.cluster, &self.role);
        if cluster.0.leaving.is_cancelled() {
            return Err(Error::ShuttingDown);
        } else if cluster.holds(role) {
            return Ok(Some(Place::Here));
        }
        let known = cluster.state().owners.get(role).copied();
        let owner = match known {
            Some(owner) => Some(owner),
            None => cluster.0.store.owner(role).await?,
        };
        let node = match (owner.filter(|&owner| owner != cluster.id()), cluster.home(role)) {
            (Some(owner), None) => *cluster.state().owners.entry(role.clone()).insert_entry(owner).get(),
            (Some(owner), Some(_)) => owner,
            // A group is claimed by its first call. If its home has failed to, any node is better than none.
            (None, Some(home)) if owner.is_none() && home != cluster.id() && self.missing.is_none() => home,
            (None, Some(_)) => return Ok(Some(Place::Here)),
            (None, None) => {
                cluster.0.vacancies.notify_waiters();
                return Ok(None);
            }
        };
        Ok(cluster.peer(node).await?.map(Place::There))
    }
}

/// Another node.
pub(crate) struct Peer {
    peers: Arc<dyn Peers>,
    member: Arc<Member>,
    gone: CancellationToken,
    is_unreachable: Arc<AtomicBool>,
}

impl Peer {
    /// Dropping this withdraws the request, so it lasts no longer than its caller's deadline.
    pub async fn ask(&self, request: Request) -> Answer {
        self.open(request).await.map(|(reply, _)| reply)
    }

    /// For a call that goes on after its first answer.
    pub async fn open(&self, request: Request) -> Result<(Reply, Link<Request, Answer>), Error> {
        let unreachable = |cause: &str| {
            let address = &self.member.address;
            Error::NoOwner(format!("its node cannot be reached on UDP at {address} ({cause})"))
        };
        let link = self.gone.run_until_cancelled(self.peers.call(&self.member)).await;
        let link = link.ok_or_else(|| unreachable("it has gone"))?;
        if let (false, Err(error)) = (self.is_unreachable.swap(link.is_err(), Relaxed), &link) {
            let address = &self.member.address;
            tracing::warn!(address, %error, "a node cannot be reached on UDP, so calls for its roles fail; check its --advertise");
        }
        let mut link = link.map_err(|error| unreachable(&error.0))?;
        link.outgoing
            .send(request.within(&Span::current()))
            .await
            .map_err(|_| unreachable("the connection was lost"))?;
        match timeout(ANSWER_WAIT_MAX, self.next_answer(&mut link.incoming)).await {
            Ok(Some(answer)) => Ok((answer?, link)),
            Ok(None) | Err(_) => Err(self.unanswered()),
        }
    }

    /// `None` once the call has ended or the node has gone. Cancel-safe.
    pub async fn next_answer(&self, incoming: &mut tokio::sync::mpsc::Receiver<Answer>) -> Option<Answer> {
        tokio::select! {
            biased;
            answer = incoming.recv() => answer,
            () = self.gone.cancelled() => None,
        }
    }

    pub fn unanswered(&self) -> Error {
        Error::Unanswered(format!("the node at {} did not answer", self.member.address))
    }
}
