//! The management of user-defined indexes: IndexesService, and the same calls over HTTP.

mod json;

use leat_app::{Error, Indexes};
use leat_domain::index::{
    DefinitionError, FieldType, IndexDefinition, IndexError, IndexField, IndexPhase, UserIndex, UserIndexName,
};
use leat_wire::kurrentdb::protocol::v2::indexes as wire;
use leat_wire::kurrentdb::protocol::v2::indexes::errors::{
    IndexAlreadyExistsErrorDetails, IndexNotFoundErrorDetails,
};
use leat_wire::kurrentdb::protocol::v2::indexes::indexes_service_server::{
    IndexesService, IndexesServiceServer,
};
use tonic::{Code, Request, Response, Status};

use super::v2::{pack, rich_error};
use crate::request::caller;
use crate::routes::Routes;

const FIELD_TYPES: [(FieldType, wire::IndexFieldType); 4] = [
    (FieldType::String, wire::IndexFieldType::String),
    (FieldType::Double, wire::IndexFieldType::Double),
    (FieldType::Int32, wire::IndexFieldType::Int32),
    (FieldType::Int64, wire::IndexFieldType::Int64),
];

#[derive(Clone)]
struct Service(Indexes);

pub fn add_routes(routes: &mut Routes, indexes: &Indexes) {
    routes.grpc(IndexesServiceServer::new(Service(indexes.clone())));
    routes.http(json::router(Service(indexes.clone())));
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl IndexesService for Service {
    async fn create(&self, request: Request<wire::CreateIndexRequest>) -> Answer<wire::CreateIndexResponse> {
        let (caller, request) = (caller(&request), request.into_inner());
        let name = name(&request.name)?;
        let fields = request.fields.into_iter().map(field).collect::<Result<_, _>>().map_err(invalid)?;
        let definition = IndexDefinition::new(&request.filter, fields).map_err(invalid)?;
        self.0.create(&caller, &name, definition, request.start.unwrap_or(true)).await.map_err(status)?;
        Ok(Response::new(wire::CreateIndexResponse {}))
    }

    async fn start(&self, request: Request<wire::StartIndexRequest>) -> Answer<wire::StartIndexResponse> {
        self.0.resume(&caller(&request), &name(&request.get_ref().name)?).await.map_err(status)?;
        Ok(Response::new(wire::StartIndexResponse {}))
    }

    async fn stop(&self, request: Request<wire::StopIndexRequest>) -> Answer<wire::StopIndexResponse> {
        self.0.stop(&caller(&request), &name(&request.get_ref().name)?).await.map_err(status)?;
        Ok(Response::new(wire::StopIndexResponse {}))
    }

    async fn delete(&self, request: Request<wire::DeleteIndexRequest>) -> Answer<wire::DeleteIndexResponse> {
        self.0.delete(&caller(&request), &name(&request.get_ref().name)?).await.map_err(status)?;
        Ok(Response::new(wire::DeleteIndexResponse {}))
    }

    async fn get(&self, request: Request<wire::GetIndexRequest>) -> Answer<wire::GetIndexResponse> {
        let index = self.0.get(&caller(&request), &name(&request.get_ref().name)?).await.map_err(status)?;
        Ok(Response::new(wire::GetIndexResponse { index: Some(described(&index)) }))
    }

    async fn list(&self, request: Request<wire::ListIndexesRequest>) -> Answer<wire::ListIndexesResponse> {
        let indexes = self.0.list(&caller(&request)).await.map_err(status)?;
        Ok(Response::new(wire::ListIndexesResponse { indexes: indexes.iter().map(described).collect() }))
    }
}

fn name(name: &str) -> Result<UserIndexName, Status> {
    UserIndexName::new(name).map_err(invalid)
}

fn field(field: wire::IndexField) -> Result<IndexField, DefinitionError> {
    let known = FIELD_TYPES.iter().find(|(_, wire)| *wire == field.r#type());
    let wire::IndexField { name, selector, optimize_lookups, .. } = field;
    match known {
        Some(&(field_type, _)) => Ok(IndexField { name, selector, field_type, optimize_lookups }),
        // The name is truncated, since it is not validated yet and a status must stay short.
        None => Err(DefinitionError::NoType(name.chars().take(100).collect())),
    }
}

fn described(index: &UserIndex) -> wire::Index {
    let field = |field: &IndexField| wire::IndexField {
        name: field.name.clone(),
        selector: field.selector.clone(),
        r#type: FIELD_TYPES
            .iter()
            .find(|(known, _)| *known == field.field_type)
            .map_or(0, |&(_, wire)| wire.into()),
        optimize_lookups: field.optimize_lookups,
    };
    let state = match index.phase() {
        // KurrentDB has no halted state, and "stopped" would suggest that Start resumes the index.
        IndexPhase::Building | IndexPhase::Live | IndexPhase::Halted => wire::IndexState::Started,
        IndexPhase::Stopped => wire::IndexState::Stopped,
        IndexPhase::Deleted => wire::IndexState::Deleted,
    };
    wire::Index {
        name: index.name.to_string(),
        filter: index.definition.filter().unwrap_or_default().to_owned(),
        fields: index.definition.fields().iter().map(field).collect(),
        state: state.into(),
    }
}

fn invalid(error: DefinitionError) -> Status {
    status(IndexError::from(error).into())
}

fn status(error: Error) -> Status {
    const PACKAGE: &str = "kurrentdb.protocol.v2.indexes.errors";
    let (code, reason, detail) = match &error {
        Error::Index(IndexError::NotFound(name)) => {
            let detail = IndexNotFoundErrorDetails { name: name.to_string() };
            (
                Code::NotFound,
                "INDEX_NOT_FOUND",
                pack(&format!("{PACKAGE}.IndexNotFoundErrorDetails"), &detail),
            )
        }
        Error::Index(IndexError::Exists(name)) => {
            let detail = IndexAlreadyExistsErrorDetails { name: name.to_string() };
            let detail = pack(&format!("{PACKAGE}.IndexAlreadyExistsErrorDetails"), &detail);
            (Code::AlreadyExists, "INDEX_ALREADY_EXISTS", detail)
        }
        _ => return super::v2::status(&error),
    };
    rich_error(code, error.to_string(), "indexes", reason, Some(detail))
}
