//! What the client does when a link goes silent, an answer is lost, or the server restarts.

use std::collections::{BTreeSet, HashMap};

use futures_util::stream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::*;

on_both_transports!(
    a_session_outlasts_a_silent_link_with_no_gap_and_no_repeat,
    a_session_outlasts_restarts,
    an_append_whose_answer_is_lost_is_stored_once,
    batches_whose_answers_are_lost_are_stored_once_and_in_order,
    a_change_that_is_unsafe_to_repeat_says_that_it_may_have_applied,
    a_read_goes_on_from_where_its_link_was_lost,
    an_address_that_fails_gives_way_to_the_next,
    a_call_that_reached_no_server_says_so,
    closing_reports_verdicts_that_may_be_lost,
);

/// Short, so that silence is noticed soon. A busy machine can cause an interruption more, which does no harm.
const KEEPALIVE: Duration = Duration::from_secs(1);

fn impatient(leat: &Leat, addresses: &[SocketAddr]) -> ClientBuilder {
    let urls = Vec::from_iter(addresses.iter().map(|&address| leat.transport.url(address))).join(",");
    Client::builder(&urls).keepalive(KEEPALIVE).timeout(Duration::from_secs(90))
}

/// A client behind a proxy, with a link that has been used.
async fn proxied(leat: &Leat) -> (Proxy, Client) {
    let proxy = leat.proxy().await;
    let client = impatient(leat, &[proxy.address()]).build().unwrap();
    client.indexes().await.unwrap();
    (proxy, client)
}

/// Followers of every kind and a consumer, all of the stream `a`.
struct Watch {
    session: Session,
    next: HashMap<SubscriptionId, u64>,
    delivered: BTreeSet<u64>,
    interruptions: usize,
}

impl Watch {
    /// The stream must have one event, which the follower that starts at the end is not to get.
    async fn start(leat: &Leat, client: &Client) -> Self {
        leat.client.index("all").create(IndexDefinition::new().filter("rec => true")).await.unwrap();
        leat.client.group("a", "g").create(NewGroup::new()).await.unwrap();
        let mut session = client.session();
        let from_end = session.add(Follow::new("a").start(Start::End));
        while !matches!(next(&mut session).await, Update::CaughtUp(_)) {}
        let filter = Source::filtered(Filter::prefixes(FilterField::Stream, ["a"]));
        let ids =
            session.subscriptions().add_all(["a".into(), filter, Source::index("all")].map(Follow::new));
        session.add(Consume::new("a", "g"));
        let next = ids.into_iter().map(|id| (id, 0)).chain([(from_end, 1)]).collect();
        Self { session, next, delivered: BTreeSet::new(), interruptions: 0 }
    }

    async fn step(&mut self) {
        match next(&mut self.session).await {
            Update::Entry(id, Entry { event, .. }) => {
                assert_eq!(self.next.insert(id, event.revision + 1), Some(event.revision), "{id:?}");
            }
            Update::Delivery(_, delivery) => {
                self.delivered.insert(delivery.entry.offset);
                delivery.ack();
            }
            Update::Interrupted(_) => self.interruptions += 1,
            Update::Ended(_, error) => panic!("{error}"),
            _ => {}
        }
    }

    async fn until_all_have(&mut self, count: u64) {
        while self.next.values().any(|&next| next < count) || (self.delivered.len() as u64) < count {
            self.step().await;
        }
    }

    async fn until_interrupted(&mut self) {
        let before = self.interruptions;
        while self.interruptions == before {
            self.step().await;
        }
    }
}

async fn a_session_outlasts_a_silent_link_with_no_gap_and_no_repeat(leat: &mut Leat) {
    leat.append("a", 1).await;
    let (proxy, client) = proxied(leat).await;
    let mut watch = Watch::start(leat, &client).await;
    watch.until_all_have(1).await;
    proxy.go_silent();
    leat.append("a", 2_999).await;
    watch.until_interrupted().await;
    proxy.restore();

    // The second time, it is in the middle of a replay.
    while watch.next.values().all(|&next| next < 1_001) {
        watch.step().await;
    }
    proxy.go_silent();
    leat.append("a", 10).await;
    proxy.restore();
    leat.client.group("a", "g").update(GroupOptions::new().ack_timeout(KEEPALIVE)).await.unwrap();
    watch.until_all_have(3_010).await;
}

async fn a_session_outlasts_restarts(leat: &mut Leat) {
    leat.client = impatient(leat, &[leat.server.address()]).build().unwrap();
    leat.append("a", 1).await;
    let mut watch = Watch::start(leat, &leat.client).await;
    watch.until_all_have(1).await;

    assert!(leat.server.terminate().await.success());
    assert!(!leat.server.log().contains("had not ended"), "a session held the shutdown up");
    watch.until_interrupted().await;
    leat.server.start_again().await;
    leat.append("a", 1_500).await;
    leat.server.restart().await;
    leat.append("a", 9).await;
    watch.until_all_have(1_510).await;
}

