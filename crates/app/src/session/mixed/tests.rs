use tokio::time::{sleep, timeout};

use super::*;
use crate::groups::rig::{Rig, SOURCE};
use crate::testing::{ANYONE, Fault, fill};
use crate::{ClientLimits, Clients, SessionSettings};

/// The clock is paused, so this passes as soon as every task is idle.
const A_WHILE: Duration = Duration::from_secs(5);

struct Peer {
    requests: mpsc::UnboundedSender<Request>,
    session: Session<Error>,
}

impl Peer {
    async fn of(rig: &Rig) -> Self {
        let (client, _) = Clients::new(ClientLimits::default()).connect([127, 0, 0, 1].into()).unwrap();
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let inbox = stream::poll_fn(move |context| inbox.poll_recv(context)).map(Ok);
        let sessions = Sessions::new(rig.log.feed.clone(), SessionSettings::default());
        let mut peer =
            Self { requests, session: sessions.open_mixed(&rig.groups, ANYONE, &client, inbox).unwrap() };
        assert!(matches!(peer.notice().await, Some(Notice::Started { .. })));
        peer
    }

    async fn follow(&mut self, ids: std::ops::Range<u64>) -> Wave {
        let source = || Wanted::Named(Source::named(SOURCE).unwrap());
        let wish = || Wish::Follow { source: source(), start: Start::BEGINNING, resolve_links: false };
        let mutate = Mutate { id: 1, adds: ids.map(|id| (id, Ok(wish()))).collect(), removes: Vec::new() };
        self.send(Request::Mutate(mutate));
        self.session.waves.next().await.unwrap()
    }

    fn send(&self, request: Request) {
        assert!(self.requests.send(request).is_ok());
    }

    async fn notice(&mut self) -> Option<Notice> {
        timeout(A_WHILE, self.session.notices.next()).await.ok().map(|notice| notice.unwrap().unwrap())
    }
}

fn offsets(notice: Option<Notice>) -> Vec<u64> {
    let Some(Notice::Page { entries, .. }) = notice else { panic!("{notice:?}") };
    entries.iter().map(|entry| entry.offset.0).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_of_a_wave_goes_live_before_its_history_is_delivered() {
    let rig = Rig::with(2).await;
    let mut peer = Peer::of(&rig).await;
    let mut wave = peer.follow(0..1).await;
    assert_eq!(offsets(wave.next().await), [0, 1]);
    assert_eq!(wave.next().await, None);
    rig.append(1).await;
    assert_eq!(peer.notice().await, None);

    wave.delivered();
    assert_eq!(peer.notice().await, Some(Notice::CaughtUp { mutate_id: 1 }));
    assert_eq!(offsets(peer.notice().await), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_wave_has_short_pages_only_beside_other_subscriptions() {
    let rig = Rig::with(100).await;
    let mut peer = Peer::of(&rig).await;
    let mut alone = peer.follow(0..1).await;
    assert_eq!(offsets(alone.next().await), Vec::from_iter(0..100));
    assert_eq!(alone.next().await, None);
    alone.delivered();
    assert_eq!(peer.notice().await, Some(Notice::CaughtUp { mutate_id: 1 }));

    let (mut beside, short) = (peer.follow(1..2).await, member::SHORT_PAGE_ROWS.into());
    assert_eq!(offsets(beside.next().await), Vec::from_iter(0..short));
    assert_eq!(offsets(beside.next().await), Vec::from_iter(short..100));
    assert_eq!(beside.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_wave_that_loses_its_subscriptions_is_complete_only_once_it_is_delivered() {
    let rig = Rig::with(2).await;
    let mut peer = Peer::of(&rig).await;
    let mut wave = peer.follow(0..1).await;
    peer.send(Request::Mutate(Mutate { id: 0, adds: Vec::new(), removes: vec![0] }));
    assert_eq!(peer.notice().await, None);
    while wave.next().await.is_some() {}
    wave.delivered();
    assert_eq!(peer.notice().await, Some(Notice::CaughtUp { mutate_id: 1 }));
}

#[tokio::test(start_paused = true)]
async fn a_history_that_nobody_takes_holds_a_few_pages_and_no_pong() {
    let rig = Rig::with(1).await;
    let mut peer = Peer::of(&rig).await;
    let scans = rig.storage.database.calls("scan");
    let mut wave = peer.follow(0..100).await;
    peer.send(Request::Ping(7));
    assert_eq!(peer.notice().await, Some(Notice::Pong(7)));
    sleep(A_WHILE).await;
    // One page is in the channel, and four have their turn.
    assert_eq!(rig.storage.database.calls("scan") - scans, 5);

    for _ in 0..100 {
        assert_eq!(offsets(wave.next().await), [0]);
    }
    assert_eq!(wave.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn an_outage_delays_a_subscription_and_a_refusal_ends_it_alone() {
    let rig = Rig::with(1).await;
    let mut peer = Peer::of(&rig).await;
    rig.storage.database.inject("scan", [Fault::Refused, Fault::Unavailable, Fault::Unavailable]);
    let mut wave = peer.follow(0..2).await;
    assert!(matches!(wave.next().await, Some(Notice::Ended { error: Error::Store(_), .. })));
    assert_eq!(offsets(wave.next().await), [0]);
    assert_eq!(wave.next().await, None);
    wave.delivered();
    assert_eq!(peer.notice().await, Some(Notice::CaughtUp { mutate_id: 1 }));
    fill(&rig.log, SOURCE, 1).await;
    assert_eq!(offsets(peer.notice().await), [1]);
    assert_eq!(peer.notice().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_history_does_not_end_when_its_session_does() {
    let rig = Rig::with(1).await;
    let mut peer = Peer::of(&rig).await;
    let mut wave = peer.follow(0..100).await;
    drop(peer);
    assert!(timeout(A_WHILE, async { while wave.next().await.is_some() {} }).await.is_err());
}
