use leat_wire::kurrentdb::protocol::v2::indexes::errors::IndexNotFoundErrorDetails;
use leat_wire::kurrentdb::protocol::v2::indexes::{
    DeleteIndexRequest, GetIndexRequest, Index, IndexState, ListIndexesRequest, StartIndexRequest,
    StopIndexRequest,
};
use prost::Message;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::*;
use crate::harness::client::append;
use crate::harness::on_both_stores;

on_both_stores!(
    an_index_is_created_stopped_started_and_deleted_and_every_call_can_be_repeated,
    a_bad_definition_is_refused_with_its_cause,
    the_http_routes_speak_protobuf_json,
    a_build_goes_on_after_a_kill_from_where_it_was,
);

fn reason(status: &Status) -> (Code, String) {
    let info = status.get_details_error_info().unwrap();
    (status.code(), format!("{}/{}", info.domain, info.reason))
}

async fn an_index_is_created_stopped_started_and_deleted_and_every_call_can_be_repeated(store: &Store) {
    let mut server = Server::start(store).await;
    let name = || "orders".to_owned();
    let not_found = (Code::NotFound, "indexes/INDEX_NOT_FOUND".to_owned());
    let exists = (Code::AlreadyExists, "indexes/INDEX_ALREADY_EXISTS".to_owned());
    let listed = async |server: &Server| {
        indexes(server).list(ListIndexesRequest {}).await.unwrap().into_inner().indexes
    };
    let orders = |state: IndexState| Index {
        name: name(),
        filter: String::new(),
        fields: by_country("").fields,
        state: state.into(),
    };

    let unknown = indexes(&server).delete(DeleteIndexRequest { name: name() }).await.unwrap_err();
    assert_eq!(reason(&unknown), not_found);
    let detail = tonic_types::Status::decode(unknown.details()).unwrap().details.pop().unwrap();
    assert!(detail.type_url.ends_with("/kurrentdb.protocol.v2.indexes.errors.IndexNotFoundErrorDetails"));
    assert_eq!(IndexNotFoundErrorDetails::decode(&*detail.value).unwrap().name, "orders");

    for _ in 0..2 {
        create(&server, by_country("orders")).await;
        assert_eq!(listed(&server).await, [orders(IndexState::Started)]);
    }
    let stopped = CreateIndexRequest { start: Some(false), ..by_country("orders") };
    for different in [stopped.clone(), definition("orders", "r => true", vec![])] {
        assert_eq!(reason(&indexes(&server).create(different).await.unwrap_err()), exists);
    }
    for _ in 0..2 {
        indexes(&server).stop(StopIndexRequest { name: name() }).await.unwrap();
    }
    server.restart().await;
    let mut client = indexes(&server);
    let index = client.get(GetIndexRequest { name: name() }).await.unwrap().into_inner().index;
    assert_eq!(index, Some(orders(IndexState::Stopped)));
    for _ in 0..2 {
        client.start(StartIndexRequest { name: name() }).await.unwrap();
        assert_eq!(listed(&server).await, [orders(IndexState::Started)]);
    }
    for _ in 0..2 {
        client.delete(DeleteIndexRequest { name: name() }).await.unwrap();
        assert_eq!(listed(&server).await, []);
    }
    assert_eq!(reason(&client.get(GetIndexRequest { name: name() }).await.unwrap_err()), not_found);
    assert_eq!(reason(&client.start(StartIndexRequest { name: name() }).await.unwrap_err()), not_found);
    assert_eq!(reason(&client.stop(StopIndexRequest { name: name() }).await.unwrap_err()), not_found);

    create(&server, stopped).await;
    assert_eq!(listed(&server).await, [orders(IndexState::Stopped)]);
}

async fn a_bad_definition_is_refused_with_its_cause(store: &Store) {
    let server = Server::start(store).await;
    let text = |name: &str, selector: &str| field(name, selector, IndexFieldType::String);
    for (request, cause) in [
        (by_country(""), "the index name is empty"),
        (by_country("Orders"), "contains 'O'"),
        (definition("a", "", vec![]), "needs a filter or at least one field"),
        (
            definition("a", "r => {", vec![]),
            "the filter must be a JavaScript function of exactly one parameter: Syntax",
        ),
        (definition("a", "", vec![text("f", "(a, b) => a")]), "it has 2 parameters"),
        (definition("a", "", vec![text("f", "r => r.id"); 2]), "two fields are named 'f'"),
        (
            definition("a", "", vec![field("f", "r => r.id", IndexFieldType::Unspecified)]),
            "field 'f' needs a type",
        ),
    ] {
        let status = indexes(&server).create(request).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
        assert!(status.message().contains(cause), "{status}");
    }
    assert_eq!(indexes(&server).list(ListIndexesRequest {}).await.unwrap().into_inner().indexes, []);
}

