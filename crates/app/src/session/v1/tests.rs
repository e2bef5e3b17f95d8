use leat_domain::session::{self, Ending, Mutate};
use tokio::time::{sleep, timeout};

use super::*;
use crate::groups::rig::{Rig, SOURCE, group};
use crate::testing::{ANYONE, Fault, append, fill, new_event, squeeze};
use crate::{ClientLimits, Clients, Holder, SessionSettings};

/// The clock is paused, so this passes as soon as every task is idle.
const A_WHILE: Duration = Duration::from_secs(5);

struct TestClient {
    requests: mpsc::UnboundedSender<Request>,
    session: Session<Error>,
}

impl TestClient {
    async fn of(rig: &Rig) -> Self {
        let (client, _) = Clients::new(ClientLimits::default()).connect([127, 0, 0, 1].into()).unwrap();
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let inbox = stream::poll_fn(move |context| inbox.poll_recv(context)).map(Ok);
        let sessions = Sessions::new(rig.node.feed.clone(), SessionSettings::default());
        let session = sessions.open_v1(&rig.groups, ANYONE, &client, inbox).unwrap();
        let mut client = Self { requests, session };
        assert!(matches!(client.response().await, Some(Response::Started { .. })));
        client
    }

    async fn follow(&mut self, ids: std::ops::Range<u64>) -> Wave {
        let source = || SourceSpec::Named(Source::named(SOURCE).unwrap());
        let spec =
            || SubscriptionSpec::Follow { source: source(), start: Start::BEGINNING, resolve_links: false };
        self.mutate(1, ids.map(|id| Add { id: SubscriptionId(id), spec: Ok(spec()) }).collect(), []);
        self.session.waves.next().await.unwrap()
    }

    fn mutate(&self, id: u64, adds: Vec<Add>, removes: impl IntoIterator<Item = u64>) {
        let removes = removes.into_iter().map(SubscriptionId).collect();
        self.send(session::Request::Mutate(Mutate { id, adds, removes, history_only: false }));
    }

    fn send(&self, request: session::Request<SubscriptionId>) {
        assert!(self.requests.send(Input::Control(request)).is_ok());
    }

    async fn response(&mut self) -> Option<Response> {
        timeout(A_WHILE, self.session.responses.next()).await.ok().map(|response| response.unwrap().unwrap())
    }
}

