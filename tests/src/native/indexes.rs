//! Managing and reading user-defined indexes.

use super::*;

on_both_transports!(
    an_index_is_built_read_stopped_and_deleted,
    a_bad_definition_is_refused,
    a_trial_shows_what_an_index_would_do
);

async fn a_trial_shows_what_an_index_would_do(leat: &mut Leat) {
    let long = format!(r#"{{"to": {{"city": "{}"}}}}"#, "x".repeat(49));
    let orders = [r#"{"to": {"city": "Porto"}}"#.to_owned(), long, "{}".to_owned()];
    let orders = orders.map(|data| NewEvent::json("order-1", "Placed", data));
    leat.client.append(Batch::from_iter(orders).event(event("cart-1"))).await.unwrap();
    let filtered = |filter: &str| IndexDefinition::new().filter(filter);
    let definition =
        filtered("r => r.schema.name == 'Placed'").field("city", FieldType::String, "r => r.value.to.city");

    let tried = leat.client.try_index(definition.clone(), "", 0).await.unwrap();
    let outcomes =
        Vec::from_iter(tried.iter().map(|tried| (tried.position, tried.included, tried.failures.len())));
    assert_eq!(outcomes, [(4, false, 0), (3, true, 1), (2, true, 0), (1, true, 0)]);
    assert_eq!((&*tried[3].values["city"], &*tried[2].digested[0]), ("Porto", "city"));
    assert!(leat.client.indexes().await.unwrap().is_empty());

    let newest = leat.client.try_index(definition.clone(), "$ce-order", 1).await.unwrap();
    assert_eq!(newest, tried[1..2]);
    let greedy = filtered("r => r.position.streamRevision != 1 || new ArrayBuffer(2 ** 30) != null");
    let halted = leat.client.try_index(greedy, "order-1", 0).await.unwrap();
    assert_eq!(
        Vec::from_iter(halted.iter().map(|tried| (tried.position, tried.halts))),
        [(2, true), (1, false)]
    );

    assert_eq!(kind(leat.client.try_index(definition, "", 1001).await), ErrorKind::InvalidArgument);
    assert_eq!(
        kind(leat.client.try_index(filtered("r => ("), "$idx-ce-none", 0).await),
        ErrorKind::InvalidArgument
    );
}

async fn an_index_is_built_read_stopped_and_deleted(leat: &mut Leat) {
    let order = |data: &'static str| NewEvent::json("order-1", "Placed", data);
    let orders = [r#"{"to": {"country": "FR"}}"#, r#"{"to": {"country": "NL"}}"#, "{}"].map(order);
    leat.client.append(Batch::from_iter(orders).event(event("cart-1"))).await.unwrap();
    let definition = IndexDefinition::new().filter("rec => rec.schema.name == 'Placed'").field(
        "country",
        FieldType::String,
        "rec => rec.value.to.country",
    );
    let index = leat.client.index("orders");
    index.create_stopped(definition.clone()).await.unwrap();
    let info = index.info().await.unwrap();
    assert_eq!(
        (info.state, info.position, info.head, &info.definition),
        (IndexState::Stopped, 0, 4, &definition)
    );
    assert_eq!(leat.read_error(Source::index("orders")).await.kind(), ErrorKind::FailedPrecondition);

    index.start().await.unwrap();
    assert_eq!(leat.read("$idx-user-orders:country=NL").await, ["1@order-1"]);
    eventually("the index is live", async || index.info().await.unwrap().state == IndexState::Live).await;
    let info = leat.client.indexes().await.unwrap().remove(0);
    assert_eq!(
        (&*info.name, info.position, info.target, info.entries, info.failures),
        ("orders", 4, 4, 3, 1)
    );
    let failure = info.last_failure.unwrap();
    assert!(failure.position == 3 && failure.message.contains("country"), "{failure:?}");
    index.create(definition).await.unwrap();
    assert_eq!(
        kind(index.create(IndexDefinition::new().filter("rec => true")).await),
        ErrorKind::AlreadyExists
    );

    let mut following = leat.client.follow("$idx-user-orders:country=FR");
    assert_eq!(following.next().await.unwrap().unwrap().offset, 1);
    index.stop().await.unwrap();
    assert_eq!(kind(following.next().await.unwrap()), ErrorKind::FailedPrecondition);
    index.delete().await.unwrap();
    assert_eq!(kind(index.info().await), ErrorKind::IndexNotFound);
}

async fn a_bad_definition_is_refused(leat: &mut Leat) {
    let new = IndexDefinition::new;
    for (name, definition, cause) in [
        ("i", new(), "needs a filter"),
        ("I", new().filter("rec => true"), "lowercase"),
        ("i", new().filter("rec =>"), "JavaScript function"),
        ("i", new().field("f", FieldType::Unknown, "rec => 1"), "needs a type"),
    ] {
        let error = leat.client.index(name).create(definition).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause), "{error:?}");
    }
    assert_eq!(leat.client.indexes().await.unwrap(), []);
}
