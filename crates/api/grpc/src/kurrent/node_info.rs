//! The HTTP routes by which KurrentDB's tools look at a node: `/ping`, `/stats` and `/info/options`.

use std::time::SystemTime;

use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Extension, Json, Router};
use leat_app::{Caller, Holder, Services};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tonic::Status;

use super::errors::status;
use crate::routes::Routes;
use crate::status::JsonAnswer;

/// A flag of the server, as `/info/options` lists it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerOption {
    pub name: String,
    pub description: String,
    pub group: String,
    /// Empty if it is not set. It must hold no secret.
    pub value: String,
    pub configuration_source: &'static str,
}

#[derive(Clone)]
struct Node {
    services: Services,
    options: Value,
    started: SystemTime,
}

pub fn add_routes(routes: &mut Routes, services: &Services, options: &[ServerOption]) {
    let node = Node { services: services.clone(), options: json!(options), started: SystemTime::now() };
    routes.http(
        Router::new()
            .route("/ping", get(Json(json!({ "text": "Ping request successfully handled" }))))
            .route("/info/options", get(list_options))
            .route("/stats", get(all_stats))
            .route("/stats/{name}", get(stats_of_group))
            .with_state(node),
    );
}

async fn list_options(State(node): State<Node>, Extension(caller): Extension<Caller>) -> JsonAnswer {
    node.services.access.check_operator(&caller).map_err(status)?;
    Ok(Json(node.options))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StatsForm {
    /// If false, there is one object, with keys such as `proc-id`.
    group: Option<bool>,
    /// Tools ask for JSON, since KurrentDB also has XML.
    #[serde(rename = "format")]
    _format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
}

async fn all_stats(State(node): State<Node>, Query(form): Query<StatsForm>) -> JsonAnswer {
    let stats = node.stats().await;
    if form.group.unwrap_or(true) {
        return Ok(Json(stats));
    }
    let mut flat = Map::new();
    flatten("", stats, &mut flat);
    Ok(Json(flat.into()))
}

async fn stats_of_group(State(node): State<Node>, Path(name): Path<String>) -> JsonAnswer {
    let unknown = || Status::not_found("the groups of statistics are proc, es and leat; /metrics has more");
    Ok(Json(node.stats().await.get(&name).cloned().ok_or_else(unknown)?))
}

fn flatten(name: &str, value: Value, flat: &mut Map<String, Value>) {
    let Value::Object(members) = value else {
        flat.insert(name.to_owned(), value);
        return;
    };
    for (key, member) in members {
        flatten(&if name.is_empty() { key } else { format!("{name}-{key}") }, member, flat);
    }
}

impl Node {
    /// KurrentDB's keys where Leat has the same thing, and Leat's own under `leat`.
    async fn stats(&self) -> Value {
        let Services { log, memory, .. } = &self.services;
        // Null while the database is down.
        let head = match log.check_ready() {
            Ok(()) => log.head().await.ok().map(|head| head.0),
            Err(_) => None,
        };
        let used = Holder::ALL.map(|holder| (holder.name().to_owned(), memory.used(holder).into()));
        json!({
            "proc": {
                "id": std::process::id(),
                "startTime": prost_types::Timestamp::from(self.started).to_string(),
            },
            "es": { "checksum": head, "checksumNonFlushed": head },
            "leat": { "memory": { "budget": memory.budget(), "used": Map::from_iter(used) } },
        })
    }
}
