//! The stored form of a definition or of progress: `{format}:{checksum}:{JSON}`.
//!
//! Without the checksum, a changed digit would still parse, and silently skip or repeat events.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::stable_hash;

const FORMAT: &str = "1";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, serde::Deserialize)]
pub enum Damage {
    #[error("it is in no format that this version of Leat knows")]
    Format,
    #[error("its checksum does not match")]
    Checksum,
    #[error("{0}")]
    Content(String),
}

fn checksum(json: &str) -> String {
    format!("{:016x}", stable_hash(json.as_bytes()))
}

pub(super) fn encode(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("stored types have only string keys");
    format!("{FORMAT}:{}:{json}", checksum(&json))
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Damage> {
    let mut parts = text.splitn(3, ':');
    let (Some(FORMAT), Some(sum), Some(json)) = (parts.next(), parts.next(), parts.next()) else {
        return Err(Damage::Format);
    };
    if sum != checksum(json) {
        return Err(Damage::Checksum);
    }
    serde_json::from_str(json).map_err(|error| Damage::Content(error.to_string()))
}
