//! The watcher and the tail, on a paused clock.

use futures_util::future::join_all;

use super::*;
use crate::testing::*;

#[tokio::test(start_paused = true)]
async fn callers_share_one_query_for_the_true_head() {
    let database = Database::default();
    let node = database.node().await;
    fill(&database.node().await, "s", 3).await;
    let before = database.calls("head");
    assert_eq!(join_all((0..50).map(|_| node.log.head())).await, vec![Ok(Position(3)); 50]);
    assert_eq!(database.calls("head"), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_listener_with_very_many_subsets_watches_the_whole_log_until_it_has_fewer() {
    let node = Database::default().node().await;
    let (mut listener, most) = (node.log.listener(), tail::SUBSETS_MAX);
    let subset = |number: usize| crate::ports::Subset::Stream(stream(&number.to_string()));
    let hears = async |listener: &mut Listener, number: usize| {
        fill(&node, &number.to_string(), 1).await;
        listener.claim().unwrap().is_some()
    };
    (0..most + 2).for_each(|number| _ = listener.watch(&subset(number)));
    listener.unwatch(&subset(0));
    listener.unwatch(&subset(most));
    assert!(hears(&mut listener, most + 1).await && hears(&mut listener, most + 2).await);
    listener.unwatch(&subset(most + 1));
    assert!(hears(&mut listener, 1).await);
    assert!(!hears(&mut listener, 0).await && !hears(&mut listener, most + 1).await);
}

#[tokio::test(start_paused = true)]
async fn an_erasure_on_any_node_empties_the_tail_and_sends_its_readers_to_storage() {
    let database = Database::default();
    let (writer, other) = (database.node().await, database.node().await);
    let mut listener = other.log.listener();
    listener.watch(&Subset::Log);
    fill(&writer, "s", 1).await;
    other.log.tail().reached(Position(1)).await;
    assert!(listener.held(Position(1), Position(1)).unwrap().is_some());

    let record = leat_domain::erasure_record(leat_domain::EventId(uuid::Uuid::new_v4()), &stream("s"), None);
    writer.write(ANYONE, record).await.unwrap();
    other.log.tail().reached(Position(2)).await;
    assert_eq!(listener.take(|_| true), Ok(Taken::Evicted { first: Position(1) }));
}
