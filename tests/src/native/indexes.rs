//! Managing and reading user-defined indexes.

use super::*;

on_both_transports!(an_index_is_built_read_stopped_and_deleted, a_bad_definition_is_refused);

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
