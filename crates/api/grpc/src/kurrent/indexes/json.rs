//! The HTTP routes, in protobuf's JSON mapping. Each calls the gRPC handler.

use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::request::Parts;
use leat_wire::kurrentdb::protocol::v2::indexes as wire;
use leat_wire::kurrentdb::protocol::v2::indexes::indexes_service_server::IndexesService;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Request, Status};

use super::Service;
use crate::status::JsonAnswer;

pub fn router(service: Service) -> Router {
    Router::new()
        .route("/v2/indexes", get(list))
        .route("/v2/indexes/", get(list))
        .route("/v2/indexes/{name}", get(describe).post(create).delete(delete))
        .route("/v2/indexes/{name}/start", post(start))
        .route("/v2/indexes/{name}/stop", post(stop))
        .with_state(service)
}

/// Unknown keys are refused: a misspelt filter would otherwise index everything. Null means unset.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    /// If given, it must be the name in the path.
    name: Option<String>,
    filter: Option<String>,
    fields: Option<Vec<Field>>,
    start: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Field {
    name: Option<String>,
    selector: Option<String>,
    /// The enum value's name or its number.
    r#type: Option<Value>,
    #[serde(alias = "optimizeLookups")]
    optimize_lookups: Option<bool>,
}

impl From<Field> for wire::IndexField {
    fn from(field: Field) -> Self {
        let field_type = field.r#type.and_then(|value| match value {
            Value::String(name) => wire::IndexFieldType::from_str_name(&name).map(i32::from),
            number => number.as_i64()?.try_into().ok(),
        });
        Self {
            name: field.name.unwrap_or_default(),
            selector: field.selector.unwrap_or_default(),
            r#type: field_type.unwrap_or_default(),
            optimize_lookups: field.optimize_lookups.unwrap_or_default(),
        }
    }
}

/// Keeps the request's extensions, since they say who is calling.
fn request<T>(parts: Parts, message: T) -> Request<T> {
    Request::from_http(http::Request::from_parts(parts, message))
}

async fn create(
    State(service): State<Service>,
    Path(name): Path<String>,
    parts: Parts,
    body: Result<Bytes, BytesRejection>,
) -> JsonAnswer {
    let body = body.map_err(|rejection| Status::invalid_argument(rejection.body_text()))?;
    // The body is often a file, which an editor may have begun with a byte-order mark.
    let body = body.slice_ref(leat_domain::json::without_bom(&body));
    let body =
        Json::<Definition>::from_request(http::Request::from_parts(parts.clone(), body.into()), &()).await;
    let Json(body) = body.map_err(|rejection| Status::invalid_argument(rejection.body_text()))?;
    if body.name.is_some_and(|in_body| !in_body.is_empty() && in_body != name) {
        return Err(Status::invalid_argument("the name in the body is not the one in the path").into());
    }
    if parts.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(
            Status::invalid_argument("this route takes no query: put the definition in the body").into()
        );
    }
    let fields = body.fields.into_iter().flatten().map(Into::into).collect();
    let create =
        wire::CreateIndexRequest { name, filter: body.filter.unwrap_or_default(), fields, start: body.start };
    service.create(request(parts, create)).await?;
    Ok(Json(json!({})))
}

async fn start(State(service): State<Service>, Path(name): Path<String>, parts: Parts) -> JsonAnswer {
    service.start(request(parts, wire::StartIndexRequest { name })).await?;
    Ok(Json(json!({})))
}

async fn stop(State(service): State<Service>, Path(name): Path<String>, parts: Parts) -> JsonAnswer {
    service.stop(request(parts, wire::StopIndexRequest { name })).await?;
    Ok(Json(json!({})))
}

async fn delete(State(service): State<Service>, Path(name): Path<String>, parts: Parts) -> JsonAnswer {
    service.delete(request(parts, wire::DeleteIndexRequest { name })).await?;
    Ok(Json(json!({})))
}

async fn describe(State(service): State<Service>, Path(name): Path<String>, parts: Parts) -> JsonAnswer {
    let answer = service.get(request(parts, wire::GetIndexRequest { name })).await?.into_inner();
    Ok(Json(json!({ "index": answer.index.as_ref().map(index_json) })))
}

async fn list(State(service): State<Service>, parts: Parts) -> JsonAnswer {
    let answer = service.list(request(parts, wire::ListIndexesRequest {})).await?.into_inner();
    Ok(Json(json!({ "indexes": Vec::from_iter(answer.indexes.iter().map(index_json)) })))
}

fn index_json(index: &wire::Index) -> Value {
    let field = |field: &wire::IndexField| {
        json!({
            "name": field.name,
            "selector": field.selector,
            "type": field.r#type().as_str_name(),
            "optimizeLookups": field.optimize_lookups,
        })
    };
    let fields = Vec::from_iter(index.fields.iter().map(field));
    json!({ "name": index.name, "filter": index.filter, "fields": fields, "state": index.state().as_str_name() })
}
