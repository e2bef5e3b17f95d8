//! How projections are laid out in the state of the projector's role.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Partition, Projection};
use crate::cluster::Role;
use crate::{StateChange, StreamName};

/// A longer name is cut here and ends in its hash, since a key must fit in an index.
const NAME_IN_KEY_BYTES_MAX: usize = 1_500;

/// The keys that belong to one projection, besides that of its definition.
#[derive(Clone, Copy, Debug)]
pub struct Keys(pub u64);

pub fn definition_key(name: &str) -> Bytes {
    format!("definition/{name}").into()
}

pub fn definition_keys() -> Range<Bytes> {
    starting_with(definition_key(""))
}

/// No key has the byte 255, since keys are UTF-8.
fn starting_with(prefix: Bytes) -> Range<Bytes> {
    let end = [&prefix[..], &[u8::MAX]].concat().into();
    prefix..end
}

pub fn change(key: Bytes, value: Option<Bytes>) -> StateChange {
    StateChange { role: Role::Projector, key, value }
}

pub(super) fn to_json(value: &impl Serialize) -> Option<Bytes> {
    Some(serde_json::to_vec(value).expect("it is plain data").into())
}

impl Keys {
    fn named(self, kind: &str, name: &str) -> Bytes {
        if name.len() <= NAME_IN_KEY_BYTES_MAX {
            return format!("{}/{kind}/{name}", self.0).into();
        }
        let start = &name[..name.floor_char_boundary(NAME_IN_KEY_BYTES_MAX)];
        format!("{}/{kind}/{start}…{}", self.0, hex::encode(Sha256::digest(name))).into()
    }

    pub fn progress(self) -> Bytes {
        self.named("progress", "")
    }

    pub fn log(self) -> Bytes {
        self.named("log", "")
    }

    pub fn partition(self, partition: &str) -> Bytes {
        self.named("state", partition)
    }

    pub fn partitions(self) -> Range<Bytes> {
        starting_with(self.partition(""))
    }

    /// The name in a key of [`Self::partitions`].
    pub fn partition_of(self, key: &[u8]) -> String {
        String::from_utf8_lossy(key.get(self.partition("").len()..).unwrap_or_default()).into_owned()
    }

    /// Its value is the name of a stream that the projection has written.
    pub fn output(self, stream: &StreamName) -> Bytes {
        self.named("output", stream.as_str())
    }

    pub fn outputs(self) -> Range<Bytes> {
        starting_with(self.named("output", ""))
    }
}

impl Projection {
    pub fn keys(&self) -> Keys {
        Keys(self.id)
    }

    /// Stores its definition and its progress.
    pub fn stored(&self) -> Vec<StateChange> {
        vec![change(definition_key(&self.name), to_json(self)), self.stored_progress()]
    }

    pub fn stored_progress(&self) -> StateChange {
        change(self.keys().progress(), to_json(&self.progress))
    }

    pub fn removed(&self) -> Vec<StateChange> {
        vec![change(definition_key(&self.name), None), change(self.keys().progress(), None)]
    }
}

impl Partition {
    /// `JSON.stringify` writes no line break, so one can separate the two.
    pub fn encode(&self) -> Bytes {
        match &self.result {
            Some(result) => format!("{}\n{result}", self.state).into(),
            None => self.state.clone().into(),
        }
    }

    pub fn decode(stored: &[u8]) -> Self {
        let text = String::from_utf8_lossy(stored);
        match text.split_once('\n') {
            Some((state, result)) => Self { state: state.to_owned(), result: Some(result.to_owned()) },
            None => Self { state: text.into_owned(), result: None },
        }
    }
}