fn offsets(response: Option<Response>) -> Vec<u64> {
    let Some(Response::Page { entries, .. }) = response else { panic!("{response:?}") };
    entries.iter().map(|entry| entry.offset.0).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_of_a_wave_goes_live_before_its_history_is_delivered() {
    let rig = Rig::with(2).await;
    let mut client = TestClient::of(&rig).await;
    let mut wave = client.follow(0..1).await;
    assert_eq!(offsets(wave.next().await), [0, 1]);
    assert_eq!(wave.next().await, None);
    rig.append(1).await;
    assert_eq!(client.response().await, None);

    wave.delivered();
    assert_eq!(client.response().await, Some(Response::CaughtUp { mutate_id: 1 }));
    assert_eq!(offsets(client.response().await), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_wave_has_short_pages_only_beside_other_subscriptions() {
    let rig = Rig::with(100).await;
    let mut client = TestClient::of(&rig).await;
    let mut alone = client.follow(0..1).await;
    assert_eq!(offsets(alone.next().await), Vec::from_iter(0..100));
    assert_eq!(alone.next().await, None);
    alone.delivered();
    assert_eq!(client.response().await, Some(Response::CaughtUp { mutate_id: 1 }));

    let (mut beside, short) = (client.follow(1..2).await, delivery::SHORT_PAGE_ROWS.into());
    assert_eq!(offsets(beside.next().await), Vec::from_iter(0..short));
    assert_eq!(offsets(beside.next().await), Vec::from_iter(short..100));
    assert_eq!(beside.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_wave_that_loses_its_subscriptions_is_complete_only_once_it_is_delivered() {
    let rig = Rig::with(2).await;
    let mut client = TestClient::of(&rig).await;
    let mut wave = client.follow(0..1).await;
    client.mutate(0, Vec::new(), [0]);
    assert_eq!(client.response().await, None);
    while wave.next().await.is_some() {}
    wave.delivered();
    assert_eq!(client.response().await, Some(Response::CaughtUp { mutate_id: 1 }));
}

#[tokio::test(start_paused = true)]
async fn a_history_that_nobody_takes_holds_a_few_pages_and_no_pong() {
    let rig = Rig::with(1).await;
    let mut client = TestClient::of(&rig).await;
    let scans = rig.storage.database.calls("scan");
    let mut wave = client.follow(0..100).await;
    client.send(session::Request::Ping(7));
    assert_eq!(client.response().await, Some(Response::Pong(7)));
    sleep(A_WHILE).await;
    assert_eq!(rig.storage.database.calls("scan") - scans, 4);

    for _ in 0..100 {
        assert_eq!(offsets(wave.next().await), [0]);
    }
    assert_eq!(wave.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_history_gives_its_events_back_and_has_each_once_in_the_end() {
    let rig = Rig::with(400).await;
    let mut client = TestClient::of(&rig).await;
    let mut wave = client.follow(0..6).await;
    let mut received = vec![Vec::new(); 6];
    squeeze(&rig.node).await;
    while let Some(response) = timeout(A_WHILE, wave.next()).await.unwrap() {
        let Response::Page { subscription, .. } = response else { panic!("{response:?}") };
        received[subscription as usize].extend(offsets(Some(response)));
        // A client that says nothing for long is taken for dead.
        client.send(session::Request::Ping(1));
        squeeze(&rig.node).await;
    }
    assert_eq!(received, vec![Vec::from_iter(0..400); 6]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_consumer_gives_its_payloads_back_and_gets_them_in_the_end() {
    let rig = Rig::with(0).await;
    let data = format!("\"{}\"", "x".repeat(2_000));
    append(&rig.node, SOURCE, vec![new_event(data.clone()), new_event(data.clone())]).await.unwrap();
    let rig = Rig::on(&rig.storage).await;
    let mut client = TestClient::of(&rig).await;
    let spec =
        SubscriptionSpec::Consume { group: group(), options: ConsumerOptions { window: 10, name: None } };
    client.mutate(1, vec![Add { id: SubscriptionId(0), spec: Ok(spec) }], []);
    sleep(A_WHILE).await;
    assert!(rig.node.log.memory().used(Holder::Pages) > 0);
    squeeze(&rig.node).await;
    let Some(Response::Deliveries { deliveries, .. }) = client.response().await else { panic!() };
    let received =
        deliveries.iter().map(|delivery| (delivery.entry.offset.0, delivery.entry.event.data.clone()));
    assert!(received.eq([(0, data.clone().into()), (1, data.into())]));
}

#[tokio::test(start_paused = true)]
async fn an_outage_delays_a_subscription_and_a_refusal_ends_it_alone() {
    let rig = Rig::with(1).await;
    let mut client = TestClient::of(&rig).await;
    rig.storage.database.inject("scan", [Fault::Refused, Fault::Unavailable, Fault::Unavailable]);
    let mut wave = client.follow(0..2).await;
    assert!(matches!(wave.next().await, Some(Response::Ended { error: Error::Store(_), .. })));
    assert_eq!(offsets(wave.next().await), [0]);
    assert_eq!(wave.next().await, None);
    wave.delivered();
    assert_eq!(client.response().await, Some(Response::CaughtUp { mutate_id: 1 }));
    fill(&rig.node, SOURCE, 1).await;
    assert_eq!(offsets(client.response().await), [1]);
    assert_eq!(client.response().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_history_does_not_end_when_its_session_does() {
    let rig = Rig::with(1).await;
    let mut client = TestClient::of(&rig).await;
    let mut wave = client.follow(0..100).await;
    drop(client);
    assert!(timeout(A_WHILE, async { while wave.next().await.is_some() {} }).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_mutate_that_is_applied_off_the_async_threads_is_served_like_any_other() {
    let rig = Rig::with(1).await;
    let mut client = TestClient::of(&rig).await;
    let mut wave = client.follow(0..600).await;
    for _ in 0..600 {
        assert_eq!(offsets(wave.next().await), [0]);
    }
    assert_eq!(wave.next().await, None);
    wave.delivered();
    assert_eq!(client.response().await, Some(Response::CaughtUp { mutate_id: 1 }));

    client.mutate(2, Vec::new(), 1..600);
    assert_eq!(client.response().await, Some(Response::CaughtUp { mutate_id: 2 }));
    rig.append(1).await;
    assert_eq!(offsets(client.response().await), [1]);
    assert_eq!(client.response().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_refused_mutate_ends_the_responses_with_its_cause() {
    let rig = Rig::with(1).await;
    let mut client = TestClient::of(&rig).await;
    let _wave = client.follow(0..1).await;
    client.mutate(1, Vec::new(), []);
    let error = client.session.responses.next().await.unwrap().unwrap_err();
    assert!(matches!(&error, Error::Session(Ending::Invalid(cause)) if cause.contains("in use")), "{error}");
    assert_eq!(client.session.responses.next().await, None);
}
