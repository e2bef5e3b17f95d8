//! What the server and a worker say to each other, on the worker's standard input and output.
//!
//! The worker begins with [`GREETING`], and then answers each [`Message`] with one [`Reply`]. A message is its length
//! in four bytes, followed by MessagePack.

use std::borrow::Cow;
use std::sync::Arc;

use leat_app::ports::ScriptError;
use leat_domain::index::Evaluated;
use leat_domain::projection::{Job, Outcome};
use leat_domain::{Event, Position};
use serde::{Deserialize, Serialize};

use crate::engine_error;
use crate::limits::Limits;

/// Marks where the protocol begins, since a program can print before it calls the worker's main function.
pub const GREETING: &str = "leat script worker\n";

#[derive(Serialize, Deserialize)]
pub enum Message<'a> {
    Index(Request),
    Projection(ProjectionRequest<'a>),
}

#[derive(Serialize, Deserialize)]
pub struct ProjectionRequest<'a> {
    pub job: Cow<'a, Job>,
    pub limits: Limits,
    pub full_memory_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The worker forgets all others.
    pub indexes: Vec<Index>,
    pub events: Vec<Arc<Event>>,
    pub is_alone: bool,
    /// The limits for this batch.
    pub limits: Limits,
    /// The heap that an index would have alone.
    pub full_memory_bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Index {
    /// The same for as long as each request has the index.
    pub key: usize,
    /// As the JSON in which it is stored. `None` if the last request had the index.
    pub definition: Option<String>,
    pub after: Position,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub outcome: Result<Vec<Evaluated>, ScriptError>,
    /// For a projection's job, if `outcome` is no error.
    pub projected: Outcome,
    /// The outcome might be another with a larger heap.
    pub lacked_memory: bool,
    /// The worker exits after this.
    pub is_last: bool,
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, ScriptError> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write(&mut frame, message).map_err(engine_error)?;
    let length = u32::try_from(frame.len() - 4).map_err(engine_error)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// `body` is what follows the length.
pub fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ScriptError> {
    rmp_serde::from_slice(body).map_err(engine_error)
}