async fn an_append_whose_answer_is_lost_is_stored_once(leat: &mut Leat) {
    let (proxy, client) = proxied(leat).await;
    proxy.lose_answers();
    let (appended, ()) = tokio::join!(client.append(events("a", 2)), async {
        eventually("it is stored", async || leat.read("$all").await.len() == 2).await;
        leat.append("a", 1).await;
        proxy.restore();
    });
    assert_eq!(appended.unwrap().revision("a"), Some(1));
    assert_eq!(leat.read("$all").await, labels("a", 0..3));
}

async fn batches_whose_answers_are_lost_are_stored_once_and_in_order(leat: &mut Leat) {
    let (proxy, client) = proxied(leat).await;
    let (batches, input) = mpsc::unbounded_channel();
    let batch = |number: u8| NewEvent::binary("a", "T", vec![number]).into();
    let mut outcomes = client.append_batches(UnboundedReceiverStream::new(input));
    batches.send(batch(0)).unwrap();
    outcomes.next().await.unwrap().unwrap();

    proxy.lose_answers();
    (1..4).for_each(|number| batches.send(batch(number)).unwrap());
    let (outcomes, ()) =
        tokio::join!(outcomes.map_ok(|stored| stored.position).try_collect::<Vec<_>>(), async {
            eventually("they are stored", async || leat.read("$all").await.len() == 4).await;
            proxy.go_silent();
            (4..7).for_each(|number| batches.send(batch(number)).unwrap());
            drop(batches);
            leat.server.restart().await;
            proxy.restore();
        });
    assert_eq!(outcomes.unwrap(), [2, 3, 4, 5, 6, 7]);
    let reading = client.read("a").map_ok(|entry| entry.event.data[0]);
    assert_eq!(reading.try_collect::<Vec<_>>().await.unwrap(), [0, 1, 2, 3, 4, 5, 6]);
}

async fn a_change_that_is_unsafe_to_repeat_says_that_it_may_have_applied(leat: &mut Leat) {
    let (proxy, client) = proxied(leat).await;
    proxy.lose_answers();
    let error = client.group("a", "g").create(NewGroup::new()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_retryable(), error.may_have_applied()),
        (ErrorKind::Unavailable, true, true)
    );
    eventually("it was applied", async || leat.client.group("a", "g").info().await.is_ok()).await;
}

async fn a_read_goes_on_from_where_its_link_was_lost(leat: &mut Leat) {
    // More than the client and the network hold.
    let large = (0..14).map(|_| Batch::from(NewEvent::binary("a", "T", vec![0; 1 << 20])));
    leat.client.append_batches(stream::iter(large)).try_for_each(async |_| Ok(())).await.unwrap();
    let client = impatient(leat, &[leat.server.address()]).build().unwrap();
    let mut reads = [Read::new("a").limit(13), Read::new("a").backwards()].map(|read| client.read(read));
    for (read, first) in reads.iter_mut().zip([0, 13]) {
        assert_eq!(read.next().await.unwrap().unwrap().offset, first);
    }
    leat.server.restart().await;
    for (read, rest) in reads.into_iter().zip([Vec::from_iter(1..13), Vec::from_iter((0..13).rev())]) {
        assert_eq!(read.map_ok(|entry| entry.offset).try_collect::<Vec<_>>().await.unwrap(), rest);
    }
}

async fn an_address_that_fails_gives_way_to_the_next(leat: &mut Leat) {
    let (dead, dying) = (leat.proxy().await, leat.proxy().await);
    dead.go_silent();
    let client = impatient(leat, &[dead.address(), dying.address(), leat.server.address()]).build().unwrap();
    let mut following = client.follow("a");
    for offset in 0..2 {
        client.append(event("a")).await.unwrap();
        assert_eq!(following.next().await.unwrap().unwrap().offset, offset);
        dying.go_silent();
    }
}

async fn a_call_that_reached_no_server_says_so(leat: &mut Leat) {
    let address = leat.server.address();
    leat.server.kill().await;
    let error = impatient(leat, &[address]).connect().await.unwrap_err();
    assert!(
        error.to_string().starts_with(&format!("cannot connect to {}", leat.transport.url(address))),
        "{error}"
    );

    let client = impatient(leat, &[address]).timeout(2 * KEEPALIVE).build().unwrap();
    let pipelined = client.append_batches(stream::iter([events("a", 1)])).next().await.unwrap();
    for error in [client.append(event("a")).await.unwrap_err(), pipelined.unwrap_err()] {
        assert_eq!((error.is_retryable(), error.may_have_applied()), (true, false), "{error}");
    }
}

async fn closing_reports_verdicts_that_may_be_lost(leat: &mut Leat) {
    leat.append("a", 1).await;
    leat.client.group("a", "g").create(NewGroup::new()).await.unwrap();
    let (proxy, client) = proxied(leat).await;
    let mut consumer = client.consume(Consume::new("a", "g"));
    let delivery = take(&mut consumer).await;
    proxy.go_silent();
    delivery.ack();
    assert_eq!(kind(consumer.close().await), ErrorKind::Unavailable);
}
