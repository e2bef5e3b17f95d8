//! What the server and a worker say to each other, over a socket that is the worker's standard input.
//!
//! The server sends a [`Setup`], and then batches of events. The worker answers each with one [`Reply`]. A message
//! is its length in four bytes, followed by MessagePack.

use leat_app::ports::ScriptError;
use leat_domain::index::Evaluation;
use serde::{Deserialize, Serialize};

use crate::{Limits, engine_error};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub server_pid: u32,
    pub limits: Limits,
    /// The index's definition, as the JSON in which it is stored.
    pub definition: String,
}

/// One evaluation for each event that the worker got to, from the start of the batch. Empty for a `Setup`.
pub type Reply = Result<Vec<Evaluation>, ScriptError>;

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