async fn the_http_routes_speak_protobuf_json(store: &Store) {
    let server = Server::start(store).await;
    let call = async |method: &str, path: &str, body: &str| {
        let (status, body) = server.http(method, &format!("/v2/indexes{path}"), body).await;
        (status, serde_json::from_str::<Value>(&body).unwrap())
    };
    let request = json!({ "filter": "r => true", "start": false, "fields": [
        { "name": "n", "selector": "r => r.value.n", "type": "INDEX_FIELD_TYPE_INT_32", "optimize_lookups": true },
        { "name": "s", "selector": "r => r.id", "type": 1 },
    ] });
    assert_eq!(call("POST", "/orders", &request.to_string()).await, (200, json!({})));
    let from_a_file = format!("\u{feff}{request:#}\n").replace('\n', "\r\n");
    assert_eq!(call("POST", "/orders", &from_a_file).await, (200, json!({})));
    let mut index = json!({ "name": "orders", "filter": "r => true", "state": "INDEX_STATE_STOPPED", "fields": [
        { "name": "n", "selector": "r => r.value.n", "type": "INDEX_FIELD_TYPE_INT_32", "optimizeLookups": true },
        { "name": "s", "selector": "r => r.id", "type": "INDEX_FIELD_TYPE_STRING", "optimizeLookups": false },
    ] });
    assert_eq!(call("GET", "/orders", "").await, (200, json!({ "index": index })));
    manage(&server, "orders", "start").await;
    index["state"] = "INDEX_STATE_STARTED".into();
    assert_eq!(call("GET", "", "").await, (200, json!({ "indexes": [index] })));

    for (method, path, body, status, code, cause) in [
        ("POST", "/orders", r#"{"filter":"r => false"}"#, 409, Code::AlreadyExists, "already exists"),
        ("POST", "/other", r#"{"fliter":"r => true"}"#, 400, Code::InvalidArgument, "fliter"),
        (
            "POST",
            "/other",
            r#"{"fields":[{"name":"f","type":"text"}]}"#,
            400,
            Code::InvalidArgument,
            "needs a type",
        ),
        ("POST", "/other", r#"{"name":"a","filter":"r => true"}"#, 400, Code::InvalidArgument, "in the path"),
        ("POST", "/other?start=false", r#"{"filter":"r => true"}"#, 400, Code::InvalidArgument, "no query"),
        ("POST", "/other", "{", 400, Code::InvalidArgument, "EOF"),
        ("GET", "/other", "", 404, Code::NotFound, "does not exist"),
    ] {
        let (actual, error) = call(method, path, body).await;
        assert_eq!((actual, &error["code"]), (status, &json!(code as i32)), "{error}");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
}

async fn a_build_goes_on_after_a_kill_from_where_it_was(store: &Store) {
    const EVENTS: usize = 3_000;
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", EVENTS).await;
    // Each entry tells at which event its run of the script began. A run from the very start is slow.
    let selector = "r => {
        globalThis.began ??= r.position.streamRevision;
        for (const until = Date.now() + 20; began === 0 && Date.now() < until; );
        return began;
    }";
    create(&server, definition("runs", "", vec![field("began", selector, IndexFieldType::Int64)])).await;
    crate::harness::eventually("some progress is saved", async || {
        stored(store, "included", "indexes").await > 0
    })
    .await;
    server.restart().await;

    let client = server.client();
    let all: Vec<_> = (0..EVENTS).map(|revision| format!("{revision}@order-1")).collect();
    assert_eq!(found(&client, "$idx-user-runs").await, all);
    let before_the_kill = found(&client, "$idx-user-runs:0").await.len();
    assert!((1..EVENTS).contains(&before_the_kill), "{before_the_kill}");
    assert_eq!(found(&client, &format!("$idx-user-runs:{before_the_kill}")).await, all[before_the_kill..]);
    assert_eq!(stored(store, "included", "indexes").await, EVENTS as i64);
}
