//! User-defined indexes. KurrentDB's Rust client cannot manage them, so that goes through raw gRPC and HTTP.

pub mod failures;
mod groups;
mod managing;
mod reading;

use kurrentdb::{Client, EventData};
use leat_wire::kurrentdb::protocol::v2::indexes::indexes_service_client::IndexesServiceClient;
use leat_wire::kurrentdb::protocol::v2::indexes::{CreateIndexRequest, IndexField, IndexFieldType};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tonic::transport::Channel;
use uuid::Uuid;

use crate::harness::client::{append_events, labels, read_index};
use crate::harness::{Server, Store};

fn indexes(server: &Server) -> IndexesServiceClient<Channel> {
    IndexesServiceClient::new(server.channel())
}

fn field(name: &str, selector: &str, field_type: IndexFieldType) -> IndexField {
    IndexField {
        name: name.into(),
        selector: selector.into(),
        r#type: field_type.into(),
        optimize_lookups: false,
    }
}

pub fn definition(name: &str, filter: &str, fields: Vec<IndexField>) -> CreateIndexRequest {
    CreateIndexRequest { name: name.into(), filter: filter.into(), fields, start: None }
}

pub fn by_country(name: &str) -> CreateIndexRequest {
    definition(name, "", vec![field("country", "r => r.value.country", IndexFieldType::String)])
}

pub async fn create(server: &Server, request: CreateIndexRequest) {
    indexes(server).create(request).await.unwrap();
}

/// `action` is `start`, `stop` or `delete`.
pub async fn manage(server: &Server, name: &str, action: &str) {
    let answer = match action {
        "delete" => server.http("DELETE", &format!("/v2/indexes/{name}"), "").await,
        _ => server.http("POST", &format!("/v2/indexes/{name}/{action}"), "").await,
    };
    assert_eq!(answer, (200, "{}".into()));
}

async fn append_data(client: &Client, stream: &str, data: impl IntoIterator<Item = Value>) {
    let events = data.into_iter().map(|data| EventData::json("Placed", &data).unwrap().id(Uuid::new_v4()));
    append_events(client, stream, events.collect()).await;
}

pub async fn append_orders(client: &Client, stream: &str, countries: &[&str]) {
    append_data(client, stream, countries.iter().map(|country| json!({ "country": country }))).await;
}

pub async fn found(client: &Client, index: &str) -> Vec<String> {
    labels(&read_index(client, index).await)
}

/// One number from the store's own tables, for what no API of KurrentDB's shows.
async fn stored(store: &Store, select: &str, table: &str) -> i64 {
    let answer = match store {
        Store::Sqlite(_) => {
            let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {select} FROM {table}")));
            query.fetch_one(&mut SqliteConnection::connect(&store.url()).await.unwrap()).await
        }
        Store::Postgres(_) => {
            let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {select} FROM leat.{table}")));
            query.fetch_one(&mut PgConnection::connect(&store.url()).await.unwrap()).await
        }
    };
    answer.unwrap()
}
