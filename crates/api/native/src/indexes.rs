//! Managing user-defined indexes.

use std::sync::Arc;

use leat_app::Error;
use leat_domain::index::{
    DefinitionError, Evaluation, FailureCause, FieldType, IndexDefinition, IndexError, IndexField,
    IndexPhase, ScriptFailure, UserIndex, UserIndexName,
};
use leat_domain::{Event, Position, Source};

use crate::wire::required;
use crate::{Call, pb};

const FIELD_TYPES: [(pb::FieldType, FieldType); 4] = [
    (pb::FieldType::String, FieldType::String),
    (pb::FieldType::Double, FieldType::Double),
    (pb::FieldType::Int32, FieldType::Int32),
    (pb::FieldType::Int64, FieldType::Int64),
];

fn name(name: &str) -> Result<UserIndexName, IndexError> {
    Ok(UserIndexName::new(name)?)
}

pub async fn create(call: Call, request: pb::CreateIndexRequest) -> Result<(), Error> {
    let definition = definition(required(request.definition, "definition")?).map_err(IndexError::from)?;
    call.services.indexes.create(&call.caller, &name(&request.name)?, definition, !request.stopped).await
}

pub async fn trial(call: Call, request: pb::TryIndexRequest) -> Result<pb::TryIndexResponse, Error> {
    let definition =
        Arc::new(definition(required(request.definition, "definition")?).map_err(IndexError::from)?);
    let source = Source::named(if request.source.is_empty() { "$idx-all" } else { &request.source })?;
    let tried = call.services.indexes.trial(&call.caller, definition.clone(), source, request.limit).await?;
    let events = tried.into_iter().map(|(event, evaluation)| describe_trial(&definition, &event, evaluation));
    Ok(pb::TryIndexResponse { events: events.collect() })
}

pub async fn delete(call: Call, request: pb::DeleteIndexRequest) -> Result<(), Error> {
    call.services.indexes.delete(&call.caller, &name(&request.name)?).await
}

pub async fn start(call: Call, request: pb::StartIndexRequest) -> Result<(), Error> {
    call.services.indexes.resume(&call.caller, &name(&request.name)?).await
}

pub async fn stop(call: Call, request: pb::StopIndexRequest) -> Result<(), Error> {
    call.services.indexes.stop(&call.caller, &name(&request.name)?).await
}

pub async fn skip(call: Call, request: pb::SkipIndexEventRequest) -> Result<(), Error> {
    call.services.indexes.skip(&call.caller, &name(&request.name)?, Position(request.position)).await
}

pub async fn get(call: Call, request: pb::GetIndexRequest) -> Result<pb::GetIndexResponse, Error> {
    let index = call.services.indexes.get(&call.caller, &name(&request.name)?).await?;
    Ok(pb::GetIndexResponse { info: describe_all(&call, vec![index]).await?.pop() })
}

pub async fn list(call: Call, _: pb::ListIndexesRequest) -> Result<pb::ListIndexesResponse, Error> {
    let stored = call.services.indexes.list(&call.caller).await?;
    let mut indexes = describe_all(&call, stored).await?;
    // The failures of all indexes together could exceed the size limit of a response.
    indexes.iter_mut().for_each(|info| info.recent_failures.clear());
    Ok(pb::ListIndexesResponse { indexes })
}

async fn describe_all(call: &Call, indexes: Vec<UserIndex>) -> Result<Vec<pb::IndexInfo>, Error> {
    let log = &call.services.log;
    let head = log.head().await?;
    let watermarks = indexes.iter().map(|index| index.progress.watermark);
    let mut counts = log.count_through(&Vec::from_iter(watermarks.chain([head]))).await?;
    let events_total = counts.pop().unwrap_or_default();
    let mut infos = Vec::new();
    for (index, events_examined) in indexes.into_iter().zip(counts) {
        let failures = call.services.indexes.failures(&call.caller, &index).await?;
        infos.push(pb::IndexInfo { events_examined, events_total, ..describe(index, failures, head) });
    }
    Ok(infos)
}

fn definition(definition: pb::IndexDefinition) -> Result<IndexDefinition, DefinitionError> {
    let field = |field: &pb::IndexField| {
        let known = FIELD_TYPES.into_iter().find(|&(wire, _)| wire == field.r#type());
        let (_, field_type) = known.ok_or_else(|| DefinitionError::NoType(field.name.clone()))?;
        Ok(IndexField::new(&field.name, &field.selector, field_type))
    };
    IndexDefinition::new(&definition.filter, definition.fields.iter().map(field).collect::<Result<_, _>>()?)
}

fn describe(index: UserIndex, failures: Vec<ScriptFailure>, head: Position) -> pb::IndexInfo {
    let state = match index.phase() {
        IndexPhase::Building => pb::IndexState::Building,
        IndexPhase::Live => pb::IndexState::Live,
        IndexPhase::Halted => pb::IndexState::Halted,
        IndexPhase::Stopped | IndexPhase::Deleted => pb::IndexState::Stopped,
    };
    let fields = index.definition.fields().iter().map(|field| pb::IndexField {
        name: field.name.clone(),
        selector: field.selector.clone(),
        r#type: FIELD_TYPES
            .iter()
            .find(|(_, known)| *known == field.field_type)
            .map_or(0, |&(wire, _)| wire.into()),
    });
    let filter = index.definition.filter().unwrap_or_default().to_owned();
    let progress = index.progress;
    let recent_failures: Vec<_> = failures.into_iter().map(describe_failure).collect();
    pb::IndexInfo {
        name: index.name.to_string(),
        definition: Some(pb::IndexDefinition { filter, fields: fields.collect() }),
        state: state.into(),
        position: progress.watermark.0,
        target: index.target.0,
        head: head.0,
        entries: progress.included,
        failures: progress.failures,
        last_failure: recent_failures.first().cloned(),
        recent_failures,
        halted_at: progress.halted_at.map(|position| position.0),
        ..pb::IndexInfo::default()
    }
}

fn describe_failure(failure: ScriptFailure) -> pb::ScriptFailure {
    pb::ScriptFailure {
        position: failure.position.0,
        message: failure.cause.message,
        stream: failure.stream.to_string(),
        revision: failure.revision.0,
        field: failure.cause.field.unwrap_or_default(),
        included: failure.is_included,
    }
}

fn describe_trial(definition: &IndexDefinition, event: &Event, evaluation: Evaluation) -> pb::TriedEvent {
    let mut tried = pb::TriedEvent {
        position: event.position.0,
        stream: event.stream.to_string(),
        revision: event.revision.0,
        r#type: event.event_type.as_str().to_owned(),
        included: matches!(evaluation, Evaluation::Included { .. }),
        halts: matches!(evaluation, Evaluation::Halt(_)),
        ..pb::TriedEvent::default()
    };
    let (keys, causes) = match evaluation {
        Evaluation::Included { keys, failures } => (keys, failures),
        Evaluation::Excluded { failures } => (Vec::new(), failures),
        Evaluation::Halt(cause) => (Vec::new(), vec![cause]),
    };
    for (field, value) in keys.iter().filter_map(|key| key.describe(definition.fields())) {
        match value {
            Some(value) => _ = tried.values.insert(field.name.clone(), value),
            None => tried.digested.push(field.name.clone()),
        }
    }
    let failure = |cause: FailureCause| {
        let (position, stream, revision) = (event.position, event.stream.clone(), event.revision);
        describe_failure(ScriptFailure {
            number: 0,
            position,
            stream,
            revision,
            is_included: tried.included,
            cause,
        })
    };
    pb::TriedEvent { failures: causes.into_iter().map(failure).collect(), ..tried }
}
