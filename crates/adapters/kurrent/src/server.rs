//! What the server says of itself: its version, its access rules and its indexes.

use leat_app::ports::{Definitions, ImportError};
use leat_domain::import::{Notes, Topic};
use leat_domain::index::{FieldType, IndexDefinition, IndexField, IndexState, UserIndexName};
use leat_domain::json;
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::server_features::server_features_client::ServerFeaturesClient;
use leat_wire::kurrentdb::protocol::v2::indexes::indexes_service_client::IndexesServiceClient;
use leat_wire::kurrentdb::protocol::v2::indexes::{self as wire, ListIndexesRequest};
use serde_json::Value;
use tonic::Code;

use crate::Result;
use crate::connection::{Connection, answer, failure};

const OMITS_TRANSACTIONS: Topic = Topic::stops(
    "server versions whose $all can leave out events of explicit transactions; upgrade to 23.10.2, or to 24.6 or \
     later, or give --no-transactions if no TCP client ever called StartTransaction",
);
const STREAM_POLICIES: Topic = Topic::stops(
    "settings that put stream policies in force, where Leat has only ACLs; write ACLs that do the same, and append \
     {\"streamAccessPolicyType\":\"acl\"} to $authorization-policy-settings",
);
const IS_LEAT: Topic = Topic::left_behind(
    "Leat servers' groups, projections, users and numbers of scavenged events, which their log does not show; import \
     from the server's database instead",
);
const UNFIT_INDEX: Topic = Topic::left_behind("indexes that Leat cannot define");

/// Leat speaks the same protocol, but refuses to read the stream of its users, which KurrentDB does not find.
pub async fn check_product(connection: &Connection, notes: &mut Notes) -> Result<()> {
    match connection.newest(leat_domain::access::USERS_STREAM).await {
        Err(ImportError::Refused(cause)) if cause.contains("Leat has no") => notes.add(IS_LEAT, "the source"),
        outcome => _ = outcome?,
    }
    Ok(())
}

pub async fn check_version(connection: &Connection, notes: &mut Notes) -> Result<()> {
    let mut client = ServerFeaturesClient::new(connection.channel.clone());
    let version = match answer(client.get_supported_methods(connection.request(Empty {}))).await {
        Ok(features) => features.into_inner().event_store_server_version,
        Err(status) if status.code() == Code::Unimplemented => "20.10 or older".into(),
        Err(status) => return Err(failure(status)),
    };
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    let is_mended = numbers[..] >= [24, 6][..] || (numbers[..] >= [23, 10, 2][..] && numbers[0] == 23);
    if !is_mended {
        notes.add(OMITS_TRANSACTIONS, &version);
    }
    Ok(())
}

/// Without a setting in the log the server's own configuration decides, so any policy then counts as in force.
pub async fn check_policies(connection: &Connection, notes: &mut Notes) -> Result<()> {
    const SETTINGS: &str = "$authorization-policy-settings";
    match connection.newest(SETTINGS).await? {
        Some(settings) => {
            let settings: Value = json::parse(&settings.data).unwrap_or_default();
            if settings["streamAccessPolicyType"] != "acl" {
                notes.add(STREAM_POLICIES, SETTINGS);
            }
        }
        None if connection.newest("$policies").await?.is_some() => notes.add(STREAM_POLICIES, "$policies"),
        None => {}
    }
    Ok(())
}

pub async fn load_indexes(connection: &Connection, definitions: &mut Definitions) -> Result<()> {
    let mut client = IndexesServiceClient::new(connection.channel.clone());
    let indexes = match answer(client.list(connection.request(ListIndexesRequest {}))).await {
        Ok(listed) => listed.into_inner().indexes,
        // User-defined indexes came with 26.0.
        Err(status) if status.code() == Code::Unimplemented => return Ok(()),
        Err(status) => return Err(failure(status)),
    };
    for index in indexes.iter().filter(|index| index.state() != wire::IndexState::Deleted) {
        let state = if index.state() == wire::IndexState::Stopped {
            IndexState::Stopped
        } else {
            IndexState::Running
        };
        match define(index) {
            Ok((name, definition)) => definitions.indexes.push((name, definition, state)),
            Err(cause) => definitions.notes.add(UNFIT_INDEX, &format!("{}: {cause}", index.name)),
        }
    }
    Ok(())
}

fn define(
    index: &wire::Index,
) -> std::result::Result<(UserIndexName, IndexDefinition), Box<dyn std::error::Error>> {
    let mut fields = Vec::new();
    for field in &index.fields {
        let field_type = match field.r#type() {
            wire::IndexFieldType::String => FieldType::String,
            wire::IndexFieldType::Double => FieldType::Double,
            wire::IndexFieldType::Int32 => FieldType::Int32,
            wire::IndexFieldType::Int64 => FieldType::Int64,
            wire::IndexFieldType::Unspecified => return Err("a field's type is unknown".into()),
        };
        let optimize_lookups = field.optimize_lookups;
        fields.push(IndexField {
            optimize_lookups,
            ..IndexField::new(&field.name, &field.selector, field_type)
        });
    }
    Ok((UserIndexName::new(&index.name)?, IndexDefinition::new(&index.filter, fields)?))
}
